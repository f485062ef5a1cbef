"""Keeps the exchanges that the client never saw, so that they can be put back into its next request."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from callmend.core import wording
from callmend.core.calls import Result
from callmend.core.ports import State, StoreError, Swap
from callmend.core.remembered import Awaited, Remembered
from callmend.jsontext import Json, dumps, loads
from callmend.turn.fate import fate_of
from callmend.turn.records import unpack

log = logging.getLogger("callmend")

MEMORY_SECONDS = 30 * 24 * 3600  # as long as OpenAI keeps a response that a request can continue

_AMBIGUOUS = b"ambiguous"
_PATIENCE = 5.0  # seconds that a turn waits for a just-approved tool to finish


def outcome_key(approval_id: str) -> str:
    return f"outcome:{approval_id}"


class Memory:
    """One caller's and user's. In an outage it has nothing, and the request goes on."""

    def __init__(self, state: State, scope: str) -> None:
        self._state, self._scope = state, scope

    async def in_use(self) -> bool:
        """One cheap read that spares most requests the parsing of their history."""
        return (await self._get(self._key("any")))[0] is not None

    async def recall(self, anchors: Sequence[str]) -> dict[str, Remembered]:
        single = [name for name, count in Counter(anchors).items() if count == 1]
        stored = await self._get(*map(self._key, single))
        pairs = zip(single, stored, strict=True)
        return {name: unpack(value, Remembered) for name, value in pairs if value and value != _AMBIGUOUS}

    async def look_up(self, names: Sequence[str], needed: bool) -> dict[str, Json]:
        """Where the request cannot go on without them, they are `needed`, and an outage raises StoreError."""
        stored = await (self._state.get if needed else self._get)(*map(self._key, names))
        return {name: loads(value) for name, value in zip(names, stored, strict=True) if value}

    async def put(self, values: Mapping[str, Json]) -> None:
        """For `look_up`."""
        with _surviving_outage():
            await asyncio.gather(*(self._state.put(self._key(k), dumps(v), MEMORY_SECONDS) for k, v in values.items()))

    async def keep(self, anchors: Sequence[str], remembered: Remembered, again: bool) -> None:
        """`again` says that this turn may have been answered before, so that a taken anchor is its own."""
        packed = dumps(remembered)
        with _surviving_outage():
            await self._state.put(self._key("any"), b"1", MEMORY_SECONDS)
            for key in map(self._key, anchors):
                taken = await self._state.commit([Swap(key, None, packed, MEMORY_SECONDS)]) is not None
                if taken and not again and await self._state.get(key) != [packed]:
                    await self._state.put(key, _AMBIGUOUS, MEMORY_SECONDS)

    async def news(self, awaited: Sequence[Awaited]) -> tuple[str, list[str]]:
        """What has become of pending calls: a note for the model, and the approvals that it settles."""
        give_up = time.monotonic() + _PATIENCE
        while True:
            results = [await self._outcome(call) for call in awaited]
            if wording.RUNNING not in results or time.monotonic() > give_up:
                break
            await asyncio.sleep(0.1)
        lines, told = [], []
        for call, result in zip(awaited, results, strict=True):
            if result:
                lines.append(wording.news(call.tool, call.call_id, dumps(result.envelope()).decode()))
                told += [call.approval] * (result != wording.RUNNING)
        return "\n".join(lines), told

    async def _outcome(self, call: Awaited) -> Result | None:
        """None while there is nothing to tell."""
        expired = call.expires < time.time()
        try:
            fate = await fate_of(self._state, outcome_key(call.approval))
        except StoreError:
            return None
        if fate is None:
            return wording.EXPIRED if expired else None
        return fate.result or (wording.LAPSED if expired and not fate.lease else wording.RUNNING)

    def _key(self, name: str) -> str:
        return f"memory:{self._scope}:{name}"

    async def _get(self, *keys: str) -> list[bytes | None]:
        try:
            return await self._state.get(*keys) if keys else []
        except StoreError:
            return [None] * len(keys)


@contextmanager
def _surviving_outage() -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        log.warning("The next turn will lack what callmend and the model exchanged in this one: %s", error)
