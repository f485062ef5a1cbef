"""A place in a command's text, and the ways to move it over blanks, operators and keywords."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from callmend.policy.shell.concern import Concern

MAX_NESTING = 40

ENDS_WORD = r"(?=[ \t\n;&|()<>]|\Z)"
_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+(?:#[^\n]*)?")
_KEYWORD = re.compile(
    rf"(?:if|then|elif|else|fi|for|while|until|do|done|case|esac|in|function|select|coproc|!|\{{|\}}|\[\[){ENDS_WORD}"
)


class ShellScanner:
    def __init__(self, text: str, depth: int) -> None:
        self._text = text
        self._at = 0
        self._depth = depth

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._text, self._at)
        if found:
            self._at = found.end()
        return found

    def _next_is(self, *options: str) -> bool:
        return self._text.startswith(options, self._at)

    def _skip_blanks(self) -> None:
        self._match(_BLANKS)

    def _sees(self, *operators: str) -> bool:
        self._skip_blanks()
        return self._next_is(*operators)

    def _take(self, *operators: str) -> str:
        self._skip_blanks()
        for operator in operators:
            if self._next_is(operator):
                self._at += len(operator)
                return operator
        return ""

    def _expect(self, operator: str) -> None:
        if not self._take(operator):
            raise self._unreadable()

    def _keyword(self) -> str:
        self._skip_blanks()
        found = _KEYWORD.match(self._text, self._at)
        return found[0] if found else ""

    def _take_keyword(self, keyword: str) -> bool:
        if self._keyword() != keyword:
            return False
        self._at += len(keyword)
        return True

    def _expect_keyword(self, keyword: str) -> None:
        if not self._take_keyword(keyword):
            raise self._unreadable()

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise self._unreadable()
        yield
        self._depth -= 1

    def _unreadable(self) -> Concern:
        near = self._text[max(self._at - 12, 0) : self._at + 20].strip()
        return Concern(near, "is shell syntax that callmend does not read")
