"""What format 1 stored differently: it had no rows, and kept running totals of all calls.

Its entries stay as they are, and their rows are worked out when they are needed. Its totals are converted once.
"""

import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable

from callmend.core.events import AuditEntry
from callmend.store.records import unpack
from callmend.store.removed import Bucket
from callmend.store.rows import NOT_OFFERED, Row, call_row, reason, searchable
from callmend.store.totals import STEPS, Tables, new_tables

TABLES = ("series", "tools", "models", "repairs", "problems", "rejections", "reasks", "tokens")
_DAY = 86400
_OVERLAP = 5000  # entries are only roughly in order of time, so this many more are read after the first day's last

Count = tuple[int, int, str, str, str, int]  # a bucket's step and start, a table, a name, a detail and an amount


def read_entry(body: bytes) -> AuditEntry:
    entry = unpack(0, body, None).entry
    entry.retried = entry.retried or entry.outcome == "reasked"  # format 1 did not say
    return entry


def row_of(body: bytes) -> Row:
    return call_row(read_entry(body), len(body), "", 0)


async def removed_totals(counts: Iterable[Count], bodies: AsyncIterator[bytes]) -> dict[Bucket, Tables]:
    """Format 1's totals less the entries that are still in the record, whose `bodies` come oldest first."""
    kept, whole_from = await _count_oldest(bodies)
    counted: dict[Bucket, Tables] = defaultdict(new_tables)
    for step, start, title, name, detail, amount in counts:
        counted[Bucket(step, start)][title][name][detail] = amount

    removed = {}
    for bucket, tables in counted.items():
        if bucket.start < whole_from and _calls(tables) > _calls(kept[bucket]):
            left = _difference(tables, kept[bucket])
        else:  # re-asks had no rows, so they are known only from here
            left = {title: tables[title] for title in ("reasks", "tokens") if title in tables}
        if left:
            removed[bucket] = left
    return removed


async def _count_oldest(bodies: AsyncIterator[bytes]) -> tuple[dict[Bucket, Tables], float]:
    """Returns their totals, and the time from which they were not read.

    Pruning took the oldest entries. So none is missing after the day of the first, where the reading can stop.
    """
    kept: dict[Bucket, Tables] = defaultdict(new_tables)
    second_day = math.inf
    later = 0
    async for body in bodies:
        entry = read_entry(body)
        if not kept:
            second_day = (entry.at // _DAY + 1) * _DAY
        for step in STEPS:
            _count(kept[Bucket(step, int(entry.at) // step * step)], entry)
        later += 1
        if entry.at < second_day:
            later = 0
        if later > _OVERLAP:
            return kept, second_day
    return kept, math.inf


def _count(tables: Tables, entry: AuditEntry) -> None:
    """As format 1 counted it."""
    tool = NOT_OFFERED
    if entry.offered:
        tool = searchable(entry.tool)
    tables["series"][""][entry.outcome] += 1
    tables["tools"][tool][entry.outcome] += 1
    tables["models"][searchable(entry.model)][entry.outcome] += 1
    for repair in entry.repairs:
        tables["repairs"][tool][repair.rule] += 1
    if entry.outcome == "reasked":
        tables["problems"][tool][reason(entry)] += 1
    if entry.outcome == "rejected":
        tables["rejections"][tool][reason(entry)] += 1


def _calls(tables: Tables) -> int:
    return tables["series"][""].total()


def _difference(counted: Tables, kept: Tables) -> Tables:
    left = new_tables()
    for title, table in counted.items():
        for name, details in table.items():
            if rest := details - kept[title][name]:
                left[title][name] = rest
    if reasked := left["series"][""]["reasked"]:
        left["retried"][""] = Counter(reasked=reasked)
    return left
