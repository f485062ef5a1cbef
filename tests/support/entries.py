"""Audit entries for tests."""

import asyncio
import time
import uuid

from callmend.core.events import AuditEntry
from callmend.store import open_store
from callmend.store.records import pack


def entry(**fields):
    usual = {"id": uuid.uuid4().hex, "at": time.time(), "request": "req_1", "attempt": 1, "api": "chat"}
    usual |= {"caller": "local", "user": None, "model": "small", "tool": "search", "outcome": "valid"}
    return AuditEntry(**usual | fields)


async def add(store, *entries):
    await store.append([pack(item) for item in entries])


def fill(location, *entries, tallies=()):
    """Makes a store with these entries, for a test that runs no event loop. Returns its location."""

    async def write():
        store = await open_store(str(location))
        await store.append([*map(pack, entries), *tallies])
        await store.close()

    asyncio.run(write())
    return location
