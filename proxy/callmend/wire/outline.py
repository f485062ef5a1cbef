"""Names the places of a conversation, so that what was kept for one conversation is never found by another.

A reply that made a call with a random id is named by that id, which no other conversation has. Any other place is
named by a hash of all that came before it, back to the latest such id or else to the start.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from callmend.jsontext import Json, JsonObject, digest, dumps
from callmend.wire.history import History, PastCall
from callmend.wire.shape import objects_in, text_of

_RANDOM_ID = re.compile(r"[A-Za-z0-9]{9}\Z")  # some servers count their ids, and those name nothing alone
_LATEST_PLACES = 16
_SYSTEM = ("system", "developer")


@dataclass(frozen=True, slots=True)
class PastReply:
    span: slice
    anchor: str
    format_1_anchor: str  # empty where format 1 cannot tell whose it is


@dataclass(frozen=True, slots=True)
class Setting:
    """What stands before the first item of a history."""

    attributes: Mapping[str, Json]  # the caller's: two tenants can have a user and words alike
    previous: str  # the id of the response that the request goes on from
    system: Json  # the request's own field for it
    is_named: bool  # for a person with no name, the system prompt is all that may tell them from another


class _Chain:
    """Hashes only when it is asked for a name: most of an agent's history lies before a random id."""

    def __init__(self, start: str) -> None:
        self._hash = hashlib.sha256(start.encode())
        self._unhashed: list[JsonObject] = []
        self.places: list[str] = []

    def add(self, items: Sequence[JsonObject]) -> None:
        self._unhashed += items

    def name(self) -> str:
        for item in self._unhashed:
            for piece in _pieces(item):
                self._hash.update(b"%d:%s" % (len(piece), piece))
                self.places.append(self._hash.hexdigest()[:32])
        self._unhashed = []
        return self._hash.hexdigest()[:32]


class Outline:
    """Of a history as the client sent it."""

    def __init__(self, history: History, setting: Setting, with_format_1: bool, user_in_header: bool) -> None:
        self.replies: list[PastReply] = []
        self.unfinished = [dict(item) for item in history.unfinished()]
        self._history = history
        self._setting = setting
        self._system = [text_of(setting.system)]
        start = digest(setting.attributes, setting.previous, "" if setting.is_named else self._system)
        self._chain = _Chain(start)
        self._first_place = [self._chain.name()] if setting.previous else []
        position = history.inherited
        user_text = ""
        for is_reply, group in groupby(history.items[position:], history.is_reply):
            items = list(group)
            span = slice(position, position + len(items))
            position = span.stop
            if not is_reply:
                self._add_input(items)
                if with_format_1:
                    user_text = _user_text(items) or user_text
                continue
            old = self._format_1_anchor(items, user_text, user_in_header) if with_format_1 else ""
            self.replies.append(PastReply(span, self.anchors(items)[0], old))
            if position < len(history.items):
                self._add_reply(items)
        self._chain.name()  # now, before anything changes the items

    def anchors(self, reply: Sequence[JsonObject]) -> list[str]:
        """Names for the reply that comes next, the surest first. A client sends call ids back, and may drop others."""
        api = self._history.api
        call = self._first_call(reply)
        if call and _RANDOM_ID.search(call.id):
            is_short = len(call.id) <= 64 and call.id.isascii()  # hashing them all is much of a long history's cost
            return [f"{api}:{call.id if is_short else digest(call.id)}"]
        by_words = digest(api, self._chain.name(), _words(reply, call))
        if mark := self._history.mark(reply):
            return [digest(api, mark), by_words]
        return [by_words]

    def place(self) -> str:
        """Where the request ends. A client that goes on from a response may not send the same input again."""
        return self._first_place[0] if self._first_place else self._chain.name()

    def latest_places(self) -> list[str]:
        """Where the conversation's latest requests may have ended."""
        return self._first_place + self._chain.places[-_LATEST_PLACES:]

    def digest(self) -> str:
        """The same for the same conversation with the same system prompt, on any API."""
        return digest(self._chain.name(), "".join(self._system), _words(self.unfinished, None))

    def _add_input(self, items: list[JsonObject]) -> None:
        system = [item for item in items if item.get("role") in _SYSTEM]
        self._system += [text_of(item.get("content")) for item in system]
        if system and self._setting.is_named:  # it often has the time in it, and changes from turn to turn
            items = [item for item in items if item.get("role") not in _SYSTEM]
        self._chain.add(items)

    def _add_reply(self, items: list[JsonObject]) -> None:
        call = self._first_call(items)
        if call and _RANDOM_ID.search(call.id):
            self._chain = _Chain(call.id)
        else:
            self._chain.add([{"role": "assistant", "content": digest(_words(items, call))}])

    def _first_call(self, reply: Sequence[JsonObject]) -> PastCall | None:
        return next((call for item in reply for call in self._history.calls(item)), None)

    def _format_1_anchor(self, reply: list[JsonObject], user_text: str, user_in_header: bool) -> str:
        """Format 1 named a reply by its words and the user's just before it. That is safe only for a named user."""
        anchors = self.anchors(reply)
        call = self._first_call(reply)
        if len(anchors) > 1 or (call and _RANDOM_ID.search(call.id)):
            return anchors[0]
        if not user_in_header:
            return ""
        return digest(self._history.api, self._setting.attributes, *_words(reply, call), user_text.strip())


def _words(reply: Sequence[JsonObject], call: PastCall | None) -> tuple[Json, str]:
    text = "".join(text_of(item.get("content")) for item in reply if item.get("role") == "assistant")
    return call and (call.id, call.name), "".join(text.split())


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
