"""`callmend log`: the audit record, call by call."""

import re
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from callmend.cli.options import StoreOption, fail

if TYPE_CHECKING:
    from callmend.store import Filter, Record, Store

T = TypeVar("T")

COLOURS = {"valid": "green", "repaired": "cyan", "reasked": "yellow", "rejected": "red", "withheld": "magenta"}
SINCE_HELP = "An age such as 15m, 24h or 7d, or a time such as 2026-01-31T09:00."
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_POLL_SECONDS = 0.25


def log(
    store: StoreOption = None,
    outcome: Annotated[str | None, typer.Option(help=f"One of: {', '.join(COLOURS)}.")] = None,
    tool: Annotated[str | None, typer.Option(help="Only calls to this tool.")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model's calls.")] = None,
    caller: Annotated[str | None, typer.Option(help="Only this caller's calls.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's calls.")] = None,
    request: Annotated[str | None, typer.Option(help="Only this request's calls, re-asks included.")] = None,
    since: Annotated[str | None, typer.Option(help=SINCE_HELP)] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, max=10**9, help="How many calls to show.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing new calls.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Whole entries, one JSON object a line.")] = False,
) -> None:
    """Show the latest tool calls and what became of them, oldest first."""
    from callmend.observe.terminal import printable_json
    from callmend.store import Filter

    outcome = outcome and outcome.lower()
    if outcome is not None and outcome not in COLOURS:
        fail(f"--outcome must be one of: {', '.join(COLOURS)}.")
    start = moment(since) if since else 0.0
    where = Filter(outcome=outcome, tool=tool, model=model, caller=caller, user=user, request=request, since=start)

    def show(record: "Record") -> None:
        typer.echo(printable_json(record.as_json()) if as_json else _line(record))

    async def print_calls(opened: "Store") -> None:
        head = await opened.head()
        records = await opened.latest(where, limit, before=head + 1)
        for record in reversed(records):
            show(record)
        if limit and not records:
            typer.echo(await nothing_found(opened, "No call matches."), err=True)
        if follow:
            await _follow(opened, where, head, show)

    visit(store, print_calls)


def visit(location: str | None, job: Callable[["Store"], Awaitable[T]]) -> T:
    """Runs `job` on a store that exists already. A fault of the store ends the command with its message."""
    import asyncio

    from callmend.store import open_store
    from callmend.turn.state import StoreError

    async def run() -> T:
        store = await open_store(location, create=False)
        try:
            return await job(store)
        finally:
            await store.close()

    try:
        return asyncio.run(run())
    except StoreError as error:
        fail(error)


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


def clock(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


async def nothing_found(store: "Store", otherwise: str) -> str:
    if newest := await store.latest(limit=1):
        return f"{otherwise} The latest call on record is from {clock(newest[0].entry.at)}."
    return (
        f"No calls are recorded in {store.location}.\n"
        "Send a request with tools through `callmend serve`. If that runs with --store, give the same one here."
    )


async def _follow(store: "Store", where: "Filter", position: int, show: Callable[["Record"], None]) -> None:
    import asyncio

    from callmend.turn.state import StoreError

    failing = False
    while True:
        try:
            records, position = await store.following(position, where)
            failing = False
        except StoreError as error:
            if not failing:
                typer.echo(f"{error} Waiting for it.", err=True)
            records, failing = [], True
        for record in records:
            show(record)
        if not records:
            await asyncio.sleep(_POLL_SECONDS)


def _line(record: "Record") -> str:
    from callmend.observe.line import source, story
    from callmend.observe.terminal import printable, printable_json

    entry = record.entry
    arguments = entry.raw if entry.arguments is None else printable_json(entry.arguments)
    parts = (
        typer.style(clock(entry.at), dim=True),
        typer.style(f"{entry.outcome:8}", fg=COLOURS[entry.outcome]),
        f"{typer.style(printable(entry.tool, 64), bold=True)} {printable(arguments, 100)}",
        story(entry),
        typer.style(f"({source(entry)})", dim=True),
    )
    return "  ".join(filter(None, parts))
