"""A position in text that is still arriving.

Readers are generators, written as if the whole reply were there. A step that cannot be decided yet yields, and is
resumed when more text has come. No step depends on where the text was split, so no reader does.
"""

import io
import re
from collections.abc import Callable, Generator
from functools import cached_property
from typing import TypeAlias, TypeVar

from callmend.core.calls import MAX_ARGUMENT_BYTES

T = TypeVar("T")
Reading: TypeAlias = Generator[None, None, T]

_LONGEST_TOKEN = 1024
_REGEX_PART = re.compile(r"(\(\?(?:[:=]|P<\w+>)|\{[\d,]+\}|[()|?])|(\\.|\[(?:\\.|[^]])+\]|.)")


class TooLong(Exception):
    """More text is held than any call may have."""


class Token:
    """A choice of regular expressions that can also tell when a text is only the start of a match.

    Every repeat needs an upper bound, which keeps the work for each character constant.
    """

    def __init__(self, *choices: str) -> None:
        self.source = "|".join(choices)

    @cached_property
    def whole(self) -> re.Pattern[str]:
        return re.compile(self.source)

    @cached_property
    def _start(self) -> re.Pattern[str]:
        # Any character of the expression may be the one that is yet to come, for which NUL stands in.
        source = _REGEX_PART.sub(lambda part: part[1] or rf"(?:{part[2]}|\0?\Z)", self.source.replace("(?=", "(?:"))
        return re.compile(source)

    def needs_more(self, text: str, at: int = 0) -> bool:
        return len(text) - at < _LONGEST_TOKEN and self._start.fullmatch(text[at:] + "\0") is not None


class Cursor:
    """Text that has been read is held, and can be read again, until it is shown or dropped."""

    def __init__(self, on_show: Callable[[str], None]) -> None:
        self.is_flowing = False  # `flow` has shown all that came, and waits for more
        self.ended = False  # no more text will come in this block
        self.before = "\n"  # the last character shown, blanks aside
        self._on_show = on_show
        self._text = ""
        self._at = 0
        self._base = 0  # the position of `_text` in the reply
        self._held_from = 0
        self._earlier = io.StringIO(newline="")  # what is held from before `_base`

    @property
    def position(self) -> int:
        return self._base + self._at

    @property
    def holding(self) -> bool:
        return self._held_from < self._base + len(self._text)

    def add(self, text: str) -> None:
        self._earlier.write(self._text[max(self._held_from - self._base, 0) : self._at])
        self._go_on_with(self._text[self._at :] + text)

    def _go_on_with(self, text: str) -> None:
        """`text` is all that there is from the present position on."""
        self._base = self.position
        self._text = text
        self._at = 0

    def since(self, position: int) -> str:
        """The held text from `position` up to here."""
        if position >= self._base:
            return self._text[position - self._base : self._at]
        self._earlier.seek(position - self._held_from)
        return self._earlier.read() + self._text[: self._at]

    def rewind(self, position: int) -> None:
        if position < self._base:
            self._text = self.since(position) + self._text[self._at :]
            self._base = position
            self._earlier.seek(position - self._held_from)
            self._earlier.truncate()
        self._at = position - self._base

    def show(self) -> None:
        if text := self.drop():
            self.before = text.rstrip(" \t\r")[-1:] or self.before
            self._on_show(text)

    def drop(self) -> str:
        text = self.since(self._held_from)
        if self._held_from < self._base:
            self._earlier = io.StringIO(newline="")
        self._held_from = self.position
        return text

    def advance(self, count: int = 1) -> None:
        self._at += count
        if self._base + self._at - self._held_from > MAX_ARGUMENT_BYTES:
            raise TooLong

    def peek(self) -> Reading[str]:
        """The next character, or "" at the end."""
        while self._at == len(self._text) and not self.ended:
            yield
        return self._text[self._at : self._at + 1]

    def sees(self, token: Token) -> Reading[re.Match[str] | None]:
        while not self.ended and token.needs_more(self._text, self._at):
            yield
        return token.whole.match(self._text, self._at)

    def take(self, token: Token) -> Reading[re.Match[str] | None]:
        if found := (yield from self.sees(token)):
            self.advance(found.end() - self._at)
        return found

    def skip(self, run: re.Pattern[str]) -> Reading[str]:
        """Holds all that `run` matches, and returns the character after it, or "" at the end."""
        while True:
            if found := run.match(self._text, self._at):
                self.advance(found.end() - self._at)
            if self._at < len(self._text) or self.ended:
                return self._text[self._at : self._at + 1]
            yield

    def flow(self, stop: re.Pattern[str]) -> Reading[str]:
        """Shows everything up to `stop`, and returns the character there, or "" at the end."""
        while True:
            found = stop.search(self._text, self._at)
            self._at = found.start() if found else len(self._text)
            self.show()
            if found or self.ended:
                return self._text[self._at : self._at + 1]
            self._go_on_with("")
            self.is_flowing = True
            yield
            self.is_flowing = False

    def discard(self) -> Reading[None]:
        """Drops everything up to the end."""
        while True:
            self._at = len(self._text)
            self.drop()
            if self.ended:
                return
            yield
