"""The places that a batch needs under the policy's limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from callmend.core.calls import Caller, Limit, Verdict
from callmend.core.ports import Take
from callmend.jsontext import digest
from callmend.ledger.tickets import Ticket


@dataclass(frozen=True, slots=True)
class Place:
    index: int  # of the call that needs it
    limit: Limit
    take: Take


def places(caller: Caller, tickets: Sequence[Ticket], verdicts: Sequence[Verdict]) -> list[Place]:
    """A repeat does not run, and so needs none."""
    return [
        Place(index, limit, _take(caller, limit))
        for index, verdict in enumerate(verdicts)
        if not tickets[index].repeat
        for limit in verdict.limits
    ]


def _take(caller: Caller, limit: Limit) -> Take:
    key = f"limit:{digest(*limit.owner(caller))}:{digest(limit.name, limit.seconds)}"
    return Take(key, limit.count, limit.seconds, limit.amount)
