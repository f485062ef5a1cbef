"""The chunks that make up nearly all of a stream: one more piece of text, of reasoning, or of a call's arguments."""

from typing import Generic, Literal, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from callmend.wire.stream import Exact

Label = str | int | None | UnsetType
Words = str | None | UnsetType
Absent = None | UnsetType


class _Arguments(Exact):
    arguments: str
    name: Absent = UNSET


class _CallPiece(Exact):
    index: int
    function: _Arguments
    id: Absent = UNSET
    type: Literal["function"] | Absent = UNSET


class CallDelta(Exact):
    """A type of its own, which is never passed on: beside text, a repeated key could hide it."""

    tool_calls: tuple[_CallPiece]
    role: Words = UNSET
    content: Literal[""] | Absent = UNSET
    reasoning_content: Absent = UNSET


class TextDelta(Exact):
    role: Words = UNSET
    content: Words = UNSET
    reasoning_content: Words = UNSET
    reasoning: Words = UNSET
    tool_calls: Absent = UNSET
    function_call: Absent = UNSET
    refusal: Absent = UNSET


Delta = TypeVar("Delta")


class _Choice(Exact, Generic[Delta]):
    index: Literal[0]
    delta: Delta
    logprobs: Absent = UNSET
    finish_reason: Absent = UNSET
    native_finish_reason: Absent = UNSET  # OpenRouter
    token_ids: Absent = UNSET  # vLLM
    matched_stop: Absent = UNSET  # SGLang


class Piece(Exact, Generic[Delta], kw_only=True):
    id: str
    object: Label = UNSET
    created: Label = UNSET
    model: Label = UNSET
    provider: Label = UNSET  # OpenRouter
    service_tier: Label = UNSET
    system_fingerprint: Label = UNSET
    choices: tuple[_Choice[Delta]]
    usage: Absent = UNSET
    obfuscation: Label = UNSET  # OpenAI's padding
    p: Label = UNSET  # Mistral's


decode_text_piece = msgspec.json.Decoder(Piece[TextDelta]).decode
decode_call_piece = msgspec.json.Decoder(Piece[CallDelta]).decode
