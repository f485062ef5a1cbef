"""A person's answer to an approval, from the API or the command line."""

from callmend.ledger.queue import ApprovalQueue, Question
from callmend.observe.terminal import printable
from callmend.wire.errors import ApiError


async def answer(queue: ApprovalQueue, approval_id: str, approve: bool, approver: str, reason: str) -> Question:
    """Raises ApiError when the approval is not pending."""
    if decided := await queue.decide(approval_id, approve, approver, reason):
        return decided
    name = printable(approval_id, 64)
    decision = await queue.decision(name)
    if decision and decision.status in ("approved", "denied"):
        raise ApiError(409, "already_decided", f"Approval {name} has already been decided, and that decision stands.")
    raise ApiError(404, "approval_not_found", f"No approval {name} is pending: the id is wrong, or it has expired.")
