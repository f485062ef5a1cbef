"""The conversation that a request brings, and the putting back of what its client never saw."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, takewhile
from typing import ClassVar

import msgspec

from callmend.core.calls import Result
from callmend.core.remembered import Remembered
from callmend.jsontext import Json, JsonObject, digest, dumps, loads
from callmend.wire.errors import bad_request
from callmend.wire.shape import argument_text, objects_in, parsed_object, string, text_of

MAX_RESTORED_BYTES = 256 * 1024
_ASSISTANT = re.compile(rb'"assistant"')
_RANDOM_ID = re.compile(r"[A-Za-z0-9]{9}\Z")  # some servers count their ids, and those name nothing alone
_NO_LONGER_KEPT = Result("(This old result is no longer kept. Call the tool again if you need it.)")
_SHORTENED = dumps(_NO_LONGER_KEPT.envelope()).decode()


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
        self.owner: Mapping[str, Json] = {}  # the caller's attributes: two tenants can have a user and words alike
        self.inherited = 0  # leading items that an earlier response left, and that need no restoring
        self.continued: tuple[list[JsonObject], Remembered] | None = None  # `unfinished` as sent, and its memory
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

    def may_have_replies(self) -> bool:
        """False spares a first turn its trip to the store."""
        return _ASSISTANT.search(self.raw) is not None

    def is_signed(self) -> bool:
        return self.signed.search(self.raw) is not None

    @abstractmethod
    def calls(self, item: JsonObject) -> Iterator[PastCall]: ...

    @abstractmethod
    def add_note(self, position: int, note: str) -> None:
        """Adds text for the model just before `position`."""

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

    def replies(self) -> list[tuple[str, slice]]:
        """The anchor and place of each reply."""
        found, user_text, start = [], "", self.inherited
        for is_reply, group in groupby(self.items[start:], self.is_reply):
            items = list(group)
            if is_reply:
                found.append((self._anchors(items, user_text)[0], slice(start, start + len(items))))
            else:
                user_text = _user_text(items) or user_text
            start += len(items)
        return found

    def unfinished(self) -> list[JsonObject]:
        """A reply at the very end, which the model is to continue: a prefill, or a paused turn."""
        return list(takewhile(self.is_reply, reversed(self.items[self.inherited :])))[::-1]

    def file(self, reply: Sequence[JsonObject], real: Remembered) -> tuple[list[str], Remembered]:
        """The next reply's anchors, and what to keep under them. It will be one with the reply that it continues."""
        sent, earlier = self.continued or (self.unfinished(), Remembered(self.unfinished()))
        return self._anchors([*sent, *reply], _user_text(self._as_sent())), earlier.followed_by(real)

    def restore(self, places: list[tuple[Remembered, slice]]) -> None:
        """Puts each memory in the place of its reply. `places` is in order, and not empty."""
        latest, last = places[-1]
        if last.stop == len(self.items):
            self.continued = [dict(item) for item in self.items[last]], latest
        kept, intact = _within_cap(places)
        if intact < len(places):
            restored = (item for remembered, _ in places[intact:] for item in remembered.items)
            for item in (*self.items[places[intact][1].start : last.stop], *restored):
                self.unsign(item)
            self.changed = True
        for remembered, span in reversed(kept):
            self._put_back(remembered, self.gather(span, remembered.items))
        for remembered, span in reversed(places[: len(places) - len(kept)]):
            self.forget(self.gather(span, remembered.items))

    def _put_back(self, remembered: Remembered, span: slice) -> None:
        ours, theirs = self.unanswered(remembered.items), self.unanswered(self.items[span])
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
            for call_id, _ in _results(item):
                found.pop(call_id, None)
        return found

    def hide(self, hidden: Mapping[str, Collection[str]]) -> None:
        """Takes injected arguments out of past calls."""
        if not self._may_hold({key for keys in hidden.values() for key in keys}):
            return
        for call in (call for item in self.items for call in self.calls(item) if call.name in hidden):
            written = call.holder.get(call.field)
            arguments = parsed_object(argument_text(written)) or {}
            kept = {key: value for key, value in arguments.items() if key not in hidden[call.name]}
            if len(kept) < len(arguments):
                call.holder[call.field] = dumps(kept).decode() if isinstance(written, str) else kept
                self.changed = True

    def _may_hold(self, keys: Collection[str]) -> bool:
        """False spares a long history its parsing. JSON writers leave letters and digits as they are."""
        raw = bytes(self.raw)
        return self.changed or any(not (key.isascii() and key.isidentifier()) or key.encode() in raw for key in keys)

    def _anchors(self, reply: Sequence[JsonObject], user_text: str) -> list[str]:
        """Names for a reply, the surest first. A client sends call ids back, and may drop any other."""
        call = next((call for item in reply for call in self.calls(item)), None)
        if call and _RANDOM_ID.search(call.id):
            short = len(call.id) <= 64 and call.id.isascii()  # hashing them all is much of a long history's cost
            return [f"{self.api}:{call.id if short else digest(call.id)}"]
        text = "".join(text_of(item.get("content")) for item in reply if item.get("role") == "assistant")
        words = call and (call.id, call.name), "".join(text.split()), user_text.strip()
        by_words = digest(self.api, self.owner, *words)
        return [digest(self.api, mark), by_words] if (mark := self.mark(reply)) else [by_words]


def _user_text(items: Sequence[JsonObject]) -> str:
    return next(filter(None, (text_of(i.get("content")) for i in reversed(items) if i.get("role") == "user")), "")


def _within_cap(places: list[tuple[Remembered, slice]]) -> tuple[list[tuple[Remembered, slice]], int]:
    """Shortens the oldest reads first. Only then does it let the oldest exchanges go, and never the latest.

    Returns the places to restore, and how many of `places`, from the first on, are left as they were.
    """
    sizes = [len(dumps(remembered.items)) for remembered, _ in places]
    excess, intact = sum(sizes) - MAX_RESTORED_BYTES, len(places)
    for number, (remembered, _) in enumerate(places):
        for holder, field in _reads(remembered) if excess > 0 else ():
            if excess > 0 and (saved := len(dumps(holder[field])) - len(dumps(_SHORTENED))) > 0:
                holder[field] = _SHORTENED
                excess, sizes[number], intact = excess - saved, sizes[number] - saved, min(intact, number)
    dropped = 0
    while excess > 0 and dropped < len(places) - 1:
        excess, dropped, intact = excess - sizes[dropped], dropped + 1, 0
    return places[dropped:], intact


def _reads(remembered: Remembered) -> Iterator[tuple[JsonObject, str]]:
    for call_id, result in (found for item in remembered.items for found in _results(item)):
        if call_id in remembered.reads:
            yield from ((result, key) for key in ("content", "output") if isinstance(result.get(key), str))


def _results(item: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """The tool results in an item of any of the APIs, each with the id of its call."""
    for part in (item, *objects_in(item.get("content"))):
        is_output = string(part.get("type")).endswith("_output")
        if call_id := string(part.get("call_id") if is_output else part.get("tool_call_id") or part.get("tool_use_id")):
            yield call_id, part
