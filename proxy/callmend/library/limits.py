"""A policy's limits, counted in this process."""

import threading
from collections import deque
from collections.abc import Hashable, Sequence
from fractions import Fraction

from callmend.core.calls import Caller, Limit


class _Window:
    """What one owner has taken of one limit in its last period."""

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        self.total = Fraction(0)
        self.taken: deque[tuple[float, Fraction]] = deque()

    def move_to(self, now: float) -> None:
        while self.taken and self.taken[0][0] <= now - self.seconds:
            self.total -= self.taken.popleft()[1]

    def add(self, amount: Fraction, now: float) -> None:
        if amount:
            self.taken.append((now, amount))
            self.total += amount


class LimitCounter:
    """Sliding windows over the calls that passed. Thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._passed: dict[Hashable, _Window] = {}
        self._sweep_at = 0

    def take(self, limits: Sequence[Limit], caller: Caller, now: float) -> Limit | None:
        """Counts a call against all of `limits`, or against none and returns the one that it would pass."""
        with self._lock:
            if len(self._passed) > self._sweep_at:
                self._sweep(now)
            with_room: dict[_Window, Fraction] = {}
            for limit in limits:
                window = self._passed.setdefault((limit.name, limit.owner(caller)), _Window(limit.seconds))
                window.move_to(now)
                amount = with_room.get(window, 0) + Fraction(limit.amount)  # a wrapper may claim one limit twice
                if window.total + amount <= Fraction(limit.count):
                    with_room[window] = amount
                elif not limit.shadow:
                    return limit
            for window, amount in with_room.items():
                window.add(amount, now)
        return None

    def _sweep(self, now: float) -> None:
        """Forgets the owners whose windows have passed."""
        for window in self._passed.values():
            window.move_to(now)
        self._passed = {key: window for key, window in self._passed.items() if window.taken}
        self._sweep_at = 2 * len(self._passed)
