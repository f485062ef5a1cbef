"""One turn: ask the model, judge its calls, admit them, and ask again until there is something for the client.

| The reply has                        | Next                                                     |
|--------------------------------------|----------------------------------------------------------|
| no call                              | the end; a re-ask if a call is owed                      |
| calls that pass, some for the client | the end                                                  |
| calls that pass, all executed here   | their results go to the model, which spends a step       |
| a call that does not pass            | why goes to the model, which spends a re-ask; or the end |

Structured output goes the way of a call for the client. `escalation.py` chooses the form of each re-ask.
"""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from callmend.core import wording
from callmend.core.admitting import Ledger, Resumption, Superseded
from callmend.core.batch import Author, Batch
from callmend.core.calls import Verdict
from callmend.core.context import Context
from callmend.core.conversation import Answer, Ask, AskRefused, Conversation, Ending, Reply
from callmend.core.correction import Correction
from callmend.core.progress import Progress
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.provenance.evidence import Evidence
from callmend.turn import announcement, judging, output, telling, undeclared
from callmend.turn.budget import Budget
from callmend.turn.escalation import Escalation, first_hold
from callmend.turn.reasks import ReaskCounter

Step = Ask | Reply | Ending


class Turn:
    def __init__(
        self,
        conversation: Conversation,
        rulebook_in_force: Callable[[], Awaitable[Rulebook]],
        ledger: Ledger,
        context: Context,
        budget: Budget,
        reasks: ReaskCounter,
        evidence: Callable[[], Evidence],
    ) -> None:
        self.progress = Progress()
        self._conversation = conversation
        self._rulebook_in_force = rulebook_in_force
        self._ledger = ledger
        self._context = context
        self._budget = budget
        self._reasks = reasks
        self._evidence = evidence

    async def run(self, start: Ask | Reply | Resumption) -> Ending:
        """Takes one choice of the request to its end."""
        self.progress.replies = 0
        self.progress.correction = None
        step: Step | Resumption = start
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
        reply = source if isinstance(source, Reply) else await self._ask(source)
        self.progress.replies += 1
        with self._reasks.counting_errors():
            return await self._escalation(await self._rulebook_in_force()).settle_doubts(reply)

    async def _ask(self, ask: Ask) -> Reply:
        hold_text = first_hold(self._conversation, ask, await self._rulebook_in_force())
        with self._reasks.counting_errors():
            return await self._conversation.ask(replace(ask, hold_text=hold_text) if hold_text else ask)

    def _escalation(self, rulebook: Rulebook) -> Escalation:
        return Escalation(self._conversation, rulebook, self.progress, self._context.fallback)

    async def _take(self, reply: Reply) -> Step:
        rulebook = await self._rulebook_in_force()
        escalation = self._escalation(rulebook)
        reply = await escalation.read(reply)
        batch = await self._judge(reply, escalation)
        if batch is None:
            return await self._after_text(reply, escalation)
        while (outcomes := await self._ledger.admit(batch, self.progress, self._budget.seconds_to_wait() > 0)) is None:
            if escalation.rulebook.policy.announce:
                await self._conversation.announce(announcement.of_wait(batch))
            with self._budget.spending_wait():
                await self._ledger.wait(self._budget.seconds_to_wait())
            if (edited := await self._rulebook_in_force()) is not escalation.rulebook:
                escalation.rulebook = edited
                batch = await self._judge(reply, escalation) or batch
        settled = list(zip(batch.calls, outcomes, strict=True))
        if any(outcome.failed for outcome in outcomes):
            return await self._after_failure(reply, batch, settled, escalation)
        telling.note_passed(self.progress, settled, batch.author, self._context.model)
        if not reply.calls:
            return Ending(text=batch.calls[0].verdict.text)
        return self._after_pass(settled, escalation)

    async def _judge(self, reply: Reply, escalation: Escalation) -> Batch | None:
        """None for a reply that is only text."""
        rulebook = escalation.rulebook
        author = Author(escalation.model, reply.model, reply.id, escalation.form or "")
        if reply.calls:
            verdicts = await self._verdicts(reply, rulebook, author.model or self._context.model)
            await escalation.guard(verdicts)
        elif escalation.form != "patch" and (verdict := await output.judge(reply, self._conversation, rulebook)):
            verdicts = [verdict]
        else:
            return None
        sound = all(verdict.action in ("allow", "approve") for verdict in verdicts)
        self._reasks.answered(reply, "corrected" if sound else "failed", author.form)
        if not self._budget.has_step(self.progress, rulebook.policy):
            judging.refuse_steps(verdicts)
        calls = judging.with_ids(verdicts, rulebook, self._conversation)
        return Batch(calls, self.progress.replies, self._is_last(reply, verdicts, escalation), author)

    async def _verdicts(self, reply: Reply, rulebook: Rulebook, model: str) -> list[Verdict]:
        evidence = self._evidence()
        verdicts = await rulebook.ajudge(reply.calls, self._context.caller, model, evidence)
        if lenient := undeclared.lenient_rulebook(verdicts, rulebook, self.progress):
            verdicts = await lenient.ajudge(reply.calls, self._context.caller, model, evidence)
        judging.hold_to(self._conversation.constraints, verdicts)
        return verdicts

    def _is_last(self, reply: Reply, verdicts: Sequence[Verdict], escalation: Escalation) -> bool:
        policy = escalation.rulebook.policy
        denials = [verdict.reason for verdict in verdicts if verdict.action == "deny"]
        if wording.OUT_OF_STEPS.code in denials or (denials and policy.on_deny == "stop"):
            return True
        if judging.is_only_invalid(verdicts):
            return escalation.after_invalid(reply, verdicts) is None
        return not self._budget.has_reask(self.progress, policy)

    def _after_pass(self, settled: telling.Settled, escalation: Escalation) -> Step:
        answers = telling.answers(settled)
        if any(outcome.state == "delivered" for _, outcome in settled):
            return Ending(answers, text="" if escalation.drops_text else None)
        self.progress.steps += 1
        if notice := telling.unknown_outcome(settled):
            return Ending(answers, notice)
        self.progress.correction = None
        return Ask(answers, unforced=True)

    async def _after_failure(
        self, reply: Reply, batch: Batch, settled: telling.Settled, escalation: Escalation
    ) -> Step:
        policy = escalation.rulebook.policy
        denied = any(outcome.result and outcome.result.code == "denied" for _, outcome in settled)
        ends = batch.is_last or (denied and policy.on_deny == "stop")
        telling.note_failed(self.progress, settled, asked_again=not ends)
        answers = telling.answers(settled) if reply.calls and not reply.lost else []
        if ends and reply.shown and not reply.calls:
            return Ending()  # output that has flowed to the client is judged only for the record
        verdicts = [call.verdict for call in batch.calls]
        if ends and judging.is_only_invalid(verdicts) and escalation.was_pressed:
            return Ending(notice=escalation.own_question or telling.rejection(settled, policy.rejection))
        if ends:
            return Ending(answers, telling.rejection(settled, policy.rejection))
        self.progress.undeclared += undeclared.sent_back(verdicts)
        if judging.is_only_invalid(verdicts):
            correction = escalation.after_invalid(reply, verdicts)
            return await self._ask_again(correction, answers, escalation) or await self._give_up(correction, escalation)
        self.progress.reasks += 1
        self.progress.correction = None
        self._reasks.sent_with_results(verdicts)
        return Ask(answers)

    async def _after_text(self, reply: Reply, escalation: Escalation) -> Step:
        self._reasks.answered(reply, "text")
        correction = escalation.after_text(reply)
        if correction and not correction.failed:
            self.progress.report.reasks.append(telling.failure("", "no_call", wording.NO_CALL))
        if answer := await self._ask_again(correction, (), escalation):
            return answer
        said = escalation.said(reply)
        if said is None:
            return await self._give_up(self.progress.correction, escalation)
        return Ending(text=said)

    async def _ask_again(
        self, correction: Correction | None, answers: Sequence[Answer], escalation: Escalation
    ) -> Reply | None:
        """A form that the server refuses is skipped. None where no form is left."""
        while correction:
            ask = escalation.ask(correction, answers)
            self._reasks.sent(correction, ask.model)
            try:
                return await self._ask(ask)
            except AskRefused:
                correction = escalation.after_refusal(correction)
        return None

    async def _give_up(self, correction: Correction | None, escalation: Escalation) -> Ending:
        """A call is owed, none has come, and the latest reply has none to reject."""
        batch = Batch([judging.missing_call(correction, escalation.rulebook)], self.progress.replies, True)
        outcomes = await self._ledger.admit(batch, self.progress, False)
        settled = list(zip(batch.calls, outcomes or (), strict=True))
        telling.note_failed(self.progress, settled, asked_again=False)
        return Ending(
            notice=escalation.own_question or telling.rejection(settled, escalation.rulebook.policy.rejection)
        )
