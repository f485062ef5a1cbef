"""The notations for a call's arguments. Each is turned into JSON text, and judged later like any other."""

import re
from contextlib import suppress
from functools import cache

from callmend import jsontext
from callmend.core.calls import MAX_NESTING, Problem
from callmend.repair.syntax import Unreadable, read_json
from callmend.repair.text import formats
from callmend.repair.text.cursor import Cursor, Reading, Token
from callmend.repair.toolbox import Toolbox

BLANK = re.compile(r"\s+")
_UP_TO_TAG = re.compile(r"[^<]+")

_QUOTE_TOKEN = "|".join(map(re.escape, formats.QUOTE_TOKENS))
_OPAQUE = Token("\"\"\"|'''|[\"']", _QUOTE_TOKEN, r"#|//|/\*")
_COMMENT_ENDS = {"#": "\n", "//": "\n", "/*": "*/"}
_ESCAPE = Token(r"\\[\s\S]?")
_DOUBLE_QUOTED = r'"(?:[^"\\]++|\\.)++"'
_SINGLE_QUOTED = r"'(?:[^'\\]++|\\.)++'"
# Whole strings are passed over here only for speed.
_FLAT = re.compile(rf"""(?:[^][{{}}()"'<#/]++|{_DOUBLE_QUOTED}|{_SINGLE_QUOTED})++""", re.DOTALL)
_GEMMA_PART = re.compile(rf"({_QUOTE_TOKEN})(.*?)\1|{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|\"\"|''", re.DOTALL)
_AFTER_VALUE = Token(rf"\s{{0,64}}(?:{formats.PARAMETER.source}|{formats.CLOSES.source})")

CUT_OFF = Problem("truncated", "", "a complete call", "one that was cut off")
MALFORMED = Problem("malformed_call", "", "a tool's name and its arguments", "a call that cannot be read")


class Broken(Exception):
    """The text began as a call, but does not go on as one."""

    def __init__(self, problem: Problem = MALFORMED) -> None:
        self.problem = problem


def enclosed(cursor: Cursor) -> Reading[str]:
    """The string or the brackets that open here, in JSON or Python. Only their extent is checked."""
    start, depth = cursor.position, 0
    char = yield from cursor.peek()
    while char:
        if char in "[{(":
            depth += 1
            cursor.advance()
        elif char in "]})":
            depth -= 1
            cursor.advance()
        elif opaque := (yield from cursor.take(_OPAQUE)):
            yield from _pass_over(cursor, opaque[0])
        elif (yield from cursor.sees(formats.CLOSES)):
            raise Broken
        else:
            cursor.advance()
        if depth == 0:
            return cursor.since(start)
        if depth > MAX_NESTING:
            raise Broken(Problem("too_deep", "", f"at most {MAX_NESTING} levels of nesting", "more"))
        char = yield from cursor.skip(_FLAT)
    raise Broken(CUT_OFF)


def _pass_over(cursor: Cursor, opener: str) -> Reading[None]:
    body, end = _ending(opener)
    while char := (yield from cursor.skip(body)):
        if char == "\\":
            yield from cursor.take(_ESCAPE)
        elif (yield from cursor.take(end)):
            return
        else:
            cursor.advance()
    raise Broken(CUT_OFF)


@cache
def _ending(opener: str) -> tuple[re.Pattern[str], Token]:
    end = _COMMENT_ENDS.get(opener, opener)
    first = re.escape(end[0])
    body = rf"(?:[^{first}\\]++|\\.)++" if opener[0] in "\"'" else f"[^{first}]+"
    return re.compile(body, re.DOTALL), Token(re.escape(end))


def from_braces(text: str) -> str:
    """JSON as it was written, but with plain quotes for Gemma's."""
    if not any(quote in text for quote in formats.QUOTE_TOKENS):
        return text
    return _GEMMA_PART.sub(lambda part: quoted(part[2]) if part[1] else part[0], text)


def from_tags(cursor: Cursor, toolbox: Toolbox, name: str) -> Reading[str]:
    """The arguments of `name`, where each stands unquoted between tags. A closing marker must follow them."""
    tool = toolbox.resolve(name)
    declared = tool.schema.get("properties", ()) if tool and isinstance(tool.schema, dict) else ()
    members = []
    while tag := (yield from cursor.take(formats.PARAMETER)):
        style = formats.PARAMETERS[str(tag.lastgroup)]
        _, key, *is_string = map(str.strip, formats.captured(tag))
        text = yield from _tagged_value(cursor, style, declared)
        if style.framed:
            newline = "\r\n" if text.startswith("\r\n") else "\n"
            text = text.removeprefix(newline).removesuffix(newline)
        if tool and is_string != ["true"]:
            value = _typed(text, toolbox, tool.name, key, may_be_text=not is_string)
        else:
            value = quoted(text)
        members.append(f"{quoted(key)}: {value}")
        yield from cursor.skip(BLANK)
    return f"{{{', '.join(members)}}}"


def _tagged_value(cursor: Cursor, style: formats.Parameter, declared: jsontext.Json) -> Reading[str]:
    """Reads up to the closing tag that is this value's own, and is followed by another value or the call's end.

    Tags inside the value must pair up. Otherwise a forgotten closing tag would make two arguments into one.
    """
    start, depth = cursor.position, 0
    while (yield from cursor.skip(_UP_TO_TAG)):
        end = cursor.position
        if tag := (yield from cursor.take(formats.PARAMETER_END)):
            if depth == 0 and re.match(style.closes, tag[0]) and (yield from cursor.sees(_AFTER_VALUE)):
                return cursor.since(start)[: end - start]
            depth = max(depth - 1, 0)
        elif tag := (yield from cursor.sees(formats.PARAMETER)):
            in_prose = cursor.since(max(start, end - 32)).rstrip(" \t")[-1:] not in "\n>"
            depth += not in_prose or formats.captured(tag)[1] in declared
            cursor.advance()
        else:
            cursor.advance()
    raise Broken(CUT_OFF)


def _typed(text: str, toolbox: Toolbox, tool: str, key: str, may_be_text: bool) -> str:
    """Unquoted `text` as JSON: a string where the schema wants one, and otherwise the value that it spells."""
    takes_text = may_be_text and toolbox.takes_text(tool, key)
    if takes_text:
        return quoted(text)
    bare = text.strip()
    bare = {"True": "true", "False": "false", "None": "null"}.get(bare, bare) if takes_text is False else bare
    values = _strict_json(bare)
    if takes_text is False:
        return bare if values else quoted(bare)
    # A string fits too, so it is kept unless the other reading fits and loses nothing, as 2.1 would of 2.10.
    if not values or isinstance(values[0], str) or re.fullmatch(r"-?\d+(?:\.\d*0|[\d.]*[eE].*)", bare):
        return quoted(text)
    paths = (f"{problem.path}." for problem in toolbox.validate(tool, {key: values[0]}))
    return quoted(text) if any(path.startswith((f"{key}.", f"{key}[")) for path in paths) else bare


def _strict_json(text: str) -> list[jsontext.Json]:
    """The one value that `text` is, or none."""
    try:
        reading = read_json(text)
    except Unreadable:
        return []
    return [] if reading.repairs or len(reading.values) > 1 else reading.values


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
