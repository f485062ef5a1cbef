"""What the three streams share. Each reads the upstream's events, attempt after attempt, and writes the client's."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from callmend.jsontext import JsonObject, dumps, loads
from callmend.repair.text import Scanner
from callmend.wire.errors import ApiError, bad_upstream
from callmend.wire.shape import an_object


class Event(NamedTuple):
    value: JsonObject
    raw: bytes = b""  # sent on in place of `value` when nothing in it has changed

    def but(self, changes: JsonObject) -> "Event":
        value = self.value | changes
        return self if value == self.value else Event(value)

    @property
    def data(self) -> bytes:
        return self.raw or dumps(self.value)


class Text:
    """One block of text: what came, and what of it the client has been shown."""

    __slots__ = ("came", "held", "shown")

    def __init__(self) -> None:
        self.came: list[str] = []
        self.shown: list[str] = []
        self.held = 0

    def feed(self, piece: str, scanner: Scanner | None) -> str:
        self.came.append(piece)
        return self.show(scanner.feed(piece) if scanner else piece, len(piece))

    def show(self, text: str, taken: int = 0) -> str:
        self.shown.append(text)
        self.held += taken - len(text)
        return text


class Stream(ABC):
    def __init__(self, new_scanner: Callable[[], Scanner | None]) -> None:
        self.out: list[bytes] = []
        self.ended = False  # the upstream has sent its last event of this attempt
        self._new_scanner = new_scanner

    def feed(self, name: bytes, data: bytes) -> None:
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
    def take(self, event: Event, name: bytes) -> None:
        """Raises ApiError for an error that the upstream reports."""

    @abstractmethod
    def whole(self, partial: bool = False) -> JsonObject:
        """The attempt as a plain request would have got it. `partial`: whatever came before an error."""

    @abstractmethod
    def keep_alive(self) -> None: ...

    @abstractmethod
    def fail(self, error: ApiError) -> None: ...
