"""Finds the call that a model wrote as JSON in its text, where a call was called for."""

import json
import re
from collections.abc import Collection, Iterator

from callmend.core.calls import Call, Repair, Verdict
from callmend.jsontext import Json, dumps
from callmend.repair.syntax import Unreadable, read_json
from callmend.repair.toolbox import Toolbox

_OBJECT_START = re.compile(r'\{\s*"')
_MOST_TRIED = 32
_decode = json.JSONDecoder().raw_decode


def has_json(text: str) -> bool:
    return bool(_OBJECT_START.search(text))


def corrected_call(text: str, failed: Verdict, toolbox: Toolbox) -> Call | None:
    """The one valid call in an answer to `failed`: a whole call, or that tool's arguments alone.

    Two different ones are choices that the model offers, and one before a closing question awaits the user's word.
    """
    if text.rstrip().endswith("?"):
        return None
    found: dict[bytes, Call] = {}
    for written in _objects(text):
        call = _as_call(written, failed.name, toolbox)
        verdict = _valid(call, toolbox)
        if verdict and (verdict.name == failed.name or failed.tool is None):
            found[dumps([verdict.name, verdict.arguments])] = call
    if len(found) != 1:
        return None
    return found.popitem()[1]


def forced_call(text: str, names: Collection[str], toolbox: Toolbox) -> Call | None:
    """The call, where the whole text is JSON that fits exactly one of the tools that the request forces."""
    if not text.lstrip().startswith(("{", "`")):
        return None
    calls = [Call(name, text.strip(), repairs=(Repair("text_call"),)) for name in names]
    fitting = [call for call in calls if _valid(call, toolbox)]
    if len(fitting) != 1:
        return None
    return fitting[0]


def _objects(text: str) -> Iterator[str]:
    """The outermost JSON objects in `text`."""
    position = 0
    for _ in range(_MOST_TRIED):
        start = _OBJECT_START.search(text, position)
        if start is None:
            return
        try:
            position = _decode(text, start.start())[1]
        except json.JSONDecodeError as error:
            position = max(error.pos, start.end())  # an object inside a broken one is no call
        except (RecursionError, ValueError):
            return
        else:
            yield text[start.start() : position]


def whole_call(value: Json, toolbox: Toolbox) -> Call | None:
    """For an object that names an offered tool beside its arguments."""
    match value:
        case {"name": str(name), "arguments": dict(arguments)} | {"name": str(name), "parameters": dict(arguments)}:
            if toolbox.resolve(name):
                return Call(name, dumps(arguments).decode())
    return None


def _as_call(written: str, failed_name: str, toolbox: Toolbox) -> Call:
    try:
        call = whole_call(read_json(written).values[0], toolbox)
    except Unreadable:
        call = None
    return call or Call(failed_name, written)


def _valid(call: Call, toolbox: Toolbox) -> Verdict | None:
    verdict, *others = toolbox.check(call)
    if others or verdict.problems or not (verdict.tool and verdict.tool.shaping.text_calls):
        return None
    return verdict
