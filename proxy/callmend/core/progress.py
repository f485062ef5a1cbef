"""How far a request has come: what it has spent, and what its client is to be told."""

from dataclasses import dataclass, field

from callmend.core.correction import Correction
from callmend.jsontext import JsonObject


@dataclass(slots=True)
class Report:
    """The `callmend` object of a response that callmend changed."""

    repairs: list[JsonObject] = field(default_factory=list)
    reasks: list[JsonObject] = field(default_factory=list)
    corrections: list[JsonObject] = field(default_factory=list)
    executions: list[JsonObject] = field(default_factory=list)
    rejections: list[JsonObject] = field(default_factory=list)
    pending: list[JsonObject] = field(default_factory=list)

    @property
    def outcome(self) -> str:
        if any(execution["status"] == "unknown" for execution in self.executions):
            return "unknown"
        if self.rejections:
            return "rejected"
        if self.reasks:
            return "reasked"
        if self.repairs:
            return "repaired"
        return "valid"

    @property
    def eventful(self) -> bool:
        return bool(self.repairs or self.reasks or self.executions or self.rejections or self.pending)

    def render(self, request: str) -> JsonObject:
        return {
            "outcome": self.outcome,
            "request": request,
            "repairs": self.repairs,
            "reasks": self.reasks,
            "corrections": self.corrections,
            "executions": self.executions,
            "rejections": self.rejections,
            "pending": self.pending,
        }


@dataclass(slots=True)
class Progress:
    """One for the whole request, however many choices it asks for. A retry takes it over from the journal."""

    replies: int = 0  # for the choice in hand
    reasks: int = 0
    correction: Correction | None = None  # that the reply in hand answers
    fell_back: bool = False
    undeclared: list[tuple[str, str]] = field(default_factory=list)  # each tool and key that was sent back as such
    steps: int = 0
    report: Report = field(default_factory=Report)
    reads: list[str] = field(default_factory=list)  # the ids of the executed calls that only read
    written: list[str] = field(default_factory=list)  # the tools of the writes that were started
    memorable: bool = False  # something was run, denied or held, which the model must know on its next turn
