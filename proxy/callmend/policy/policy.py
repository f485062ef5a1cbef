"""A loaded policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from callmend.calls import Execution, McpServer, Tool
from callmend.policy.rulebook import Rulebook


@dataclass(frozen=True, eq=False)
class Policy:
    attempts: int = 2
    steps: int = 8
    on_deny: Literal["explain", "stop"] = "explain"
    servers: Mapping[str, McpServer] = field(default_factory=dict)
    executions: Mapping[str, Execution] = field(default_factory=dict)
    stateful: bool = False
    remembers: bool = False
    has_hooks: bool = False

    def described(self, tools: Mapping[str, Tool]) -> "Policy":
        return self

    def bind(self, tools: Sequence[Tool]) -> Rulebook:
        return Rulebook(self, tools)
