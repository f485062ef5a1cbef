"""One turn: ask the model, judge its calls, admit them, and ask again until there is something for the client.

| The reply has                        | Next                                                     |
|--------------------------------------|----------------------------------------------------------|
| no call                              | the end; a reminder if the request forces a call         |
| calls that pass, some for the client | the end                                                  |
| calls that pass, all executed here   | their results go to the model, which spends a step       |
| a call that does not pass            | why goes to the model, which spends a re-ask; or the end |
"""

from collections.abc import Awaitable, Callable, Sequence

from callmend.core import wording
from callmend.core.admitting import Ledger, Resumption, Superseded
from callmend.core.batch import Batch
from callmend.core.calls import Verdict
from callmend.core.context import Context
from callmend.core.conversation import Ask, Conversation, Ending, Reply
from callmend.core.progress import Progress
from callmend.policy.judging.rulebook import Rulebook
from callmend.turn import doubts, judging, telling
from callmend.turn.budget import Budget
from callmend.turn.reasks import ReaskCounter


class Turn:
    def __init__(
        self,
        conversation: Conversation,
        rulebook_in_force: Callable[[], Awaitable[Rulebook]],
        ledger: Ledger,
        context: Context,
        budget: Budget,
        reasks: ReaskCounter,
    ) -> None:
        self.progress = Progress()
        self._conversation = conversation
        self._rulebook_in_force = rulebook_in_force
        self._ledger = ledger
        self._context = context
        self._budget = budget
        self._reasks = reasks

    async def run(self, start: Ask | Reply | Resumption) -> Ending:
        """Takes one choice of the request to its end."""
        self.progress.replies = 0
        step: Ask | Reply | Resumption | Ending = start
        while not isinstance(step, Ending):
            try:
                step = await self._take(await self._reply_from(step))
            except Superseded as further:
                step = further.resumption
        return step

    async def _reply_from(self, source: Ask | Reply | Resumption) -> Reply:
        if isinstance(source, Resumption):
            self.progress = source.progress
            return await self._conversation.resume(source.conversation)
        self.progress.replies += 1
        with self._reasks.counting_errors():
            reply = source if isinstance(source, Reply) else await self._conversation.ask(source)
            return await doubts.settle(reply, self._conversation)

    async def _take(self, reply: Reply) -> Ask | Ending:
        if not reply.calls:
            self._reasks.answered(reply, "text")
            if self._conversation.constraints.forced and not reply.excused:
                return await self._insist()
            return Ending()
        rulebook = await self._rulebook_in_force()
        batch = await self._judge(reply, rulebook)
        while (outcomes := await self._ledger.admit(batch, self.progress, self._budget.seconds_to_wait() > 0)) is None:
            with self._budget.spending_wait():
                await self._ledger.wait(self._budget.seconds_to_wait())
            if (edited := await self._rulebook_in_force()) is not rulebook:
                rulebook = edited
                batch = await self._judge(reply, rulebook)
        settled = list(zip(batch.calls, outcomes, strict=True))
        if any(outcome.failed for outcome in outcomes):
            return self._after_failure(reply, batch, settled, rulebook)
        return self._after_pass(settled)

    async def _judge(self, reply: Reply, rulebook: Rulebook) -> Batch:
        verdicts = await rulebook.ajudge(reply.calls, self._context.caller, self._context.model)
        judging.hold_to(self._conversation.constraints, verdicts)
        sound = all(verdict.action in ("allow", "approve") for verdict in verdicts)
        self._reasks.answered(reply, "corrected" if sound else "failed")
        if not self._budget.has_step(self.progress, rulebook.policy):
            judging.refuse_steps(verdicts)
        calls = judging.with_ids(verdicts, rulebook, self._conversation)
        return Batch(calls, self.progress.replies, self._is_last(verdicts, rulebook))

    def _is_last(self, verdicts: Sequence[Verdict], rulebook: Rulebook) -> bool:
        denials = [verdict.reason for verdict in verdicts if verdict.action == "deny"]
        if wording.OUT_OF_STEPS.code in denials or (denials and rulebook.policy.on_deny == "stop"):
            return True
        return not self._budget.has_reask(self.progress, rulebook.policy)

    def _after_pass(self, settled: telling.Settled) -> Ask | Ending:
        telling.note_passed(self.progress, settled)
        answers = telling.answers(settled)
        if any(outcome.state == "delivered" for _, outcome in settled):
            return Ending(answers)
        self.progress.steps += 1
        if notice := telling.unknown_outcome(settled):
            return Ending(answers, notice)
        return Ask(answers, unforced=True)

    def _after_failure(self, reply: Reply, batch: Batch, settled: telling.Settled, rulebook: Rulebook) -> Ask | Ending:
        denied = any(outcome.result and outcome.result.code == "denied" for _, outcome in settled)
        ends = batch.is_last or (denied and rulebook.policy.on_deny == "stop")
        telling.note_failed(self.progress, settled, asked_again=not ends)
        answers = [] if reply.lost else telling.answers(settled)
        if ends:
            return Ending(answers, telling.rejection(settled))
        self.progress.reasks += 1
        self._reasks.sent([call.verdict for call in batch.calls])
        return Ask(answers)

    async def _insist(self) -> Ask | Ending:
        """The request forces a call, and the reply has none."""
        failure = telling.failure("", "no_call", wording.NO_CALL)
        if self._budget.has_reask(self.progress, (await self._rulebook_in_force()).policy):
            self.progress.reasks += 1
            self.progress.report.reasks.append(failure)
            self._reasks.reminded()
            return Ask(reminder=wording.MUST_CALL)
        self.progress.report.rejections.append(failure)
        await self._ledger.admit(Batch([judging.missing_call()], self.progress.replies, True), self.progress, False)
        return Ending(notice=wording.NO_CALL)
