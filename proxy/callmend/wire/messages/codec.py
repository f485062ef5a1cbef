"""Reads Messages replies, and writes the history and the response that come of them."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import msgspec

from callmend.core.calls import Call
from callmend.core.conversation import Answer
from callmend.jsontext import JsonObject, dumps
from callmend.repair.toolbox import wrong_kind
from callmend.wire.codec import Attempt, delivered, envelope, replayable_name
from callmend.wire.errors import bad_upstream, reported
from callmend.wire.faults import UNPARSABLE, Fault
from callmend.wire.messages.request import MessagesRequest
from callmend.wire.messages.stream import LEFT_OUT, MessagesStream, kind_of
from callmend.wire.parts import Kind, PartCodec, Placed
from callmend.wire.shape import argument_text, objects, objects_in, parsed_object, string

_FINISHED = (None, "end_turn", "tool_use", "stop_sequence", "pause_turn", "compaction")
_MEMBER = "member"  # a toolset is one tool, and this argument names the member that is called


class MessagesCodec(PartCodec[MessagesRequest, MessagesStream]):
    request_type = MessagesRequest
    input_counts = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")

    def __init__(self, request: MessagesRequest) -> None:
        super().__init__(request)
        self.stream = MessagesStream(self.new_scanner)

    def new_call_id(self, name: str) -> str:
        return f"toolu_{secrets.token_hex(12)}"

    def blank(self) -> JsonObject:
        head = {"id": f"msg_{secrets.token_hex(12)}", "type": "message", "role": "assistant"}
        usage = {"input_tokens": 0, "output_tokens": 0}
        return head | {"model": self.request.model, "content": [], "stop_reason": "end_turn", "usage": usage}

    def parse(self, whole: JsonObject) -> Attempt:
        if whole.get("error"):
            raise reported(whole["error"])
        if "content" not in whole or "choices" in whole:
            raise bad_upstream("sent a reply that is not a message")
        blocks, stop = objects(whole["content"], "a block"), whole.get("stop_reason")
        left_out = [_as_block(item) for item in objects_in(whole.get("incomplete_content")) if _is_call(item)]
        blocks += left_out
        calls = [self._of_its_kind(_call(block)) for block in blocks if kind_of(block) == "call"]
        parts, found = self.scan(blocks, calls)
        found = [self._of_its_kind(call) for call in found]
        excused = stop in ("pause_turn", "compaction") or any(kind_of(block) == "other" for block in blocks)
        fault = Fault() if stop == "tool_use" and not calls and not found and not excused else None
        return Attempt(whole, parts, calls, stop not in _FINISHED or bool(left_out), excused, fault, found)

    def _of_its_kind(self, call: Call) -> Call:
        """A client finds a toolset by `toolset_name`, and any other tool by `name`."""
        tool = self.request.offer.rulebook.toolbox.resolve(call.name)
        if tool and self.request.is_toolset(tool.name) != bool(call.native and call.native.get("toolset_name")):
            return replace(call, problem=wrong_kind("another way"))
        return call

    def kind(self, native: JsonObject) -> Kind:
        return kind_of(native)

    def cleaned(self, native: JsonObject, clean: Callable[[str, bool], str], last: bool) -> JsonObject | None:
        text = string(native.get("text"))
        shown = text and clean(text, last)
        return native if shown == text else native | {"text": shown} if shown else None

    def call_part(self, answer: Answer) -> JsonObject:
        call, native = answer.call, answer.call.native or {"type": "tool_use"}
        was = _call(native)
        unchanged = (was.id, was.name, was.arguments) == (call.id, call.name, call.arguments)
        if unchanged and isinstance(native.get("input"), dict):
            return native
        if native.get("toolset_name"):
            arguments = parsed_object(call.arguments) or {}
            member = arguments.pop(_MEMBER, native.get("name"))
            return native | {"id": call.id, "toolset_name": call.name, "name": member, "input": arguments}
        name = call.name if call.name in self.request.offer.shown else replayable_name(call.name)
        return native | {"id": call.id, "name": name, "input": msgspec.Raw(call.arguments)}

    def text_part(self, text: str) -> JsonObject:
        return {"type": "text", "text": text}

    def without_orphans(
        self, attempt: Attempt, placed: Placed, set_aside: bool
    ) -> Iterator[tuple[int | None, JsonObject]]:
        return (part for part in placed if not (set_aside and kind_of(part[1]) == "reasoning"))

    def exchange(self, attempt: Attempt, answers: Sequence[Answer]) -> list[JsonObject]:
        blocks = [b for _, b in self.placed(attempt, answers) if kind_of(b) != "text" or string(b.get("text")).strip()]
        results = [_result(answer) for answer in answers if answer.result]
        return self.as_history(blocks) * bool(blocks) + [{"role": "user", "content": results}] * bool(results)

    def streamed_parts(self) -> list[JsonObject]:
        return self.stream.blocks

    def as_history(self, parts: list[JsonObject]) -> list[JsonObject]:
        return [{"role": "assistant", "content": parts}]

    def response(self) -> JsonObject:
        whole, usage = self.attempts[-1].whole, {"usage": total} if (total := self.usage()) else {}
        if any(map(_is_call, objects_in(whole.get("incomplete_content")))):
            whole = whole | {"incomplete_content": []}
        return whole | {"content": self.visible} | self._stop() | usage

    def close_stream(self, report: JsonObject | None) -> None:
        as_streamed = len(self.attempts) == 1 and self.stream.streamed_its_usage
        self.stream.close(self._stop(), None if as_streamed else self.usage(), report)

    def _stop(self) -> JsonObject:
        answers, said = delivered(self.ending), self.attempts[-1].whole.get("stop_reason")
        if answers is None:
            return {"stop_reason": "end_turn", "stop_sequence": None}
        if answers and said != "pause_turn":
            return {"stop_reason": "tool_use"} | ({"stop_sequence": None} if said == "stop_sequence" else {})
        return {"stop_reason": "end_turn" if said in (None, "tool_use") else said}


def _is_call(left_out: JsonObject) -> bool:
    return left_out.get("type") == LEFT_OUT


def _as_block(left_out: JsonObject) -> JsonObject:
    block = {"type": "tool_use", "id": left_out.get("tool_use_id"), "input": string(left_out.get("partial_json"))}
    return block | {key: left_out[key] for key in ("name", "toolset_name") if left_out.get(key)}


def _call(block: JsonObject) -> Call:
    name, arguments = string(block.get("name")), argument_text(block.get("input"))
    if family := string(block.get("toolset_name")):
        if (given := parsed_object(arguments or "{}")) is None:
            return Call(family, arguments, string(block.get("id")), problem=UNPARSABLE, native=block)
        name, arguments = family, dumps(given | {_MEMBER: name}).decode()
    return Call(name, arguments, string(block.get("id")), native=block)


def _result(answer: Answer) -> JsonObject:
    block: JsonObject = {"type": "tool_result", "tool_use_id": answer.call.id, "content": envelope(answer)}
    if toolset := (answer.call.native or {}).get("toolset_name"):
        block["toolset_name"] = toolset
    return block if answer.result and answer.result.ok else block | {"is_error": True}
