import asyncio
import logging
import time
from collections import Counter
from dataclasses import replace

import pytest

from callmend.core.calls import Problem, Repair
from callmend.core.events import Reask
from callmend.observe import recorder as module
from callmend.observe.recorder import Recorder
from callmend.store import Retention, open_store
from callmend.store.totals import OUTCOMES
from tests.support.entries import add, entry
from tests.support.metrics import total
from tests.support.redis import RedisServer

LOST = "callmend_audit_lost_total"


@pytest.fixture
async def store(tmp_path):
    opened = await open_store(str(tmp_path / "store.db"), Retention(seconds=3600))
    yield opened
    await opened.close()


def counted(recorder, name, **labels):
    return total(recorder.metrics.render()[0], name, **labels)


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_counters_totals_and_entries_agree(store):
    recorder = Recorder(store)
    for n in range(1234):
        recorder.record(entry(outcome=OUTCOMES[n % 7 % 5]))
    recorder.reasked(Reask(at=time.time(), request="r", model="small", result="text", input_tokens=9))
    await asyncio.gather(recorder.flush(), recorder.flush())
    totals, stored = await store.totals(), Counter([record.entry.outcome async for record in store.stream()])
    assert stored == totals.outcomes == {o: counted(recorder, "callmend_tool_calls_total", outcome=o) for o in OUTCOMES}
    assert stored.total() == 1234
    assert totals.tokens["small"].total() == counted(recorder, "callmend_reask_tokens_total") == 9


async def test_a_call_that_is_left_pending_is_counted_when_it_ends(store):
    recorder, held = Recorder(store), entry(outcome="withheld", approval="pending")
    recorder.left_pending(held)
    recorder.record(replace(held, approval="approved", execution="ok"))
    await recorder.flush()
    assert [record.entry.execution for record in await store.latest()] == ["ok"]
    assert counted(recorder, "callmend_tool_calls_total") == counted(recorder, "callmend_executions_total") == 1
    assert counted(recorder, "callmend_approvals_total", result="approved") == 1


async def test_the_background_task_writes_and_prunes(store):
    await add(store, entry(at=time.time() - 7200))
    recorder = Recorder(store)
    running = asyncio.create_task(recorder.run())
    recorder.record(entry(id="new"))

    async def settled():
        return [record.entry.id for record in await store.latest()] == ["new"]

    await until(settled)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running


async def test_a_write_cut_short_by_shutdown_is_finished_and_counted_once(store):
    recorder = Recorder(store)
    recorder.record(entry())
    recorder.reasked(Reask(at=time.time(), request="r", model="small", result="text"))
    writing = asyncio.create_task(recorder.flush())
    await asyncio.sleep(0)
    writing.cancel()
    await recorder.flush()
    totals = await store.totals()
    assert (totals.outcomes["valid"], totals.reasks) == (1, {"small": {"text": 1}})


@pytest.mark.parametrize(("bound", "value"), [("MAX_QUEUED", 4), ("MAX_QUEUED_BYTES", 45_000)])
async def test_an_outage_loses_only_what_overflows_and_counts_it(tmp_path, monkeypatch, caplog, bound, value):
    monkeypatch.setattr(module, bound, value)
    with RedisServer(tmp_path) as server:
        store = await open_store(server.url)
        recorder = Recorder(store)
        server.stop()
        running = asyncio.create_task(recorder.run())
        for _ in range(10):
            recorder.record(entry(raw="x" * 10_000))
            await recorder.flush()
        server.start()
        await until(store.count)
        recorder.record(entry(raw="x" * 10_000))
        await recorder.flush()
        assert (await store.count(), counted(recorder, LOST)) == (5, 6)
        running.cancel()
        await asyncio.wait([running])
        await store.close()
    assert caplog.text.count("wait in memory") == caplog.text.count("queue is full") == 1


@pytest.mark.parametrize(("behind", "kept"), [(60, 10), (0, 4)])
async def test_a_burst_is_kept_whole_unless_the_store_has_fallen_behind(store, monkeypatch, behind, kept):
    monkeypatch.setattr(module, "MAX_QUEUED_BYTES", 145_000)
    monkeypatch.setattr(module, "BEHIND_SECONDS", behind)
    recorder = Recorder(store)
    for _ in range(2):
        for _ in range(10):
            recorder.record(entry(raw="x" * 10_000, schema={"title": "x" * 100_000}))
        await recorder.flush()
    assert (await store.count(), counted(recorder, LOST)) == (2 * kept, 20 - 2 * kept)


@pytest.mark.parametrize("fault", [{"arguments": {"a": object()}}, {"id": "\ud800"}, {"model": None}])
async def test_an_entry_that_cannot_be_stored_is_counted_and_holds_nothing_up(store, fault):
    recorder = Recorder(store)
    for item in (entry(**fault), entry()):
        recorder.record(item)
        await recorder.flush()
    assert (await store.count(), counted(recorder, LOST)) == (1, 1)


@pytest.mark.parametrize(
    ("fields", "line"),
    [
        ({}, None),
        ({"execution": "ok"}, None),
        (
            {"outcome": "repaired", "repairs": (Repair("fence"), *[Repair("number", "limit")] * 4)},
            "repaired search: fence; number at limit; number at limit; and 2 more",
        ),
        (
            {"outcome": "reasked", "problems": (Problem("type", "n", "a number", "\x1b[2J\nx"),), "message": "Again."},
            r"reasked search: n: expected a number, got \x1b[2J\nx",
        ),
        (
            {"outcome": "rejected", "tool": "a\rb", "message": "Not yours.", "rule": "p.yaml:3"},
            r"rejected a\rb: Not yours; rule p.yaml:3",
        ),
        ({"outcome": "withheld"}, "withheld search: its reply did not pass"),
        ({"shadow": "deny p.yaml:3"}, "valid search: shadow verdict deny p.yaml:3"),
        (
            {"approval": "approved", "approver": "ann", "execution": "unknown"},
            "valid search: approval approved by ann; execution unknown",
        ),
    ],
)
async def test_one_log_line_for_a_call_that_was_not_simply_valid(store, caplog, fields, line):
    caplog.set_level(logging.INFO, "callmend")
    Recorder(store).record(entry(**fields))
    assert caplog.messages == ([f"{line} (model=small caller=local request=req_1)"] if line else [])
