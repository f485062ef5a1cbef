"""The tokens that one request spends, over all the times that the model is asked."""

import re
from decimal import Decimal
from functools import reduce

from callmend.jsontext import Json, JsonObject
from callmend.wire.shape import count

_ABOUT_INPUT = re.compile("prompt|input|cache")  # in the name of a count, on any server


class Usage:
    def __init__(self, input_counts: tuple[str, ...]) -> None:
        self.of_replies: list[JsonObject] = []
        self.of_questions: list[JsonObject] = []
        self._input_counts = input_counts

    @property
    def is_summed(self) -> bool:
        return len(self.of_replies) + len(self.of_questions) > 1

    def total(self) -> JsonObject:
        """What the provider bills."""
        return reduce(_summed, [*self.of_questions, *self.of_replies] or [{}])

    def as_one_reply(self) -> JsonObject:
        """The last reply's input, and all the output. Agents take the input for the size of their context."""
        usage = self.total()
        if not (self.is_summed and self.of_replies):
            return usage
        with_input = [each for each in self.of_replies if count(each, *self._input_counts)]
        last = (with_input or self.of_replies)[-1]
        if isinstance(usage.get("total_tokens"), int):
            usage["total_tokens"] -= count(usage, *self._input_counts) - count(last, *self._input_counts)
        for name in filter(_ABOUT_INPUT.search, list(usage)):
            if name in last:
                usage[name] = last[name]
            elif isinstance(usage[name], int):
                usage[name] = 0
            else:
                del usage[name]
        return usage


def _summed(first: Json, second: Json) -> Json:
    """Adds usage up, whatever counts and costs the server has put in it."""
    if isinstance(first, dict) and isinstance(second, dict):
        return {key: _summed(first.get(key), second.get(key)) for key in first | second}
    are_numbers = all(type(value) in (int, Decimal) for value in (first, second))
    if are_numbers or type(first) is type(second) is list:
        return first + second
    if second is None:
        return first
    return second
