"""`callmend log`: the audit record, call by call."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from callmend.cli import filters
from callmend.cli.options import StoreOption
from callmend.cli.record import COLOURS, clock, nothing_found, visit

if TYPE_CHECKING:
    from callmend.store import Filter, Record, Store

_POLL_SECONDS = 0.25


def log(
    store: StoreOption = None,
    outcome: filters.Outcome = None,
    tool: filters.Tool = None,
    model: filters.Model = None,
    caller: filters.Caller = None,
    user: filters.User = None,
    request: filters.Request = None,
    since: filters.Since = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=0, max=10**9, help="How many calls to show.")] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing new calls.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Whole entries, one JSON object a line.")] = False,
) -> None:
    """Show the latest tool calls and what became of them, oldest first."""
    from callmend.observe.terminal import printable_json

    where = filters.chosen(outcome, since, tool=tool, model=model, caller=caller, user=user, request=request)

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


async def _follow(store: "Store", where: "Filter", position: int, show: Callable[["Record"], None]) -> None:
    import asyncio

    from callmend.core.ports import StoreError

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
    from callmend.observe.line import NAMELESS, source, story
    from callmend.observe.terminal import printable, printable_json

    entry = record.entry
    arguments = entry.raw if entry.problems or entry.arguments is None else printable_json(entry.arguments)
    parts = (
        typer.style(clock(entry.at), dim=True),
        typer.style(f"{entry.outcome:8}", fg=COLOURS[entry.outcome]),
        f"{typer.style(printable(entry.tool, 64) or NAMELESS, bold=True)} {printable(arguments, 100)}",
        story(entry),
        typer.style(f"({source(entry)})", dim=True),
    )
    return "  ".join(filter(None, parts))
