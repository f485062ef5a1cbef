"""Keeps the exchanges that the client never saw, so that they can be put back into its next request."""

import asyncio
import hashlib
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from callmend.core.context import Context
from callmend.core.ports import State, StoreError, Swap
from callmend.core.remembered import MAX_RESTORED_BYTES, Awaited, Remembered
from callmend.jsontext import Json, JsonObject, dumps, loads
from callmend.ledger.records import KEPT_SECONDS, Transaction, parse, unpack
from callmend.ledger.traces import format_1_scope, memory_flag, memory_scope

log = logging.getLogger("callmend")

_AMBIGUOUS = b"ambiguous"  # two exchanges have had this anchor
_INLINE_BYTES = 4096


@dataclass(frozen=True, slots=True)
class _Apart:
    """Items that are stored under a key of their own, and fetched only if they fit under the cap."""

    name: str
    size: int


@dataclass(slots=True)
class _StoredMemory(Remembered):
    whole: _Apart | None = None
    short: _Apart | None = None  # the same with the results of its reads shortened


class Memory:
    """One person's. In an outage it has nothing, and the request goes on."""

    def __init__(self, state: State, context: Context) -> None:
        self._state = state
        self._context = context

    @cached_property
    def _scope(self) -> str:
        return memory_scope(self._context)

    async def recall(
        self, anchors: Sequence[str], format_1_anchors: Sequence[str] = (), places: Sequence[str] = ()
    ) -> tuple[dict[int, Remembered], list[Awaited]]:
        """The memories of a conversation's replies, by their number in `anchors`, in order.

        Also the calls of the turns that began at these `places` of the conversation, and broke off.
        """
        numbered = _keys_of(anchors, self._scope)
        if format_1_anchors:
            numbered = _keys_of(format_1_anchors, format_1_scope(self._context)) + numbered
        stored = await self._get([key for _, key in numbered] + [self._key(f"unanswered:{each}") for each in places])
        found = {
            number: unpack(value, _StoredMemory)
            for (number, _), value in zip(numbered, stored, strict=False)
            if value and value != _AMBIGUOUS
        }
        memories = {number: found[number] for number in sorted(found)}
        await self._fetch_what_fits(list(memories.values()))
        broken_off = [call for value in stored[len(numbered) :] if value for call in unpack(value, list[Awaited])]
        return dict(memories), broken_off

    async def keep(self, anchors: Sequence[str], memory: Remembered, shortened: list[JsonObject], again: bool) -> None:
        """`again` says that this turn may have been answered before, so that a taken anchor is its own."""
        with _surviving_outage():
            stored = _StoredMemory(memory.items, memory.note, memory.reads, memory.awaited, memory.told)
            if len(items := dumps(memory.items)) > _INLINE_BYTES:
                stored.items = []
                stored.whole = await self._put_apart(items)
                stored.short = stored.whole if shortened == memory.items else await self._put_apart(dumps(shortened))
            packed = dumps(stored)
            await self._state.put(memory_flag(self._scope), b"1", KEPT_SECONDS)
            for key in map(self._key, anchors):
                taken = await self._state.commit([Swap(key, None, packed, KEPT_SECONDS)]) is not None
                if taken and not again and await self._state.get(key) != [packed]:
                    await self._state.put(key, _AMBIGUOUS, KEPT_SECONDS)

    async def look_up(self, names: Sequence[str], needed: bool) -> dict[str, Json]:
        """Where the request cannot go on without them, they are `needed`, and an outage raises StoreError."""
        scopes = format_1_scope(self._context), self._scope
        keys = [f"memory:{scope}:{name}" for scope in scopes for name in names]
        stored = await (self._state.get(*keys) if needed else self._get(keys))
        return {name: loads(value) for name, value in zip([*names, *names], stored, strict=True) if value}

    async def put(self, values: Mapping[str, Json]) -> None:
        """For `look_up`."""
        with _surviving_outage():
            await asyncio.gather(*(self._state.put(self._key(k), dumps(v), KEPT_SECONDS) for k, v in values.items()))

    async def set_unanswered(self, transaction: Transaction, place: str, calls: Sequence[Awaited]) -> None:
        """Notes what a turn has begun, in case it never answers. With no `calls`, it has answered."""
        key = self._key(f"unanswered:{place}")
        await transaction.read(key, memory_flag(self._scope))
        if calls:
            transaction.set(key, calls)
            transaction.set(memory_flag(self._scope), b"1")
        else:
            transaction.delete(key)

    async def _fetch_what_fits(self, memories: list[_StoredMemory]) -> None:
        """From the newest back: whole ones up to the cap, and then shortened ones up to the cap."""
        wanted: list[tuple[_StoredMemory, _Apart]] = []
        whole_bytes = 0
        short_bytes = 0
        for memory in reversed(memories):
            if memory.whole is None or memory.short is None:
                continue
            if whole_bytes <= MAX_RESTORED_BYTES:
                wanted.append((memory, memory.whole))
            elif short_bytes <= MAX_RESTORED_BYTES:
                wanted.append((memory, memory.short))
                memory.shortened = memory.short != memory.whole
            whole_bytes += memory.whole.size
            short_bytes += memory.short.size
        stored = await self._get([self._key(apart.name) for _, apart in wanted])
        for (memory, _), items in zip(wanted, stored, strict=True):
            memory.items = parse(items) if items else []

    async def _put_apart(self, items: bytes) -> _Apart:
        name = f"items:{hashlib.sha256(items).hexdigest()[:32]}"
        await self._state.put(self._key(name), items, KEPT_SECONDS)
        return _Apart(name, len(items))

    def _key(self, name: str) -> str:
        return f"memory:{self._scope}:{name}"

    async def _get(self, keys: Sequence[str]) -> list[bytes | None]:
        try:
            return await self._state.get(*keys) if keys else []
        except StoreError:
            return [None] * len(keys)


def _keys_of(anchors: Sequence[str], scope: str) -> list[tuple[int, str]]:
    """An anchor that stands twice in a conversation names neither place."""
    times = Counter(anchors)
    return [(number, f"memory:{scope}:{name}") for number, name in enumerate(anchors) if name and times[name] == 1]


@contextmanager
def _surviving_outage() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        log.warning("The next turn will lack what callmend and the model exchanged in this one: %s", error)
