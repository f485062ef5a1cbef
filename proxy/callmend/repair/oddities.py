"""What a validator passes and a client trips over: 10.0 for an integer, and `path` beside `PATH`."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from callmend.core.calls import Problem
from callmend.jsontext import Json, JsonObject
from callmend.repair.rules import DOT_GROUPS
from callmend.repair.walk import MAX_RECORDED, Change, Effort
from callmend.schema.shapes import Node, Shape
from callmend.schema.values import Path, is_whole, literal, same, spelled

_LARGEST = 10**40  # 1e300 is not written out
_MAX_CHECKS = 500_000  # of a value against a branch of a wide union


@dataclass(frozen=True, slots=True)
class Tidier:
    """For one call that is valid. Adds to `changes` and `problems`."""

    changes: list[Change]
    problems: list[Problem]
    effort: Effort = field(default_factory=lambda: Effort(_MAX_CHECKS))

    def tidy(self, value: Json, nodes: Collection[Node], path: Path = ()) -> Json:
        if not isinstance(value, dict | list) and not is_whole(value):
            return value
        shapes = []
        for node in nodes:
            self.effort.spend(node)
            shapes += node.fitting(value)
        if isinstance(value, list) and len(shapes) == 1 and _takes_only_numbers(shapes[0], len(value)):
            return value
        if isinstance(value, list):
            return [
                self.tidy(item, {shape.item(index) for shape in shapes}, (*path, index))
                for index, item in enumerate(value)
            ]
        if isinstance(value, dict):
            self.problems.extend(_twins(value, shapes, path))
            return {
                key: self.tidy(item, {shape.member(key) for shape in shapes}, (*path, key))
                for key, item in value.items()
            }
        if not shapes or any("number" in shape.types for shape in shapes) or abs(value) > _LARGEST:
            return value
        if DOT_GROUPS.fullmatch(str(value)):
            self.problems.append(Problem("type", spelled(path), "an integer, with no dot in it", literal(value)))
            return value
        if len(self.changes) < MAX_RECORDED:
            self.changes.append(Change("whole_number", path, value, int(value)))
        return int(value)


def _takes_only_numbers(shape: Shape, length: int) -> bool:
    items = [shape.item(index).only_shape for index in (0, length)]
    return items[0] is items[1] and items[0] is not None and items[0].types == {"number", "integer"}


def conflict(path: Path, other: str) -> Problem:
    return Problem("duplicate_key", spelled(path), "one value", f"a different one under {literal(other)} as well")


def _twins(value: JsonObject, shapes: list[Shape], path: Path) -> Iterator[Problem]:
    """Go and .NET match keys in any case, and could use the value that was not checked. A map may hold any keys."""
    declared = {name: None for shape in shapes for name in shape.declared if name in value}
    unnamed = not path and not any(shape.says("additionalProperties") for shape in shapes)
    fields = {name.casefold(): name for name in (*(value if unnamed else ()), *declared)}
    for key in value:
        if key not in declared and not same(value[key], value[name := fields.get(key.casefold(), key)]):
            yield conflict((*path, name), key)
