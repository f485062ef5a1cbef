"""Respells the arguments of a Python call as JSON, token by token. Nothing is compiled or evaluated."""

import json
import re

from callmend.core.calls import Problem
from callmend.repair.arguments import Checker
from callmend.repair.syntax import PYTHON_CONSTANTS
from callmend.repair.text.notations import Broken, quoted
from callmend.schema.values import Path

_NOT_LITERAL = Problem("not_literal", "", "each argument as name=value, with a literal value", "other Python code")
_TWO_READINGS = Problem("ambiguous_escape", "", "each backslash that is meant as one doubled", "an escape such as \\1")
_MAYBE_TEXT = Problem("not_literal", "", "a plain number, or a string in quotes", "a number that may be text")

_TOKEN = re.compile(
    r"""(?:\s|\#[^\n]*)*+(?:
        (?P<prefix>[rRuU]?)(?P<quote>\"\"\"|'''|["'])(?P<string>(?:[^"'\\]++|\\.|(?!(?P=quote))["'])*+)(?P=quote)
      | (?P<number>[-+]?(?:\d[\d_]*+\.?[\d_]*+|\.\d[\d_]*+)(?:[eE][-+]?\d+)?)
      | (?P<keyword>[^\W\d][\w-]*+)\s*+=
      | (?P<other>\w+|.)
    )""",
    re.VERBOSE | re.DOTALL,
)
_NUMBER = re.compile(r"\+?(-?)(\d*)(\.?)(\d*)(.*)")
_ESCAPE = re.compile(r'\\(?:x([\da-fA-F]{2})|U(000[\da-fA-F]{5})|(.))|["\x00-\x1f]', re.DOTALL)
_RESPELT_ESCAPES = {"'": "'", "\n": "", "/": r"\\/"}
_WORDS = PYTHON_CONSTANTS | {word: word for word in PYTHON_CONSTANTS.values()}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def from_python(text: str, checker: Checker | None) -> str:
    """`(a=1, b='x')` as `{"a": 1, "b": "x"}`. A lone dict, as in `({"a": 1})`, is the arguments themselves."""
    tokens = _Tokens(text, checker)
    tokens.expect("(")
    if tokens.next["other"] == "{":
        arguments = tokens.value(())
        tokens.expect(")")
        return arguments
    return tokens.members(")", ())


class _Tokens:
    def __init__(self, text: str, checker: Checker | None) -> None:
        self._rest = _TOKEN.finditer(text + ";")  # the last real token has one after it
        self._checker = checker
        self.next = next(self._rest)

    def pop(self) -> re.Match[str]:
        token = self.next
        following = next(self._rest, None)
        if following is None:
            raise Broken(_NOT_LITERAL)
        self.next = following
        return token

    def expect(self, symbol: str) -> None:
        if self.pop()["other"] != symbol:
            raise Broken(_NOT_LITERAL)

    def members(self, closer: str, path: Path) -> str:
        """The keyword arguments up to `)`, or the members of a dict up to `}`, as a JSON object."""
        members = []
        while self.next["other"] != closer:
            key = self._keyword() if closer == ")" else self._key()
            members.append(f"{key}: {self.value((*path, key[1:-1]))}")
            if self.next["other"] != closer:
                self.expect(",")
        self.pop()
        return f"{{{', '.join(members)}}}"

    def _items(self, closer: str, path: Path) -> str:
        items: list[str] = []
        while self.next["other"] != closer:
            items.append(self.value((*path, len(items))))
            if self.next["other"] != closer:
                self.expect(",")
            elif closer == ")" and len(items) == 1:  # (1) is no tuple
                self.pop()
                return items[0]
        self.pop()
        return f"[{', '.join(items)}]"

    def _keyword(self) -> str:
        if (keyword := self.pop()["keyword"]) is None:
            raise Broken(_NOT_LITERAL)
        return quoted(keyword)

    def _key(self) -> str:
        key = self.value(())
        self.expect(":")
        return key if key.startswith('"') else quoted(key)

    def value(self, path: Path) -> str:
        token = self.pop()
        if token["quote"]:
            return _string(token["string"], raw=token["prefix"] in ("r", "R"))
        if token["number"]:
            return self._number(token["number"], path)
        symbol = token["other"]
        if symbol in _WORDS:
            return _WORDS[symbol]
        if symbol not in _CLOSERS:
            raise Broken(_NOT_LITERAL)
        return self.members("}", path) if symbol == "{" else self._items(_CLOSERS[symbol], path)

    def _number(self, written: str, path: Path) -> str:
        """`+47` and `1_000` are respelt only where they must be numbers. In a string, the marks would count."""
        if written.isdigit():
            return written
        number = _NUMBER.sub(_json_number, written.replace("_", ""), count=1)
        if number == written or self._checker is None:
            return number
        types = self._checker.types(path)
        has_marks = "_" in written or written.startswith("+")
        if "integer" not in types or (has_marks and "string" in types):
            raise Broken(_MAYBE_TEXT)
        return number


def _json_number(parts: re.Match[str]) -> str:
    sign, whole, point, fraction, exponent = parts.groups()
    if point:
        return f"{sign}{whole or 0}.{fraction or 0}{exponent}"
    return f"{sign}{whole}{exponent}"


def _string(body: str, raw: bool) -> str:
    return quoted(body) if raw or "\\" not in body else f'"{_ESCAPE.sub(_escape, body)}"'


def _escape(found: re.Match[str]) -> str:
    """Only escapes that JSON lacks are respelt. A stray backslash is left for the JSON reader to judge."""
    if code := found[1] or found[2]:
        return json.dumps(chr(int(code, 16)))[1:-1] if found[2] else rf"\u00{code}"
    if found[3] is None:
        return quoted(found[0])[1:-1]
    if found[3] in "01234567av" or found.string.startswith("N{", found.start() + 1):
        raise Broken(_TWO_READINGS)
    return _RESPELT_ESCAPES.get(found[3], found[0])
