"""Tool definitions from a file, as any of the APIs or an MCP server writes them."""

from pathlib import Path

from callmend.calls import Tool
from callmend.jsontext import Json
from callmend.policy.mistakes import PolicyError
from callmend.policy.yamlfile import Document

_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


def read_tools(path: Path) -> list[Tool]:
    """Takes one tool, a list of them, or a whole request. Raises PolicyError."""
    document = Document(path)
    listed = document.value.get("tools", [document.value]) if isinstance(document.value, dict) else document.value
    tools = [tool for item in listed for tool in _tools(item, "")] if isinstance(listed, list) else []
    if not tools and not document.mistakes:
        document.fault((), "holds no tool", "give the `tools` of a request, as JSON or YAML")
    if document.mistakes:
        raise PolicyError(document.mistakes)
    return tools


def _tools(item: Json, prefix: str) -> list[Tool]:
    if not isinstance(item, dict):
        return []
    kind = str(item.get("type", "function"))
    fields = item[kind] if isinstance(item.get(kind), dict) else item
    schema = next((fields[key] for key in _SCHEMA_KEYS if key in fields), None)
    if kind == "namespace":
        return [tool for inner in item.get("tools") or () for tool in _tools(inner, f"{item.get('name')}.")]
    if kind not in ("function", "custom", "object") and schema is None:
        return [Tool(str(fields.get("name", kind)), kind="builtin")]
    if "name" not in fields:
        return []
    name, description = prefix + str(fields["name"]), str(fields.get("description") or "")
    text = kind == "custom" and schema is None
    return [Tool(name, schema, description, "text" if text else "function", fields.get("strict") is True)]
