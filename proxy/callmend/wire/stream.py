"""What the three streams share. Each reads the upstream's events, attempt after attempt, and writes the client's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from callmend.jsontext import JsonObject, dumps, loads
from callmend.wire.errors import ApiError, bad_upstream, reported
from callmend.wire.shape import an_object
from callmend.wire.text import TextFilter


class Event(NamedTuple):
    value: JsonObject
    raw: bytes = b""  # sent on in place of `value` when nothing in it has changed

    def but(self, changes: JsonObject) -> "Event":
        value = self.value | changes
        if value == self.value:
            return self
        return Event(value)

    @property
    def data(self) -> bytes:
        return self.raw or dumps(self.value)


class Exact(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """The type of an event that is only one more piece of text, as nearly all are.

    It takes no field that is not listed, at any depth and however often a key is repeated. So an event that decodes
    cannot carry a call unseen, and may go on as its own bytes. Any other event is read in full.
    """


class Stream(ABC):
    def __init__(self, new_filter: Callable[[], TextFilter]) -> None:
        self.out: list[bytes] = []
        self.ended = False  # the upstream has sent its last event of this attempt
        self._new_filter = new_filter

    def feed(self, events: list[tuple[bytes, bytes]]) -> None:
        """Takes the name and data of each event, up to the one that ends the attempt."""
        for name, data in events:
            if self.ended:
                return
            if name == b"error":
                raise _error_in(data)
            if not self.take_piece(data):
                self._take_whole(name, data)

    def _take_whole(self, name: bytes, data: bytes) -> None:
        if data == b"[DONE]":
            self.ended = True
            return
        try:
            value = loads(data)
        except ValueError:
            raise bad_upstream("sent an event that is not JSON") from None
        self.take(Event(an_object(value, "an event"), data), name)

    def begin(self) -> None:
        """Starts an attempt."""
        self.ended = False

    @abstractmethod
    def take_piece(self, data: bytes) -> bool:
        """Does what `take` would, faster, if the event only continues what is flowing. Otherwise returns False."""

    @abstractmethod
    def take(self, event: Event, name: bytes) -> None:
        """Raises ApiError for an error that the upstream reports."""

    @abstractmethod
    def whole(self, partial: bool = False) -> JsonObject:
        """The attempt as a plain request would have got it. `partial`: whatever came before an error."""

    @abstractmethod
    def keep_alive(self) -> None: ...

    @abstractmethod
    def fail(self, error: ApiError) -> None: ...


def error_event(value: JsonObject) -> ApiError:
    """The error that an event reports, in a nested object or in its own fields."""
    if value.get("error"):
        return reported(value["error"])
    if value.get("type") == "error":
        return reported({key: value.get(key) for key in ("code", "message", "param")})
    return reported(value)


def _error_in(data: bytes) -> ApiError:
    try:
        value = loads(data)
    except ValueError:
        value = data.decode(errors="replace")
    if isinstance(value, dict):
        return error_event(value)
    return reported(value)
