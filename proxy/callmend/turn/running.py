"""Runs the executed calls of a batch that has passed: reads side by side, writes in order and at most once."""

import asyncio
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from callmend.calls import Result
from callmend.jsontext import digest, dumps
from callmend.policy.secrets import scrubbed
from callmend.turn import wording
from callmend.turn.batch import Item
from callmend.turn.context import Context, Services
from callmend.turn.lease import lease_key
from callmend.turn.memory import MEMORY_SECONDS, outcome_key
from callmend.turn.records import unpack
from callmend.turn.state import StoreError, Swap

log = logging.getLogger("callmend")

WRITE_SECONDS = 24 * 3600
POLL_SECONDS = 0.1
_SAVE_SECONDS = 10.0


@dataclass(frozen=True, slots=True)
class Write:
    """Stored before a write starts. Without a result, and once its lease has lapsed, its outcome is unknown."""

    lease: str
    result: Result | None = None


def call_key(turn: str, item: Item) -> str:
    """The same for the same call within a turn. Executors get it as their idempotency key."""
    return digest(turn, item.verdict.name, item.verdict.arguments)


def write_key(turn: str, item: Item) -> str:
    return f"write:{call_key(turn, item)}"


@dataclass(slots=True)
class Run:
    services: Services
    context: Context
    turn: str
    lease: str = ""

    def claim(self, item: Item) -> Swap:
        return Swap(write_key(self.turn, item), None, dumps(Write(self.lease)), WRITE_SECONDS)

    async def all(self, items: Sequence[Item], claimed: Collection[str] = ()) -> None:
        """`claimed` has the write keys that are this run's to carry out. The others get their recorded results."""
        mine, stopped = set(claimed), False
        for once, group in groupby((item for item in items if item.verdict.execution), lambda item: item.runs_once):
            if not once:
                await asyncio.gather(*map(self._read, group))
                continue
            for item in group:
                key = write_key(self.turn, item)
                if key in mine:
                    mine.remove(key)
                    result = await self._write(item, stopped)
                else:
                    result = wording.SKIPPED if stopped else await self._recorded(key)
                _settle(item, result)
                stopped = stopped or (item.writes and not result.ok)

    async def _read(self, item: Item) -> None:
        _settle(item, await self._execute(item))

    async def _execute(self, item: Item) -> Result:
        verdict = item.verdict
        assert verdict.execution is not None
        assert verdict.arguments is not None
        return await self.services.runner.run(
            verdict.name,
            verdict.execution,
            verdict.arguments,
            self.context.caller,
            call_key(self.turn, item),
            lambda text: scrubbed(text, verdict),
        )

    async def _write(self, item: Item, skip: bool) -> Result:
        result = wording.SKIPPED if skip else await self._execute(item)
        claim, state = self.claim(item), self.services.state
        give_up = time.monotonic() + _SAVE_SECONDS
        _settle(item, result)
        while True:
            try:
                # A skipped write gives its claim back, so that the model can make it again.
                done = None if skip else dumps(Write(self.lease, result))
                await state.commit([Swap(claim.key, claim.new, done, WRITE_SECONDS)], entries=[item.entry])
                if item.approval:
                    await state.put(outcome_key(item.approval.id), dumps(result), MEMORY_SECONDS)
            except StoreError as error:
                if time.monotonic() < give_up:
                    await asyncio.sleep(POLL_SECONDS * 5)
                    continue
                log.error("The result of %s could not be stored; a retry finds it unknown: %s", item.entry.id, error)
            return result

    async def _recorded(self, key: str) -> Result:
        state, lapsed = self.services.state, False
        while True:
            (stored,) = await state.get(key)
            if stored is None:
                return wording.SKIPPED
            write = unpack(stored, Write)
            if write.result is not None or lapsed:
                return write.result or wording.UNKNOWN
            lapsed = (await state.get(lease_key(write.lease)))[0] is None  # then look once more: it may have just ended
            await asyncio.sleep(POLL_SECONDS)


def _settle(item: Item, result: Result) -> None:
    item.result = result
    if result.ok:
        item.entry.execution = "ok"
    elif result.code == wording.UNKNOWN.code:
        item.entry.execution = "unknown"
    else:
        item.entry.execution = "skipped" if result == wording.SKIPPED else "error"
    item.entry.result = scrubbed(result.envelope(), item.verdict)
