"""What became of a call, in words. The server's log and `callmend log` both use them."""

from collections.abc import Iterator, Sequence

from callmend.core.events import AuditEntry
from callmend.observe.terminal import printable

NAMELESS = "(no name)"  # a call that the server could not parse
_MOST = 3  # repairs, and problems, that a line spells out


def simply_valid(entry: AuditEntry) -> bool:
    return entry.outcome == "valid" and entry.execution in ("", "ok") and not (entry.approval or entry.shadow)


def log_line(entry: AuditEntry) -> str:
    return f"{entry.outcome} {printable(entry.tool, 64) or NAMELESS}: {story(entry)} ({source(entry)})"


def source(entry: AuditEntry) -> str:
    names = {"model": entry.model, "caller": entry.caller, "user": entry.user, "request": entry.request}
    return " ".join([f"{name}={printable(value, 64)}" for name, value in names.items() if value])


def story(entry: AuditEntry) -> str:
    """Empty when there is nothing to tell."""
    return "; ".join([printable(part, 200) for part in _parts(entry)])


def _parts(entry: AuditEntry) -> Iterator[str]:
    if entry.problems:
        yield from _first([str(problem) for problem in entry.problems])
    elif entry.outcome not in ("valid", "repaired"):
        yield entry.message.removesuffix(".") or entry.reason or "its reply did not pass"
    yield from _first([f"{repair.rule} at {repair.path}" if repair.path else repair.rule for repair in entry.repairs])
    if entry.rule:
        yield f"rule {entry.rule}"
    if entry.shadow:
        yield f"shadow verdict {entry.shadow}"
    if entry.approver:
        yield f"approval {entry.approval} by {entry.approver}"
    if entry.execution:
        yield f"execution {entry.execution}"


def _first(parts: Sequence[str]) -> Sequence[str]:
    return parts if len(parts) <= _MOST else [*parts[:_MOST], f"and {len(parts) - _MOST} more"]
