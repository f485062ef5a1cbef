"""Says which earlier turn a request is another try of. Nothing here reads the store.

| The request                                 | goes on with                                        |
|---------------------------------------------|-----------------------------------------------------|
| has an `Idempotency-Key`                    | the turn with that key                              |
| has none                                    | a turn that is unanswered and whose client has left |
| is a counted retry, and there is none such  | the latest turn of the very same request            |
| finds such a turn under another key or API  | nothing: it is refused, if that turn has writes     |
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from callmend.core.tasks import Stopped


@dataclass(frozen=True, slots=True)
class Try:
    """What tells a request from others like it. The digests are dear, and most requests need none."""

    conversation: Callable[[], str]  # of everything that was said, the system prompt included
    place: Callable[[], str]  # the point of the conversation at which the turn begins, as memory names it
    body: Callable[[], str]
    idempotency_key: str | None
    retry_count: int | None  # the official SDKs count their tries

    @property
    def is_marked(self) -> bool:
        return self.idempotency_key is not None or bool(self.retry_count)


@dataclass(frozen=True, slots=True)
class ListedTurn:
    id: str
    caller: str
    api: str
    request: str  # a digest of its body
    begun: float
    expires: float
    by_retry: bool  # a marked retry began it
    has_checkpoint: bool = False
    has_writes: bool = False
    answered: bool = False

    def can_resume(self, other: "ListedTurn") -> bool:
        return other.caller == self.caller and other.api == self.api

    def is_same_request(self, other: "ListedTurn") -> bool:
        return self.can_resume(other) and other.request == self.request

    def is_retried_by(self, other: "ListedTurn") -> bool:
        """A client can give up and try again while a gateway keeps its first try open."""
        return other.by_retry and other.begun >= self.begun and other.request == self.request


class BegunElsewhere(Stopped):
    """The turn has writes, and cannot be resumed here. Asked afresh, the model could make them again."""


def is_stood_for(own: ListedTurn, turns: Sequence[ListedTurn]) -> bool:
    """Whether later tries of this request should find one of `turns`, and not a turn of its own."""
    if any(map(own.is_retried_by, turns)):
        return True
    # A retry that began in an outage could not see the turn that it repeats. Listed, it would hide that turn from the
    # next retry, which would make its writes again.
    return own.by_retry and any(
        turn.id != own.id and turn.has_writes and (own.is_same_request(turn) or not own.can_resume(turn))
        for turn in turns
    )


def turn_to_join(
    attempt: Try, own: ListedTurn, others: Sequence[ListedTurn], left: Collection[str], is_listed: bool
) -> ListedTurn | None:
    """`left` names the unanswered turns whose client has left. Raises BegunElsewhere.

    A request that `is_listed` has a turn already, and gives that up only for one that has come further.
    """
    has_key = attempt.idempotency_key is not None
    latest_first = others[::-1]
    for turn in latest_first:
        if own.can_resume(turn) and turn.has_checkpoint and (has_key or turn.id in left or own.is_retried_by(turn)):
            return turn
    foreign = [turn for turn in latest_first if turn.has_writes and not own.can_resume(turn)]
    for turn in foreign:
        if turn.id in left or (has_key and (turn.caller == own.caller or not turn.answered)):
            raise BegunElsewhere
    if is_listed:
        return None
    same = [turn for turn in latest_first if own.is_same_request(turn)]
    for turn in same:
        if turn.id in left:
            return turn
    if attempt.retry_count and same:
        return same[0]
    if attempt.retry_count and foreign:
        raise BegunElsewhere
    return None
