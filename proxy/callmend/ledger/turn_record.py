"""Writes down each step of a turn that a retry, or the conversation's next turn, must know of."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from callmend.core.events import AuditEntry
from callmend.core.ports import StoreError, Swap, Take
from callmend.core.progress import Progress
from callmend.core.remembered import Awaited
from callmend.core.tasks import Stopped
from callmend.ledger.checkpoints import Checkpoint, TurnState
from callmend.ledger.journal import Journal, Overtaken
from callmend.ledger.records import Transaction
from callmend.ledger.tickets import Ticket


class TurnRecord:
    """Without a journal, as for several choices, a turn cannot be resumed, and its steps are committed bare."""

    def __init__(self, journal: Journal | None, snapshot: Callable[[], str]) -> None:
        self.state = TurnState()
        self.journal = journal
        self._snapshot = snapshot
        self._committing = asyncio.Lock()
        self._has_ended = False

    async def notice(self) -> None:
        if self.journal:
            await self.journal.notice()

    async def commit(
        self, transaction: Transaction, entries: Sequence[AuditEntry] = (), takes: Sequence[Take] = ()
    ) -> Swap | Take | None:
        """A step that no retry needs to know of."""
        async with self._committing:
            self._refuse_after_the_end()
            return await transaction.commit(entries, takes)

    async def commit_step(
        self,
        transaction: Transaction,
        checkpoint: Checkpoint,
        entries: Sequence[AuditEntry],
        takes: Sequence[Take] = (),
    ) -> Swap | Take | None:
        if self.journal is None:
            return await self.commit(transaction, entries, takes)
        async with self._committing:
            self._refuse_after_the_end()
            refused = await self.journal.commit_step(transaction, checkpoint, entries, takes)
        if refused is None:
            self.state.begun = checkpoint.turn.begun
        return refused

    def checkpoint(
        self, progress: Progress, passed: bool, tickets: Sequence[Ticket] = (), begun: Sequence[Awaited] = ()
    ) -> Checkpoint:
        state = self.state
        by_name = {call.name: call for call in (*state.begun, *begun)}
        return Checkpoint(
            progress,
            TurnState(state.since_last_write, state.spare, state.awaited, state.told, list(by_name.values())),
            self._snapshot() if self.journal else "",
            passed,
            entries=[ticket.entry.id for ticket in tickets],
            writes=[ticket.write for ticket in tickets],
            approvals=[ticket.own_approval for ticket in tickets],
        )

    async def close(self, progress: Progress, rejected: bool, stays_open: bool) -> None:
        """The client gets an answer. Only a marked retry may have it again, unless the turn `stays_open`.

        An outage leaves the turn open too: the same request then resumes it, which is the safe side.
        """
        journal = self.journal
        if journal is None:
            return
        if journal.is_listed:
            checkpoint = self.checkpoint(progress, passed=True) if journal.has_checkpoint and not rejected else None
            with suppress(StoreError, Overtaken):  # the try that has overtaken this one closes the turn
                await journal.close(checkpoint, answered=not stays_open)
        await journal.leave()

    async def break_off(self) -> None:
        """The client gets no answer. A step that is being committed is, and no later one."""
        async with self._committing:
            self._has_ended = True

    def _refuse_after_the_end(self) -> None:
        if self._has_ended:
            raise Stopped
