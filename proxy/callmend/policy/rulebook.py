"""A policy bound to one request's tools."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from callmend.calls import Call, Caller, Tool, Verdict
from callmend.repair.toolbox import Toolbox

if TYPE_CHECKING:
    from callmend.policy.policy import Policy


class Rulebook:
    def __init__(self, policy: "Policy", tools: Sequence[Tool]) -> None:
        self.policy = policy
        self.toolbox = Toolbox(tools)
        self.shown = tuple(tools)
        self.hidden: Mapping[str, frozenset[str]] = {}

    def judge(
        self, calls: Sequence[Call], caller: Caller, model: str, resolve: Callable[[Any], Any] = asyncio.run
    ) -> list[Verdict]:
        return [verdict for call in calls for verdict in self.toolbox.check(call)]
