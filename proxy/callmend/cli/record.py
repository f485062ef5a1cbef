"""How commands open the store, and speak of what is in it."""

import time
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from callmend.cli.options import fail

if TYPE_CHECKING:
    from callmend.store import Store

T = TypeVar("T")

COLOURS = {"valid": "green", "repaired": "cyan", "reasked": "yellow", "rejected": "red", "withheld": "magenta"}


def visit(location: str | None, job: Callable[["Store"], Awaitable[T]]) -> T:
    """Runs `job` on a store that exists already. A fault of the store ends the command with its message."""
    import asyncio

    from callmend.core.ports import StoreError
    from callmend.store import open_store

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


def clock(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


async def nothing_found(store: "Store", otherwise: str) -> str:
    if newest := await store.latest(limit=1):
        return f"{otherwise} The latest call on record is from {clock(newest[0].entry.at)}."
    return (
        f"No calls are recorded in {store.location}.\n"
        "Send a request with tools through `callmend serve`. If that runs with --store, give the same one here."
    )
