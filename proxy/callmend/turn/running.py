"""Runs the executed calls of a batch that has passed: reads side by side, writes in order and at most once."""

import asyncio
import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from callmend.core import wording
from callmend.core.calls import Result
from callmend.core.ports import StoreError, Swap
from callmend.jsontext import digest, dumps
from callmend.policy.secrets import scrubbed
from callmend.turn.batch import Item
from callmend.turn.context import Context, Services
from callmend.turn.fate import Fate, fate_of
from callmend.turn.memory import MEMORY_SECONDS, outcome_key

log = logging.getLogger("callmend")

WRITE_SECONDS = 24 * 3600
POLL_SECONDS = 0.1
_SAVE_SECONDS = 10.0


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

    async def claims(self, items: Sequence[Item]) -> list[Swap]:
        """Records that these calls have started: for this turn, and for any later one that asks after an approval."""
        outcomes = [outcome_key(item.approval.id) for item in items if item.approval]
        before = await self.services.state.get(*outcomes) if outcomes else []
        claims = [Swap(write_key(self.turn, item), None, self._started, WRITE_SECONDS) for item in items]
        return claims + [
            Swap(key, old, self._started, MEMORY_SECONDS) for key, old in zip(outcomes, before, strict=True)
        ]

    @property
    def _started(self) -> bytes:
        return dumps(Fate(lease=self.lease))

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

    async def again(self, items: Sequence[Item], keys: Sequence[str]) -> None:
        """For a batch that has run. A call with a write key gets its recorded result, however it is judged now."""
        reads = []
        for item, key in zip(items, keys, strict=True):
            if key:
                _settle(item, await self._recorded(key))
            elif item.verdict.execution and not item.runs_once and not item.failed:
                reads.append(item)
            else:
                item.result = item.result or wording.SKIPPED
        await asyncio.gather(*map(self._read, reads))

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
        _settle(item, result)
        done = dumps(Fate(result))
        # A skipped write gives its claim back, so that the model can make it again.
        swaps = [Swap(write_key(self.turn, item), self._started, None if skip else done, WRITE_SECONDS)]
        if item.approval:
            swaps.append(Swap(outcome_key(item.approval.id), self._started, done, MEMORY_SECONDS))
        give_up = time.monotonic() + _SAVE_SECONDS
        while True:
            try:
                await self.services.state.commit(swaps, entries=[item.entry])
            except StoreError as error:
                if time.monotonic() < give_up:
                    await asyncio.sleep(POLL_SECONDS * 5)
                    continue
                log.error("The result of %s could not be stored; a retry finds it unknown: %s", item.entry.id, error)
            return result

    async def _recorded(self, key: str) -> Result:
        while fate := await fate_of(self.services.state, key):
            if fate.result:
                return fate.result
            await asyncio.sleep(POLL_SECONDS)
        return wording.SKIPPED


def _settle(item: Item, result: Result) -> None:
    item.result = result
    if result.ok:
        item.entry.execution = "ok"
    elif result.code == wording.UNKNOWN.code:
        item.entry.execution = "unknown"
    else:
        item.entry.execution = "skipped" if result == wording.SKIPPED else "error"
    item.entry.result = scrubbed(result.envelope(), item.verdict)
