"""The connection to Redis: no retries, a deadline on every call, and quick failure while it does not answer."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from importlib.resources import files
from typing import Any

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.connection import parse_url

from callmend.core.ports import StoreError
from callmend.jsontext import Json, dumps
from callmend.store.base import FORMAT

ANSWER_SECONDS = 2.0
SETTINGS = {
    "appendonly": ("yes", "a restart of Redis forgets writes that ran, and they may run again"),
    "appendfsync": ("always", "a power loss forgets writes that ran, and they may run again"),
    "maxmemory-policy": ("noeviction", "a full Redis drops approvals, limits and the records of writes"),
}

log = logging.getLogger("callmend")


class Unreachable(StoreError):
    """An outage, as opposed to a refusal that waiting will not cure."""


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
        self._redis = Redis.from_pool(pool)
        self._script = self._redis.register_script(files(__package__).joinpath("redis.lua").read_text("utf-8"))
        self._probe: asyncio.Task[None] | None = None
        self._settings_checked = False

    async def call(self, operation: str, *arguments: Json, values: list[bytes] | None = None) -> Any:
        """Runs an operation of redis.lua."""
        return await self._ask(lambda: self._script(args=[FORMAT, operation, dumps(arguments), *(values or ())]))

    async def read(self, keys: Iterable[str]) -> list[bytes | None]:
        """Not in the script, which costs Redis several times as much: requests read far more than they write."""
        names = ["callmend:format", *(f"callmend:state:{key}" for key in keys)]
        found, *values = await self._ask(lambda: self._redis.mget(names))
        if found not in (None, b"%d" % FORMAT):
            raise self._explained(exceptions.ResponseError(f"FORMAT {found[:20].decode(errors='replace')}"))
        return list(values)

    async def _ask(self, command: Callable[[], Awaitable[Any]]) -> Any:
        if self._probe and not self._probe.done():
            raise self._silence()
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                return await command()
        except (TimeoutError, exceptions.TimeoutError):
            # A refused connection fails at once by itself. Only silence would cost every request the whole wait.
            if not self._probe or self._probe.done():
                self._probe = asyncio.create_task(self._await_answer())
            raise self._silence() from None
        except (exceptions.RedisError, OSError) as error:
            raise self._explained(error) from None

    async def check_settings(self) -> None:
        """Warns once of each setting that at-most-once writes need and do not have."""
        if self._settings_checked:
            return
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                found = {name: (await self._redis.config_get(name)).get(name) for name in SETTINGS}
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
        if self._probe:
            self._probe.cancel()
            await asyncio.wait([self._probe])
        with suppress(exceptions.RedisError, OSError):
            await self._redis.aclose()

    async def _await_answer(self) -> None:
        """Ends at any answer, a refusal included."""
        while True:
            try:
                async with asyncio.timeout(ANSWER_SECONDS):
                    await self._redis.ping()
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
        if cause.startswith("FORMAT "):
            found = cause.removeprefix("FORMAT ")
            if found.isdecimal():
                return StoreError(f"{store} has format {found}, and this callmend reads {FORMAT}. Upgrade callmend.")
        if cause.startswith(("FORMAT ", "WRONGTYPE")):
            return StoreError(f"{store} has another program's keys under callmend:, and is not a callmend store.")
        passing = (exceptions.ConnectionError, exceptions.OutOfMemoryError, exceptions.ReadOnlyError, OSError)
        if isinstance(error, passing) or cause.startswith(("BUSY", "MISCONF")):
            return Unreachable(f"{store} is unavailable: {cause}.")
        return StoreError(f"{store} cannot be used: {cause}.")
