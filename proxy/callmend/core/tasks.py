"""Background work that cannot fail in silence."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from callmend.core.ports import StoreError

T = TypeVar("T")

log = logging.getLogger("callmend")

_RESTART_SECONDS = 1.0


class Tasks:
    def __init__(self) -> None:
        self._jobs: set[asyncio.Task[Any]] = set()
        self._loops: list[asyncio.Task[None]] = []

    def start(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts a job that outlives its request. Shutdown waits for it, and a fault in it is logged."""
        task = self._track(job)
        task.add_done_callback(_log_fault)
        return task

    async def finish_anyway(self, job: Coroutine[Any, Any, T]) -> T:
        """Awaits a job that goes on, as if by `start`, when the request that awaits it is cancelled."""
        task = self._track(job)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.add_done_callback(_log_fault)
            raise
        return task.result()

    def keep_running(self, name: str, loop: Callable[[], Awaitable[None]]) -> None:
        """Runs `loop` until it returns or the server stops. After a fault it is logged and started again."""
        self._loops.append(asyncio.create_task(_supervised(name, loop)))

    async def stop(self) -> None:
        """The loops go on while the jobs finish, since a write needs its heartbeat. A loop may start a last job."""
        await self._finish_jobs()
        for task in self._loops:
            task.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        await self._finish_jobs()

    async def _finish_jobs(self) -> None:
        while self._jobs:
            await asyncio.wait(self._jobs)

    def _track(self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)
        return task


class Stopped(Exception):
    """Ends a job for a reason that is no fault."""


def _log_fault(task: asyncio.Task[Any]) -> None:
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, Stopped | StoreError):  # whoever needs the store reports its outage
        log.error("A background job failed.", exc_info=error)


async def _supervised(name: str, loop: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await loop()
        except Exception:
            log.exception("%s failed, and is started again.", name)
        await asyncio.sleep(_RESTART_SECONDS)
