"""The span of one call, from the end of the model's reply to its outcome."""

import os

from callmend.core import tracing
from callmend.core.events import AuditEntry
from callmend.observe.terminal import printable_json
from callmend.store.rows import NOT_OFFERED

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def record_call(entry: AuditEntry) -> None:
    """It has labels and no messages, since a message may quote an argument."""
    if not tracing.is_recording():
        return
    tool = entry.tool if entry.offered else NOT_OFFERED
    attributes: tracing.Attributes = {
        "gen_ai.tool.name": tool,
        "gen_ai.tool.call.id": entry.call_id,
        "gen_ai.response.id": entry.response_id,
        "callmend.entry.id": entry.id,
        "callmend.outcome": entry.outcome,
        "callmend.reason": entry.reason,
        "callmend.repairs": ",".join(dict.fromkeys(repair.rule for repair in entry.repairs)),
        "callmend.rule": entry.rule,
        "callmend.shadow": entry.shadow,
        "callmend.approval.id": entry.approval_id,
        "callmend.approval.status": entry.approval,
    }
    if os.environ.get(_CAPTURE, "").strip().lower() in ("true", "span_only", "span_and_event"):
        attributes["gen_ai.tool.call.arguments"] = entry.raw if entry.problems else printable_json(entry.arguments)
        attributes["gen_ai.tool.call.result"] = printable_json(entry.result) if entry.result else None
    with tracing.span(f"check_tool {tool}", attributes, past=(entry.at, entry.at + entry.seconds)):
        pass
