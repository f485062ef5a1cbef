"""The conversation that a request brings, and the putting back of what its client never saw."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import ClassVar

import msgspec

from callmend.core.remembered import Remembered
from callmend.jsontext import Json, JsonObject, dumps, loads
from callmend.policy import paths
from callmend.wire.cap import results_in, within_cap
from callmend.wire.errors import bad_request
from callmend.wire.shape import NOTE, argument_text, occurs, parsed_object

_ASSISTANT = re.compile(rb'"assistant"')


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
        self.inherited = 0  # leading items that an earlier response left, and that need no restoring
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
        return self.as_sent()

    def as_sent(self) -> list[JsonObject]:
        try:
            return self.read(loads(bytes(self.raw) or b"null"))
        except ValueError as error:
            raise bad_request(f"`{self.field}` cannot be read: {error}.") from None

    def is_reply(self, item: JsonObject) -> bool:
        return item.get("role") == "assistant"

    def may_have_replies(self) -> bool:
        """False spares a first turn its trip to the store."""
        return _ASSISTANT.search(self.raw) is not None

    def is_signed(self) -> bool:
        return self.signed.search(self.raw) is not None

    @abstractmethod
    def calls(self, item: JsonObject) -> Iterator[PastCall]: ...

    @abstractmethod
    def first_call_id(self, item: JsonObject) -> str:
        """The id of the first of `calls`, at a part of their cost."""

    def replies(self) -> Iterator[tuple[int, int, str]]:
        """Where each reply starts and stops, and the id of its first call."""
        items = self.items
        start = None
        call_id = ""
        for position in range(self.inherited, len(items)):
            if self.is_reply(items[position]):
                start = position if start is None else start
                call_id = call_id or self.first_call_id(items[position])
            elif start is not None:
                yield start, position, call_id
                start = None
                call_id = ""
        if start is not None:
            yield start, len(items), call_id

    def add_note(self, position: int, note: str) -> None:
        """Adds text for the model just before `position`."""
        self.items.insert(position, {"role": NOTE, "content": note})

    def mark(self, reply: Sequence[JsonObject]) -> str:
        """Something in a reply without calls that no other reply has."""
        return ""

    def gather(self, span: slice, real: Sequence[JsonObject]) -> slice:
        """Brings together a reply that the client keeps in pieces, and returns its new place."""
        return span

    def splice(self, span: slice, items: list[JsonObject]) -> None:
        self.items[span] = items

    def unsign(self, item: JsonObject) -> None:  # noqa: B027 - only some APIs bind reasoning to the history
        """Takes out the reasoning that is refused once anything before it has changed."""

    def forget(self, span: slice) -> None:  # noqa: B027 - only Responses pairs reasoning with what follows it
        """Makes a reply stand without its memory."""

    def unfinished(self) -> list[JsonObject]:
        """A reply at the very end, which the model is to continue: a prefill, or a paused turn."""
        return list(takewhile(self.is_reply, reversed(self.items[self.inherited :])))[::-1]

    def restore(self, places: list[tuple[Remembered, slice]]) -> None:
        """Puts each memory in the place of its reply. `places` is in order, and not empty."""
        last = places[-1][1]
        kept, intact = within_cap(places)
        if intact < len(places):
            restored = (item for remembered, _ in places[intact:] for item in remembered.items)
            for item in (*self.items[places[intact][1].start : last.stop], *restored):
                self.unsign(item)
            self.changed = True
        for number, (remembered, span) in reversed(list(enumerate(places))):
            place = self.gather(span, remembered.items)
            if number in kept:
                self._put_back(remembered, place)
            else:
                self.forget(place)

    def _put_back(self, remembered: Remembered, span: slice) -> None:
        ours = self.unanswered(remembered.items)
        theirs = self.unanswered(self.items[span])
        if ours.keys() != theirs.keys():
            return  # the client has added or removed a call, so its results would not fit
        for call_id, call in theirs.items():
            if call.field in call.holder:
                ours[call_id].holder[call.field] = call.holder[call.field]  # the client may have edited it
        self.splice(span, remembered.items)
        if remembered.note:
            self.add_note(span.start, remembered.note)
        self.changed = True

    def unanswered(self, items: Sequence[JsonObject]) -> dict[str, PastCall]:
        found: dict[str, PastCall] = {}
        for item in items:
            found |= {call.id: call for call in self.calls(item) if call.id}
            for call_id, _ in results_in(item):
                found.pop(call_id, None)
        return found

    def hide(self, hidden: Mapping[str, Collection[str]]) -> None:
        """Takes injected arguments out of past calls."""
        if not self._may_hold({paths.parse(name).name for names in hidden.values() for name in names}):
            return
        for call in (call for item in self.items for call in self.calls(item) if call.name in hidden):
            written = call.holder.get(call.field)
            arguments = parsed_object(argument_text(written)) or {}
            kept = paths.without(arguments, hidden[call.name])
            if kept != arguments:
                call.holder[call.field] = dumps(kept).decode() if isinstance(written, str) else kept
                self.changed = True

    def _may_hold(self, keys: Collection[str]) -> bool:
        """False spares a long history its parsing. JSON writers leave letters and digits as they are."""
        if self.changed or not all(key.isascii() and key.isidentifier() for key in keys):
            return True
        raw = bytes(self.raw)
        return any(occurs(key.encode(), raw) for key in keys)
