"""Tells other workers that somebody is still at work on a thing. A crash ends the lease within seconds."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from callmend.core.ports import State, StoreError, Swap

_LIFE = 4.0
_HELD = b"1"


def lease_key(name: str) -> str:
    return f"lease:{name}"


@asynccontextmanager
async def lease(state: State, name: str) -> AsyncIterator[None]:
    key = lease_key(name)

    async def renew() -> None:
        while True:
            await asyncio.sleep(_LIFE / 4)
            with suppress(StoreError):
                await state.put(key, _HELD, _LIFE)

    await state.put(key, _HELD, _LIFE)
    renewing = asyncio.create_task(renew())
    try:
        yield
    finally:
        renewing.cancel()
        with suppress(StoreError):
            await state.commit([Swap(key, _HELD, None, 0)])
