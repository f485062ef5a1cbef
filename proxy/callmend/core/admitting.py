"""What the loop needs of the ledger, which it knows by this port alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from callmend.core.batch import Batch, CallOutcome
from callmend.core.progress import Progress


@dataclass(frozen=True, slots=True)
class Resumption:
    """Where another try of the same request has come to: just after a reply."""

    progress: Progress
    conversation: str  # for `Conversation.resume`


class Superseded(Exception):
    """Another try of the same request has gone further. This one carries on from there."""

    def __init__(self, resumption: Resumption) -> None:
        self.resumption = resumption


class Ledger(Protocol):
    async def admit(self, batch: Batch, progress: Progress, may_wait: bool) -> Sequence[CallOutcome] | None:
        """Passes or refuses a batch, runs its executed calls and records each call. Returns an outcome for each.

        Returns None while the batch waits for an approver: `wait`, and then admit it again, judged anew if the policy
        has changed. Raises Superseded and StoreError.
        """

    async def wait(self, seconds: float) -> None:
        """Returns when the waiting batch may have been answered, or the policy has changed, or after `seconds`."""
