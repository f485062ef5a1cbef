"""How far a turn has come, as it is stored under `checkpoint:TURN`."""

from dataclasses import dataclass, field

from callmend.core.progress import Progress
from callmend.core.remembered import Awaited
from callmend.ledger.approvals import ApprovalRef


@dataclass(slots=True)
class TurnState:
    """What the ledger knows of a turn's earlier batches."""

    since_last_write: dict[str, str] = field(default_factory=dict)  # call digest -> the key of its execution record
    spare: list[ApprovalRef] = field(default_factory=list)  # of batches that failed; a denial among them binds the turn
    awaited: list[Awaited] = field(default_factory=list)  # the calls that the model was told are pending
    told: list[str] = field(default_factory=list)  # the names of awaited calls whose end it has learnt since
    begun: list[Awaited] = field(default_factory=list)  # every write and every call that asked for approval


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A turn just after a reply. The lists have one item for each of that reply's calls."""

    progress: Progress
    turn: TurnState
    conversation: str
    passed: bool  # the reply's approvals, limits and writes have been claimed. If not, it has asked for approval.
    entries: list[str] = field(default_factory=list)
    writes: list[str] = field(default_factory=list)
    approvals: list[ApprovalRef | None] = field(default_factory=list)


def checkpoint_key(turn: str) -> str:
    return f"checkpoint:{turn}"
