"""Regular expressions: in linear time where the pattern allows, and within fixed limits where it does not."""

import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import jsonschema_rs

from callmend.schema import SchemaLimitError, Undecided, slow

MAX_BACKTRACKED = 10_000  # characters matched against a pattern with lookaround or backreferences
MAX_LARGE = 32  # patterns among one request's tools that take milliseconds to compile
_SMALL = 256 * 1024  # bytes of compiled pattern
_NARROW = 16  # steps for each character, up to which the engine is quick on any string
_SHORT_TEXT = 32_000  # characters
_QUICK = 500  # characters, on which even a quadratic pattern takes under a millisecond
_ONE_AT_A_TIME = threading.Lock()

LINEAR = jsonschema_rs.RegexOptions()
BACKTRACKING = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_ENGINES = (  # with whether it is linear, and large
    (jsonschema_rs.RegexOptions(size_limit=_SMALL), True, False),
    (LINEAR, True, True),
    (jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000, size_limit=_SMALL), False, False),
    (BACKTRACKING, False, True),
)

_PIECE = re.compile(r"\\[pPu]\{[^{}]*\}|\\.|\[\^?(?:\\.|[^\]\\])*+\]?|\{\d*,\d+\}|\{\d+,?\}|[{}]", re.DOTALL)
_CLASS_PIECE = re.compile(r"(\\[dswDSW])-|-(\\[dswDSW])|\\.", re.DOTALL)
_RESPELLED = {"\\Z": "$", "{": "\\{", "}": "\\}"}


@dataclass(frozen=True, slots=True)
class Pattern:
    source: str  # as the engine takes it
    linear: bool
    large: bool
    width: int  # steps for each character
    matches: Callable[[str], bool]  # may raise Undecided

    @property
    def limited(self) -> bool:
        """Whether it must be matched by `matches`, and not by the validator itself."""
        return not self.linear or self.width > _NARROW

    @property
    def slow(self) -> bool:
        """Whether it can take long even on a short text."""
        return self.large or not self.linear or self.width * _SHORT_TEXT > slow.MAX_STEPS


def compile_pattern(source: str) -> Pattern | None:
    """None for what is no regular expression."""
    for spelling in dict.fromkeys((source, _PIECE.sub(_strictly, source))):
        for engine, linear, large in _ENGINES:
            try:
                validator = jsonschema_rs.validator_for({"pattern": spelling}, pattern_options=engine)
            except ValueError:
                continue
            width = slow.width(spelling)
            matches = slow.apart_when_long(spelling, width, validator.is_valid) if linear else _limited(validator)
            return Pattern(spelling, linear, large, width, matches)
    return None


def limit_large(patterns: Iterable[Pattern]) -> None:
    """Raises SchemaError."""
    if len({pattern.source for pattern in patterns if pattern.large}) > MAX_LARGE:
        raise SchemaLimitError(
            f"more than {MAX_LARGE} patterns have long counted repeats; use maxLength in their place"
        )


def _limited(validator: jsonschema_rs.Validator) -> Callable[[str], bool]:
    def matches(text: str) -> bool:
        if len(text) > MAX_BACKTRACKED:
            raise Undecided
        with _taking_turns() if len(text) > _QUICK else nullcontext():
            error = next(validator.iter_errors(text), None)
        if error and not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
            raise Undecided
        return error is None

    return matches


@contextmanager
def _taking_turns() -> Iterator[None]:
    """The engine stops every thread while it matches. So a slow match is followed by a pause of the same length.

    Other requests then wait for one match at most, however many a reply needs.
    """
    with _ONE_AT_A_TIME:
        started = time.perf_counter()
        yield
        seconds = time.perf_counter() - started
        if seconds > sys.getswitchinterval() and threading.current_thread() is not threading.main_thread():
            time.sleep(seconds)


def _strictly(match: re.Match[str]) -> str:
    """Respells what Python and JavaScript allow, and the engine does not: `[\\w-.]`, `\\Z`, `{,3}`, a lone brace."""
    piece = match[0]
    if piece.startswith("["):
        return _CLASS_PIECE.sub(lambda inner: inner[0].replace("-", "\\-") if inner.lastindex else inner[0], piece)
    return "{0" + piece[1:] if piece.startswith("{,") else _RESPELLED.get(piece, piece)
