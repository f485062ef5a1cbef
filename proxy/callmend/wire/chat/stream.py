"""A Chat Completions stream: one id, one role, one finish and one usage, however many attempts it takes."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec import UNSET

from callmend.jsontext import Json, JsonObject, dumps
from callmend.wire.chat.assembly import Calls, merged
from callmend.wire.chat.pieces import decode_call_piece, decode_text_piece
from callmend.wire.chat.request import MAX_CHOICES
from callmend.wire.errors import ApiError, bad_upstream, cut_short, reported
from callmend.wire.shape import an_object, is_blank, objects, string
from callmend.wire.sse import frame
from callmend.wire.stream import Event, Stream
from callmend.wire.text import Text, TextFilter

CALL_FIELDS = ("tool_calls", "function_call")
_REASONS = ("finish_reason", "native_finish_reason")  # a gateway's own may hide the provider's
_IDENTITY = ("id", "object", "created", "model", "system_fingerprint", "service_tier")


@dataclass(slots=True)
class _Incoming:
    """One choice of the attempt in hand."""

    filter: TextFilter = field(default_factory=lambda: TextFilter(None, hold=False))
    text: Text = field(default_factory=Text)
    calls: Calls = field(default_factory=Calls)
    others: dict[str, list[Json]] = field(default_factory=dict)
    repeated: JsonObject = field(default_factory=dict)  # a whole message, which some servers add to a chunk
    ending: JsonObject = field(default_factory=lambda: {"finish_reason": None})
    finished_by: tuple[Event, JsonObject] | None = None
    wrote: bool = False

    def message(self) -> JsonObject:
        message = {key: merged(values) for key, values in self.others.items()}
        if self.text.came or "content" not in message:
            message["content"] = "".join(self.text.came) or None
        calls = self.calls.natives()
        found = {"tool_calls": calls} if calls else {key: self.repeated.get(key) for key in CALL_FIELDS}
        return message | {"role": "assistant"} | {key: value for key, value in found.items() if value}


@dataclass(slots=True)
class _Outgoing:
    """One choice as the client has it."""

    has_role: bool = False
    has_text: bool = False
    incoming: _Incoming | None = None


class ChatStream(Stream):
    def __init__(self, new_filter: Callable[[], TextFilter], model: str) -> None:
        super().__init__(new_filter)
        self.only: int | None = None  # a re-ask has one choice, which stands for this one of the client's
        self._model = model
        self._identity: JsonObject = {}
        self._outgoing: dict[int, _Outgoing] = {}
        self._usage_chunk: Event | None = None

    def begin(self) -> None:
        super().begin()
        self._incoming: dict[int, _Incoming] = {}
        self._usage: Json = None
        self._own_identity: JsonObject = {}  # of this attempt; the client's stream keeps that of the first

    def take_piece(self, data: bytes) -> bool:
        incoming = self._incoming.get(0)
        if incoming is None or self.only or not (self._own_identity and self._outgoing[0].has_role):
            return False
        try:
            chunk = decode_text_piece(data)
        except ValueError:
            return _take_call_piece(data, incoming.calls)
        delta = chunk.choices[0].delta
        text = delta.content
        is_changed = False
        if delta.reasoning_content or delta.reasoning:
            if text:
                return False
            for key in ("reasoning_content", "reasoning"):
                if isinstance(thought := getattr(delta, key), str):
                    incoming.others.setdefault(key, []).append(thought)
        elif text and incoming.wrote:
            delta.content = incoming.text.feed(text, incoming.filter)
            if not delta.content:
                return True
            is_changed = delta.content != text
        else:
            return False
        if is_changed or delta.role or chunk.id != self._identity["id"]:
            delta.role = UNSET
            chunk.id = self._identity["id"]
            data = dumps(chunk)
        self.out.append(b"data: %s\n\n" % data)
        return True

    def take(self, event: Event, name: bytes) -> None:
        chunk = event.value
        if chunk.get("error"):
            raise reported(chunk["error"])
        if not self._own_identity and chunk.get("id"):
            self._own_identity = {key: chunk[key] for key in _IDENTITY if chunk.get(key)}
            self.identify(chunk)
        choices = objects(chunk.get("choices"), "a choice")
        usage = chunk.get("usage")
        kept = [shown for choice in choices if (shown := self._choice(choice, event)) is not None]
        if usage:
            self._usage = usage
            if not any(choice.get("finish_reason") or choice.get("delta") for choice in choices):
                self._usage_chunk = event.but({"choices": kept})
                return
        if kept or not (choices or usage):
            changes: JsonObject = {"choices": kept} if choices and kept != choices else {}
            if usage:
                changes["usage"] = None
            if chunk.get("id") and chunk["id"] != self._identity["id"]:
                changes["id"] = self._identity["id"]
            self.out.append(frame(chunk | changes if changes else event.raw))

    def _choice(self, choice: JsonObject, event: Event) -> JsonObject | None:
        """What the client may see of one choice now."""
        index = choice.get("index") or 0
        finish = choice.get("finish_reason")
        if type(index) is not int or not 0 <= index < MAX_CHOICES:
            raise bad_upstream(f"sent a choice whose index is not a number below {MAX_CHOICES}")
        if finish or "error" in choice:
            raise_reported(choice)
        place = index if self.only is None else self.only
        incoming = self._incoming.get(index) or self._open(index, place)
        shown = choice if place == index else choice | {"index": place}
        if "message" in choice:
            incoming.repeated = an_object(choice["message"] or {}, "a message")
            shown = shown | {"message": {k: v for k, v in incoming.repeated.items() if k not in CALL_FIELDS}}
        delta = an_object(choice.get("delta") or {}, "a delta")
        kept = self._delta(delta, incoming, self._outgoing[place])
        if finish:
            # Some gateways put `stop` on every chunk, also after the one that said why the reply really ended.
            if finish != "stop" or not incoming.ending["finish_reason"]:
                incoming.ending = {key: choice[key] for key in _REASONS if key in choice}
            incoming.finished_by = event, shown
            shown = shown | {"finish_reason": None}
        if kept == delta and not finish:
            return shown
        return shown | {"delta": kept} if any(kept.values()) or choice.get("logprobs") else None

    def _open(self, index: int, place: int) -> _Incoming:
        incoming = self._incoming[index] = _Incoming(self._new_filter())
        self._outgoing.setdefault(place, _Outgoing()).incoming = incoming
        return incoming

    def _delta(self, delta: JsonObject, incoming: _Incoming, outgoing: _Outgoing) -> JsonObject:
        kept: JsonObject = {}
        for key, value in delta.items():
            if key == "content" and isinstance(value, str):
                kept[key] = value and _parted(incoming.text.feed(value, incoming.filter), incoming, outgoing)
            elif value is None:
                kept[key] = None
            elif key == "tool_calls":
                for part in objects(value, "a call"):
                    incoming.calls.add(part)
            elif key == "function_call":
                if not is_blank(value):
                    incoming.calls.add({"function": value})
            elif key != "role":
                kept[key] = value
                incoming.others.setdefault(key, []).append(value)
            elif not outgoing.has_role:
                kept[key] = value
                outgoing.has_role = True
        return kept

    def whole(self, partial: bool = False) -> JsonObject:
        finished = all(incoming.ending["finish_reason"] for incoming in self._incoming.values())
        if not partial and not (self._incoming and (finished or self.ended)):
            raise cut_short()
        choices = [
            {"index": index, "message": incoming.message(), **incoming.ending}
            for index, incoming in sorted((self._incoming or {0: _Incoming()}).items())
        ]
        identity = self._identity | self._own_identity
        return identity | {"object": "chat.completion", "choices": choices, "usage": self._usage}

    def identify(self, reply: JsonObject) -> None:
        if not self._identity:
            made_up = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": self._model}
            self._identity = made_up | {key: reply[key] for key in _IDENTITY if reply.get(key)}
            self._identity["object"] = "chat.completion.chunk"

    def shown_text(self, index: int) -> str:
        outgoing = self._outgoing.get(index)
        if outgoing is None or outgoing.incoming is None:
            return ""
        return "".join(outgoing.incoming.text.shown)

    def show_rest(self, index: int, message: JsonObject) -> None:
        """Sends what `message` has that the client has not seen."""
        outgoing = self._outgoing.setdefault(index, _Outgoing())
        incoming = outgoing.incoming
        outgoing.incoming = None
        delta = {}
        if incoming is None:  # none of it came as a stream
            incoming = _Incoming()
            delta = {key: value for key, value in message.items() if value and key not in ("role", "content")}
        if rest := incoming.text.show_rest(string(message.get("content"))):
            delta["content"] = _parted(rest, incoming, outgoing)
        if delta:
            self.send(index, delta)

    def send(self, index: int, delta: JsonObject) -> None:
        outgoing = self._outgoing.setdefault(index, _Outgoing())
        if not outgoing.has_role:
            delta = {"role": "assistant"} | delta
            outgoing.has_role = True
        self.out.append(frame(self._chunk([{"index": index, "delta": delta, "finish_reason": None}])))

    def finished_by(self, index: int) -> Event | None:
        """The chunk that ended a choice of this attempt, without the other choices and what was already shown."""
        incoming = self._incoming.get(index)
        if incoming is None or incoming.finished_by is None:
            return None
        event, choice = incoming.finished_by
        delta = choice.get("delta") or {}
        told = any(delta.values()) or choice.get("logprobs")
        emptied = {"delta": {}, "logprobs": None} if told else {"delta": delta}
        return event.but({"choices": [choice | emptied]})

    def finish_chunk(self, index: int, own: Event | None, reason: Json) -> Event:
        """Made from the upstream's `own` where there is one, so that its other fields survive."""
        own = own or Event(self._chunk([{"delta": {}}]))
        choice = own.value["choices"][0] | {"index": index, "finish_reason": reason}
        return own.but({"id": self._identity["id"], "choices": [choice]})

    def drop_usage_chunk(self) -> bool:
        """Returns whether there was one."""
        had_one = self._usage_chunk is not None
        self._usage_chunk = None
        return had_one

    def close(self, finishes: list[Event], usage: Json, wanted: bool, report: JsonObject | None) -> None:
        """A client that has not `wanted` usage may not expect a chunk without choices."""
        chunks = [event.but({"usage": None}) if event.value.get("usage") else event for event in finishes]
        if usage and self._usage_chunk is None and (finishes[-1].value.get("usage") or not wanted):
            chunks[-1] = finishes[-1].but({"usage": usage})
        elif usage:
            last = self._usage_chunk or Event(self._chunk([]))
            chunks.append(last.but({"id": self._identity["id"], "usage": usage}))
        if report:
            chunks[-1] = chunks[-1].but({"callmend": report})
        self.out += [*(frame(chunk.data) for chunk in chunks), frame(b"[DONE]")]

    def keep_alive(self) -> None:
        # An empty delta: some clients fail on a comment, and some do not count one as a sign of life.
        self.identify({})
        self.send(self.only or 0, {})

    def fail(self, error: ApiError) -> None:
        self.out.append(frame(error.render(anthropic=False)))

    def _chunk(self, choices: list[JsonObject]) -> JsonObject:
        return self._identity | {"choices": choices}


def _take_call_piece(data: bytes, calls: Calls) -> bool:
    try:
        [piece] = decode_call_piece(data).choices[0].delta.tool_calls
    except ValueError:
        return False
    calls.add({"index": piece.index, "function": {"arguments": piece.function.arguments}})
    return True


def reasons(choice: JsonObject) -> list[str]:
    return [string(choice.get(key)) for key in _REASONS]


def is_malformed(choice: JsonObject) -> bool:
    return any("malformed_function_call" in reason.lower() for reason in reasons(choice))


def raise_reported(choice: JsonObject) -> None:
    if (choice.get("finish_reason") == "error" or choice.get("error")) and not is_malformed(choice):
        raise reported(choice.get("error") or "The upstream ended the reply with an error.")


def _parted(text: str, incoming: _Incoming, outgoing: _Outgoing) -> str:
    """Puts a blank line between the texts of two attempts."""
    if incoming.wrote or not text:
        return text
    text = "\n\n" + text if outgoing.has_text else text
    incoming.wrote = outgoing.has_text = True
    return text
