"""The past of a conversation in neutral form: who said what, and each call with its result.

These are Structs and not dataclasses, because a long history has thousands and they are much quicker to make.
"""

import re
from typing import Literal

from msgspec import Struct

# `attachment` is a document or file in a message. `callmend` is what callmend itself told the model.
Speaker = Literal["system", "user", "model", "attachment", "callmend"]

_ERROR = re.compile(
    r"""\s* (?: error\b | an\ error\ occurred\b | traceback\ \(most
              | \{\s*["'] (?: (?:ok|success)["']\s*:\s*false
                           | is_?error["']\s*:\s*true
                           | error["']\s*:\s*(?:\{|["'][^"']) ) )""",
    re.IGNORECASE | re.VERBOSE,
)
_PYDANTIC_AI_RETRY = "Fix the errors and try again."


class Said(Struct, frozen=True, gc=False, tag="said"):
    speaker: Speaker
    text: str


class Called(Struct, frozen=True, gc=False, tag="called"):
    id: str
    tool: str
    arguments: str


class Returned(Struct, frozen=True, gc=False, tag="returned"):
    """The result of the call with that id. `tool` is empty if the conversation no longer has the call."""

    id: str
    tool: str
    text: str
    failed: bool = False  # it is an error: the tool's own, or callmend's word that the call was not run


Moment = Said | Called | Returned


def is_error(result: str) -> bool:
    """Whether a result reads as the errors of tools and agent frameworks do. Only one API has a flag for it."""
    return _ERROR.match(result) is not None or result.endswith(_PYDANTIC_AI_RETRY)
