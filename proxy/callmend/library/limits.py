"""A policy's limits, counted in this process."""

import threading
from collections import deque
from collections.abc import Sequence

from callmend.core.calls import Caller, Limit

_Key = tuple[Limit, str, str | None]


class Limits:
    """Sliding windows over the calls that passed. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passed: dict[_Key, deque[float]] = {}
        self._sweep_at = 0

    def take(self, limits: Sequence[Limit], caller: Caller, now: float) -> Limit | None:
        """Counts a call against all of `limits`, or against none and returns the one that is used up."""
        keys = {(limit, caller.name, caller.user if limit.per == "user" else None) for limit in limits}
        with self._lock:
            for key in keys:
                limit, times = key[0], self._passed.get(key, ())
                full = len(times) >= limit.count and not (times and times[0] <= now - limit.seconds)
                if full and not limit.shadow:
                    return limit
            for key in keys:
                self._passed.setdefault(key, deque(maxlen=key[0].count)).append(now)
            if len(self._passed) > self._sweep_at:
                self._sweep(now)
        return None

    def _sweep(self, now: float) -> None:
        """Forgets the users whose windows have passed."""
        self._passed = {key: times for key, times in self._passed.items() if times and times[-1] > now - key[0].seconds}
        self._sweep_at = 2 * len(self._passed)
