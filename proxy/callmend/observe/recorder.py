"""Turns each event into a count, a log line and an audit entry, without making the request wait."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

from callmend.core.events import AuditEntry, Reask
from callmend.core.ports import StoreError
from callmend.observe.backlog import Backlog
from callmend.observe.line import log_fields, log_line, simply_valid
from callmend.observe.metrics import Metrics
from callmend.observe.spans import record_call
from callmend.store import Store
from callmend.store.records import Packed, pack, pack_reask

T = TypeVar("T")

# These two bound the backlog while the store fails, or has left an entry waiting for BEHIND_SECONDS.
MAX_QUEUED = 50_000
MAX_QUEUED_BYTES = 64 * 1024 * 1024
BEHIND_SECONDS = 10.0
BATCH_SECONDS = 0.25
PRUNE_SECONDS = 60.0

log = logging.getLogger("callmend")


class Recorder:
    """An Observer. Use it from the event loop's thread."""

    def __init__(self, store: Store) -> None:
        self.metrics = Metrics()
        self._store = store
        self._queue = Backlog()
        self._waiting = asyncio.Event()
        self._writing = asyncio.Lock()
        self._failing = False
        self._overflowing = False

    def record(self, entry: AuditEntry) -> None:
        _guarded(self.metrics.call, entry)
        _guarded(record_call, entry)
        self._keep(entry)

    def left_pending(self, entry: AuditEntry) -> None:
        _guarded(self.metrics.left_pending, entry)
        _guarded(record_call, entry)
        _guarded(_log, entry)

    def reasked(self, reask: Reask) -> None:
        _guarded(self.metrics.reask, reask)
        _guarded(lambda event: self._enqueue(pack_reask(event)), reask)

    async def run(self) -> None:
        """Writes batches and prunes the store until cancelled. Follow it with `close()`."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._prune())
            while True:
                await self._waiting.wait()
                await asyncio.sleep(BATCH_SECONDS)
                await self.flush()

    async def flush(self) -> None:
        """Makes what was recorded so far readable. In an outage it returns, and the entries stay queued."""
        async with self._writing:
            due = len(self._queue)
            while due > 0:
                batch = self._queue.batch()
                if not await self._write(batch):
                    return
                self._queue.drop(len(batch))  # only now, so that a cancelled write is made again
                due -= len(batch)
            if not self._queue:
                self._waiting.clear()
                self._overflowing = False

    async def close(self) -> None:
        """The last flush. The counters end with the process, so the log has what an outage keeps from being written."""
        await self.flush()
        if lost := sum(bool(item.body) for item in self._queue):
            log.error("Audit entries lost at shutdown, since the store is unavailable: %d.", lost)
            self.metrics.audit_lost(lost)

    def _keep(self, entry: AuditEntry) -> None:
        _guarded(_log, entry)
        try:
            self._enqueue(pack(entry))
        except Exception:
            log.exception("An audit entry is lost, since it cannot be encoded.")
            self.metrics.audit_lost(1)

    def _enqueue(self, item: Packed) -> None:
        if self._has_room_for(item):
            self._queue.add(item)
            self._waiting.set()
        elif item.body:  # a re-ask has none
            self.metrics.audit_lost(1)
            if not self._overflowing:
                log.error("The audit queue is full. New entries are lost, and counted in callmend_audit_lost_total.")
            self._overflowing = True

    def _has_room_for(self, item: Packed) -> bool:
        if len(self._queue) < MAX_QUEUED and self._queue.size + len(item.body) <= MAX_QUEUED_BYTES:
            return True
        return not self._failing and self._queue.longest_wait < BEHIND_SECONDS  # a burst, which the store will take

    async def _write(self, batch: list[Packed]) -> bool:
        """False when the batch should be tried again."""
        try:
            await self._store.append(batch)
        except StoreError as error:
            if not self._failing:
                log.warning("%s Audit entries wait in memory.", error)
            self._failing = True
            return False
        except Exception:  # would fail again, and hold up every entry behind it
            log.exception("A batch of audit entries is lost.")
            self.metrics.audit_lost(sum(bool(item.body) for item in batch))
        else:
            if self._failing:
                log.info("The store takes audit entries again.")
            self._failing = False
        return True

    async def _prune(self) -> None:
        while True:
            try:
                await self._store.prune()
            except Exception as error:
                log.warning("The store was not pruned. %s", error, exc_info=not isinstance(error, StoreError))
            await asyncio.sleep(PRUNE_SECONDS)


def _log(entry: AuditEntry) -> None:
    if not simply_valid(entry):
        alarming = entry.outcome == "rejected" or entry.execution in ("error", "unknown")
        log.log(
            logging.WARNING if alarming else logging.INFO, "%s", log_line(entry), extra={"fields": log_fields(entry)}
        )


def _guarded(step: Callable[[T], None], event: T) -> None:
    """A fault in watching must not change what becomes of a call."""
    try:
        step(event)
    except Exception:
        log.exception("An event was not fully recorded.")
