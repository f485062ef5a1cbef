"""Reads Chat Completions replies, and writes the history and the response that come of them."""

import re
import secrets
import time
from collections.abc import Sequence
from functools import reduce

from callmend.core.calls import Call
from callmend.core.conversation import Answer, Ask, Ending, Reply
from callmend.jsontext import Json, JsonObject
from callmend.wire.chat.request import MAX_CHOICES, ChatRequest
from callmend.wire.chat.stream import CALL_FIELDS, ChatStream, is_malformed, raise_reported, reasons
from callmend.wire.codec import Attempt, Codec, delivered, envelope, replayable_name
from callmend.wire.errors import bad_upstream, reported
from callmend.wire.faults import Fault
from callmend.wire.shape import an_object, argument_text, objects, string, summed, text_of
from callmend.wire.stream import Event

_CUT_OFF = re.compile(
    r"length|content_filter|max_(output_)?tokens|model_length|insufficient_system_resource|abort", re.I
)
_OUTPUT_ONLY = ("annotations", "audio", "channel", "executed_tools")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCodec(Codec[ChatRequest, ChatStream]):
    request_type = ChatRequest
    input_counts = ("prompt_tokens",)
    output_count = "completion_tokens"

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self.stream = ChatStream(self.new_scanner, request.model)
        self._waiting: list[tuple[int, Event | None, JsonObject]] = []  # the other choices of the first reply
        self._concluded: list[JsonObject] = []
        self._finishes: list[Event] = []
        self._finish: Event | None = None
        self._spent: list[Json] = []
        self._index = 0
        self._minted = 0

    def new_call_id(self, name: str) -> str:
        if "kimi" not in self.request.model.lower():
            return super().new_call_id(name)
        # Kimi reads a past call's name from its id, which counts the calls of the conversation.
        history = self.request.history
        self._minted += 1
        earlier = sum(1 for item in (*history.items, *self.hidden) for _ in history.calls(item))
        return f"functions.{replayable_name(name)}:{earlier + len(self.attempts[-1].calls) + self._minted - 1}"

    def ask(self, ask: Ask) -> bytes:
        if self.attempts:
            self.stream.only = self._index
            if self.request.choices > 1:
                self.request.changes["n"] = None
        self._minted = 0
        return super().ask(ask)

    def blank(self) -> JsonObject:
        choice = {"index": 0, "message": {"role": "assistant", "content": None}, "finish_reason": "stop"}
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion", "created": int(time.time())}
        return head | {"model": self.request.model, "choices": [choice]}

    def read(self, whole: JsonObject, fault: Fault | None = None) -> Reply:
        if whole.get("error"):
            raise reported(whole["error"])
        choices = objects(whole.get("choices"), "a choice")
        if not choices:
            raise bad_upstream("sent a reply with no `choices`")
        if self.request.streamed:
            self.stream.identify(whole)
        if len(choices) > 1 and (self.attempts or fault or self.request.offer.executes):
            raise bad_upstream("sent several choices where one was asked for")
        if len(choices) > MAX_CHOICES:
            raise bad_upstream(f"sent more than {MAX_CHOICES} choices")
        (index, self._finish, choice), *others = [self._split(*each) for each in enumerate(choices)]
        if not self.attempts:
            self._index = index
        if others:
            rest = whole | {"usage": None} if whole.get("usage") else whole
            self._waiting = [(index, finish, rest | {"choices": [other]}) for index, finish, other in others]
            whole = whole | {"choices": [choice]}
        return super().read(whole, fault)

    def _split(self, position: int, choice: JsonObject) -> tuple[int, Event | None, JsonObject]:
        index = choice["index"] if type(choice.get("index")) is int else position
        return index, self.stream.finished_by(index), choice

    def next_choice(self) -> Reply | None:
        if not self._waiting:
            return None
        self._spent.append(self.usage())
        self.attempts, self.hidden = [], []
        self._index, self._finish, whole = self._waiting.pop(0)
        return super().read(whole)

    def reached(self, limit: int | None, spent: int) -> bool:
        shared = len(self.attempts) == 1 and bool(self._waiting)  # the count is for all choices together
        return not shared and super().reached(limit, spent)

    def parse(self, whole: JsonObject) -> Attempt:
        choice = whole["choices"][0]
        raise_reported(choice)
        cut_off, malformed = any(map(_CUT_OFF.fullmatch, reasons(choice))), is_malformed(choice)
        message = an_object(choice.get("message") or ({} if cut_off or malformed else None), "a message")
        natives = objects(message.get("tool_calls"), "a call")
        if message.get("function_call") and not natives:
            natives = [{"function": message["function_call"]}]
        calls = [] if malformed else [_call(native) for native in natives]  # the rest of a reply that lost a call
        if calls and not choice.get("finish_reason") and not calls[-1].arguments.strip():
            cut_off = True  # a gateway may add `[DONE]` to a stream that broke off after a call's name
        shown = {key: value for key, value in message.items() if key not in CALL_FIELDS or not value}
        attempt = Attempt(whole, [shown], calls, cut_off=cut_off, excused=bool(message.get("refusal")))
        if isinstance(text := message.get("content"), str) and text and (scanner := self.new_scanner()):
            start = scanner.feed(text)
            rest, attempt.found = scanner.close(beside_calls=bool(calls))
            shown["content"] = start + rest or None
        if malformed or choice.get("finish_reason") in CALL_FIELDS:
            attempt.fault = None if calls or attempt.found else Fault()
        return attempt

    def text(self, attempt: Attempt) -> str:
        return text_of(_message(attempt).get("content"))

    def exchange(self, attempt: Attempt, answers: Sequence[Answer]) -> list[JsonObject]:
        # Only what the server sent goes back: some need their reasoning again, and others refuse the field.
        message = {key: value for key, value in _message(attempt).items() if value and key not in _OUTPUT_ONLY}
        message = {"role": "assistant", "content": None if answers else ""} | message
        results = [answer for answer in answers if answer.result]
        if self.request.legacy and answers:
            # That form has one call to a message.
            items = []
            for answer in answers:
                function = self._native(answer)["function"]
                items.append(message | {"function_call": function})
                if answer.result:
                    items.append({"role": "function", "name": function["name"], "content": envelope(answer)})
                message = {"role": "assistant", "content": None}
            return items
        replies = [{"role": "tool", "tool_call_id": answer.call.id, "content": envelope(answer)} for answer in results]
        return [message | self._calls(answers), *replies] if answers or message["content"] else []

    def remind(self, text: str) -> None:
        # With no reply between, the reminder could follow a tool's message or a user's, which some servers refuse.
        if _message(self.attempts[-1]).get("content"):
            super().remind(text)

    def show(self, attempt: Attempt, delivered: Sequence[Answer] | None) -> None:
        self.stream.show_rest(self._index, _message(attempt))
        for key, value in self._calls(delivered or ()).items():
            for number, call in enumerate(value if key == "tool_calls" else [value]):
                self.stream.send(self._index, {key: [call | {"index": number}] if key == "tool_calls" else call})

    def show_ending(self, ending: Ending) -> list[JsonObject]:
        last, answers = self.attempts[-1], delivered(ending)
        message = _message(last) | self._calls(answers or ())
        if len(self.attempts) > 1 or ending.notice:
            # Text that is to be parsed as JSON cannot have earlier attempts' text before it.
            whole_text = self.request.streamed or not self.request.constraints.json_output
            texts = [string(_message(a).get("content")) for a in (self.attempts if whole_text else [last])]
            if text := "\n\n".join(filter(None, [*texts, ending.notice])):
                parts = message.get("content")
                message["content"] = text if ending.notice or not isinstance(parts, list) else parts
        choice = {
            key: value for key, value in last.whole["choices"][0].items() if key not in ("delta", "error") or not value
        }
        finish = self._finish_reason(choice.get("finish_reason"), answers)
        self._concluded.append(choice | {"message": message, "finish_reason": finish})
        if len(self.attempts) > 1:
            self._concluded[-1]["index"] = self._index
        if self.request.streamed:
            self.settle(answers)
            if ending.notice:
                self.stream.show_rest(self._index, {"content": ending.notice})
            self._finishes.append(self.stream.finish_chunk(self._index, self._finish, finish or "stop"))
        return [message]

    def response(self) -> JsonObject:
        usage = self._total()
        return self.attempts[-1].whole | {"choices": self._concluded} | ({"usage": usage} if usage else {})

    def close_stream(self, report: JsonObject | None) -> None:
        self.stream.close(self._finishes, self._total(), self.request.wants_usage, report)

    def _total(self) -> Json:
        return reduce(summed, self._spent, self.usage())

    def _finish_reason(self, said: Json, answers: Sequence[Answer] | None) -> Json:
        if answers and not (said == "stop" and self.request.names_tool):
            return "function_call" if self.request.legacy else "tool_calls"
        return "stop" if answers is None else said

    def _calls(self, answers: Sequence[Answer]) -> JsonObject:
        natives = [self._native(answer) for answer in answers]
        if natives and self.request.legacy:
            return {"function_call": natives[0]["function"]}
        if natives and answers[0].call.native is None and "gemini" in self.request.model.lower():
            natives[0]["extra_content"] = _UNSIGNED  # it refuses a history with a call that it never signed
        return {"tool_calls": natives} if natives else {}

    def _native(self, answer: Answer) -> JsonObject:
        call, native = answer.call, answer.call.native or {}
        name = call.name if call.name in self.request.offer.shown else replayable_name(call.name)
        kind, field = ("custom", "input") if call.free_text and not self.request.legacy else ("function", "arguments")
        body = (native.get(kind) or {}) | {"name": name, field: call.arguments}
        others = {key: value for key, value in native.items() if key not in ("function", "custom") or not value}
        said = native.get("type") if kind == "function" and native.get("type") == "builtin_function" else kind
        return others | {"id": call.id, "type": said, kind: body}


def _message(attempt: Attempt) -> JsonObject:
    return attempt.parts[0] or {}


def _call(native: JsonObject) -> Call:
    custom = bool(native.get("custom"))
    body = an_object(native.get("custom" if custom else "function"), "a call")
    arguments = argument_text(body.get("input" if custom else "arguments"))
    return Call(string(body.get("name")), arguments, string(native.get("id")), free_text=custom, native=native)
