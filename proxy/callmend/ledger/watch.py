"""Wakes the requests that wait for an approver. One read of the store serves all of a worker's."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from callmend.core.ports import State, StoreError

_POLL_SECONDS = 0.1
_KEYS_PER_POLL = 100  # with more to watch, the polls are further apart, up to half a second


class Watch:
    def __init__(self, state: State, policy: Callable[[], object]) -> None:
        self._state = state
        self._policy = policy
        self._waiters: dict[asyncio.Event, tuple[Mapping[str, bytes | None], object]] = {}
        self._someone_waits = asyncio.Event()

    async def until_changed(self, seen: Mapping[str, bytes | None], seconds: float) -> None:
        """Returns when a key no longer holds what was `seen`, or the policy is edited, or after `seconds`."""
        changed = asyncio.Event()
        self._waiters[changed] = (seen, self._policy())
        self._someone_waits.set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await changed.wait()
        finally:
            del self._waiters[changed]

    async def run(self) -> None:
        while True:
            await self._someone_waits.wait()
            await asyncio.sleep(_POLL_SECONDS * min(1 + len(self._waiters) // _KEYS_PER_POLL, 5))
            with suppress(StoreError):
                await self._poll()
            if not self._waiters:
                self._someone_waits.clear()

    async def _poll(self) -> None:
        waiters = list(self._waiters.items())
        keys = [key for _, (seen, _) in waiters for key in seen]
        stored = dict(zip(keys, await self._state.get(*keys), strict=True)) if keys else {}
        policy_now = self._policy()
        for changed, (seen, policy) in waiters:
            if policy is not policy_now or any(stored[key] != value for key, value in seen.items()):
                changed.set()
