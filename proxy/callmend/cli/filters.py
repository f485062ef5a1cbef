"""The options that choose among recorded calls."""

import math
import re
import time
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from callmend.cli.options import fail
from callmend.cli.record import COLOURS, clock

if TYPE_CHECKING:
    from callmend.store import Filter

SINCE_HELP = "An age such as 15m, 24h or 7d, or a time such as 2026-01-31T09:00."
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}

Outcome = Annotated[str | None, typer.Option(help=f"One of: {', '.join(COLOURS)}.")]
Tool = Annotated[str | None, typer.Option(help="Only calls to this tool.")]
Model = Annotated[str | None, typer.Option(help="Only this model's calls.")]
Caller = Annotated[str | None, typer.Option(help="Only this caller's calls.")]
User = Annotated[str | None, typer.Option(help="Only this user's calls.")]
Request = Annotated[str | None, typer.Option(help="Only this request's calls, re-asks included.")]
Since = Annotated[str | None, typer.Option(help=SINCE_HELP)]


def chosen(outcome: str | None, since: str | None, **names: str | None) -> "Filter":
    from callmend.store import Filter

    outcome = outcome and outcome.lower()
    if outcome is not None and outcome not in COLOURS:
        fail(f"--outcome must be one of: {', '.join(COLOURS)}.")
    start = moment(since) if since else 0.0
    return Filter(outcome=outcome, since=start, until=math.inf, made_up=True, **names)


def moment(since: str) -> float:
    """The value of `--since`, in seconds since the epoch. A time with no offset is local."""
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", since.strip().lower()):
        return time.time() - float(age[1]) * _UNITS[age[2]]
    try:
        at = datetime.fromisoformat(since).timestamp()
    except (ValueError, OverflowError):
        fail(f"Cannot read --since {since!r}. {SINCE_HELP}")
    if at > time.time():
        fail(f"--since {since} is in the future: it is now {clock(time.time())} here.")
    return at
