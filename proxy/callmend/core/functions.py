"""Runs Python functions so that none of them can hold up a request that is not its own."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

MAX_HUNG = 32  # calls of one function that were given up on and are still running


class Unavailable(Exception):
    """The call was never sent."""


class Functions:
    """Calls functions, sync or async. A thread cannot be stopped, so one that keeps hanging is refused."""

    def __init__(self, max_hung: float = MAX_HUNG) -> None:
        self._max_hung = max_hung
        self._hung: dict[str, set[Future[Any] | asyncio.Future[Any]]] = {}

    async def call(self, name: str, work: Callable[[], Any]) -> Any:
        """What `work` returns, awaited if need be. Cancellation ends the wait at once, whatever `work` does."""
        if len(self._hung.get(name, ())) >= self._max_hung:
            raise Unavailable(f"{self._max_hung} earlier calls are past their timeout and still running")
        value = await self._outcome(name, _in_thread(work))
        if inspect.isawaitable(value):
            value = await self._outcome(name, asyncio.create_task(_awaited(value)))
        return value

    async def _outcome(self, name: str, job: Future[Any] | asyncio.Future[Any]) -> Any:
        try:
            value, error = await asyncio.shield(asyncio.wrap_future(job))
        except asyncio.CancelledError:
            job.cancel()
            hung = self._hung.setdefault(name, set())
            hung.add(job)
            job.add_done_callback(hung.discard)
            raise
        if error is None:
            return value
        if isinstance(error, Exception) and not isinstance(error, StopIteration):
            raise error
        raise RuntimeError(f"the function raised {type(error).__name__}") from error


def _in_thread(work: Callable[[], Any]) -> Future[Any]:
    """Starts `work` in a thread of its own: a pool would fill up with hung calls, and be waited for at exit."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()
    threading.Thread(target=lambda: future.set_result(context.run(_caught, work)), daemon=True).start()
    return future


# Errors travel as values: asyncio would take a tool's SystemExit or CancelledError for its own.
def _caught(work: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    try:
        return work(), None
    except BaseException as error:
        return None, error


async def _awaited(work: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await work, None
    except BaseException as error:
        return None, error
