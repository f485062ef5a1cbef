"""Lets a repeated request resume the turn that its first try began, so that nothing is run or approved twice.

`turns:SCOPE:NAME` lists the turns that one person has begun at one point of one conversation, whatever the model or the
token. `checkpoint:TURN` is how far a turn has come, and a lease on the turn says that its client is still there.

| The request                                 | goes on with                                        |
|---------------------------------------------|-----------------------------------------------------|
| has an `Idempotency-Key`                    | the turn with that key                              |
| has none                                    | a turn that is unanswered and whose client has left |
| is a counted retry, and there is none such  | the latest turn of the very same request            |
| finds such a turn under another key or API  | nothing: it is refused, if that turn has writes     |
"""

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from callmend.core.context import Context
from callmend.core.events import AuditEntry
from callmend.core.ports import Swap, Take
from callmend.core.progress import Progress
from callmend.core.remembered import Awaited
from callmend.core.tasks import Stopped
from callmend.jsontext import digest
from callmend.ledger.approvals import ApprovalRef
from callmend.ledger.records import Transaction, lock, unpack
from callmend.ledger.services import Services
from callmend.ledger.traces import journal_scope, turns_flag

RESUME_SECONDS = 15 * 60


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


@dataclass(frozen=True, slots=True)
class Try:
    """What tells a request from others like it. The digests are dear, and most requests need none."""

    conversation: Callable[[], str]  # of everything that was said, the system prompt included
    body: Callable[[], str]
    idempotency_key: str | None
    retry_count: int | None  # the official SDKs count their tries

    @property
    def is_marked(self) -> bool:
        return self.idempotency_key is not None or bool(self.retry_count)


class BegunElsewhere(Stopped):
    """The turn has writes, and cannot be resumed here. Asked afresh, the model could make them again."""


class Overtaken(Stopped):
    """Another try of the same request has gone further."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint


class Journal:
    def __init__(self, services: Services, context: Context, attempt: Try) -> None:
        self.attempt = attempt
        self.is_listed = False
        self.has_checkpoint = False
        self._services = services
        self._context = context
        self._started = time.time()
        self.turn_id = secrets.token_hex(12)
        self._given_up = ""  # its own turn, once it has joined another
        self._seen: bytes | None = None  # the checkpoint as this try last read or wrote it
        self._lease = services.leases.new()

    @cached_property
    def key(self) -> str:
        name = digest(self.attempt.conversation(), self.attempt.idempotency_key)
        return f"turns:{journal_scope(self._context)}:{name}"

    @cached_property
    def _body(self) -> str:
        return self.attempt.body()

    @property
    def seconds(self) -> float:
        return RESUME_SECONDS + self._services.approval_wait

    async def open(self) -> None:
        """Raises Overtaken with the checkpoint to go on from, or BegunElsewhere."""
        turns = await self._listed(Transaction(self._services.state))
        if turns:
            await self._join(turns, surely=not self.attempt.is_marked)
            await self.enlist()  # so that its own retries find this request, and not an earlier one like it

    async def notice(self) -> None:
        """Raises Overtaken if another try has gone further."""
        if self.is_listed:
            (stored,) = await self._services.state.get(checkpoint_key(self.turn_id))
            self._compare(stored)

    async def enlist(self) -> None:
        while await self.commit(Transaction(self._services.state)):
            pass

    async def commit(
        self,
        transaction: Transaction,
        checkpoint: Checkpoint | None = None,
        answered: bool = False,
        entries: Sequence[AuditEntry] = (),
        takes: Sequence[Take] = (),
    ) -> Swap | Take | None:
        """Commits `transaction` together with the turn's next state. Raises Overtaken and BegunElsewhere."""
        async with lock(self.key):
            turns = await self._listed(transaction)
            packed = self._seen
            if checkpoint:
                if not self.has_checkpoint:
                    await self._join(turns, surely=False)  # a try that began at the same time may be ahead by now
                await transaction.read(checkpoint_key(self.turn_id))
                self._compare(transaction.stored(checkpoint_key(self.turn_id)))
                packed = transaction.set(checkpoint_key(self.turn_id), checkpoint, self.seconds)
            elif not self.is_listed and any(map(self._is_own_retry, turns)):
                return None  # its retry stands for it
            await self._list(transaction, turns, checkpoint, answered)
            refused = await transaction.commit(entries, takes)
        if refused is None:
            self._seen = packed
            self.is_listed = True
            self.has_checkpoint = packed is not None
        return refused

    async def leave(self) -> None:
        """The client is no longer there."""
        await self._services.leases.release(self._lease)

    async def _listed(self, transaction: Transaction) -> list[ListedTurn]:
        await transaction.read(self.key)
        now = time.time()
        return [turn for turn in transaction.get(self.key, list[ListedTurn]) or () if turn.expires > now]

    async def _list(
        self, transaction: Transaction, turns: list[ListedTurn], checkpoint: Checkpoint | None, answered: bool
    ) -> None:
        own = next((turn for turn in turns if turn.id == self.turn_id), None) or self.new_turn(self.turn_id)
        own = replace(own, expires=time.time() + self.seconds, answered=own.answered or answered)
        if checkpoint:
            has_writes = any(call.write for call in checkpoint.turn.begun)
            own = replace(own, has_checkpoint=True, has_writes=has_writes)
        # A retry of an answered turn is the less likely one, now that the same request has been made anew.
        others = [turn for turn in turns if turn.id not in (own.id, self._given_up)]
        kept = [turn for turn in others if not (turn.answered and self._is_same_request(turn))]
        if own.has_checkpoint or not own.answered:
            kept.append(own)
        flag = turns_flag(journal_scope(self._context))
        await transaction.read(flag)
        transaction.set(flag, b"1", self.seconds)
        transaction.set(self.key, kept, self.seconds)
        if not answered:
            await self._services.leases.take(self._lease, [self.turn_id], transaction)

    def new_turn(self, turn_id: str) -> ListedTurn:
        context = self._context
        expires = time.time() + self.seconds
        return ListedTurn(
            turn_id, context.caller.name, context.api, self._body, self._started, expires, self.attempt.is_marked
        )

    async def _join(self, turns: list[ListedTurn], surely: bool) -> None:
        """Makes another try's turn this one's, if there is one to go on with."""
        others = [turn for turn in turns if turn.id != self.turn_id]
        unanswered = [turn.id for turn in others if not turn.answered]
        present = await self._services.leases.alive(unanswered, surely)
        chosen = self._choose(others, left=set(unanswered) - present)
        if chosen is None:
            return
        self._given_up = self.turn_id
        self.turn_id = chosen.id
        if chosen.has_checkpoint:
            transaction = Transaction(self._services.state)
            await self._services.leases.take(self._lease, [self.turn_id], transaction)
            await transaction.commit()
            self.is_listed = True
            await self.notice()

    def _choose(self, turns: list[ListedTurn], left: set[str]) -> ListedTurn | None:
        latest_first = turns[::-1]
        own = [turn for turn in latest_first if self._can_resume(turn)]
        with_progress = [turn for turn in own if turn.has_checkpoint]
        if self.attempt.idempotency_key is not None and with_progress:
            return with_progress[0]
        for turn in with_progress:
            if turn.id in left or self._is_own_retry(turn):
                return turn
        foreign = [turn for turn in latest_first if turn.has_writes and turn not in own]
        for turn in foreign:
            is_the_callers = turn.caller == self._context.caller.name
            if turn.id in left or (self.attempt.idempotency_key is not None and (is_the_callers or not turn.answered)):
                raise BegunElsewhere
        if self.is_listed:
            return None
        same = [turn for turn in own if turn.request == self._body]
        for turn in same:
            if turn.id in left:
                return turn
        if self.attempt.retry_count and same:
            return same[0]
        if self.attempt.retry_count and foreign:
            raise BegunElsewhere
        return None

    def _can_resume(self, turn: ListedTurn) -> bool:
        return turn.caller == self._context.caller.name and turn.api == self._context.api

    def _is_same_request(self, turn: ListedTurn) -> bool:
        return self._can_resume(turn) and turn.request == self._body

    def _is_own_retry(self, turn: ListedTurn) -> bool:
        """A client can give up and try again while a gateway keeps its first try open."""
        return turn.by_retry and turn.begun >= self._started and turn.request == self._body

    def _compare(self, stored: bytes | None) -> None:
        before = self._seen
        self._seen = stored
        if stored is not None and stored != before:
            self.has_checkpoint = True
            raise Overtaken(unpack(stored, Checkpoint))


def checkpoint_key(turn: str) -> str:
    return f"checkpoint:{turn}"
