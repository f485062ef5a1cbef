"""Reads stored values, and changes several of them in one step."""

import asyncio
import json
from collections.abc import Sequence
from decimal import Decimal
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec

from callmend.core.events import AuditEntry
from callmend.core.ports import State, Swap, Take
from callmend.jsontext import Json, dumps
from callmend.schema.values import plain

T = TypeVar("T")

KEPT_SECONDS = 30 * 24 * 3600  # as long as OpenAI keeps a response that a request can continue

_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


def lock(key: str) -> asyncio.Lock:
    """For a key that many identical requests change. Without it, their transactions would keep failing each other."""
    return _locks.setdefault(key, asyncio.Lock())


def parse(data: bytes) -> Json:
    # The standard parser, because it reads the lone surrogates that `jsontext.dumps` can write.
    return json.loads(data, parse_float=lambda text: plain(Decimal(text)))


def unpack(data: bytes, kind: type[T]) -> T:
    return msgspec.convert(parse(data), kind)


class Transaction:
    """Read values, decide, and set some. `commit` fails if any value that is set has changed since it was read."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._read: dict[str, bytes | None] = {}
        self._swaps: dict[str, Swap] = {}

    async def read(self, *keys: str) -> None:
        unread = [key for key in dict.fromkeys(keys) if key not in self._read]
        if unread:
            self._read.update(zip(unread, await self._state.get(*unread), strict=True))

    def stored(self, key: str) -> bytes | None:
        return self._read[key]

    def get(self, key: str, kind: type[T]) -> T | None:
        stored = self._read[key]
        return unpack(stored, kind) if stored else None

    def set(self, key: str, value: Json, seconds: float = KEPT_SECONDS) -> bytes:
        """A key that was not read must have no value yet. Bytes are stored as they are, and all else as JSON."""
        packed = value if isinstance(value, bytes) else dumps(value)
        self._swaps[key] = Swap(key, self._read.get(key), packed, seconds)
        return packed

    def delete(self, key: str) -> None:
        if self._read[key] is not None:
            self._swaps[key] = Swap(key, self._read[key], None, 0)

    def discard_changes(self) -> None:
        self._swaps.clear()

    def require_unchanged(self, key: str) -> None:
        self._swaps.setdefault(key, Swap(key, self._read[key], self._read[key], KEPT_SECONDS))

    async def commit(self, entries: Sequence[AuditEntry] = (), takes: Sequence[Take] = ()) -> Swap | Take | None:
        """Returns None, or else the step that could not be done. Then nothing was."""
        if not (self._swaps or entries or takes):
            return None
        return await self._state.commit(list(self._swaps.values()), takes, entries)
