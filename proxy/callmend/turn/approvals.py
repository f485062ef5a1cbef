"""The approval queue. An approval is bound to a caller, a user, a tool and its exact arguments, and is used once."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from callmend.core import wording
from callmend.core.calls import Call, Caller, Result
from callmend.core.events import AuditEntry
from callmend.core.ports import State, Swap
from callmend.jsontext import JsonObject, dumps
from callmend.turn.fate import Fate
from callmend.turn.memory import MEMORY_SECONDS, outcome_key
from callmend.turn.records import unpack

GROUP = "approval"


@dataclass(frozen=True, slots=True)
class Unfinished:
    """What it takes to run a held batch after its request has ended."""

    caller: Caller
    calls: list[Call]
    entries: list[AuditEntry]

    @property
    def batch(self) -> str:
        """The same for the approvals of one reply."""
        return self.entries[0].id


@dataclass(frozen=True, slots=True, kw_only=True)
class Approval:
    id: str
    tool: str
    arguments: JsonObject  # exactly those that will be used, with secret ones masked
    caller: str
    user: str | None
    model: str
    message: str  # why it needs approval
    rule: str
    created: float
    expires: float
    turn: str
    entry: str = ""  # the audit entry of the latest call that asked for it
    status: Literal["pending", "approved", "denied"] = "pending"
    approver: str = ""
    reason: str = ""
    unfinished: Unfinished | None = None

    def public(self) -> JsonObject:
        """What an approver may see."""
        return {name: getattr(self, name) for name in self.__slots__ if name not in ("turn", "entry", "unfinished")}


@dataclass(frozen=True, slots=True)
class Held:
    """An approval as it was read, so that it is changed only if nobody else has changed it."""

    key: str
    stored: bytes
    approval: Approval

    @classmethod
    def read(cls, key: str, stored: bytes) -> "Held":
        return cls(key, stored, unpack(stored, Approval))

    def becoming(self, approval: Approval | None) -> Swap:
        left = max(self.approval.expires - time.time(), 0.01)
        return Swap(self.key, self.stored, dumps(approval) if approval else None, left)


async def everything(state: State, known: Iterable[Held] = ()) -> list[Held]:
    """Those that are `known`, and have not changed, are not parsed again."""
    parsed = {(held.key, held.stored): held for held in known}
    found = [parsed.get(pair) or Held.read(*pair) for pair in (await state.scan(GROUP)).items()]
    return sorted(found, key=lambda held: held.approval.created)


async def pending(state: State) -> list[Approval]:
    """Oldest first."""
    return [held.approval for held in await everything(state) if held.approval.status == "pending"]


async def decide(state: State, approval_id: str, approve: bool, approver: str, reason: str = "") -> Approval | None:
    """Returns None when no such approval is pending: it is unknown, has expired or is already decided."""
    while True:
        held = next((held for held in await everything(state) if held.approval.id == approval_id), None)
        if held is None or held.approval.status != "pending":
            return None
        decided = replace(held.approval, status="approved" if approve else "denied", approver=approver, reason=reason)
        outcome = Swap(outcome_key(approval_id), None, dumps(_fate(decided)), MEMORY_SECONDS)
        # A request that still waits has no entry yet, and records the answer itself.
        entry = await state.audited(decided.entry)
        entries = [replace(entry, approval=decided.status, approver=approver)] if entry else []
        if await state.commit([held.becoming(decided), outcome], entries=entries) is None:
            return decided


async def withdraw(state: State, held: Held, why: Result) -> None:
    """Ends an approval whose call will not run, unless it has just been used."""
    if await state.commit([held.becoming(None)]) is None:
        await state.put(outcome_key(held.approval.id), dumps(Fate(why)), MEMORY_SECONDS)


def _fate(approval: Approval) -> Fate:
    if approval.status == "denied":
        return Fate(wording.denied(wording.refused(approval.reason)))
    return Fate() if approval.unfinished else Fate(wording.APPROVED)
