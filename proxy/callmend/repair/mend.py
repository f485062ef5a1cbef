"""Repair as one function, for programs that run no proxy."""

from collections.abc import Mapping
from dataclasses import dataclass

from callmend.core.calls import Call, Problem, Repair, Tool
from callmend.jsontext import Json, JsonObject
from callmend.repair.syntax import Unreadable, written
from callmend.repair.toolbox import Toolbox


@dataclass(frozen=True, slots=True)
class Mended:
    arguments: JsonObject | None  # None when there are problems, so that a bad call cannot be used by oversight
    repairs: tuple[Repair, ...] = ()
    problems: tuple[Problem, ...] = ()


def mend(arguments: str | Mapping[str, Json], schema: Json) -> Mended:
    """Checks `arguments` against a JSON Schema, and repairs what has one reading. Raises SchemaError."""
    toolbox = Toolbox([Tool("tool", schema)], strict=True)
    try:
        text = arguments if isinstance(arguments, str) else written(arguments)
    except Unreadable as error:
        return Mended(None, problems=(error.problem,))
    verdict, *others = toolbox.check(Call("tool", text))
    if others:
        return Mended(None, problems=(Problem("bad_json", "", "one JSON object", f"{len(others) + 1} different ones"),))
    return Mended(None if verdict.problems else verdict.arguments, verdict.repairs, verdict.problems)
