"""The attempts to get a failed reply put right. It is all plain data, so that a retry can take it from the journal."""

from dataclasses import dataclass, field
from typing import Literal

from callmend.core.calls import Call, Problem

# How the model was asked again. `turn/escalation.py` says when each is used.
Form = Literal["result", "repeat", "reminder", "prose", "note", "patch", "fallback"]


@dataclass(frozen=True, slots=True)
class FailedCall:
    call: Call
    tool: str
    offered: bool
    problems: tuple[Problem, ...]  # none, for a sound call that failed with its batch


@dataclass(slots=True)
class Correction:
    failed: list[FailedCall] = field(default_factory=list)  # the reply that started it
    lost: bool = False  # the server kept nothing of that reply
    forms: list[Form] = field(default_factory=list)  # those that were asked in, the latest last
    refused: list[Form] = field(default_factory=list)  # by the server
    said: str = ""  # the model's first answer in words alone, which the client gets if no call comes

    @property
    def problems(self) -> list[Problem]:
        return [problem for failed in self.failed for problem in failed.problems]

    @property
    def was_pressed(self) -> bool:
        return "note" in self.forms or "patch" in self.forms
