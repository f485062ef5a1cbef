"""Reads the URL of a Redis store, and makes clients of the server that it leads to."""

from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from redis import exceptions
from redis.asyncio import BlockingConnectionPool, Redis, Sentinel
from redis.asyncio.connection import parse_url

from callmend.core.ports import StoreError

_SENTINEL_PORT = 26379
_SENTINEL_SECONDS = 0.5  # then the next sentinel is asked
# The link keeps the time itself. And sent twice, a commit whose answer was lost would conflict with itself, or take a
# second place.
_FIXED_OPTIONS: dict[str, Any] = {
    "socket_timeout": None,
    "timeout": None,
    "retry_on_timeout": False,
    "retry_on_error": [],
    "decode_responses": False,
}


class Address:
    """One Redis, or whichever is behind one name."""

    def __init__(self, url: str) -> None:
        self._options: dict[str, Any] = {**parse_url(url), **_FIXED_OPTIONS}
        self._read_own_options()
        # Meets any unknown option now.
        BlockingConnectionPool(**self._options).make_connection()  # type: ignore[no-untyped-call]

    @property
    def name(self) -> str:
        """Holds no password."""
        return f"{self._place()}, database {self._options.get('db', 0)}"

    async def new_client(self) -> Redis:
        return Redis.from_pool(BlockingConnectionPool(**self._options))

    async def close(self) -> None:
        """Clients are closed by those who asked for them."""

    def _read_own_options(self) -> None:
        """Takes out those that a connection does not know."""

    def _place(self) -> str:
        if "path" in self._options:
            return f"Redis at {self._options['path']}"
        return f"Redis at {self._options.get('host', 'localhost')}:{self._options.get('port', 6379)}"


class SentinelAddress(Address):
    """The primary that Sentinel names: `redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME/DB`."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        login, at, hosts = parts.netloc.rpartition("@")
        self._sentinels = [_host_and_port(host) for host in hosts.split(",")]
        service, _, database = parts.path.strip("/").partition("/")
        if not service:
            raise ValueError("no name")
        self._service = unquote(service)
        scheme = parts.scheme.removesuffix("+sentinel")
        super().__init__(f"{scheme}://{login}{at}primary/{int(database or 0)}?{parts.query}")

    async def new_client(self) -> Redis:
        try:
            host, port = await self._sentinel.discover_master(self._service)
        except exceptions.ConnectionError as error:
            if "AuthenticationError" in str(error):  # the library keeps only the text of each sentinel's error
                raise exceptions.AuthenticationError from None
            raise exceptions.ConnectionError("no sentinel names a working primary") from None
        return Redis.from_pool(BlockingConnectionPool(**self._options | {"host": host, "port": port}))

    async def close(self) -> None:
        for sentinel in self._sentinel.sentinels:
            with suppress(exceptions.RedisError, OSError):
                await sentinel.aclose()

    def _read_own_options(self) -> None:
        options = {name: value for name, value in self._options.items() if name.startswith("ssl_")}
        options |= {
            "ssl": "connection_class" in self._options,
            "username": self._options.pop("sentinel_username", None),
            "password": self._options.pop("sentinel_password", None),
            "socket_timeout": _SENTINEL_SECONDS,
            "socket_connect_timeout": _SENTINEL_SECONDS,
            "retry": None,
        }
        self._sentinel = Sentinel(self._sentinels, sentinel_kwargs=options)

    def _place(self) -> str:
        sentinels = ", ".join(f"{host}:{port}" for host, port in self._sentinels)
        return f"Redis {self._service!r} by Sentinel at {sentinels}"


def read_url(url: str) -> Address:
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower()
    address = Address
    form = "redis://USER:PASSWORD@HOST:PORT/DB"
    if scheme.endswith("+sentinel"):
        address = SentinelAddress
        form = "redis+sentinel://USER:PASSWORD@HOST:PORT,HOST:PORT/NAME/DB"
    try:
        return address(f"{scheme}://{rest}")
    except (ValueError, TypeError, exceptions.RedisError):
        # The library's message may quote a part of the password.
        raise StoreError(
            f"The store's URL lacks a part, or has a bad port or option. Write {form}, "
            "with any / ? # or @ in the password percent-encoded."
        ) from None


def _host_and_port(text: str) -> tuple[str, int]:
    parts = urlsplit(f"//{text}")
    if not parts.hostname:
        raise ValueError("no host")
    return parts.hostname, parts.port or _SENTINEL_PORT
