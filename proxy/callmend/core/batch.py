"""The calls of one reply, which pass together or not at all, and what becomes of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from callmend.core.calls import Result, Tool, Verdict
from callmend.core.events import ApprovalStatus


@dataclass(frozen=True, slots=True)
class JudgedCall:
    verdict: Verdict
    tool: Tool | None  # as the request brought it, so that the call can be judged again under another policy
    call_id: str  # the id that the model and the client see


@dataclass(frozen=True, slots=True)
class Author:
    """Which model gave a reply, and how it was asked."""

    model: str = ""  # the fallback, where that was asked
    version: str = ""  # as the provider names it
    response_id: str = ""
    form: str = ""  # of the re-ask that it answers


@dataclass(frozen=True, slots=True)
class Batch:
    calls: Sequence[JudgedCall]
    attempt: int  # which of the model's replies it is, from 1
    is_last: bool  # if it fails, the model is not asked again
    author: Author = Author()


@dataclass(frozen=True, slots=True)
class Decision:
    """How an approval ended."""

    status: ApprovalStatus
    approver: str = ""
    reason: str = ""
    at: float = 0.0


CallState = Literal["delivered", "executed", "reasked", "rejected", "pending", "held", "withheld"]


@dataclass(frozen=True, slots=True)
class CallOutcome:
    """What admission made of one call. `ledger/admission.py` has the table of its states."""

    state: CallState
    result: Result | None = None  # what the model is told; None for a call that goes to the client
    reason: str = ""  # a metric label for why it did not pass
    message: str = ""  # the same in words, with secret arguments masked
    approval_id: str = ""
    decision: Decision | None = None
    repeat: bool = False  # it did not run, and has the result of the same call before it
    over_shadow_limit: bool = False
    rule: str = ""  # the limit that it would pass, as `file:line`

    @property
    def passed(self) -> bool:
        return self.state in ("delivered", "executed")

    @property
    def failed(self) -> bool:
        """Whether this call is a reason why its batch did not pass."""
        return self.state in ("reasked", "rejected", "pending")
