"""Totals of the calls that a cap has removed from the record, kept as state by minute, hour and day."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from callmend.core.ports import Swap
from callmend.store.filters import Filter
from callmend.store.rows import REASK, Row
from callmend.store.totals import STEPS, Tables, add_tables, add_tokens, capped, cells, new_tables, steps_between


class Bucket(NamedTuple):
    step: int
    start: int

    @property
    def key(self) -> str:
        return f"removed:{self.step}:{self.start}"


def decode_tables(value: bytes) -> Tables:
    tables: Tables = msgspec.json.decode(value)
    return tables


def buckets_for(where: Filter, now: float) -> list[Bucket]:
    """The finest buckets that reach back to the start of the period."""
    starts = steps_between(where.since, now)
    return [Bucket(starts.step, start) for start in starts if start < where.until]


def count_in_buckets(rows: Sequence[Row], keep: float, now: float) -> dict[Bucket, Tables]:
    """Leaves out the buckets that would have expired already."""
    by_minute: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        by_minute[int(row.at) // 60 * 60].append(row)
    # Rows that go into the same buckets are counted together, and only once.
    groups: dict[tuple[Bucket, ...], list[Row]] = defaultdict(list)
    for minute, group in by_minute.items():
        buckets = [Bucket(step, minute // step * step) for step in STEPS]
        groups[tuple(bucket for bucket in buckets if seconds_left(bucket, keep, now) > 0)] += group
    counted: dict[Bucket, Tables] = defaultdict(new_tables)
    for live, group in groups.items():
        tables = _count(group)
        for bucket in live:
            add_tables(counted[bucket], tables)
    return counted


def seconds_left(bucket: Bucket, keep: float, now: float) -> float:
    """A bucket lasts while a period can need it, and no longer than its entries would have."""
    return bucket.start + bucket.step + min(bucket.step * STEPS[bucket.step], keep) - now


def adding(bucket: Bucket, held: bytes | None, tables: Tables, seconds: float) -> Swap:
    """The step that adds `tables` to what a bucket holds."""
    if held:
        add_tables(tables, decode_tables(held))
    value = msgspec.json.encode({title: capped(table) for title, table in tables.items()})
    return Swap(bucket.key, held, value, seconds)


def _count(rows: Sequence[Row]) -> Tables:
    tables = new_tables()
    for (outcome, traits), amount in Counter((row.outcome, row.traits) for row in rows).items():
        for title, name, detail in cells(outcome, traits):
            tables[title][name][detail] += amount
    for row in rows:
        if row.outcome == REASK:
            add_tokens(tables, row.traits.model, row.input_tokens, row.output_tokens)
    return tables
