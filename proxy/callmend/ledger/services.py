"""What all the turns of one worker share."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from callmend.core.events import Observer
from callmend.core.ports import Runner, State
from callmend.core.tasks import Tasks
from callmend.ledger.approvals import ApprovalRequest
from callmend.ledger.leases import Leases
from callmend.ledger.watch import Watch


@dataclass(slots=True, kw_only=True)
class Services:
    state: State
    runner: Runner
    observer: Observer
    tasks: Tasks
    leases: Leases
    watch: Watch
    announce: Callable[[ApprovalRequest], Coroutine[Any, Any, None]]
    approval_wait: float
    approval_expire: float
    has_format_1_turns: bool = True  # until `upgrade.upgrade_when_reachable` has found none
