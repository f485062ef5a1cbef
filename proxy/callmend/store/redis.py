"""The store in Redis, shared by any number of replicas. The work itself is done in redis.lua."""

import asyncio
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, Self

from callmend.core.events import AuditEntry
from callmend.core.ports import StoreError, Swap, Take
from callmend.jsontext import JsonObject, dumps
from callmend.store.base import EVERYTHING, Filter, Retention, Store
from callmend.store.records import SEARCHABLE, Packed, Record, pack, searchable, unpack
from callmend.store.redis_link import Link, Unreachable
from callmend.store.totals import MAX_ROWS, OTHER, STEPS, Count, Span, Tally, lifetime

_STRETCH = 1000  # entries that one script looks at
_BUCKETS = 50  # that one script reads
_FOREVER = 10**10  # seconds; Redis refuses an expiry that overflows

log = logging.getLogger("callmend")


class RedisStore(Store):
    def __init__(self, link: Link, retention: Retention) -> None:
        self.location = link.location
        self._link = link
        self._retention = retention
        self._gathering: tuple[set[str], asyncio.Task[dict[str, bytes | None] | StoreError]] | None = None

    @classmethod
    async def open(cls, url: str, retention: Retention, create: bool) -> Self:
        link = Link(url)
        try:
            await link.call("mark" if create else "head")
        except StoreError as error:
            if not (create and isinstance(error, Unreachable)):
                await link.close()
                raise
            log.warning("%s Calls that need it are withheld until it is back.", error)
        else:
            if create:
                await link.check_settings()
        return cls(link, retention)

    async def ping(self) -> None:
        await self.head()

    async def close(self) -> None:
        await self._link.close()

    async def get(self, *keys: str) -> list[bytes | None]:
        """All that is asked for in one round of the event loop goes to Redis together."""
        if self._gathering is None:
            wanted: set[str] = set()
            self._gathering = wanted, asyncio.create_task(self._read(wanted))
        wanted, reading = self._gathering
        wanted.update(keys)
        found = await asyncio.shield(reading)
        if isinstance(found, StoreError):
            raise type(found)(*found.args)
        return [found[key] for key in keys]

    async def _read(self, keys: set[str]) -> dict[str, bytes | None] | StoreError:
        self._gathering = None
        try:
            return dict(zip(keys, await self._link.read(keys), strict=True))
        except StoreError as error:
            return error  # those who asked may all have left

    async def scan(self, group: str) -> dict[str, bytes]:
        if group != "approval":
            raise ValueError(f"The group {group!r} has no index.")
        return {key.decode(): value for key, value in await self._link.call("approvals")}

    async def put(self, key: str, value: bytes, seconds: float) -> None:
        await self._link.call("put", key, _milliseconds(seconds), values=[value])

    async def commit(
        self, swaps: Sequence[Swap], takes: Sequence[Take] = (), entries: Sequence[AuditEntry] = ()
    ) -> Swap | Take | None:
        values: list[bytes] = []

        def place(value: bytes | None) -> int:
            if value is None:
                return 0
            values.append(value)
            return 3 + len(values)

        refused: int = await self._link.call(
            "commit",
            [(swap.key, place(swap.old), place(swap.new), _milliseconds(swap.seconds)) for swap in swaps],
            [(take.key, take.count, _milliseconds(take.seconds), os.urandom(8).hex()) for take in takes],
            self._batch([pack(entry) for entry in entries]),
            values=values,
        )
        steps: list[Swap | Take | None] = [None, *swaps, *takes]
        return steps[refused]

    async def append(self, items: Sequence[Packed | Tally]) -> None:
        await self._link.call("commit", (), (), self._batch(items))

    async def prune(self) -> None:
        oldest = max(0, time.time() - self._retention.seconds)
        while await self._link.call("prune", oldest, self._retention.entries, _STRETCH):
            pass
        await self._link.call("approvals")  # drops the expired ones from their index
        await self._link.check_settings()  # for a Redis that was down at the start

    async def entry(self, entry_id: str) -> Record | None:
        row = await self._link.call("entry", searchable(entry_id))
        return unpack(*row) if row else None

    async def count(self, where: Filter = EVERYTHING) -> int:
        return sum([count async for count, _ in self._search(where, 0, await self.head() + 1, 0, backwards=False)])

    async def head(self) -> int:
        return int(await self._link.call("head"))

    async def _select(self, where: Filter, after: int, before: int, limit: int, newest_first: bool) -> list[Record]:
        start, end = (before, after) if newest_first else (after, before)
        rows: list[Any] = []
        async for _, found in self._search(where, start, end, limit, newest_first):
            rows += found
            if len(rows) >= limit:
                break
        return [unpack(*row) for row in rows[:limit]]

    async def _counts(self, wanted: Sequence[Span]) -> list[Count]:
        buckets = [(starts.step, start, facet) for facet, starts in wanted for start in starts]
        counts = []
        for first in range(0, len(buckets), _BUCKETS):
            part = buckets[first : first + _BUCKETS]
            hashes = await self._link.call("buckets", [":".join(map(str, bucket)) for bucket in part])
            for (_, start, facet), flat in zip(part, hashes, strict=True):
                for field, amount in zip(flat[::2], flat[1::2], strict=True):
                    detail, _tab, name = field.decode().partition("\t")
                    counts.append((start, facet, name, detail, int(amount)))
        return counts

    async def _search(
        self, where: Filter, start: int, end: int, limit: int, backwards: bool
    ) -> AsyncIterator[tuple[int, list[Any]]]:
        # A quote inside a JSON string is escaped, so these can match nothing but the member that they spell.
        needles = [f",{dumps({name: value}).decode()[1:-1]}" for name, value in where.values().items()]
        while True:
            start, count, rows = await self._link.call(
                "search", needles, where.since, start, end, backwards, _STRETCH, limit
            )
            yield count, rows
            if not start:
                return

    def _batch(self, items: Sequence[Packed | Tally]) -> JsonObject:
        return {
            "items": [(item.id, int(item.at) // 60 * 60, item.facts, *_entry(item)) for item in items],
            "schemas": {
                item.schema_id: item.schema.decode() for item in items if isinstance(item, Packed) and item.schema
            },
            "lifetimes": {step: math.ceil(lifetime(step, self._retention.seconds)) for step in STEPS},
            "max_rows": MAX_ROWS,
            "other": OTHER,
        }


def _entry(item: Packed | Tally) -> list[tuple[int, str, str, str]]:
    if isinstance(item, Tally):
        return []
    header = dumps({"at": item.at, "id": item.id, **dict(zip(SEARCHABLE, item.values, strict=True))})
    return [(item.stage, header.decode(), item.schema_id, item.body.decode())]


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds, _FOREVER) * 1000)
