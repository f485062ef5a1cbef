"""Reads Chat Completions replies, and writes the history and the response that come of them."""

import secrets
import time
from collections.abc import Sequence

from callmend.core.calls import Call
from callmend.core.conversation import Answer, Ask, Ending, Reply
from callmend.jsontext import Json, JsonObject
from callmend.wire.chat.request import MAX_CHOICES, ChatRequest
from callmend.wire.chat.stream import CALL_FIELDS, ChatStream, is_malformed, raise_reported, reasons
from callmend.wire.codec import Attempt, Codec, Draft, delivered, envelope, replayable_name
from callmend.wire.errors import bad_upstream, reported
from callmend.wire.faults import Fault
from callmend.wire.shape import an_object, argument_text, is_blank, objects, string, text_of
from callmend.wire.stops import stop_of
from callmend.wire.stream import Event

_ARGUMENTS = {"function": "arguments", "custom": "input"}  # the field that holds them, in each kind of call
_OTHER_OUTPUT = ("audio", "images", "executed_tools")
_OUTPUT_ONLY = ("annotations", "audio", "channel", "executed_tools")
_FINISH_REASONS = {"finished": "stop", "cut_off": "length", "refused": "content_filter"}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatCodec(Codec[ChatRequest, ChatStream]):
    request_type = ChatRequest
    input_counts = ("prompt_tokens",)
    output_count = "completion_tokens"

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self.stream = ChatStream(self.new_filter, request.model)
        self._waiting: list[tuple[int, Event | None, JsonObject]] = []  # the other choices of the first reply
        self._concluded: list[JsonObject] = []
        self._finishes: list[Event] = []
        self._finish: Event | None = None
        self._first_ask = Ask()
        self._index = 0
        self._minted = 0

    def new_call_id(self, name: str) -> str:
        if "kimi" not in self.model.lower():
            return super().new_call_id(name)
        # Kimi reads a past call's name from its id, which counts the calls of the conversation.
        history = self.request.history
        self._minted += 1
        earlier = sum(1 for item in (*history.items, *self.hidden) for _ in history.calls(item))
        return f"functions.{replayable_name(name)}:{earlier + len(self.attempts[-1].calls) + self._minted - 1}"

    def begin(self, draft: Draft) -> None:
        if self.attempts:
            self.stream.only = self._index
        else:
            self._first_ask = draft.ask
        self._minted = 0
        super().begin(draft)

    def changes_to_ask_again(self) -> JsonObject:
        return {"n": None} if self.request.choices > 1 else {}

    def blank(self) -> JsonObject:
        choice = {"index": 0, "message": {"role": "assistant", "content": None}, "finish_reason": "stop"}
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "object": "chat.completion", "created": int(time.time())}
        return head | {"model": self.model, "choices": [choice]}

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
        self.attempts = []
        self.hidden = []
        self._kept = 0
        self.asked = Draft(self._first_ask, [], 0, {})
        self._index, self._finish, whole = self._waiting.pop(0)
        return super().read(whole)

    def tokens_written(self, attempt: Attempt) -> int:
        if self._waiting and not self.attempts:
            return 0  # the count is for all choices together
        return super().tokens_written(attempt)

    def parse(self, whole: JsonObject) -> Attempt:
        choice = whole["choices"][0]
        raise_reported(choice)
        stop = stop_of(reasons(choice))
        malformed = is_malformed(choice)
        if not choice.get("message") and stop == "finished" and not malformed:
            raise bad_upstream("sent a choice with no message")
        message = an_object(choice.get("message") or {}, "a message")
        calls = [] if malformed else _calls_in(message)  # they would be the rest of a reply that lost a call
        if message.get("refusal"):
            stop = "refused"
        elif calls and not choice.get("finish_reason") and not calls[-1].arguments.strip():
            stop = "cut_off"  # a gateway may add `[DONE]` to a stream that broke off after a call's name
        written = {key: value for key, value in message.items() if key not in CALL_FIELDS or is_blank(value)}
        attempt = Attempt(whole, [written], [written], calls, stop=stop)
        attempt.hosted = not all(is_blank(message.get(key)) for key in _OTHER_OUTPUT)
        self._find_calls(attempt)
        says_it_called = malformed or choice.get("finish_reason") in CALL_FIELDS
        if says_it_called and not (calls or attempt.found or stop == "refused"):
            attempt.fault = Fault()
        return attempt

    def _find_calls(self, attempt: Attempt) -> None:
        """Takes calls out of the attempt's text."""
        text = string(attempt.written[0].get("content"))
        if text and (scanner := self.scanner_for(attempt)):
            start = scanner.feed(text)
            rest, attempt.found = scanner.close(beside_calls=bool(attempt.calls))
            attempt.doubtful = bool(attempt.found) and scanner.doubtful
            attempt.parts = self.with_text(attempt.parts, start + rest)

    def text(self, parts: Sequence[JsonObject | None]) -> str:
        return text_of((parts[0] or {}).get("content"))

    def with_text(self, parts: list[JsonObject | None], text: str) -> list[JsonObject | None]:
        return [(parts[0] or {}) | {"content": text or None}]

    def shown_text(self) -> str:
        return self.stream.shown_text(self._index)

    def exchange(self, attempt: Attempt, answers: Sequence[Answer]) -> list[JsonObject]:
        # Only what the server sent goes back: some need their reasoning again, and others refuse the field.
        message = {key: value for key, value in _message(attempt).items() if _goes_back(key, value)}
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
        if not (answers or message["content"]):
            return []
        return [message | self._calls(answers), *replies]

    def show(self, attempt: Attempt, answers: Sequence[Answer] | None) -> None:
        if not attempt.announced:
            self.stream.show_rest(self._index, _message(attempt))
        calls = self._calls(answers or ())
        for number, call in enumerate(calls.get("tool_calls", ())):
            self.stream.send(self._index, {"tool_calls": [call | {"index": number}]})
        if "function_call" in calls:
            self.stream.send(self._index, calls)

    def show_announcement(self, attempt: Attempt, text: str) -> None:
        self.show(attempt, None)
        self.stream.show_rest(self._index, {"content": text})

    def show_ending(self, ending: Ending) -> list[JsonObject]:
        last = self.attempts[-1]
        answers = delivered(ending)
        message = _message(last) | self._calls(answers or ())
        has_parts = isinstance(message.get("content"), list)
        if ending.notice or self.has_announced or (len(self.attempts) > 1 and not has_parts):
            message["content"] = self._whole_text(ending.notice) or message.get("content")
        choice = last.whole["choices"][0]
        choice = {key: value for key, value in choice.items() if key not in ("delta", "error") or not value}
        finish = self._finish_reason(choice.get("finish_reason"), answers)
        self._concluded.append(choice | {"message": message, "finish_reason": finish})
        if len(self.attempts) > 1:
            self._concluded[-1]["index"] = self._index
        if self.request.streamed:
            if ending.notice:
                self.stream.show_rest(self._index, {"content": ending.notice})
            self._finishes.append(self.stream.finish_chunk(self._index, self._finish, finish or "stop"))
        return [message]

    def _whole_text(self, notice: str) -> str:
        attempts = self.attempts
        if self.request.constraints.json_output and not self.request.streamed:
            attempts = attempts[-1:]  # text that is to be parsed as JSON cannot have other text before it
        texts = [text for attempt in attempts for text in (string(_message(attempt).get("content")), attempt.announced)]
        return "\n\n".join(filter(None, [*texts, notice]))

    def response(self) -> JsonObject:
        response = self.attempts[-1].whole | {"choices": self._concluded}
        if usage := self.usage():
            response["usage"] = usage
        return response

    def close_stream(self, report: JsonObject | None) -> None:
        usage = self.usage()
        if self.request.token_count_option() and self.stream.drop_usage_chunk():
            usage = {}  # it was callmend that asked for it
        self.stream.close(self._finishes, usage, self.request.wants_usage, report)

    def _finish_reason(self, said: Json, answers: Sequence[Answer] | None) -> Json:
        last = self.attempts[-1]
        if answers:
            if said == "stop" and self.request.names_tool:
                return said
            return "function_call" if self.request.legacy else "tool_calls"
        withheld = answers is None or last.calls or last.found or said in CALL_FIELDS
        if not withheld or stop_of([string(said)]) != "finished":
            return said
        return _FINISH_REASONS[last.stop]

    def _calls(self, answers: Sequence[Answer]) -> JsonObject:
        natives = [self._native(answer) for answer in answers]
        if natives and self.request.legacy:
            return {"function_call": natives[0]["function"]}
        if natives and answers[0].call.native is None and "gemini" in self.model.lower():
            natives[0]["extra_content"] = _UNSIGNED  # it refuses a history with a call that it never signed
        return {"tool_calls": natives} if natives else {}

    def _native(self, answer: Answer) -> JsonObject:
        call = answer.call
        native = call.native or {}
        name = call.name if call.name in self.request.offer.shown else replayable_name(call.name)
        kind = "custom" if call.free_text and not self.request.legacy else "function"
        body = (native.get(kind) or {}) | {"name": name, _ARGUMENTS[kind]: call.arguments}
        others = {key: value for key, value in native.items() if key not in _ARGUMENTS or is_blank(value)}
        is_builtin = kind == "function" and native.get("type") == "builtin_function"  # Kimi's web search
        return others | {"id": call.id, "type": "builtin_function" if is_builtin else kind, kind: body}


def _message(attempt: Attempt) -> JsonObject:
    return attempt.parts[0] or {}


def _goes_back(key: str, value: Json) -> bool:
    return key not in _OUTPUT_ONLY and not is_blank(value)


def _calls_in(message: JsonObject) -> list[Call]:
    natives = objects(message.get("tool_calls"), "a call")
    if not natives and not is_blank(message.get("function_call")):
        natives = [{"function": message["function_call"]}]
    return [_call(native) for native in natives]


def _call(native: JsonObject) -> Call:
    kind = "function" if is_blank(native.get("custom")) else "custom"
    body = an_object(native.get(kind), "a call")
    arguments = argument_text(body.get(_ARGUMENTS[kind]))
    name = string(body.get("name"))
    return Call(name, arguments, string(native.get("id")), free_text=kind == "custom", native=native)
