"""Applies the rules throughout a value, keeping a repair only where every way to read it gives the same result."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from callmend.calls import MAX_NESTING, Problem, Repair
from callmend.jsontext import Json, JsonObject
from callmend.repair import rules
from callmend.repair.names import Spellings
from callmend.schema.problems import closest
from callmend.schema.shapes import Node, Shape
from callmend.schema.values import Path, is_whole, literal, same, spelled

MAX_RECORDED = 1000  # changes recorded for one call; any further ones are still made


class Change(NamedTuple):
    rule: str
    path: Path
    before: Json
    after: Json

    def repair(self) -> Repair:
        return Repair(self.rule, spelled(self.path), self.before, self.after)


class Attempt(NamedTuple):
    """A value, repaired as far as it could be."""

    value: Json
    changes: list[Change]
    ambiguous: bool = False  # somewhere inside, it has two readings


class Walk:
    """For one call. Each value meets each node once, so nested unions cost no more than flat ones."""

    def __init__(self) -> None:
        self._seen: dict[tuple[int, Node, bool], tuple[Json, Attempt]] = {}  # holds the value, so that its id lasts
        self._unions = 0

    def mend(self, value: Json, node: Node, depth: int = 0, in_list: bool = False) -> Attempt:
        """`value` is one that `node` refuses."""
        key = id(value), node, in_list
        if key in self._seen:
            return self._seen[key][1]
        if depth > MAX_NESTING:
            return Attempt(value, [])
        shapes = node.given(value).shapes
        self._unions += len(shapes) > 1
        attempts: dict[Shape, list[Attempt]] = {}
        for shape in shapes:
            attempts[shape] = list(self._attempts(value, shape, depth, in_list))
        self._unions -= len(shapes) > 1
        attempt = _choose(value, node, attempts)
        if attempt.changes and node.given(attempt.value) is not node.given(value) and not node.accepts(attempt.value):
            attempt = self._again(attempt, node, depth)
        if self._unions and isinstance(value, dict | list | str):
            self._seen[key] = value, attempt
        return attempt

    def _again(self, first: Attempt, node: Node, depth: int) -> Attempt:
        """A repair has changed which conditions hold."""
        given = node.given(first.value)
        second = _choose(
            first.value, node, {one: list(self._attempts(first.value, one, depth)) for one in given.shapes}
        )
        return Attempt(second.value, first.changes + second.changes, second.ambiguous)

    def _attempts(self, value: Json, shape: Shape, depth: int, in_list: bool = False) -> Iterator[Attempt]:
        if isinstance(value, dict | list) and shape.admits(value):
            yield self._contents(value, shape, depth)
            return
        for rule in rules.RULES:
            # [1, 2] for a list of lists is [[1], [2]] or [[1, 2]]
            if (in_list and rule in _LIST_MAKERS) or (depth == 0 and rule is rules.wrap_in_list):
                continue
            if (respelled := rule(value, shape)) is rules.DECLINE:
                continue
            change = Change(rule.__name__, (), value, respelled)
            inner = Attempt(respelled, [])
            if isinstance(respelled, dict | list) and shape.admits(respelled):
                inner = self._contents(respelled, shape, depth)
            elif rule is rules.unwrap_list and not shape.accepts(respelled):
                inner = self.mend(respelled, shape.node, depth, in_list=True)
            yield Attempt(inner.value, [change, *inner.changes], inner.ambiguous)

    def _contents(self, value: JsonObject | list[Json], shape: Shape, depth: int) -> Attempt:
        changes: list[Change] = []
        members: Json = list(value) if isinstance(value, list) else _keys(value, shape, changes)
        ambiguous = False
        for step in range(len(members)) if isinstance(members, list) else list(members):
            node = shape.item(step) if isinstance(step, int) else shape.member(step)
            if node.accepts(item := members[step]):
                continue
            inner = self.mend(item, node, depth + 1, isinstance(step, int))
            if isinstance(step, str) and not inner.changes and _means_absent(step, item, shape):
                del members[step]
                inner = Attempt(None, [Change("null_for_optional", (), item, None)])
            else:
                members[step] = inner.value
            ambiguous |= inner.ambiguous
            for rule, path, before, after in inner.changes[: max(MAX_RECORDED - len(changes), 0)]:
                changes.append(Change(rule, (step, *path), before, after))
        return Attempt(members if changes else value, changes, ambiguous)


_LIST_MAKERS = (rules.wrap_in_list, rules.comma_list)


def _choose(value: Json, node: Node, attempts: dict[Shape, list[Attempt]]) -> Attempt:
    everything = [attempt for some in attempts.values() for attempt in some]
    if len(everything) == 1 and isinstance(everything[0].value, dict | list) and not isinstance(value, str | int):
        return everything[0]  # there is no choice to make, and the whole is validated in the end
    valid = [attempt for attempt in everything if attempt.changes and node.accepts(attempt.value)]
    if any(attempt.ambiguous for attempt in everything) or not all(same(a.value, valid[0].value) for a in valid[1:]):
        return Attempt(value, [], ambiguous=True)
    if valid:
        return valid[0]
    # Nothing fits. What could be repaired stays so, and the problems then name only what the model has to change.
    partial = {shape: some[0] for shape, some in attempts.items() if some and _is_progress(some[0], shape)}
    if not partial or (len(partial) > 1 and not isinstance(value, dict | list)):
        return Attempt(value, [])
    return partial[closest(value, list(partial))]


def _is_progress(attempt: Attempt, shape: Shape) -> bool:
    first = attempt.changes[0] if attempt.changes else None
    return shape.admits(attempt.value) and not (first and not first.path and first.rule == "wrap_in_list")


def _means_absent(key: str, value: Json, shape: Shape) -> bool:
    if key not in shape.declared or key in shape.required:
        return False
    return value is None or (value in rules.NULL_WORDS and "string" not in shape.member(key).types)


def _keys(value: JsonObject, shape: Shape, changes: list[Change]) -> JsonObject:
    if value.keys() <= shape.declared.keys():
        return dict(value)
    spellings = Spellings(shape.declared)

    def meant(key: str) -> str | None:
        name = None if shape.knows(key) else spellings.find(key)
        needed = name in shape.required or not shape.member(key).accepts(value[key])
        return name if needed else None

    return rename(value, meant, "key_spelling", changes)


def rename(value: JsonObject, meant: Callable[[str], str | None], rule: str, changes: list[Change]) -> JsonObject:
    """Gives each key the name that it stands for, unless that name already has another value."""
    members: JsonObject = {}
    for key, item in value.items():
        name = meant(key) or key
        if name != key and same(members.get(name, value.get(name, item)), item):
            changes.append(Change(rule, (name,), key, name))
            members[name] = item
        else:
            members[key] = item
    return members


def tidy(value: Json, nodes: Collection[Node], path: Path, changes: list[Change], problems: list[Problem]) -> Json:
    """Sees to what a validator passes and a client trips over: 10.0 for an integer, and `path` beside `PATH`."""
    if not isinstance(value, dict | list) and not is_whole(value):
        return value
    shapes = [shape for node in nodes for shape in node.given(value).fitting(value)]
    if isinstance(value, list):
        items = []
        for index, item in enumerate(value):
            items.append(tidy(item, {shape.item(index) for shape in shapes}, (*path, index), changes, problems))
        return items
    if isinstance(value, dict):
        problems.extend(_twins(value, shapes, path))
        members = {}
        for key, item in value.items():
            members[key] = tidy(item, {shape.member(key) for shape in shapes}, (*path, key), changes, problems)
        return members
    if not shapes or any("number" in shape.types for shape in shapes):
        return value
    if len(changes) < MAX_RECORDED:
        changes.append(Change("whole_number", path, value, int(value)))
    return int(value)


def _twins(value: JsonObject, shapes: list[Shape], path: Path) -> Iterable[Problem]:
    """Go and .NET match keys in any case, and could use the value that was not checked."""
    declared = {name.casefold(): name for shape in shapes for name in shape.declared if name in value}
    for key in value:
        name = declared.get(key.casefold(), key)
        if name != key and not any(key in shape.declared for shape in shapes) and not same(value[key], value[name]):
            yield conflict((*path, name), key)


def conflict(path: Path, other: str) -> Problem:
    return Problem("duplicate_key", spelled(path), "one value", f"a different one under {literal(other)} as well")
