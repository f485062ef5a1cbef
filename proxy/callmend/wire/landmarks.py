"""Names the places of a conversation, so that what was kept for one conversation is never found by another.

A reply that made a call with a random id is named by that id, which no other conversation has. Any other place is
named by a hash of all that came before it, back to the latest such id or else to the start.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from callmend.jsontext import Json, JsonObject, digest, dumps
from callmend.wire.history import History, PastCall
from callmend.wire.shape import objects_in, text_of

_RANDOM_TAIL = 9  # letters and digits. Some servers count their ids, and those name nothing alone.
_LATEST_PLACES = 16
_SYSTEM = ("system", "developer")


@dataclass(frozen=True, slots=True)
class Setting:
    """What stands before the first item of a history."""

    attributes: Mapping[str, Json]  # the caller's: two tenants can have a user and words alike
    previous: str  # the id of the response that the request goes on from
    system: Json  # the request's own field for it
    is_named: bool  # for a person with no name, the system prompt is all that may tell them from another


class Landmarks:
    """Of a history as the client sent it. Most of an agent's lies before a random id, and is never hashed."""

    def __init__(self, history: History, setting: Setting) -> None:
        self.spans: list[slice] = []  # of its replies
        self.anchors: list[str] = []  # their names
        self.unfinished = [dict(item) for item in history.unfinished()]
        self._history = history
        self._setting = setting
        self._items = list(history.items)  # as they are now, before anything is put among them
        self._places: list[str] = []
        self._reply_at: dict[str, int] = {}  # the number of the reply that follows a place
        system = "" if setting.is_named else text_of(setting.system)
        self._start_over(digest(setting.attributes, setting.previous, system), history.inherited)
        self._first_place = [self._name_at(history.inherited)] if setting.previous else []
        for start, stop, call_id in history.replies():
            self.spans.append(slice(start, stop))
            if _is_random(call_id):
                self.anchors.append(self._by_id(call_id))
                if stop < len(self._items):
                    self._start_over(call_id, stop)
                continue
            reply = self._items[start:stop]
            place = self._name_at(start)
            self._reply_at[place] = len(self.anchors)
            self.anchors.append(self._by_mark(reply) or self._by_words(reply, place))
            if stop < len(self._items):
                self._add([digest(_words(reply, self._first_call(reply))).encode()])
                self._hashed_to = stop
        self._end = self._name_at(len(self._items) - len(self.unfinished))

    def anchors_of(self, reply: Sequence[JsonObject]) -> list[str]:
        """Names for the reply that comes next, the surest first. A client sends call ids back, and may drop others."""
        call = self._first_call(reply)
        if call and _is_random(call.id):
            return [self._by_id(call.id)]
        return list(filter(None, [self._by_mark(reply), self._by_words(reply, self._end)]))

    def place(self) -> str:
        """Where the request ends. A client that goes on from a response may not send the same input again."""
        return self._first_place[0] if self._first_place else self._end

    def latest_places(self) -> list[str]:
        """Where the conversation's latest requests may have ended."""
        return self._first_place + self._places[-_LATEST_PLACES:]

    def reply_at(self, place: str) -> int | None:
        """The number of the reply that follows one of `latest_places`, if a reply does."""
        return self._reply_at.get(place)

    def words_of(self, number: int) -> str:
        return words_in(self._items[self.spans[number]])

    def digest(self) -> str:
        """The same for the same conversation with the same system prompt, on any API."""
        system = [self._setting.system, *(item.get("content") for item in self._items if item.get("role") in _SYSTEM)]
        return digest(self._end, "".join(map(text_of, system)), _words(self.unfinished, None))

    def format_1_anchors(self, user_in_header: bool) -> list[str]:
        """Format 1 named a reply by its words and the user's just before it. That is safe only for a named user."""
        anchors = []
        user_text = ""
        position = self._history.inherited
        for span in self.spans:
            user_text = _user_text(self._items[position : span.start]) or user_text
            position = span.stop
            reply = self._items[span]
            call = self._first_call(reply)
            if call and _is_random(call.id):
                anchors.append(self._by_id(call.id))
            elif (by_mark := self._by_mark(reply)) or not user_in_header:
                anchors.append(by_mark)
            else:
                api = self._history.api
                anchors.append(digest(api, self._setting.attributes, *_words(reply, call), user_text.strip()))
        return anchors

    def _by_id(self, call_id: str) -> str:
        is_short = len(call_id) <= 64 and call_id.isascii()
        return f"{self._history.api}:{call_id if is_short else digest(call_id)}"

    def _by_mark(self, reply: Sequence[JsonObject]) -> str:
        mark = self._history.mark(reply)
        return mark and digest(self._history.api, mark)

    def _by_words(self, reply: Sequence[JsonObject], place: str) -> str:
        return digest(self._history.api, place, _words(reply, self._first_call(reply)))

    def _first_call(self, reply: Sequence[JsonObject]) -> PastCall | None:
        return next((call for item in reply for call in self._history.calls(item)), None)

    def _start_over(self, name: str, position: int) -> None:
        self._name = name
        self._hashed_to = position
        self._places.clear()

    def _name_at(self, position: int) -> str:
        for item in self._items[self._hashed_to : position]:
            # A named user's system prompt often has the time in it, and changes from turn to turn.
            if not (self._setting.is_named and item.get("role") in _SYSTEM):
                self._add(_pieces(item))
        self._hashed_to = max(position, self._hashed_to)
        return self._name

    def _add(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self._name = hashlib.sha256(self._name.encode(errors="replace") + b" " + piece).hexdigest()[:32]
            self._places.append(self._name)


def _is_random(call_id: str) -> bool:
    tail = call_id[-_RANDOM_TAIL:]
    return len(tail) == _RANDOM_TAIL and tail.isalnum() and tail.isascii()


def words_in(reply: Sequence[JsonObject]) -> str:
    text = "".join(text_of(item.get("content")) for item in reply if item.get("role") == "assistant")
    return without_spaces(text)


def without_spaces(text: str) -> str:
    """Clients trim and join a reply's text as they like."""
    return "".join(text.split())


def _words(reply: Sequence[JsonObject], call: PastCall | None) -> tuple[Json, str]:
    return call and (call.id, call.name), words_in(reply)


def _user_text(items: Sequence[JsonObject]) -> str:
    texts = (text_of(item.get("content")) for item in reversed(items) if item.get("role") == "user")
    return next(filter(None, texts), "")


def _pieces(item: JsonObject) -> Iterator[bytes]:
    """What an item says, however a client splits it into blocks or marks them for the provider's cache."""
    content = item.get("content", item.get("output", item.get("text")))
    if isinstance(content, str):
        yield content.strip().encode(errors="surrogatepass")
    elif parts := objects_in(content):
        for part in parts:
            yield from _pieces(part)
    elif "tools" not in item:  # a policy may rewrite those
        yield dumps({key: value for key, value in item.items() if key != "cache_control"})
