"""A policy bound to one request's tools."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from callmend.core.calls import Call, Caller, Limit, Tool, Verdict
from callmend.policy.completion import Completion
from callmend.policy.rulings import STRICTNESS, Hearing, Resolve, Ruling, fault
from callmend.policy.terms import Terms, registered_schemas
from callmend.repair.toolbox import Toolbox

if TYPE_CHECKING:
    from callmend.policy.policy import Policy


class Rulebook:
    def __init__(self, policy: "Policy", tools: Sequence[Tool]) -> None:
        self.policy = policy
        tools = [*tools, *_offers(policy, {tool.name for tool in tools})]
        self.offered: Mapping[str, Tool] = {tool.name: _as_offered(policy, tool) for tool in tools}
        ruled = policy.clauses or policy.default != "allow" or policy.unknown != "reask"
        terms = [Terms(policy, tool) for tool in tools] if ruled else []
        self.toolbox = Toolbox([each.checked() for each in terms] or tools)
        self.shown = tuple([each.shown() for each in terms] or tools)
        self.hidden: Mapping[str, frozenset[str]] = {each.tool.name: each.hidden for each in terms if each.hidden}
        self._terms = {
            each.tool.name: (each, Completion(each)) for each in terms if each.clauses or policy.default != "allow"
        }

    def judge(self, calls: Sequence[Call], caller: Caller, model: str, resolve: Resolve = asyncio.run) -> list[Verdict]:
        """One reply's verdicts. Never raises: a fault denies. Limits are named in the verdicts, not counted."""
        verdicts: list[Verdict] = []
        for call in calls:
            verdicts += self.checked(call)
        if len(verdicts) > 1:
            verdicts = _without_echoes(verdicts)
        for position, verdict in enumerate(verdicts, 1):
            self.rule_on(verdict, position, caller, model, resolve)
        if self.policy.secrets:
            self.mark_secrets(verdicts)
        return verdicts

    def rule_on(self, verdict: Verdict, position: int, caller: Caller, model: str, resolve: Resolve) -> None:
        """Applies the policy to a checked call, which stands at `position` in its reply, from 1."""
        most = self.policy.max_calls
        if most and position > most:
            said = f"A reply may make at most {most} call{'s' * (most > 1)}."
            shadow = self.policy.shadow and verdict.name not in self.policy.executions
            _apply(verdict, [Ruling("deny", "max_calls", self.policy.max_calls_rule, said, shadow)])
        if verdict.action == "allow" and (found := self._terms.get(verdict.name)):
            try:
                self._decide(verdict, *found, caller, model, resolve)
            except Exception as error:
                _apply(verdict, [fault(error, "", found[0])])

    def checked(self, call: Call) -> list[Verdict]:
        """Repaired and validated, and not yet ruled on."""
        try:
            return self.toolbox.check(call)
        except Exception as error:
            verdict = Verdict(call, call.name, None, "deny")
            _apply(verdict, [fault(error, "", None)])
            return [verdict]

    def _decide(
        self, verdict: Verdict, terms: Terms, completion: Completion, caller: Caller, model: str, resolve: Resolve
    ) -> None:
        policy = self.policy
        verdict.execution = terms.execution
        if terms.conflict or terms.undescribed:
            said = "Entries of the policy disagree on this tool." if terms.conflict else "The tool is not available."
            _apply(verdict, [Ruling("deny", "error", terms.conflict or terms.clauses[0].where("execute"), said)])
            return
        completion.respell(verdict, self.toolbox)
        if verdict.action == "allow":
            completion.confine(verdict, self.toolbox)
        if verdict.action == "allow" and (denial := completion.fill(verdict, caller, model, resolve)):
            _apply(verdict, [denial])
        if verdict.action != "allow":
            return
        hearing = Hearing(terms, verdict.arguments or {}, caller, model, policy.shadow)
        rulings = hearing.rulings(resolve)
        if not terms.listed:
            said = "The policy does not allow this tool." if policy.default == "deny" else ""
            rulings.append(Ruling(policy.default, "default", policy.default_rule, said, policy.shadow))
        _apply(verdict, rulings)
        limits = [(clause, limit) for clause in terms.clauses if (limit := clause.entry.limit)]
        verdict.limits = tuple(
            dict.fromkeys(
                Limit(f"{c.pattern} {limit.rate[0]}/{limit.rate[1]}s", *limit.rate, limit.per, hearing.shadowed(c))
                for c, limit in limits
            )
        )

    def mark_secrets(self, verdicts: list[Verdict]) -> None:
        # Calls that were written as one piece of text share it, and so each other's secrets.
        shared: dict[str, set[str]] = {}
        for verdict in verdicts:
            terms = self._terms.get(verdict.name)
            own = self.policy.secrets if verdict.tool is None else terms[0].secrets if terms else ()
            shared.setdefault(verdict.call.written or verdict.call.arguments, set()).update(own)
        for verdict in verdicts:
            verdict.secrets = tuple(sorted(shared[verdict.call.written or verdict.call.arguments]))


def _without_echoes(verdicts: list[Verdict]) -> list[Verdict]:
    """Some servers leave a call's markup in the text beside the call itself."""
    native = [(v.name, v.arguments) for v in verdicts if v.call.written is None]
    return [v for v in verdicts if v.call.written is None or (v.name, v.arguments) not in native]


def _apply(verdict: Verdict, rulings: list[Ruling]) -> None:
    """Enforces the strictest ruling, and records a stricter one that is in shadow."""
    enforced = max((ruling for ruling in rulings if not ruling.shadow), key=Ruling.rank, default=None)
    recorded = max(rulings, key=Ruling.rank)
    if enforced:
        verdict.action, verdict.rule = enforced.action, enforced.rule
        if enforced.action != "allow":
            verdict.reason, verdict.message = enforced.reason, enforced.message
    if STRICTNESS[recorded.action] > STRICTNESS.get(verdict.action, 0) and not verdict.shadow.startswith("deny"):
        verdict.shadow = f"{recorded.action} {recorded.rule}"


def _offers(policy: "Policy", present: set[str]) -> list[Tool]:
    """The tools to add. One whose MCP server has not described it yet is left out."""
    lacking = [name for name in policy.offered if name not in present]
    return [Tool(name) for name in lacking if registered_schemas(policy, name, policy.matching(name))]


def _as_offered(policy: "Policy", tool: Tool) -> Tool:
    """The tool without the policy's changes. Where the request brings no schema, its MCP server may have."""
    execution = policy.executions.get(tool.name)
    return policy.own.get(tool.name, tool) if tool.schema is None and execution and execution.mcp else tool
