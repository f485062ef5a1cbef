"""Tells what objects are that came glued together: copies of one call, or separate calls."""

from itertools import pairwise

from callmend.jsontext import Json
from callmend.repair.arguments import Checked, Checker
from callmend.repair.syntax import Survey, Unreadable
from callmend.schema.values import same


def separate_calls(values: list[Json], found: Survey, checker: Checker) -> list[Checked]:
    """One for each call. Raises Unreadable where the objects could be either."""
    calls: list[Checked] = []
    for value in values:
        checked = checker.check(value, found)
        if not value and checked.problems and any(values):
            continue  # the placeholder with which some servers open a call
        is_copy = bool(calls) and not checked.problems and same(calls[-1].value, checked.value)
        if not is_copy:
            calls.append(checked)
    valid = [call.value for call in calls if not call.problems]
    # A, B, A may be a resend, or a switch that is turned back.
    returns = any(same(value, earlier) for index, value in enumerate(valid) for earlier in valid[:index])
    if returns or not all(_contradict(first, second) for first, second in pairwise(valid)):
        raise Unreadable("bad_json", "one JSON object for each call", "several in one")
    return calls


def _contradict(first: Json, second: Json) -> bool:
    """False where the two could be parts of one value, or one an unfinished copy of the other."""
    if isinstance(first, dict) and isinstance(second, dict):
        return any(_contradict(first[key], second[key]) for key in first.keys() & second.keys())
    if isinstance(first, list) and isinstance(second, list):
        return any(map(_contradict, first, second))
    if isinstance(first, str) and isinstance(second, str):
        return not (first.startswith(second) or second.startswith(first))
    return first is not None and second is not None and not same(first, second)
