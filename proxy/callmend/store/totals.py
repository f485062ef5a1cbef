"""Running totals by minute, hour and day, so that no summary has to read the entries."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, get_args

from callmend.core.events import AuditEntry, Outcome, Reask

OUTCOMES: tuple[str, ...] = get_args(Outcome)
OTHER = "(other)"  # names that came after a cap was reached
NOT_OFFERED = "(not offered)"  # tool names that the model made up

STEPS = {60: 200, 3600: 200, 86400: 400}  # seconds in a bucket -> how many buckets are kept
MAX_ROWS = 1000  # of one facet in one bucket; further names count as OTHER
_FACETS = ("tools", "models", "repairs", "problems", "rejections", "reasks", "tokens")

Fact = tuple[str, str, str, int]  # facet, name, detail, amount
Count = tuple[int, str, str, str, int]  # the start of a bucket, then a fact
Table = dict[str, Counter[str]]


class Tally(NamedTuple):
    """Facts that belong to no entry. The id keeps a repeated write from counting them again."""

    id: str
    at: float
    facts: list[Fact]


class Span(NamedTuple):
    """Buckets of one facet. The range holds their starts, and its step is their length."""

    facet: str
    starts: range


@dataclass(frozen=True, slots=True)
class Totals:
    """Each table has its largest row first."""

    since: int
    step: int
    outcomes: dict[str, int]
    series: dict[int, Counter[str]]  # the start of each step, oldest first, with no gaps -> outcome
    tools: Table  # tool -> outcome
    models: Table  # model -> outcome
    repairs: Table  # tool -> rule
    problems: Table  # tool -> why a call was re-asked
    rejections: Table  # tool -> why a call was rejected
    reasks: Table  # model -> result
    tokens: Table  # model -> `input` or `output`, spent on re-asks


def reason(entry: AuditEntry) -> str:
    return entry.reason or (entry.problems[0].code if entry.problems else entry.action)


def facts(entry: AuditEntry, tool: str, model: str) -> list[Fact]:
    tool = tool if entry.offered else NOT_OFFERED
    outcome = entry.outcome
    found: list[Fact] = [("series", "", outcome, 1), ("tools", tool, outcome, 1), ("models", model, outcome, 1)]
    if entry.repairs:
        rules = Counter(repair.rule for repair in entry.repairs)
        found += [("repairs", tool, rule, amount) for rule, amount in rules.items()]
    if outcome in ("reasked", "rejected"):
        found.append(("problems" if outcome == "reasked" else "rejections", tool, reason(entry), 1))
    return found


def tally(reask: Reask, model: str) -> Tally:
    tokens = [("tokens", model, "input", reask.input_tokens), ("tokens", model, "output", reask.output_tokens)]
    # The upstream reports these, and an absurd figure must not overflow a sum that others share.
    believable = [fact for fact in tokens if 0 < fact[3] < 10**9]
    return Tally(os.urandom(12).hex(), reask.at, [("reasks", model, reask.result, 1), *believable])


def lifetime(step: int, retention: float) -> float:
    """How long after its start a bucket is kept."""
    return min(step * STEPS[step], retention) + step


def spans(since: float, now: float) -> list[Span]:
    """The series in the finest step that reaches back far enough, then the tables in as few buckets as cover it."""
    step = next((step for step, kept in STEPS.items() if now - since <= step * kept), max(STEPS))
    start = int(min(max(since, now - step * STEPS[step]), now)) // step * step
    end = int(now) + 1
    wider = next((wider for wider in STEPS if wider > step), step)
    edge = -(-start // wider) * wider
    cover = (range(start, min(edge, end), step), range(edge, end, wider))
    return [Span("series", range(start, end, step)), *(Span(facet, part) for facet in _FACETS for part in cover)]


def add_up(period: Span, counts: Iterable[Count]) -> Totals:
    by_facet: dict[str, list[Count]] = defaultdict(list)
    for count in counts:
        by_facet[count[1]].append(count)
    series: dict[int, Counter[str]] = {start: Counter() for start in period.starts}
    for start, _, _, outcome, amount in by_facet["series"]:
        series[start][outcome] += amount
    outcomes = {outcome: sum(step[outcome] for step in series.values()) for outcome in OUTCOMES}
    tables = {facet: _table(by_facet[facet]) for facet in _FACETS}
    return Totals(period.starts.start, period.starts.step, outcomes, series, **tables)


def _table(counts: list[Count]) -> Table:
    """Each bucket may have names of its own, so the cap applies to their sum again."""
    sizes: Counter[str] = Counter()
    for _, _, name, _, amount in counts:
        sizes[name] = sizes.get(name, 0) + amount
    largest = {name for name, _ in sizes.most_common(MAX_ROWS)}
    table: Table = defaultdict(Counter)
    for _, _, name, detail, amount in counts:
        table[name if name in largest else OTHER][detail] += amount
    return dict(sorted(table.items(), key=lambda row: (-row[1].total(), row[0])))
