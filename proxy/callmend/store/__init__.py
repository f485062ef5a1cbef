"""All that callmend keeps: expiring state and the audit record, on SQLite or Redis."""

from pathlib import Path

from callmend.core.ports import StoreError
from callmend.store.base import DEFAULT_RETENTION, Filter, Retention, Store
from callmend.store.records import Record
from callmend.store.totals import Totals

__all__ = ["Filter", "Record", "Retention", "Store", "Totals", "open_store"]


async def open_store(location: str | None, retention: Retention = DEFAULT_RETENTION, *, create: bool = True) -> Store:
    """Opens a SQLite file, a Redis URL or, with no location, a file in the user's state folder.

    Commands that only visit a server's store pass `create=False`, so that a mistyped location is an error.
    """
    scheme, is_url, _ = (location or "").partition("://")
    if location and is_url and scheme.lower() in ("redis", "rediss", "unix"):
        from callmend.store.redis import RedisStore

        return await RedisStore.open(location, retention, create)
    if is_url or location == ":memory:":
        raise StoreError("The store must be the path of a SQLite file, or a redis://, rediss:// or unix:// URL.")

    from callmend.store.sqlite import SqliteStore

    if location:
        return await SqliteStore.open(Path(location), retention, create)
    return await SqliteStore.open(_default_path(), retention, create=True)


def _default_path() -> Path:
    import platformdirs

    folder = platformdirs.user_state_path("callmend", appauthor=False)
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StoreError(
            f"Cannot make the state folder {folder}: {error.strerror}. Name a store with --store."
        ) from None
    return folder / "callmend.db"
