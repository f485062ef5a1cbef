"""Respells the arguments of a Python call as JSON, token by token. Nothing is compiled or evaluated."""

import json
import re

from callmend.core.calls import Problem
from callmend.repair.text.notations import Broken, quoted

_NOT_LITERAL = Problem("not_literal", "", "each argument as name=value, with a literal value", "other Python code")
_TWO_READINGS = Problem("ambiguous_escape", "", "each backslash that is meant as one doubled", "an escape such as \\1")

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
_WORDS = {"True": "true", "False": "false", "None": "null", "true": "true", "false": "false", "null": "null"}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def from_python(text: str) -> str:
    """`(a=1, b='x')` as `{"a": 1, "b": "x"}`. A lone dict, as in `({"a": 1})`, is the arguments themselves."""
    tokens = _Tokens(text)
    tokens.expect("(")
    if tokens.next["other"] == "{":
        arguments = tokens.value()
        tokens.expect(")")
        return arguments
    return f"{{{', '.join(tokens.items(')', keywords=True)[0])}}}"


class _Tokens:
    def __init__(self, text: str) -> None:
        self._rest = _TOKEN.finditer(text + ";")  # the last real token has one after it
        self.next = next(self._rest)

    def pop(self) -> re.Match[str]:
        token, following = self.next, next(self._rest, None)
        if following is None:
            raise Broken(_NOT_LITERAL)
        self.next = following
        return token

    def expect(self, symbol: str) -> None:
        if self.pop()["other"] != symbol:
            raise Broken(_NOT_LITERAL)

    def items(self, closer: str, keywords: bool = False) -> tuple[list[str], bool]:
        """The items up to `closer`, and whether there was a comma among them."""
        items: list[str] = []
        comma = False
        while self.next["other"] != closer:
            items.append((self._keyword() if keywords else self._key() if closer == "}" else "") + self.value())
            if self.next["other"] != closer:
                self.expect(",")
                comma = True
        self.pop()
        return items, comma

    def _keyword(self) -> str:
        if (keyword := self.pop()["keyword"]) is None:
            raise Broken(_NOT_LITERAL)
        return f"{quoted(keyword)}: "

    def _key(self) -> str:
        key = self.value()
        self.expect(":")
        return (key if key.startswith('"') else quoted(key)) + ": "

    def value(self) -> str:
        token = self.pop()
        if token["quote"]:
            return _string(token["string"], raw=token["prefix"] in ("r", "R"))
        if token["number"]:
            return _NUMBER.sub(_number, token["number"].replace("_", ""), count=1)
        if token["other"] in _WORDS:
            return _WORDS[token["other"]]
        if (closer := _CLOSERS.get(token["other"])) is None:
            raise Broken(_NOT_LITERAL)
        items, comma = self.items(closer)
        if closer == ")" and items and not comma:
            return items[0]
        return f"{{{', '.join(items)}}}" if closer == "}" else f"[{', '.join(items)}]"


def _number(parts: re.Match[str]) -> str:
    sign, whole, point, fraction, exponent = parts.groups()
    return f"{sign}{whole or 0}{point and f'.{fraction or 0}'}{exponent}"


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
