"""One turn: ask the model its calls, and deliver them, run them or send them back."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Literal

from callmend.core import wording
from callmend.core.calls import Verdict
from callmend.core.conversation import Ask, Conversation, Ending, Reply
from callmend.core.events import Reask
from callmend.core.ports import StoreError
from callmend.core.remembered import Awaited
from callmend.policy.judging.rulebook import Rulebook
from callmend.turn.batch import Item, hold_to, new_item
from callmend.turn.context import Context, Services
from callmend.turn.gate import Gate, needs_store
from callmend.turn.journal import Checkpoint, Journal, Progress, Superseded
from callmend.turn.report import failure
from callmend.turn.running import Run, write_key

_ABANDONED: dict[type[BaseException], str] = {
    asyncio.CancelledError: "client_left",
    StoreError: "store_unavailable",
    Superseded: "superseded",
}


class Turn:
    def __init__(
        self,
        conversation: Conversation,
        rulebook: Rulebook,
        context: Context,
        services: Services,
        journal: Journal | None = None,
        deadline: float = float("inf"),
    ) -> None:
        self.progress = Progress()
        self.resumed = False
        self.waited = 0.0  # on approvers and tools: not callmend's own time
        self._conversation, self._rulebook, self._context, self._services = conversation, rulebook, context, services
        self._journal, self._deadline = journal, deadline
        self._patience = services.approval_wait
        self._resumed: Checkpoint | None = None  # where the reply in hand came from, if not from the model
        self._reasking = False
        self._next = Ask()

    async def run(self, reply: Reply | None = None) -> Ending:
        """Starts from `reply`, or else by asking the model."""
        checkpoint = await self._journal.open() if self._journal else None
        while True:
            self._resumed, checkpoint = checkpoint, None
            if self._resumed:
                self.progress, self._reasking, self.resumed = self._resumed.progress, False, True
                reply = await self._conversation.resume(self._resumed.conversation)
            else:
                reply = reply or await self._ask()
                self.progress.replies += 1
            try:
                if ending := await self._take(reply):
                    if ending.notice and self._journal and not (self.progress.wrote or self.progress.awaited):
                        await self._journal.close()  # so that a denial does not bind the same request, made anew
                    return ending
            except Superseded as further:
                checkpoint = further.checkpoint
            reply = None

    async def _ask(self) -> Reply:
        ask, self._next = self._next, Ask()
        try:
            return await self._conversation.ask(ask)
        except BaseException:
            self._count_reask("error", Reply())
            raise

    async def _take(self, reply: Reply) -> Ending | None:
        if not reply.calls:
            self._count_reask("text", reply)
            if self._conversation.constraints.forced and not reply.excused:
                return self._insist()
            await self._mark_answered()
            return Ending()
        verdicts = await self._rulebook.ajudge(reply.calls, self._context.caller, self._context.model)
        hold_to(self._conversation.constraints, verdicts)
        items = self._items(verdicts)
        if self._resumed and await self._recall_writes(items, self._resumed):
            return await self._passed(items)
        sound = not any(item.failed for item in items)
        self._count_reask("corrected" if sound else "failed", reply)
        if sound and self._has_steps(items) and await self._pass(items):
            return await self._passed(items)
        return self._failed(items, reply)

    def _items(self, verdicts: list[Verdict]) -> list[Item]:
        items: dict[str, Item] = {}
        part = 0
        for index, verdict in enumerate(verdicts):
            call_id, tool = verdict.call.id, verdict.tool and self._rulebook.offered[verdict.name]
            if not call_id or call_id in items:
                call_id = self._conversation.new_call_id(verdict.name)
            item = items[call_id] = new_item(verdict, tool, call_id, self.progress.replies, self._context)
            part = part + 1 if index and verdicts[index - 1].call is verdict.call else 0
            item.entry.position, item.entry.part = index + 1, part
        if self._resumed and self._was_waiting:
            for item, entry_id in zip(items.values(), self._resumed.entries, strict=False):
                item.entry.id = entry_id
        return list(items.values())

    async def _recall_writes(self, items: list[Item], checkpoint: Checkpoint) -> bool:
        """Gives a resumed batch its results if it has run: in an earlier try, or on an approval that came later."""
        keys = [key for key in checkpoint.writes if key]
        if not keys or len(items) != len(checkpoint.writes):
            return False
        if not checkpoint.passed and None in await self._services.state.get(*keys):
            return False
        started = time.monotonic()
        await Run(self._services, self._context, self.progress.turn).again(items, checkpoint.writes)
        self.waited += time.monotonic() - started
        return True

    @property
    def _was_waiting(self) -> bool:
        """Whether an earlier try left this very batch waiting for approval, and has counted its calls."""
        return self._resumed is not None and not self._resumed.passed

    def _has_steps(self, items: list[Item]) -> bool:
        if self.progress.steps < self._rulebook.policy.steps and time.monotonic() < self._deadline:
            return True
        executed = [item for item in items if item.verdict.execution]
        for item in executed:
            item.fail(wording.OUT_OF_STEPS, "rejected", "steps", wording.OUT_OF_STEPS.message)
        return not executed

    async def _pass(self, items: list[Item]) -> bool:
        """Claims what the batch needs and runs its executed calls. Whatever happens, each call is recorded once."""
        started, gate = time.monotonic(), None
        repeated = self._is_repeated
        try:
            if needs_store(items) and not repeated:
                checkpoint = partial(self._checkpoint, items)
                gate = Gate(items, self.progress.turn, self._context, self._services, self._journal, checkpoint)
                await gate.enter(min(self._patience, self._deadline - started), self._was_waiting)
                if not gate.passed:
                    return False
                repeated = gate.followed and self._was_waiting  # approved and run, with its entries, a moment ago
            else:
                for item in items:
                    item.mark_passed()
                await Run(self._services, self._context, self.progress.turn).all(items)
        except BaseException as error:
            if not repeated:
                self._abandon(items, gate, _ABANDONED.get(type(error), "internal_error"))
            raise
        finally:
            spent = time.monotonic() - started
            self.waited += spent
            if any(item.approval for item in items):
                self._patience -= spent
        if not repeated:
            self._record(items)
        return True

    @property
    def _is_repeated(self) -> bool:
        """Whether an earlier try passed this very batch. Only a marked retry gets the client's calls a second time."""
        return bool(self._resumed and self._resumed.passed and self._journal and self._journal.is_retry)

    def _abandon(self, items: list[Item], gate: Gate | None, reason: str) -> None:
        def record(_: object = None) -> None:
            for item in items:
                if not item.entry.execution:
                    item.entry.outcome, item.entry.reason = "withheld", reason
            if self._resumed is None or any(item.entry.execution for item in items):
                self._record(items)

        if gate and gate.running:
            gate.running.add_done_callback(record)
        else:
            record()

    async def _passed(self, items: list[Item]) -> Ending | None:
        progress = self.progress
        unknown = next((item for item in items if item.entry.execution == "unknown"), None)
        final = any(item.result is None for item in items)
        if final:
            await self._mark_answered()
        for item in items:
            execution = item.verdict.execution
            progress.report.passed(item.entry, show=execution is not None and execution.show)
            progress.memorable |= item.result is not None
            if execution and execution.read_only:
                progress.reads.append(item.entry.call_id)
            elif item.entry.execution:
                progress.wrote = True
        answers = [item.answer() for item in items]
        if final:
            return Ending(answers)
        progress.steps += 1
        self._next = Ask(results=answers, unforced=True)
        if unknown:
            progress.report.unknown = True
            return Ending(answers, wording.outcome_unknown(unknown.entry.tool))
        return None

    def _failed(self, items: list[Item], reply: Reply) -> Ending | None:
        progress, failed = self.progress, [item for item in items if item.failed]
        codes = {item.result.code for item in failed if item.result}
        stop = wording.OUT_OF_STEPS.code in codes or ("denied" in codes and self._rulebook.policy.on_deny == "stop")
        again = not stop and self._spend_attempt()
        pending = [item for item in failed if item.entry.reason == "approval_pending"]
        runs_later = any(item.verdict.execution for item in pending)  # and takes the other executed calls with it
        for item in items:
            entry, held = item.entry, runs_later and item.verdict.execution is not None
            if not item.failed:
                item.result, entry.reason = wording.HELD if held else wording.NOT_RUN, "batch"
            elif entry.outcome == "reasked" and not again:
                entry.outcome = "rejected"
            if item.approval and (held or entry.reason == "approval_pending"):
                progress.awaited.append(Awaited(item.approval.id, entry.tool, entry.call_id, item.approval.expires))
        self._record(items)
        progress.memorable |= codes != {"invalid_call"}
        answers = [] if reply.lost else [item.answer() for item in items]
        self._next = Ask(results=answers)
        told = progress.report.reasks if again else progress.report.rejections
        told += [failure(item.entry.tool, item.entry.reason, item.entry.message) for item in failed]
        notices = dict.fromkeys(wording.not_made(item.entry.tool, item.entry.message) for item in failed)
        return None if again else Ending(answers, "\n".join(notices))

    def _insist(self) -> Ending | None:
        again, report = self._spend_attempt(), self.progress.report
        (report.reasks if again else report.rejections).append(failure("", "no_call", wording.NO_CALL))
        self._next = Ask(reminder=wording.MUST_CALL)
        return None if again else Ending(notice=wording.NO_CALL)

    def _spend_attempt(self) -> bool:
        self._reasking = self.progress.reasks < self._rulebook.policy.attempts
        self.progress.reasks += self._reasking
        return self._reasking

    def _count_reask(self, result: Literal["corrected", "failed", "text", "error"], reply: Reply) -> None:
        if self._reasking:
            self._reasking = False
            reask = Reask(
                at=time.time(),
                request=self._context.request,
                model=self._context.model,
                result=result,
                input_tokens=reply.input_tokens,
                output_tokens=reply.output_tokens,
            )
            self._services.observer.reasked(reask)

    def _record(self, items: list[Item]) -> None:
        observer = self._services.observer
        for item in items:
            item.entry.seconds = time.time() - item.entry.at
            (observer.amend if self._was_waiting else observer.record)(item.entry)

    def _checkpoint(self, items: Sequence[Item], passed: bool) -> Checkpoint:
        writes = [write_key(self.progress.turn, item) if item.runs_once else "" for item in items]
        return Checkpoint(
            self.progress,
            self._conversation.snapshot(),
            passed,
            entries=[item.entry.id for item in items],
            writes=writes if all(item.verdict.execution for item in items) else [],
        )

    async def _mark_answered(self) -> None:
        if self._journal and self._journal.begun:
            await self._journal.close(self._checkpoint((), passed=True))
