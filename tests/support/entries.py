"""Audit entries for tests."""

import time
import uuid

from callmend.store.records import pack
from callmend.turn.events import Entry


def entry(**fields):
    usual = {"id": uuid.uuid4().hex, "at": time.time(), "request": "req_1", "attempt": 1, "api": "chat"}
    usual |= {"caller": "local", "user": None, "model": "small", "tool": "search", "outcome": "valid"}
    return Entry(**usual | fields)


async def add(store, *entries):
    await store.append([pack(item) for item in entries])
