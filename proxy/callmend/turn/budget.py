"""What one request may spend, whatever the number of its choices."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from callmend.core.progress import Progress
from callmend.policy.policy import Policy


@dataclass(slots=True)
class Budget:
    """The policy sets the re-asks and the steps, and `Progress` counts them, so that a retry cannot renew them."""

    waiting: float  # the seconds that are left for waiting on approvers
    deadline: float = float("inf")  # by `time.monotonic`. After it, the request neither waits nor starts a tool.

    def has_reask(self, progress: Progress, policy: Policy) -> bool:
        return progress.reasks < policy.attempts

    def has_step(self, progress: Progress, policy: Policy) -> bool:
        return progress.steps < policy.steps and time.monotonic() < self.deadline

    def seconds_to_wait(self) -> float:
        return min(self.waiting, self.deadline - time.monotonic())

    @contextmanager
    def spending_wait(self) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.waiting -= time.monotonic() - started
