"""What is wrong with a file, where, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True, slots=True, order=True)
class Mistake:
    file: str
    line: int  # 0 for the file as a whole
    cause: str
    fix: str = ""

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        return f"{place}: {self.cause}" + (f"\n  {self.fix}" if self.fix else "")


class PolicyError(Exception):
    """A policy or a settings file cannot be used. Holds every mistake that was found."""

    def __init__(self, mistakes: Iterable[Mistake]) -> None:
        self.mistakes = tuple(sorted(set(mistakes)))
        super().__init__("\n".join(map(str, self.mistakes)))


class Unevaluable(Exception):
    """An expression has no answer for these values. The message quotes none of them."""


def likely(written: object, choices: Iterable[str]) -> str:
    """The fix for a name that is none of `choices`."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    if close := get_close_matches(str(written).lower(), by_lower, n=1):
        return f'did you mean "{by_lower[close[0]]}"?'
    return f"use one of: {', '.join(by_lower.values())}" if 0 < len(by_lower) <= 20 else ""
