"""A person's answer to an approval, from the API or the command line."""

from callmend.core.ports import State
from callmend.observe.terminal import printable
from callmend.turn.approvals import Approval, decide
from callmend.turn.memory import outcome_key
from callmend.wire.errors import ApiError


async def answer(state: State, approval_id: str, approve: bool, approver: str, reason: str) -> Approval:
    """Raises ApiError when the approval is not pending."""
    if decided := await decide(state, approval_id, approve, approver, reason):
        return decided
    name = printable(approval_id, 64)
    if (await state.get(outcome_key(name)))[0] is not None:
        raise ApiError(409, "already_decided", f"Approval {name} has already been decided, and that decision stands.")
    raise ApiError(404, "approval_not_found", f"No approval {name} is pending: the id is wrong, or it has expired.")
