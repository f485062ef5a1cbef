"""The calls that Anthropic runs itself. One that is made beside a client's call gets its result in the next reply."""

from callmend.jsontext import JsonObject
from callmend.wire.messages.stream import HOSTED_CALLS
from callmend.wire.shape import string


def without_result(blocks: list[JsonObject]) -> list[JsonObject]:
    answered = {string(block.get("tool_use_id")) for block in blocks}
    return [block for block in blocks if block.get("type") in HOSTED_CALLS and string(block.get("id")) not in answered]


def unavailable(call: JsonObject) -> JsonObject:
    """A result which says that the call could not be run."""
    result = {"tool_use_id": call.get("id")}
    if call["type"] == "mcp_tool_use":
        return result | {"type": "mcp_tool_result", "is_error": True, "content": "The tool was unavailable."}
    tool = string(call.get("name")).partition("_tool_")[0]  # both kinds of tool search have one kind of result
    error = {"type": f"{tool}_tool_result_error", "error_code": "unavailable"}
    return result | {"type": f"{tool}_tool_result", "content": error}
