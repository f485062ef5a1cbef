"""The conversation that a request brings, and the putting back of what its client never saw."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import ClassVar

import msgspec

from callmend.calls import Result
from callmend.jsontext import Json, JsonObject, digest, dumps, loads
from callmend.turn.memory import Remembered
from callmend.wire.errors import bad_request
from callmend.wire.shape import argument_text, objects_in, parsed_object, string, text_of

MAX_RESTORED_BYTES = 256 * 1024
_RANDOM_ID = re.compile(r"[A-Za-z0-9]{9}$")  # some servers count their ids, and those name nothing alone
_SHORTENED = dumps(Result("(This old result is no longer kept. Call the tool again if you need it.)").envelope())


@dataclass(frozen=True, slots=True)
class PastCall:
    """A call in the history. `holder[field]` has its arguments."""

    id: str
    name: str
    holder: JsonObject
    field: str


class History(ABC):
    api: ClassVar[str]
    field: ClassVar[str]
    signed: ClassVar[re.Pattern[bytes]]  # finds reasoning that depends on what came before or after it

    def __init__(self, raw: msgspec.Raw | None) -> None:
        self.raw = memoryview(raw if raw is not None else b"")
        self.changed = False
        self.check()

    def check(self) -> None:
        if bytes(self.raw[:1]) != b"[":
            raise bad_request(f"`{self.field}` must be a list of messages.")

    def read(self, value: Json) -> list[JsonObject]:
        if not all(isinstance(item, dict) for item in value):
            raise bad_request(f"Each item of `{self.field}` must be an object, with no key repeated.")
        return list(value)

    @cached_property
    def items(self) -> list[JsonObject]:
        return self._as_sent()

    def _as_sent(self) -> list[JsonObject]:
        try:
            return self.read(loads(bytes(self.raw) or b"null"))
        except ValueError as error:
            raise bad_request(f"`{self.field}` cannot be read: {error}.") from None

    def is_reply(self, item: JsonObject) -> bool:
        return item.get("role") == "assistant"

    @abstractmethod
    def calls(self, item: JsonObject) -> Iterator[PastCall]: ...

    @abstractmethod
    def add_note(self, position: int, note: str) -> None:
        """Adds text for the model just before `position`."""

    def mark(self, reply: Sequence[JsonObject]) -> str:
        """Something in a reply without calls that no other reply has."""
        return ""

    def splice(self, span: slice, items: list[JsonObject]) -> None:
        self.items[span] = items

    def replies(self) -> list[tuple[str, slice]]:
        """The anchor and place of each reply."""
        found, user_text, start = [], "", 0
        for is_reply, group in groupby(self.items, self.is_reply):
            items = list(group)
            if is_reply:
                found.append((self._anchors(items, user_text)[0], slice(start, start + len(items))))
            else:
                user_text = _user_text(items) or user_text
            start += len(items)
        return found

    def anchors_of_next(self, reply: Sequence[JsonObject]) -> list[str]:
        return self._anchors(reply, _user_text(self._as_sent()))

    def restore(self, memories: Mapping[str, Remembered]) -> None:
        places = [(memories[name], span) for name, span in self.replies() if name in memories]
        for remembered, span in reversed(_within_cap(places)):
            theirs = {call.id: call for item in self.items[span] for call in self.calls(item) if call.id}
            for call in (call for item in remembered.items for call in self.calls(item) if call.id in theirs):
                call.holder[call.field] = theirs[call.id].holder.get(call.field)  # the client may have edited it
            self.splice(span, remembered.items)
            if remembered.note:
                self.add_note(span.start, remembered.note)
            self.changed = True

    def hide(self, hidden: Mapping[str, Collection[str]]) -> None:
        """Takes injected arguments out of past calls."""
        for call in (call for item in self.items for call in self.calls(item) if call.name in hidden):
            written = call.holder.get(call.field)
            arguments = parsed_object(argument_text(written)) or {}
            kept = {key: value for key, value in arguments.items() if key not in hidden[call.name]}
            if len(kept) < len(arguments):
                call.holder[call.field] = dumps(kept).decode() if isinstance(written, str) else kept
                self.changed = True

    def _anchors(self, reply: Sequence[JsonObject], user_text: str) -> list[str]:
        """Names for a reply, the surest first. A client sends call ids back, and may drop any other."""
        call = next((call for item in reply for call in self.calls(item)), None)
        if call and _RANDOM_ID.search(call.id):
            return [digest(self.api, call.id)]
        text = "".join(text_of(item.get("content")) for item in reply if item.get("role") == "assistant")
        by_words = digest(self.api, call and (call.id, call.name), "".join(text.split()), user_text.strip())
        return [digest(self.api, mark), by_words] if (mark := self.mark(reply)) else [by_words]


def _user_text(items: Sequence[JsonObject]) -> str:
    return next(filter(None, (text_of(i.get("content")) for i in reversed(items) if i.get("role") == "user")), "")


def _within_cap(places: list[tuple[Remembered, slice]]) -> list[tuple[Remembered, slice]]:
    """Shortens the oldest reads first. Only then does it let the oldest exchanges go."""
    sizes = [len(dumps(remembered.items)) for remembered, _ in places]
    excess = sum(sizes) - MAX_RESTORED_BYTES
    for number, (remembered, _) in enumerate(places):
        for holder, field in _results(remembered):
            if excess > 0 and (saved := len(string(holder[field]).encode()) - 2 * len(_SHORTENED)) > 0:
                holder[field] = _SHORTENED.decode()
                excess, sizes[number] = excess - saved, sizes[number] - saved
    dropped = 0
    while excess > 0 and dropped < len(places) - 1:
        excess, dropped = excess - sizes[dropped], dropped + 1
    return places[dropped:]


def _results(remembered: Remembered) -> Iterator[tuple[JsonObject, str]]:
    for item in remembered.items:
        for part in (item, *objects_in(item.get("content"))):
            call_id = part.get("tool_call_id") or part.get("tool_use_id") or part.get("call_id")
            if call_id in remembered.reads:
                yield from ((part, field) for field in ("content", "output") if field in part)
