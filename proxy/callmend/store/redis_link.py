"""The connection to Redis: no retries, a deadline on every call, and quick failure while it does not answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import parse_url

from callmend.core.ports import StoreError
from callmend.store.backend import FORMAT, Unreachable
from callmend.store.patience import within

T = TypeVar("T")

ANSWER_SECONDS = 2.0  # after this, Redis counts as silent
QUICK_SECONDS = 0.5  # after this, it counts as slow
SETTINGS = {
    "appendonly": ("yes", "a restart of Redis forgets writes that ran, and they may run again"),
    "appendfsync": ("always", "a power loss forgets writes that ran, and they may run again"),
    "maxmemory-policy": ("noeviction", "a full Redis drops approvals, limits and the records of writes"),
}

log = logging.getLogger("callmend")


class Link:
    def __init__(self, url: str) -> None:
        try:
            options: dict[str, Any] = {**parse_url(url), "socket_timeout": None, "timeout": None}
            # Sent twice, a commit whose answer was lost would conflict with itself, or take a second place.
            options |= {"retry_on_timeout": False, "retry_on_error": [], "decode_responses": False}
            pool = BlockingConnectionPool(**options)
            pool.make_connection()  # type: ignore[no-untyped-call]  # meets any unknown option now
        except (ValueError, TypeError, exceptions.RedisError):
            # The library's message may quote a part of the password.
            raise StoreError(
                "The store's URL has a bad port or option. Write redis://USER:PASSWORD@HOST:PORT/DB, "
                "with any / ? # or @ in the password percent-encoded."
            ) from None
        address = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self.location = f"Redis at {address}, database {options.get('db', 0)}"
        self.redis = Redis.from_pool(pool)
        # Each of these runs from a wait that was too long until Redis answers in time again.
        self._silent: asyncio.Task[None] | None = None
        self._slow: asyncio.Task[None] | None = None
        self._settings_checked = False

    async def command(self, *words: str | int) -> Any:
        return await self.ask(lambda: self.redis.execute_command(*words))  # type: ignore[no-untyped-call]

    async def ask(self, command: Callable[[], Awaitable[T]]) -> T:
        if _running(self._silent):
            raise self._silence()
        try:
            return await within(ANSWER_SECONDS, command())
        except (TimeoutError, exceptions.TimeoutError):
            # A refused connection fails at once by itself. Only silence would cost every request the whole wait.
            if not _running(self._silent):
                self._silent = asyncio.create_task(self._await_answer(ANSWER_SECONDS))
            raise self._silence() from None
        except (exceptions.RedisError, OSError) as error:
            raise self._explained(error) from None

    async def unless_slow(self, read: Callable[[], Awaitable[T]]) -> T:
        if not _running(self._slow):
            try:
                return await within(QUICK_SECONDS, read())
            except TimeoutError:
                if not _running(self._slow):
                    self._slow = asyncio.create_task(self._await_answer(QUICK_SECONDS))
        raise Unreachable(f"The store ({self.location}) is slow to answer.")

    async def free_bytes(self) -> int | None:
        """What is left of `maxmemory`, if Redis has such a limit and shows it."""
        try:
            memory = await self.command("INFO", "memory")
        except Unreachable:
            raise
        except StoreError:  # hosted services may hide INFO
            return None
        if not memory.get("maxmemory"):
            return None
        return int(memory["maxmemory"] - memory["used_memory"] + memory.get("mem_not_counted_for_evict", 0))

    def unknown_format(self, found: str) -> StoreError:
        store = f"The store ({self.location})"
        if found.isdecimal():
            return StoreError(f"{store} has format {found}, and this callmend reads {FORMAT}. Upgrade callmend.")
        return StoreError(f"{store} has another program's keys under callmend:, and is not a callmend store.")

    async def check_settings(self) -> None:
        """Warns once of each setting that at-most-once writes need and do not have."""
        if self._settings_checked:
            return
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                found = {name: (await self.redis.config_get(name)).get(name) for name in SETTINGS}
        except exceptions.ResponseError:  # hosted services often hide CONFIG
            found = {}
            needed = ", ".join(f"{name} {value}" for name, (value, _) in SETTINGS.items())
            log.info("%s does not show its settings. At-most-once writes need: %s.", self.location, needed)
        except (exceptions.RedisError, OSError):
            return
        self._settings_checked = True
        for name, (value, risk) in SETTINGS.items():
            if found.get(name) not in (None, value):
                log.warning("%s has %s %s. Set it to %s, or %s.", self.location, name, found[name], value, risk)

    async def close(self) -> None:
        for probe in (self._silent, self._slow):
            if probe:
                probe.cancel()
                await asyncio.wait([probe])
        with suppress(exceptions.RedisError, OSError):
            await self.redis.aclose()

    async def _await_answer(self, seconds: float) -> None:
        """Ends at any answer that comes in time, a refusal included."""
        while True:
            try:
                await within(seconds, self.redis.execute_command("PING"))  # type: ignore[no-untyped-call]
            except (TimeoutError, exceptions.TimeoutError):
                continue
            except (exceptions.RedisError, OSError):
                pass
            return

    def _silence(self) -> Unreachable:
        return Unreachable(f"The store ({self.location}) does not answer.")

    def _explained(self, error: Exception) -> StoreError:
        store, cause = f"The store ({self.location})", str(error).partition(" script: ")[0].rstrip(".")
        if isinstance(error, exceptions.AuthenticationError):
            return StoreError(f"{store} refused the user name or password, or needs one.")
        if cause.startswith(("FORMAT ", "WRONGTYPE")):
            return self.unknown_format(cause.removeprefix("FORMAT "))
        passing = (exceptions.ConnectionError, exceptions.OutOfMemoryError, exceptions.ReadOnlyError, OSError)
        if isinstance(error, passing) or cause.startswith(("BUSY", "MISCONF")):
            return Unreachable(f"{store} is unavailable: {cause}.")
        return StoreError(f"{store} cannot be used: {cause}.")


def _running(task: asyncio.Task[None] | None) -> bool:
    return task is not None and not task.done()
