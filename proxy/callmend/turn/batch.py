"""The calls of one reply, which pass together or not at all."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from callmend.core import wording
from callmend.core.calls import Call, Result, Tool, Verdict
from callmend.core.conversation import Answer, ReplyConstraints
from callmend.core.events import AuditEntry, Outcome
from callmend.jsontext import dumps
from callmend.policy.secrets import masked
from callmend.turn.approvals import Approval
from callmend.turn.context import Context


@dataclass(slots=True)
class Item:
    """One call on its way. `entry.call_id` is the id that the model and the client see."""

    verdict: Verdict
    entry: AuditEntry
    result: Result | None = None
    approval: Approval | None = None

    @property
    def writes(self) -> bool:
        return self.verdict.execution is not None and not self.verdict.execution.read_only

    @property
    def runs_once(self) -> bool:
        return self.writes or (self.verdict.execution is not None and self.verdict.action == "approve")

    @property
    def failed(self) -> bool:
        """Whether this call is a reason why its batch did not pass."""
        return self.result is not None and self.result is not wording.NOT_RUN

    def fail(self, result: Result, outcome: Outcome, reason: str, message: str) -> None:
        self.result = result
        self.entry.outcome, self.entry.reason, self.entry.message = outcome, reason, message

    def mark_passed(self) -> None:
        self.entry.outcome = "repaired" if self.entry.repairs else "valid"
        self.entry.reason = ""

    def answer(self) -> Answer:
        """As delivered, or else as the model gets it back: a valid object, without what was injected."""
        verdict, text = self.verdict, self.verdict.text
        free_text = verdict.tool.kind == "text" if verdict.tool else verdict.call.free_text
        if self.result is not None and free_text:
            text = text or verdict.call.arguments
        elif self.result is not None:
            hidden = verdict.tool.shaping.injected if verdict.tool else ()
            text = dumps({key: value for key, value in (verdict.arguments or {}).items() if key not in hidden}).decode()
        return Answer(Call(verdict.name, text, self.entry.call_id, free_text, native=verdict.call.native), self.result)


def hold_to(constraints: ReplyConstraints, verdicts: list[Verdict]) -> None:
    """Sends back the calls that are sound in themselves and break what the request asked of the reply."""
    has_clients = any(verdict.action in ("allow", "approve") and verdict.execution is None for verdict in verdicts)
    for verdict in verdicts:
        if verdict.action == "deny" or verdict.tool is None:
            continue
        if constraints.allowed is not None and verdict.name not in constraints.allowed:
            problem = wording.not_allowed(verdict.name, constraints.allowed)
        elif not constraints.parallel and len(verdicts) > 1:
            problem = wording.ONE_AT_A_TIME
        elif has_clients and verdict.execution and not verdict.execution.read_only:
            problem = wording.MIXED  # the order of a write here and a call there cannot be kept
        else:
            continue
        verdict.action, verdict.problems = "reask", (problem, *verdict.problems)


def new_item(verdict: Verdict, tool: Tool | None, call_id: str, attempt: int, context: Context) -> Item:
    """`tool` is as the request brought it, so that the entry can be judged again under another policy."""
    safe = masked(verdict)
    entry = AuditEntry(
        id=f"{time.time_ns() // 10**6:012x}{secrets.token_hex(6)}",  # rising, which keeps the store's index cheap
        at=time.time(),
        request=context.request,
        attempt=attempt,
        api=context.api,
        caller=context.caller.name,
        user=context.caller.user,
        attributes=dict(context.caller.attributes),
        model=context.model,
        tool=verdict.name,
        offered=tool is not None,
        kind=tool.kind if tool else "function",
        schema=tool.schema if tool else None,
        strict=tool is not None and tool.strict,
        call_id=call_id,
        raw_name=verdict.call.name,
        raw=safe.call.arguments,
        written=safe.call.written,
        arguments=safe.arguments,
        outcome="withheld",
        action=verdict.action,
        repairs=safe.repairs,
        problems=safe.problems,
        reason=verdict.reason,
        message=safe.message,
        rule=verdict.rule,
        shadow=verdict.shadow,
    )
    item = Item(verdict, entry)
    if verdict.action == "reask":
        why = "; ".join(map(str, safe.problems))
        item.fail(wording.invalid(verdict), "reasked", verdict.problems[0].code, f"It was invalid: {why}")
    elif verdict.action == "deny":
        item.fail(wording.denied(verdict.message), "rejected", verdict.reason, safe.message)
    return item


def source_calls(items: Sequence[Item]) -> list[Call]:
    """The calls as the model wrote them, once each, in a form that can be stored."""
    return [replace(call, native=None) for call in {id(i.verdict.call): i.verdict.call for i in items}.values()]
