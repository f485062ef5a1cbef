"""Holds an argument to its boundary under `only`, by handing its value to the right parser."""

import re
import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING

from callmend.core.calls import Tool
from callmend.jsontext import Json, JsonObject
from callmend.policy.boundaries import hosts, paths
from callmend.policy.names import fold

if TYPE_CHECKING:
    from callmend.policy.format import Boundary

_ARGV_NAMES = {"command", "cmd", "argv", "args"}
# The providers' own tools keep a command or a path under other names than function tools do.
_BUILTIN_NAMES = {"command": "commands", "commands": "command", "input": "path", "patch": "path", "diff": "path"}
_PATCH_NAME = re.compile(r"(?:patch|diff)(?:e?s|text|content)?$")


def holds(boundary: "Boundary", name: str, arguments: JsonObject, tool: Tool) -> bool:
    """Whether the argument `name` is inside `boundary`."""
    if tool.kind == "text":
        name = "input"
    elif tool.kind == "builtin" and (name not in arguments or name == "diff"):
        name = _BUILTIN_NAMES.get(name, name)
    value = arguments.get(name)
    if boundary.within:
        is_patch = bool(_PATCH_NAME.search(fold(tool.name if name == "input" else name)))
        return _paths_hold(boundary, value, is_patch, arguments if tool.kind == "builtin" else {})
    if boundary.programs:
        restarts = tool.kind == "builtin" and arguments == {"restart": True}  # Anthropic's bash, running nothing
        return restarts or _commands_hold(boundary, name, value, arguments)
    if boundary.hosts:
        return _each(value, lambda url: hosts.inside(url, boundary.hosts, boundary.excepted))
    from callmend.policy.boundaries import sql

    return _each(value, lambda text: sql.inside(text, boundary.statements, boundary.excepted, boundary.dialect))


def wanted(boundary: "Boundary", name: str) -> str:
    """The boundary in words, so that the model can take a permitted way."""
    if boundary.within:
        what = f"{'a' if boundary.base else 'an absolute'} path within {', '.join(boundary.within)}"
    elif boundary.hosts:
        what = f"a plain http(s) URL on {', '.join(boundary.hosts)}"
    elif boundary.programs:
        what = f"plain commands (no substitution, variable or file redirect) out of: {', '.join(boundary.programs)}"
    else:
        what = f"SQL with only these statements and no other effect: {', '.join(boundary.statements)}"
    return f"`{name}` is limited to {what}{'; except ' if boundary.excepted else ''}{', '.join(boundary.excepted)}."


def _each(value: Json, inside: Callable[[str], bool]) -> bool:
    """An empty list counts as absent: some tools take it to mean everything."""
    items = value if isinstance(value, list) else [value]
    return bool(items) and all(isinstance(item, str) and inside(item) for item in items)


def _paths_hold(boundary: "Boundary", value: Json, is_patch: bool, beside: JsonObject) -> bool:
    def inside(path: str) -> bool:
        return paths.inside(path, boundary.within, boundary.excepted, boundary.base)

    def path_or_patch(text: str) -> bool:
        if "\n" not in text and not text.startswith("*** "):
            return inside(text)
        named = paths.in_patch(text) if is_patch or paths.only_a_patch(text) else []
        return bool(named) and all(map(inside, named))

    moved = paths.in_headers(str(beside.get("diff", "")))
    return _each("." if value in (None, []) else value, path_or_patch) and all(map(inside, moved))


def _commands_hold(boundary: "Boundary", name: str, value: Json, beside: JsonObject) -> bool:
    from callmend.policy.boundaries import shell

    def line(text: str) -> bool:
        return shell.line_inside(text, boundary.programs, boundary.excepted)

    others = [(fold(key), item) for key, item in beside.items() if key != name and item]
    if any(key in ("env", "environment", "envvars") and _sets_variables(item) for key, item in others):
        return False  # the same as a variable prefix
    for key, words in others:  # a program, with its arguments apart
        if key in ("args", "arguments", "argv") and isinstance(value, str):
            if not isinstance(words, str) and not _each(words, lambda _: True):
                return False
            value = f"{value} {words if isinstance(words, str) else shlex.join(words)}"
    if name == "commands" or not isinstance(value, list) or not value or len(str(value[0]).split()) != 1:
        return _each(value, line)
    # A list that starts with one word may be an argv or a list of lines. Unless its name tells, both must hold.
    argv = _each(value, lambda _: True) and shell.argv_inside(value, boundary.programs, boundary.excepted)
    return argv and (name in _ARGV_NAMES or _each(value, line))


def _sets_variables(value: Json) -> bool:
    return isinstance(value, dict | list) or "=" in str(value)
