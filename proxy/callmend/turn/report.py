"""The `callmend` object of a response that callmend changed."""

from dataclasses import dataclass, field

from callmend.core.events import AuditEntry
from callmend.jsontext import JsonObject


@dataclass(slots=True)
class Report:
    repairs: list[JsonObject] = field(default_factory=list)
    reasks: list[JsonObject] = field(default_factory=list)
    executions: list[JsonObject] = field(default_factory=list)
    rejections: list[JsonObject] = field(default_factory=list)
    unknown: bool = False

    @property
    def outcome(self) -> str:
        kinds = {
            "unknown": self.unknown,
            "rejected": self.rejections,
            "reasked": self.reasks,
            "repaired": self.repairs,
        }
        return next((outcome for outcome, found in kinds.items() if found), "valid")

    @property
    def eventful(self) -> bool:
        return bool(self.repairs or self.reasks or self.executions or self.rejections)

    def passed(self, entry: AuditEntry, show: bool) -> None:
        self.repairs += [
            {"tool": entry.tool, "rule": r.rule, "path": r.path, "before": r.before, "after": r.after}
            for r in entry.repairs
        ]
        if entry.execution:
            shown = {"result": entry.result} if show else {}
            self.executions.append({"tool": entry.tool, "status": entry.execution, **shown})

    def extend(self, other: "Report") -> None:
        self.repairs += other.repairs
        self.reasks += other.reasks
        self.executions += other.executions
        self.rejections += other.rejections
        self.unknown |= other.unknown

    def render(self, request: str) -> JsonObject:
        return {
            "outcome": self.outcome,
            "request": request,
            "repairs": self.repairs,
            "reasks": self.reasks,
            "executions": self.executions,
            "rejections": self.rejections,
        }


def failure(tool: str, reason: str, message: str) -> JsonObject:
    return {"tool": tool, "reason": reason, "message": message}
