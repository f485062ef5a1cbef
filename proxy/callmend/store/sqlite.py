"""The store in one SQLite file, shared by the workers of one machine."""

import asyncio
import sqlite3
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeVar

from callmend.core.events import AuditEntry
from callmend.core.ports import StoreError, Swap, Take
from callmend.store.base import EVERYTHING, Filter, Retention, Store
from callmend.store.records import SEARCHABLE, Packed, Record, pack, searchable, unpack
from callmend.store.sqlite_file import connect, prepare
from callmend.store.totals import MAX_ROWS, OTHER, STEPS, Count, Span, Tally, lifetime

T = TypeVar("T")
Db = sqlite3.Connection

LOCK_SECONDS = 3.0
_ROWS_PER_STATEMENT = 32
_ROWS_PER_PRUNE = 1000

_RECORDS = "SELECT e.seq, e.body, (SELECT body FROM schemas WHERE id = e.schema) FROM entries e"
_SAVE = f"INSERT OR REPLACE INTO entries (id, at, stage, {', '.join(SEARCHABLE)}, schema, body) VALUES {{}}"
_SAVE_SCHEMAS = "INSERT INTO schemas VALUES {} ON CONFLICT (id) DO UPDATE SET seq = excluded.seq"
_IN_BUCKET = "SELECT 1 FROM totals WHERE (step, start, facet) = (column1, column2, column3)"
_ADD = f"""
INSERT INTO totals
SELECT column1, column2, column3, CASE
    WHEN EXISTS ({_IN_BUCKET} AND (name, detail) = (column4, column5)) THEN column4
    WHEN EXISTS ({_IN_BUCKET} LIMIT 1 OFFSET {MAX_ROWS - 1}) THEN '{OTHER}'
    ELSE column4
END, column5, column6 FROM (VALUES {{}}) WHERE true
ON CONFLICT (step, start, facet, name, detail) DO UPDATE SET amount = amount + excluded.amount
"""


class _Lane:
    """A connection with a thread of its own, where it can wait for locks and for the disk."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._db = connect(path, LOCK_SECONDS)
        self._db.executescript("PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16000000")
        self._thread = ThreadPoolExecutor(1, "callmend-store")
        self._closed = False

    async def run(self, job: Callable[[Db], T]) -> T:
        if self._closed:
            raise StoreError(f"The store {self._path} is closed.")
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, job, self._db)
        except sqlite3.Error as error:
            raise StoreError(f"The store {self._path} cannot be used: {error}.") from None

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await asyncio.wrap_future(self._thread.submit(self._db.close))
            self._thread.shutdown(wait=False)


class SqliteStore(Store):
    def __init__(self, path: Path, retention: Retention) -> None:
        self.location = str(path)
        self._retention = retention
        self._writer = _Lane(path)
        self._reader = _Lane(path)
        self._direct = connect(path, timeout=0)

    @classmethod
    async def open(cls, path: Path, retention: Retention, create: bool) -> Self:
        return await asyncio.to_thread(lambda: cls(prepare(path, create), retention))

    async def ping(self) -> None:
        await self.get("ping")

    async def close(self) -> None:
        self._direct.close()
        await self._reader.close()
        await self._writer.close()  # last, since the last connection to close writes the WAL back

    async def get(self, *keys: str) -> list[bytes | None]:
        marks = ",".join("?" * len(keys))
        found = dict(await self._state(f"key IN ({marks})", keys))
        return [found.get(key) for key in keys]

    async def scan(self, group: str) -> dict[str, bytes]:
        return dict(await self._state("key >= ? AND key < ?", (f"{group}:", f"{group};")))

    async def put(self, key: str, value: bytes, seconds: float) -> None:
        await self._write(lambda db: _set(db, key, value, time.time() + seconds))

    async def commit(
        self, swaps: Sequence[Swap], takes: Sequence[Take] = (), entries: Sequence[AuditEntry] = ()
    ) -> Swap | Take | None:
        packed = [pack(entry) for entry in entries]

        def job(db: Db) -> Swap | Take | None:
            if refused := _claim(db, swaps, takes):
                db.rollback()
            else:
                _append(db, packed)
            return refused

        return await self._write(job, durable=True)

    async def append(self, items: Sequence[Packed | Tally]) -> None:
        await self._write(lambda db: _append(db, items))

    async def prune(self) -> None:
        now, kept = time.time(), self._retention
        await self._delete("state", "expires <= ?", now)
        await self._delete("takes", "expires <= ?", now)
        await self._delete("entries", "at < ?", now - kept.seconds)
        surplus = "SELECT seq FROM entries INDEXED BY entries_search ORDER BY seq DESC LIMIT 1 OFFSET ?"
        for (seq,) in await self._read(surplus, kept.entries):
            await self._delete("entries", "seq <= ?", seq)
        await self._delete("schemas", "seq < (SELECT ifnull(min(seq), 1e18) FROM entries)")
        ends = [(step, now - lifetime(step, kept.seconds)) for step in STEPS]
        await self._write(lambda db: db.executemany("DELETE FROM totals WHERE step = ? AND start < ?", ends).rowcount)

    async def entry(self, entry_id: str) -> Record | None:
        rows = await self._read(f"{_RECORDS} WHERE id = ?", searchable(entry_id))
        return unpack(*rows[0]) if rows else None

    async def count(self, where: Filter = EVERYTHING) -> int:
        search, values = _search(where)
        return int((await self._read(f"SELECT count(*) FROM entries {search}", *values))[0][0])

    async def head(self) -> int:
        return int((await self._read("SELECT ifnull(max(seq), 0) FROM sqlite_sequence"))[0][0])

    async def _select(self, where: Filter, after: int, before: int, limit: int, newest_first: bool) -> list[Record]:
        search, values = _search(where)
        sql = f"{_RECORDS} {search} AND seq > ? AND seq < ? ORDER BY seq {'DESC' if newest_first else 'ASC'} LIMIT ?"
        return [unpack(*row) for row in await self._read(sql, *values, after, before, limit)]

    async def _counts(self, wanted: Sequence[Span]) -> list[Count]:
        buckets = [(starts.step, start, facet) for facet, starts in wanted for start in starts]
        sql = f"""SELECT start, facet, name, detail, amount FROM (VALUES {",".join(["(?,?,?)"] * len(buckets))})
            CROSS JOIN totals ON (step, start, facet) = (column1, column2, column3)"""
        return await self._read(sql, *chain.from_iterable(buckets))

    async def _state(self, condition: str, keys: Sequence[str]) -> list[tuple[str, bytes]]:
        """A WAL reader waits for no writer, so this skips the thread, which costs ten times the query."""
        sql = f"SELECT key, value FROM state WHERE {condition} AND +expires > ?"
        try:
            return self._direct.execute(sql, (*keys, time.time())).fetchall()
        except sqlite3.Error:  # as while another process recovers the WAL
            return await self._read(sql, *keys, time.time())

    async def _read(self, sql: str, *values: object) -> list[Any]:
        return await self._reader.run(lambda db: db.execute(sql, values).fetchall())

    async def _write(self, job: Callable[[Db], T], durable: bool = False) -> T:
        deadline = time.monotonic() + LOCK_SECONDS  # time in the queue counts, so that waits do not add up

        def transaction(db: Db) -> T:
            wait = max(0, int((deadline - time.monotonic()) * 1000))
            sync = "FULL" if durable else "NORMAL"
            with db:
                db.executescript(f"PRAGMA busy_timeout = {wait}; PRAGMA synchronous = {sync}; BEGIN IMMEDIATE")
                return job(db)

        return await self._writer.run(transaction)

    async def _delete(self, table: str, condition: str, *values: object) -> None:
        sql = (
            f"DELETE FROM {table} WHERE rowid IN (SELECT rowid FROM {table} WHERE {condition} LIMIT {_ROWS_PER_PRUNE})"
        )
        while await self._write(lambda db: db.execute(sql, values).rowcount) == _ROWS_PER_PRUNE:  # noqa: ASYNC110
            await asyncio.sleep(0.02)  # SQLite's lock has no queue: other workers need a gap to get it


def _search(where: Filter) -> tuple[str, list[object]]:
    values = where.values()
    conditions = "".join(f" AND {name} = ?" for name in values)
    return f"INDEXED BY entries_search WHERE at >= ?{conditions}", [where.since, *values.values()]


def _set(db: Db, key: str, value: bytes | None, expires: float) -> None:
    if value is None:
        db.execute("DELETE FROM state WHERE key = ?", (key,))
    else:
        db.execute("INSERT OR REPLACE INTO state VALUES (?, ?, ?)", (key, expires, value))


def _claim(db: Db, swaps: Sequence[Swap], takes: Sequence[Take]) -> Swap | Take | None:
    now = time.time()
    for swap in swaps:
        held = db.execute("SELECT value FROM state WHERE key = ? AND expires > ?", (swap.key, now)).fetchone()
        if (held[0] if held else None) != swap.old:
            return swap
        _set(db, swap.key, swap.new, now + swap.seconds)
    for take in takes:
        used = db.execute("SELECT count(*) FROM takes WHERE key = ? AND at > ?", (take.key, now - take.seconds))
        if used.fetchone()[0] >= take.count:
            return take
        db.execute("INSERT INTO takes VALUES (?, ?, ?)", (take.key, now, now + take.seconds))
    return None


def _append(db: Db, items: Sequence[Packed | Tally]) -> None:
    ids = [(item.id,) for item in items if isinstance(item, Packed)]
    stages = dict(_for_rows(db, "SELECT id, stage FROM (VALUES {}) CROSS JOIN entries ON id = column1", ids))
    rows, schemas = [], {}
    uncounted: list[Packed | Tally] = []
    for item in items:
        if isinstance(item, Tally):
            if not _claim(db, [Swap(f"tally:{item.id}", None, b"", 3600)], ()):
                uncounted.append(item)
        elif item.stage >= stages.get(item.id, 0):
            if item.id not in stages:
                uncounted.append(item)
            stages[item.id] = item.stage
            rows.append((item.id, item.at, item.stage, *item.values, item.schema_id, item.body))
            schemas[item.schema_id] = item.schema
    _for_rows(db, _SAVE, rows)
    (head,) = db.execute("SELECT max(seq) FROM entries").fetchone()
    _for_rows(db, _SAVE_SCHEMAS, [(name, head, schema) for name, schema in schemas.items() if schema])
    _for_rows(db, _ADD, _sums(uncounted))


def _sums(items: Sequence[Packed | Tally]) -> list[tuple[object, ...]]:
    minutes: dict[tuple[int, str, str, str], int] = defaultdict(int)
    for item in items:
        minute = int(item.at) // 60 * 60
        for facet, name, detail, amount in item.facts:
            minutes[minute, facet, name, detail] += amount
    sums: dict[tuple[int, int, str, str, str], int] = defaultdict(int)
    for (minute, facet, name, detail), amount in minutes.items():
        for step in STEPS:
            sums[step, minute // step * step, facet, name, detail] += amount
    return [(*key, amount) for key, amount in sums.items()]


def _for_rows(db: Db, sql: str, rows: Sequence[tuple[object, ...]]) -> list[Any]:
    """Many rows to a statement: `executemany` would contend with the event loop for the GIL after each one."""
    found = []
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        part = rows[start : start + _ROWS_PER_STATEMENT]
        marks = ",".join([f"({','.join('?' * len(part[0]))})"] * len(part))
        found += db.execute(sql.format(marks), list(chain.from_iterable(part))).fetchall()
    return found
