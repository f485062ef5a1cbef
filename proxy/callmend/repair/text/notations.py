"""The notations for a call's arguments. Each is turned into JSON text, and judged later like any other."""

import re
from contextlib import suppress
from functools import cache

from callmend import jsontext
from callmend.core.calls import MAX_NESTING, Problem
from callmend.repair.syntax import Unreadable, read_json
from callmend.repair.text import formats
from callmend.repair.text.cursor import Cursor, Reading, Token

BLANK = re.compile(r"\s+")

_QUOTE_TOKEN = "|".join(map(re.escape, formats.QUOTE_TOKENS))
_OPAQUE = Token("\"\"\"|'''|[\"']", _QUOTE_TOKEN, r"#|//|/\*")
_ENDS = {"#": "\n", "//": "\n", "/*": "*/", "<![CDATA[": "]]>"}  # a string ends as it began
_ESCAPE = Token(r"\\[\s\S]?")
_ATTRIBUTE = Token(r'\s{1,16}([\w.\-]{1,128})=(?=")')
_DOUBLE_QUOTED = r'"(?:[^"\\]++|\\.)++"'
_SINGLE_QUOTED = r"'(?:[^'\\]++|\\.)++'"
# Whole strings are passed over here only for speed.
_FLAT = re.compile(rf"""(?:[^][{{}}()"'<#/]++|{_DOUBLE_QUOTED}|{_SINGLE_QUOTED})++""", re.DOTALL)
_GEMMA_PART = re.compile(rf"({_QUOTE_TOKEN})(.*?)\1|{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|\"\"|''", re.DOTALL)

CUT_OFF = Problem("truncated", "", "a complete call", "one that was cut off")
MALFORMED = Problem("malformed_call", "", "a tool's name and its arguments", "a call that cannot be read")
TOO_DEEP = Problem("too_deep", "", f"at most {MAX_NESTING} levels of nesting", "more")


class Broken(Exception):
    """The text began as a call, but does not go on as one."""

    def __init__(self, problem: Problem = MALFORMED) -> None:
        self.problem = problem


def enclosed(cursor: Cursor) -> Reading[str]:
    """The string or the brackets that open here, in JSON or Python. Only their extent is checked."""
    start = cursor.position
    depth = 0
    char = yield from cursor.peek()
    while char:
        if char in "[{(":
            depth += 1
            cursor.advance()
        elif char in "]})":
            depth -= 1
            cursor.advance()
        elif opaque := (yield from cursor.take(_OPAQUE)):
            yield from pass_over(cursor, opaque[0])
        elif (yield from cursor.sees(formats.CLOSES)):
            raise Broken
        else:
            cursor.advance()
        if depth == 0:
            return cursor.since(start)
        if depth > MAX_NESTING:
            raise Broken(TOO_DEEP)
        char = yield from cursor.skip(_FLAT)
    raise Broken(CUT_OFF)


def pass_over(cursor: Cursor, opener: str) -> Reading[None]:
    """Reads to the end of the string or the comment that `opener` has just opened."""
    body, end = _ending(opener)
    while char := (yield from cursor.skip(body)):
        if char == "\\" and opener[0] in "\"'":
            yield from cursor.take(_ESCAPE)
        elif (yield from cursor.take(end)):
            return
        else:
            cursor.advance()
    raise Broken(CUT_OFF)


@cache
def _ending(opener: str) -> tuple[re.Pattern[str], Token]:
    end = _ENDS.get(opener, opener)
    first = re.escape(end[0])
    body = rf"(?:[^{first}\\]++|\\.)++" if opener[0] in "\"'" else f"[^{first}]+"
    return re.compile(body, re.DOTALL), Token(re.escape(end))


def from_braces(text: str) -> str:
    """JSON as it was written, but with plain quotes for Gemma's."""
    if not any(quote in text for quote in formats.QUOTE_TOKENS):
        return text
    return _GEMMA_PART.sub(lambda part: quoted(part[2]) if part[1] else part[0], text)


def attributes(cursor: Cursor) -> Reading[str]:
    """Reads ` a="1" b="x"]` as `{"a": "1", "b": "x"}`."""
    members = []
    while key := (yield from cursor.take(_ATTRIBUTE)):
        value = yield from enclosed(cursor)
        members.append((key[1], value))
    if (yield from cursor.skip(BLANK)) != "]":
        raise Broken
    cursor.advance()
    return json_object(members)


def json_object(members: list[tuple[str, str]]) -> str:
    """Each member is a key, and its value as JSON."""
    pairs = [f"{quoted(key)}: {value}" for key, value in members]
    return f"{{{', '.join(pairs)}}}"


def free_text(arguments: str) -> str | None:
    """The input of a tool that takes text, if `arguments` is a string or holds one as its only member, `input`."""
    with suppress(Unreadable):
        match read_json(arguments).values:
            case [str(text)]:
                return text
            case [{"input": str(text), **others}] if not others:
                return text
    return None


def quoted(text: str) -> str:
    return jsontext.dumps(text).decode()
