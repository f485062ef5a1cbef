"""Takes a sound batch through what needs the store: approvals, limits and write records, claimed all at once."""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from callmend.core import wording
from callmend.core.calls import Limit
from callmend.core.ports import Swap, Take
from callmend.jsontext import digest, dumps
from callmend.turn.approvals import GROUP, Approval, Held, Unfinished, withdraw
from callmend.turn.batch import Item, source_calls
from callmend.turn.context import Context, Services
from callmend.turn.journal import Checkpoint, Journal
from callmend.turn.lease import lease
from callmend.turn.running import POLL_SECONDS, Run, write_key

_SLOWEST_POLL = 0.5  # people take their time, and thousands of requests may be waiting for them

Needs = list[tuple[Item, str]]  # calls that need approval, with the key of each


def needs_store(items: Sequence[Item]) -> bool:
    return any(item.writes or item.verdict.action == "approve" or item.verdict.limits for item in items)


class Gate:
    """After `enter`, either the batch has passed and its executed calls have run, or some item has `failed`."""

    def __init__(
        self,
        items: Sequence[Item],
        turn: str,
        context: Context,
        services: Services,
        journal: Journal | None = None,
        checkpoint: Callable[[bool], Checkpoint] | None = None,
        late: bool = False,
    ) -> None:
        self.passed = False
        self.followed = False  # it passed on the records of somebody who had claimed it all
        self.running: asyncio.Task[bool] | None = None
        self._items, self._turn, self._context, self._services = items, turn, context, services
        self._journal, self._checkpoint, self._late = journal, checkpoint, late
        self._run = Run(services, context, turn, secrets.token_hex(12))
        self._unlimited: set[Take] = set()

    async def enter(self, wait: float, journalled: bool = False) -> None:
        """`journalled`: the journal already has this batch as waiting."""
        deadline, pause = time.monotonic() + wait, POLL_SECONDS
        async with AsyncExitStack() as leases:
            if not self._late and any(item.runs_once and item.verdict.action == "approve" for item in self._items):
                await leases.enter_async_context(lease(self._services.state, self._turn))
            while not self.passed and not any(item.failed for item in self._items):
                fresh, needs, held = await self._look()
                if self._refused(needs, held) or (self._late and not needs):
                    return
                if all(key in held and held[key].approval.status == "approved" for _, key in needs):
                    # Detached, because a write that is claimed must start, and one that has started must finish.
                    self.running = self._services.detach(self._claim_and_run(fresh, needs, held))
                    self.passed = await asyncio.shield(self.running)
                elif self._late:
                    return
                elif not journalled or any(key not in held or _is_stale(held[key], self._turn) for _, key in needs):
                    journalled = await self._request(needs, held)
                elif time.monotonic() >= deadline:
                    self._leave_pending(needs)
                else:
                    await asyncio.sleep(min(pause, deadline - time.monotonic()))
                    pause = min(pause * 1.1, _SLOWEST_POLL)

    async def _look(self) -> tuple[list[Item], Needs, dict[str, Held]]:
        """The calls that have not been made in this turn, and the state of the approvals that they need."""
        calls: dict[str, Item] = {}
        for item in self._items:
            calls.setdefault(write_key(self._turn, item) if item.runs_once else item.entry.id, item)
        seen: Counter[str] = Counter()
        needs = []
        for item in calls.values():
            if item.verdict.action == "approve":
                who = self._context.scope, dict(self._context.caller.attributes)
                name = digest(*who, item.verdict.name, item.verdict.arguments)
                seen[name] += 1  # one approval does not cover the same call twice
                needs.append((item, f"{GROUP}:{name}:{seen[name]}"))
        keys = [key for key, item in calls.items() if item.runs_once] + [key for _, key in needs]
        keys += [self._journal.key] if self._journal else []
        stored = dict(zip(keys, await self._services.state.get(*keys) if keys else (), strict=True))
        if self._journal:
            self._journal.notice(stored[self._journal.key])
        fresh = [item for key, item in calls.items() if stored.get(key) is None]
        needs = [(item, key) for item, key in needs if any(item is other for other in fresh)]
        return fresh, needs, {key: Held.read(key, value) for _, key in needs if (value := stored[key])}

    def _refused(self, needs: Needs, held: dict[str, Held]) -> bool:
        for item, key in needs:
            waited_for, approval = item.approval, held[key].approval if key in held else None
            if approval is None:
                if waited_for and waited_for.expires <= time.time() + POLL_SECONDS:
                    item.fail(wording.EXPIRED, "rejected", "approval_expired", "Nobody approved it in time.")
            elif (
                approval.status != "denied"
                or approval.turn == self._turn
                or (waited_for and waited_for.id == approval.id)
            ):
                item.approval, item.entry.approval, item.entry.approver = approval, approval.status, approval.approver
                if approval.status == "denied":
                    why = wording.refused(approval.reason)
                    item.fail(wording.denied(why), "rejected", "approval_denied", why)
        return any(item.failed for item, _ in needs)

    async def _request(self, needs: Needs, held: dict[str, Held]) -> bool:
        """Queues what is not yet queued, and takes over what an earlier reply queued."""
        swaps, new = [], []
        for item, key in needs:
            old = held.get(key)
            if old is None or old.approval.status == "denied":
                new.append(approval := self._approval(item))
                swaps.append(Swap(key, old.stored if old else None, dumps(approval), self._services.approval_expire))
            else:
                ours = replace(old.approval, turn=self._turn, entry=item.entry.id, unfinished=self._unfinished(item))
                swaps.append(old.becoming(ours))
        done = await self._commit(swaps, passed=False) is None
        for approval in new if done else ():
            self._services.detach(self._services.announce(approval))
        return done

    def _approval(self, item: Item) -> Approval:
        entry, now = item.entry, time.time()
        return Approval(
            id=secrets.token_hex(6),
            tool=entry.tool,
            arguments=entry.arguments or {},
            caller=entry.caller,
            user=entry.user,
            model=entry.model,
            message=entry.message,
            rule=entry.rule,
            created=now,
            expires=now + self._services.approval_expire,
            turn=self._turn,
            entry=entry.id,
            unfinished=self._unfinished(item),
        )

    def _unfinished(self, item: Item) -> Unfinished | None:
        if item.verdict.execution is None:
            return None
        return Unfinished(self._context.caller, source_calls(self._items), [i.entry for i in self._items])

    def _leave_pending(self, needs: Needs) -> None:
        for item, _ in needs:
            if item.approval and item.approval.status == "pending":
                why = f"It is pending: it waits for approval ({item.approval.id})."
                item.fail(wording.pending(item.approval.id), "withheld", "approval_pending", why)

    async def _claim_and_run(self, fresh: list[Item], needs: Needs, held: dict[str, Held]) -> bool:
        once = [item for item in fresh if item.runs_once]
        claims = await self._run.claims(once)
        limits = [(self._take(limit), limit, item) for item in fresh for limit in item.verdict.limits]
        async with AsyncExitStack() as leases:
            if once:
                await leases.enter_async_context(lease(self._services.state, self._run.lease))
            takes = [take for take, _, _ in limits if take not in self._unlimited]
            failed = await self._commit([held[key].becoming(None) for _, key in needs] + claims, True, takes, once)
            if failed is None:
                self.followed = not (needs or once) and any(item.runs_once for item in self._items)
                for item in () if self._late else self._items:
                    item.mark_passed()
                await self._run.all(self._items, [claim.key for claim in claims])
        for take, limit, item in limits:
            if take == failed:
                self._over(take, limit, item)
        if any(item.failed for item in fresh):
            for item, key in needs:
                if item.runs_once:  # or it would run as a late one, after the model was told that it did not
                    await withdraw(self._services.state, held[key], item.result or wording.NOT_RUN)
        return failed is None

    def _take(self, limit: Limit) -> Take:
        owner = self._context.scope if limit.per == "user" else digest(self._context.caller.name)
        return Take(f"limit:{owner}:{digest(limit.name, limit.seconds)}", limit.count, limit.seconds)

    def _over(self, take: Take, limit: Limit, item: Item) -> None:
        if limit.shadow:
            self._unlimited.add(take)
            item.entry.shadow = item.entry.shadow or "deny limit"
        else:
            why = wording.over_limit(limit)
            item.fail(wording.denied(why), "rejected", "limit", why)

    async def _commit(
        self, swaps: list[Swap], passed: bool, takes: Sequence[Take] = (), starting: Sequence[Item] = ()
    ) -> Swap | Take | None:
        journal = self._journal if swaps or not passed else None  # limits alone do not make a turn resumable
        step = journal.step(self._checkpoint(passed)) if journal and self._checkpoint else None
        entries = [replace(item.entry, execution="unknown") for item in starting]
        for entry in () if self._late else entries:
            entry.outcome, entry.reason = "repaired" if entry.repairs else "valid", ""
        if not (swaps or takes or step):
            return None
        failed = await self._services.state.commit([step, *swaps] if step else swaps, takes, entries)
        if journal and step and failed is None:
            journal.stepped(step)
        return failed


def _is_stale(held: Held, turn: str) -> bool:
    """A denial binds the turn that asked. A later turn may ask again."""
    return held.approval.status == "denied" and held.approval.turn != turn
