"""The token that opens the admin API."""

import os
import secrets

from callmend.core.ports import State, Swap
from callmend.store import Store
from callmend.store.sqlite import SqliteBackend

OFF = "Set CALLMEND_ADMIN_TOKEN: on Redis, which others may read, callmend does not generate one."

_KEY = "admin:token"
_FOR_GOOD = 100 * 365 * 86400


def given_token() -> str:
    return os.environ.get("CALLMEND_ADMIN_TOKEN", "").strip()


async def admin_token(store: Store) -> str | None:
    """The operator's own, or else one that is kept in the SQLite file, so that workers and restarts share it."""
    if given_token() or not isinstance(store.backend, SqliteBackend):
        return given_token() or None
    return await stored_secret(store, _KEY)


async def stored_secret(state: State, key: str) -> str:
    """A random text that the first worker to ask makes for all of them."""
    while not (stored := (await state.get(key))[0]):
        await state.commit([Swap(key, None, secrets.token_urlsafe(24).encode(), _FOR_GOOD)])
    return stored.decode()
