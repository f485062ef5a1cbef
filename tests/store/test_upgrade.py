"""Stores that release 0.1.0 itself has written, with its code taken from this repository's history."""

import asyncio
import io
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from dataclasses import replace

import pytest

from callmend.core.ports import StoreError, Swap, Take
from callmend.jsontext import dumps
from callmend.store import Filter, format_1, open_store
from tests.support.entries import add
from tests.support.redis import RedisServer

RELEASE = "e83a4a1"
TABLES = ("outcomes", "tools", "models", "repairs", "problems", "rejections", "reasks", "tokens")
WRITE = """
import asyncio, sys, time
from callmend.calls import Problem, Repair
from callmend.jsontext import dumps
from callmend.store import Retention, open_store
from callmend.store.records import pack
from callmend.store.totals import tally
from callmend.turn.events import Entry, Reask
from callmend.turn.state import Swap, Take

KINDS = [
    {"outcome": "valid", "shadow": "deny p.yaml:3", "schema": {"type": "object"}},
    {"outcome": "repaired", "repairs": (Repair("number", "n", "1", 1),)},
    {"outcome": "reasked", "problems": (Problem("unknown_tool", "", "", ""),), "offered": False},
    {"outcome": "rejected", "reason": "rule"},
    {"outcome": "withheld", "reason": "approval_pending"},
]

async def main():
    store = await open_store(sys.argv[1], Retention(entries=int(sys.argv[2])))
    now = time.time()
    for n in range(200):
        at = now - (200 - n) * 2000
        usual = dict(id=f"e{n}", at=at, request="r", attempt=1, api="chat", caller="app", user="ann", model=f"m{n % 3}")
        reask = Reask(at=at, request="r", model="m0", result="corrected", input_tokens=5)
        await store.append([pack(Entry(**usual, tool=f"t{n % 7}", **KINDS[n % 5])), tally(reask, "m0")])
    await store.commit([Swap("approval:1", None, b"held", 600)], [Take("limit", 1, 600)])
    await store.prune()
    totals = [await store.totals(since) for since in (0, now - 150 * 3600)]
    print(dumps({"totals": totals, "entries": [record.as_json() async for record in store.stream()]}).decode())
    await store.close()

asyncio.run(main())
"""
OPEN = """
import asyncio, sys
from callmend.store import open_store

async def main():
    await (await open_store(sys.argv[1])).close()

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory, pytestconfig):
    """Runs Python with the released package."""
    archive = subprocess.run(["git", "archive", RELEASE, "proxy"], cwd=pytestconfig.rootpath, capture_output=True)
    if archive.returncode:
        pytest.skip("the released commit is not in this checkout")
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")

    def run(code, *arguments):
        environment = os.environ | {"PYTHONPATH": str(folder / "proxy")}
        command = [sys.executable, "-c", code, *map(str, arguments)]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return run


def write(released, location, cap=1000):
    done = released(WRITE, location, cap)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def assert_whole(store, written):
    entries = [json.loads(dumps(record.as_json())) async for record in store.stream()]
    assert len(entries) == len(written["entries"])
    for now, then in zip(entries, written["entries"], strict=True):
        assert now.items() >= then.items()
    for then in written["totals"]:
        now = json.loads(dumps(await store.totals(Filter(since=then["since"]))))
        assert {name: now[name] for name in TABLES} == {name: then[name] for name in TABLES}
        assert (now["removed"], now["retried"]) == (200 - len(entries), 40)
    assert await store.keys("approval:") == ["approval:1"]


@pytest.mark.parametrize("cap", [1000, 120])
@pytest.mark.parametrize("overlap", [5, 5000])
async def test_a_visitor_and_then_a_server_find_it_whole(released, location, opened, monkeypatch, cap, overlap):
    monkeypatch.setattr(format_1, "_OVERLAP", overlap)
    written = write(released, location, cap)
    visitor = await open_store(location, create=False)
    await assert_whole(visitor, written)
    assert await visitor.commit([Swap("approval:1", b"held", b"approved", 600)]) is None
    assert released(OPEN, location).returncode == 0

    servers = await asyncio.gather(*(opened(location) for _ in range(4)))
    for store in (visitor, servers[0]):
        await assert_whole(store, written)
    await visitor.close()
    assert await servers[1].commit([], [Take("limit", 1, 600)]) is not None
    assert "has format 2, and this callmend reads 1" in released(OPEN, location).stderr


async def test_old_entries_are_filtered_replaced_and_pruned_like_new_ones(released, location, opened):
    write(released, location, cap=120)
    store = await opened(location, entries=10)
    assert [await store.count(where) for where in (Filter(shadow="deny"), Filter(cause="number"))] == [24, 24]
    waiting = (await store.entry("e199")).entry
    await add(store, replace(waiting, outcome="rejected", reason="approval_denied"))
    await store.prune()
    totals = await store.totals()
    assert totals.outcomes == {"valid": 40, "repaired": 40, "reasked": 40, "rejected": 41, "withheld": 39}
    assert await store.count() == 10


async def test_a_crash_in_the_middle_leaves_format_1(released, tmp_path, opened):
    path = tmp_path / "store.db"
    written = write(released, path, cap=120)
    crash = "import os, callmend.store.sqlite as sqlite; sqlite._set = lambda *_: os._exit(9)"
    assert (await asyncio.to_thread(subprocess.run, [sys.executable, "-c", crash + OPEN, path])).returncode == 9
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)
    await assert_whole(await opened(path), written)


async def test_a_redis_that_was_down_at_the_start_is_upgraded_by_the_first_write(released, tmp_path, opened):
    with RedisServer(tmp_path) as server:
        written = write(released, server.url, cap=120)
        server.stop()
        store = await opened(server.url)
        with pytest.raises(StoreError):
            await store.put("k", b"1", 60)
        server.start()
        await store.put("k", b"1", 60)
        assert "has format 2" in released(OPEN, server.url).stderr
        await assert_whole(store, written)


async def test_a_redis_that_format_1_filled_is_upgraded(released, tmp_path, opened):
    with RedisServer(tmp_path) as server, server.client() as client:
        written = write(released, server.url, cap=120)
        client.config_set("maxmemory", 1)
        await assert_whole(await opened(server.url), written)
        assert client.get("callmend:format") == b"2"
