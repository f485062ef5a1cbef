"""What every store offers, and the queries that are the same on all of them."""

import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass

from callmend.core.events import AuditEntry
from callmend.core.ports import State
from callmend.store.records import SEARCHABLE, Packed, Record, searchable
from callmend.store.totals import Count, Span, Tally, Totals, add_up, spans

FORMAT = 1
_PAGE = 500


@dataclass(frozen=True, slots=True)
class Retention:
    """The audit record loses its oldest entries when it passes either bound."""

    seconds: float = 30 * 86400
    entries: int = 1_000_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    """Entries that have exactly these values, from `since` (seconds since the epoch) on."""

    outcome: str | None = None
    tool: str | None = None
    model: str | None = None
    caller: str | None = None
    user: str | None = None
    request: str | None = None
    since: float = 0.0

    def values(self) -> dict[str, str]:
        return {name: searchable(value) for name in SEARCHABLE if (value := getattr(self, name)) is not None}


DEFAULT_RETENTION = Retention()
EVERYTHING = Filter()


class Store(State):
    """State, and the audit record. Every method raises StoreError when the store cannot be used.

    Each entry has a position, `Record.seq`. An entry that is replaced moves to the end, where followers see it again.
    """

    location: str  # holds no password

    @abstractmethod
    async def ping(self) -> None: ...

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def append(self, items: Sequence[Packed | Tally]) -> None:
        """Stores entries and counts re-asks, all or none. Repeating it counts nothing twice."""

    @abstractmethod
    async def prune(self) -> None:
        """Removes expired state, and what the retention no longer covers."""

    @abstractmethod
    async def entry(self, entry_id: str) -> Record | None: ...

    @abstractmethod
    async def count(self, where: Filter = EVERYTHING) -> int: ...

    @abstractmethod
    async def head(self) -> int:
        """The last position given out, or 0."""

    @abstractmethod
    async def _select(self, where: Filter, after: int, before: int, limit: int, newest_first: bool) -> list[Record]: ...

    @abstractmethod
    async def _counts(self, wanted: Sequence[Span]) -> list[Count]: ...

    async def audited(self, entry_id: str) -> AuditEntry | None:
        record = await self.entry(entry_id)
        return record.entry if record and not record.cut else None

    async def latest(self, where: Filter = EVERYTHING, limit: int = 100, before: int | None = None) -> list[Record]:
        """Newest first. For the next page, pass the last record's `seq` as `before`."""
        before = await self.head() + 1 if before is None else before
        return await self._select(where, 0, before, max(limit, 0), newest_first=True)

    async def following(self, after: int, where: Filter = EVERYTHING, limit: int = _PAGE) -> tuple[list[Record], int]:
        """What came after a position, oldest first, and the position to ask with next."""
        head = await self.head()
        records = await self._select(where, after, head + 1, max(limit, 1), newest_first=False)
        return records, records[-1].seq if records and len(records) >= limit else head

    async def stream(self, where: Filter = EVERYTHING) -> AsyncIterator[Record]:
        """What is there now, oldest first, a page in memory at a time."""
        after, end = 0, await self.head() + 1
        while records := await self._select(where, after, end, _PAGE, newest_first=False):
            for record in records:
                yield record
            after = records[-1].seq

    async def totals(self, since: float) -> Totals:
        """From `since`, rounded down to a whole step, until now."""
        wanted = spans(since, time.time())
        return add_up(wanted[0], await self._counts(wanted))
