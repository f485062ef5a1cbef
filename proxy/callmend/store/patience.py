"""A timeout that does not blame the store for time in which this process could not have read its answer."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")

_TICK = 0.05
_LATE_TICK_SHARE = 0.2  # a late tick counts a little, so that the wait ends even on a loop that is always busy


async def within(seconds: float, awaitable: Awaitable[T]) -> T:
    """Raises TimeoutError after `seconds` in which the event loop was keeping up."""
    loop = asyncio.get_running_loop()
    left = seconds
    timer: asyncio.TimerHandle

    def tick(due: float) -> None:
        nonlocal left, timer
        now = loop.time()
        if now - due < _TICK / 2:
            left -= _TICK
        else:
            left -= _TICK * _LATE_TICK_SHARE
        if left > 0:
            timer = loop.call_later(_TICK, tick, now + _TICK)
        else:
            deadline.reschedule(now)

    async with asyncio.timeout(None) as deadline:
        timer = loop.call_later(_TICK, tick, loop.time() + _TICK)
        try:
            return await awaitable
        finally:
            timer.cancel()
