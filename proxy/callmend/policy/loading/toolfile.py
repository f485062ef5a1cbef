"""Tool definitions from a file, as any of the APIs or an MCP server writes them."""

import re
from collections.abc import Iterator
from pathlib import Path

from callmend.core.calls import Tool
from callmend.jsontext import Json
from callmend.policy.mistakes import PolicyError, likely
from callmend.policy.yamlfile import Place, YamlFile

SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")

_LIST_KEYS = ("tools", "functions", "functionDeclarations", "function_declarations", "result")
_ITEMS_WITH_TOOLS = ("additional_tools", "tool_search_output")
_OWN_KINDS = ("function", "custom")
_FIX = "give the `tools` of a request, as JSON or YAML"


def read_tools(path: Path) -> list[Tool]:
    """Takes one tool, a list of them, a whole request or an MCP server's answer. Raises PolicyError."""
    document = YamlFile(path)
    tools = [] if document.mistakes else list(_tools(document, (), document.value, ""))
    if not tools and not document.mistakes:
        document.fault((), "holds no tool", _FIX)
    if document.mistakes:
        raise PolicyError(document.mistakes)
    return tools


def _tools(document: YamlFile, place: Place, item: Json, prefix: str) -> Iterator[Tool]:
    if isinstance(item, list):
        for index, inner in enumerate(item):
            yield from _tools(document, (*place, index), inner, prefix)
    elif not isinstance(item, dict):
        document.fault(place, "holds no tool", _FIX)
    elif not place and isinstance(item.get("input"), list):
        yield from _of_responses_request(document, item)
    elif key := next((key for key in _LIST_KEYS if key in item), None):
        prefix = f"{item.get('name')}." if item.get("type") == "namespace" else prefix
        yield from _tools(document, (*place, key), item[key], prefix)
    elif tool := _tool(document, place, item, prefix):
        yield tool


def _of_responses_request(document: YamlFile, request: Json) -> Iterator[Tool]:
    """Tools can also come as items of the input, as all of Codex's do. A later one replaces its namesake."""
    tools = list(_tools(document, ("tools",), request.get("tools") or [], ""))
    for index, item in enumerate(request["input"]):
        if isinstance(item, dict) and item.get("type") in _ITEMS_WITH_TOOLS:
            tools += _tools(document, ("input", index, "tools"), item.get("tools") or [], "")
    yield from {tool.name: tool for tool in tools}.values()


def _tool(document: YamlFile, place: Place, item: Json, prefix: str) -> Tool | None:
    kind = str(item.get("type") or "function")
    fields = item[kind] if isinstance(item.get(kind), dict) else item
    schema = next((fields[key] for key in SCHEMA_KEYS if key in fields), None)
    name = fields.get("name")
    if kind not in _OWN_KINDS and (item.keys() & _OWN_KINDS or not re.fullmatch(r"[a-z0-9_]+", kind)):
        document.fault((*place, "type"), "is no kind of tool", likely(kind, _OWN_KINDS))
    elif kind not in (*_OWN_KINDS, "object") and schema is None:
        return Tool(str(name or kind), kind="builtin")
    elif not name or not isinstance(name, str):
        document.fault(place, "holds no tool with a name", _FIX)
    else:
        text = kind == "custom" and schema is None
        description = str(fields.get("description") or "")
        return Tool(prefix + name, schema, description, "text" if text else "function", fields.get("strict") is True)
    return None
