"""Totals of the calls that a cap has removed from the record, kept as state by minute, hour and day."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from callmend.core.ports import Swap
from callmend.store.filters import Filter
from callmend.store.rows import Row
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


def count_in_buckets(rows: Iterable[Row]) -> dict[Bucket, Tables]:
    minutes: dict[int, Tables] = defaultdict(new_tables)
    for row in rows:
        tables = minutes[int(row.at) // 60 * 60]
        for title, name, detail in cells(row.outcome, row.traits):
            tables[title][name][detail] += 1
        add_tokens(tables, row.traits.model, row.input_tokens, row.output_tokens)
    buckets: dict[Bucket, Tables] = defaultdict(new_tables)
    for minute, tables in minutes.items():
        for step in STEPS:
            add_tables(buckets[Bucket(step, minute // step * step)], tables)
    return buckets


def seconds_left(bucket: Bucket, keep: float, now: float) -> float:
    """A bucket lasts while a period can need it, and no longer than its entries would have."""
    return bucket.start + bucket.step + min(bucket.step * STEPS[bucket.step], keep) - now


def adding(bucket: Bucket, held: bytes | None, tables: Tables, seconds: float) -> Swap:
    """The step that adds `tables` to what a bucket holds."""
    if held:
        add_tables(tables, decode_tables(held))
    value = msgspec.json.encode({title: capped(table) for title, table in tables.items()})
    return Swap(bucket.key, held, value, seconds)
