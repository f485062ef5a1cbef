"""Runs an executed tool that was approved after its request had stopped waiting."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from callmend.core import wording
from callmend.core.calls import Result, Tool
from callmend.core.ports import StoreError
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.policy import Policy
from callmend.turn.approvals import Held, Unfinished, everything, withdraw
from callmend.turn.batch import Item
from callmend.turn.context import Context, Services
from callmend.turn.gate import Gate
from callmend.turn.lease import lease_key

log = logging.getLogger("callmend")

_SECONDS = 0.5
_NO_LONGER = wording.denied("It was approved, but the policy no longer lets it run as it was approved")


async def run_approved(services: Services, policy: Callable[[], Policy]) -> None:
    """Never returns. Every worker may run this: the claim decides which of them runs a tool."""
    busy: dict[str, asyncio.Task[None]] = {}
    queue: list[Held] = []
    while True:
        await asyncio.sleep(_SECONDS)
        busy = {batch: task for batch, task in busy.items() if not task.done()}
        with suppress(StoreError):
            queue = await everything(services.state, queue) if policy().executions else []
            executed = [(held, held.approval.unfinished) for held in queue if held.approval.unfinished]
            waiting = {unfinished.batch for held, unfinished in executed if held.approval.status == "pending"}
            for held, unfinished in executed:
                batch = unfinished.batch
                if held.approval.status == "approved" and batch not in waiting and batch not in busy:
                    busy[batch] = services.detach(_finish(held, unfinished, policy(), services))


async def _finish(held: Held, unfinished: Unfinished, policy: Policy, services: Services) -> None:
    try:
        if (await services.state.get(lease_key(held.approval.turn)))[0] is not None:
            return  # its request is still waiting, and will run it
        if refusal := await _run(held, unfinished, policy, services):
            await withdraw(services.state, held, refusal)
    except StoreError:
        return
    except Exception:
        log.exception("Approval %s could not be carried out", held.approval.id)


async def _run(held: Held, unfinished: Unfinished, policy: Policy, services: Services) -> Result | None:
    """Judges the batch again, since the policy may have changed. Returns why it will not run."""
    first = unfinished.entries[0]
    context = Context(first.request, first.api, unfinished.caller, first.model)
    tools = {e.tool: Tool(e.tool, e.schema, kind=e.kind, strict=e.strict) for e in unfinished.entries}
    rulebook = Rulebook(policy, list(tools.values()))
    verdicts = await rulebook.ajudge(unfinished.calls, context.caller, context.model)
    if len(verdicts) != len(unfinished.entries):
        return _NO_LONGER
    pairs = zip(verdicts, unfinished.entries, strict=True)
    items = [Item(v, replace(entry, reason="approval_pending")) for v, entry in pairs if v.execution]
    still_executed = any(item.verdict.name == held.approval.tool for item in items)
    if not still_executed or any(verdict.action in ("deny", "reask") for verdict in verdicts):
        return _NO_LONGER
    for item in items:
        if item.entry.action == "approve":
            item.verdict.action = "approve"  # so that it uses the approval up, and only for the same arguments
    gate = Gate(items, held.approval.turn, context, services, late=True)
    await gate.enter(0)
    if gate.passed:
        for item in items:
            services.observer.amend(item.entry)
        return None
    mine = next((item for item in items if item.approval and item.approval.id == held.approval.id), None)
    if mine is None:
        return _NO_LONGER
    if any(item.entry.approval == "pending" for item in items if item.approval):
        return None  # a later reply has taken that call over, and it may yet be approved
    return mine.result or wording.NOT_RUN
