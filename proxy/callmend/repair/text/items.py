"""Reads the calls themselves: a JSON object, a name before its arguments, or a list of either."""

import re
from dataclasses import replace
from functools import lru_cache

from callmend.core.calls import Call, Problem, Repair
from callmend.repair.text import formats
from callmend.repair.text.cursor import Cursor, Reading, Token
from callmend.repair.text.notations import BLANK, Broken, enclosed, free_text, from_braces, from_tags
from callmend.repair.text.python import from_python
from callmend.repair.toolbox import Toolbox

FOUND_IN_TEXT = (Repair("text_call"),)

_BUILTIN = Problem("builtin_in_text", "", "a real call to this tool", "one written as text")
_MAX_WRAPPERS = 6

_KEY = Token(r"[\"']?([\w.\-]{1,128})[\"']?\s{0,16}:")
_SCALAR = Token(r'"([^"\n]{0,200})"', r"'([^'\n]{0,200})'", r"\d{1,20}|null|None")
_NULL = Token("null|None")
_CLOSE_PARENTHESIS = Token(r"\s{0,16}\)")
_PROSE_IN_PARENTHESES = Token(r"\(\s{0,16}[^\W\d]\w{0,128}(?:[,)]| [^\s=])")
_NAME_CHARACTER = re.compile(r"[\w.\-]")


class NotACall(Exception):
    """The text only looked like the start of a call."""


class Items:
    """The calls of one passage. What would be a broken call inside markers is often just text outside them."""

    def __init__(self, cursor: Cursor, toolbox: Toolbox) -> None:
        self.found: list[tuple[Call, int]] = []  # with where each ends
        self.name = ""  # the tool that was named last
        self.format: formats.Format | None = None  # whose markers are open
        self.expecting = False  # a call must come next
        self.fenced = False
        self.begun = False  # a bracket or a parameter has opened
        self.unmarked = False  # some call had no markers
        self._cursor, self._toolbox = cursor, toolbox

    def read_another(self) -> Reading[bool]:
        """After a call whose marker needs no closing: reads one more if an offered tool's name opens it."""
        start = self._cursor.position
        is_call = self.offered((yield from self._bare_name())) and (yield from self._cursor.peek()) in ("(", "{", "[")
        self._cursor.rewind(start)
        if is_call:
            yield from self.read()
        return is_call

    def read(self, depth: int = 0) -> Reading[None]:
        """Reads a call, or a list of them."""
        cursor = self._cursor
        char = yield from cursor.skip(BLANK)
        self.unmarked |= self.format is None
        if depth > _MAX_WRAPPERS:
            raise Broken
        if char not in ("[", "{"):
            yield from self._named_call()
            return
        self.begun = True
        cursor.advance()
        yield from (self._list(depth + 1) if char == "[" else self._envelope(depth + 1))

    def _list(self, depth: int) -> Reading[None]:
        yield from self.read(depth)
        while (yield from self._goes_on("]")):
            self.expecting = True
            yield from self.read(depth)

    def _goes_on(self, closer: str) -> Reading[bool]:
        """Reads the comma or the closing bracket after a member. True if another member follows."""
        cursor = self._cursor
        comma = (yield from cursor.skip(BLANK)) == ","
        cursor.advance(comma)
        if (yield from cursor.skip(BLANK)) == closer:
            cursor.advance()
            return False
        if not comma:
            raise Broken
        return True

    def _envelope(self, depth: int) -> Reading[None]:
        """Reads a JSON object that is a call, or wraps some. The first key that no call has ends the attempt."""
        parts: dict[str, str] = {}
        self.name, count = "", len(self.found)
        while True:
            part, text = yield from self._member(depth)
            if part in parts and part in ("name", "arguments"):
                raise Broken
            parts[part] = text
            if not (yield from self._goes_on("}")):
                break
        if len(self.found) > count:
            if parts.keys() & {"name", "arguments"}:
                raise Broken
        elif "name" in parts and ("arguments" in parts or (self.format and "other" not in parts)):
            self.add(parts.get("arguments", "{}"))
        else:
            raise Broken if self.format or self.found else NotACall

    def _member(self, depth: int) -> Reading[tuple[str, str]]:
        """Reads a key and its value. Returns which part of a call that is, if any, and the text of the arguments."""
        cursor = self._cursor
        yield from cursor.skip(BLANK)
        if not (found := (yield from cursor.take(_KEY))):
            raise Broken
        if (key := found[1]) not in formats.KEYS:
            self._require_tool(key)
        char = yield from cursor.skip(BLANK)
        if key in formats.WRAPPER_KEYS and char in ("[", "{"):
            yield from self.read(depth)
        elif key in formats.ARGUMENT_KEYS and char in ("[", "{", '"', "'"):
            return "arguments", from_braces((yield from enclosed(cursor)))
        elif key in formats.ARGUMENT_KEYS and (yield from cursor.take(_NULL)):
            return "arguments", "{}"
        elif key in formats.NAME_KEYS and (name := (yield from cursor.take(_SCALAR))):
            self._set_name("".join(formats.captured(name)))
            return "name", ""
        elif key in formats.IGNORED_KEYS and (value := (yield from cursor.take(_SCALAR))):
            return "" if value[0][1:-1] == "function" else "other", ""
        elif char == "{" and not self.name:
            self._set_name(key)
            arguments = from_braces((yield from enclosed(cursor)))
            if not (self.format or self.found) and self._toolbox.is_foreign(key, arguments):
                raise NotACall  # an answer in JSON, under a key that happens to name a tool
            self.add(arguments)
        elif char and (self.format is None or (key == "description" and not self.found)):
            raise NotACall  # an answer in JSON, or a tool's definition
        else:
            raise Broken
        return "", ""

    def _named_call(self) -> Reading[None]:
        cursor = self._cursor
        printed = yield from cursor.take(formats.PRINT)
        if self.format or self.found:
            label = yield from cursor.take(formats.LABEL)
            name = formats.captured(label)[0] if label else ""
        else:
            name = yield from self._bare_name()
        if not name:
            raise Broken if self.format or self.found else NotACall
        self._set_name(name.removesuffix(".call"))
        yield from self.read_arguments()
        if printed and not (yield from cursor.take(_CLOSE_PARENTHESIS)):
            raise Broken

    def _bare_name(self) -> Reading[str]:
        """Reads a word for as long as it could become a tool's name, so that prose is let go at once."""
        names, word = _spellings(tuple(self._toolbox.tools)), ""
        while len(word) < 128 and _NAME_CHARACTER.match(char := (yield from self._cursor.peek())):
            word += char
            if f"\n{_fold(word)}" not in names and f"\n{_fold(word.rpartition('.')[2])}" not in names:
                return ""
            self._cursor.advance()
        return word

    def read_arguments(self) -> Reading[None]:
        """Reads what follows a tool's name."""
        cursor = self._cursor
        if (yield from cursor.peek()) == "(":
            if not self.format and (yield from cursor.sees(_PROSE_IN_PARENTHESES)):
                raise NotACall
            self.begun = True
            text = yield from enclosed(cursor)
            try:
                self.add(from_python(text))
            except Broken as broken:
                self.add(text, broken.problem)
            return
        yield from cursor.take(formats.ARGUMENTS)
        char = yield from cursor.skip(BLANK)
        if char == "`" and (yield from cursor.take(formats.FENCE)):
            self.fenced = True
            char = yield from cursor.skip(BLANK)
        if char == "{":
            self.begun = True
            self.add(from_braces((yield from enclosed(cursor))))
        elif not (self.format or self.expecting):
            raise NotACall
        elif (yield from cursor.sees(formats.PARAMETER)) or (yield from cursor.sees(formats.CLOSES)):
            self.begun = True
            self.add((yield from from_tags(cursor, self._toolbox, self.name)))
        else:
            raise Broken

    def _set_name(self, name: str) -> None:
        self.name = name
        self._require_tool(name)

    def _require_tool(self, name: str) -> None:
        """Without markers, only an offered tool's name can open the first call."""
        if not (self.format or self.found or self.offered(name)):
            raise NotACall

    def offered(self, name: str) -> bool:
        tool = self._toolbox.resolve(name)
        return tool is not None and tool.kind != "builtin"

    def add(self, arguments: str, problem: Problem | None = None) -> None:
        call = Call(self.name, arguments, repairs=FOUND_IN_TEXT, problem=problem)
        tool = self._toolbox.resolve(self.name)
        if tool and tool.kind == "builtin":
            call = replace(call, problem=_BUILTIN)
        elif tool and tool.kind == "text" and (text := free_text(arguments)) is not None:
            call = replace(call, arguments=text, free_text=True)
        self.found.append((call, self._cursor.position))
        self.expecting = False


@lru_cache(maxsize=64)
def _spellings(names: tuple[str, ...]) -> str:
    """Each way for a call to begin, on a line of its own."""
    starts = (*names, *formats.NAMESPACES, *(name.rpartition(".")[2] for name in names))
    return "".join(f"\n{_fold(start)}" for start in starts)


def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(".", "")
