"""Telling the user how many there are, and how far a walk through the audit record has come."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from callmend.store import Filter, Record, Store

_BATCH = 500


def count(number: int, one: str, many: str = "") -> str:
    if number == 1:
        return f"1 {one}"
    return f"{number:,} {many or one + 's'}"


async def walk(store: "Store", where: "Filter", take: Callable[["Record"], None], label: str, bar: bool = True) -> None:
    """Gives `take` each record, oldest first, with a bar on stderr. It runs in a thread, so it may block."""
    import asyncio

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    def take_all(records: "list[Record]") -> None:
        for record in records:
            take(record)
        progress.advance(task, len(records))

    total = await store.count(where)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=Console(stderr=True), redirect_stdout=False, disable=not (bar and total)
    ) as progress:
        task = progress.add_task(label, total=total)
        batch = []
        async for record in store.stream(where):
            batch.append(record)
            if len(batch) == _BATCH:
                await asyncio.to_thread(take_all, batch)
                batch = []
        await asyncio.to_thread(take_all, batch)
