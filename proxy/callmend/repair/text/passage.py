"""Reads one passage of call syntax: calls in any notation, with the markers, fences and stray tokens around them."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise

from callmend.calls import Call, Problem, Repair
from callmend.repair.text import formats
from callmend.repair.text.cursor import Cursor, Reading, Token
from callmend.repair.text.notations import (
    BLANK,
    CUT_OFF,
    MALFORMED,
    Broken,
    enclosed,
    free_text,
    from_braces,
    from_tags,
)
from callmend.repair.text.python import from_python
from callmend.repair.toolbox import Toolbox

FOUND_IN_TEXT = (Repair("text_call"),)

_BUILTIN = Problem("builtin_in_text", "", "a real call to this tool", "one written as text")
_MAX_WRAPPERS = 6
_LONGEST_LINE = 200

_KEY = Token(r"[\"']?([\w.\-]{1,128})[\"']?\s{0,16}:")
_SCALAR = Token(r'"([^"\n]{0,200})"', r"'([^'\n]{0,200})'", r"\d{1,20}|null|None")
_NULL = Token("null|None")
_CLOSE_PARENTHESIS = Token(r"\s{0,16}\)")
_PROSE_IN_PARENTHESES = Token(r"\(\s{0,16}[^\W\d]\w{0,128}(?:[,)]| [^\s=])")
_MENTION = Token(r" {1,4}\w|[,.:;]")
_SENTENCE_GOES_ON = Token(r"[\"'`”’)]| {1,4}[a-z]")
_UNFINISHED_TOKEN = Token(r"<[^\s>]{1,40}|\[[A-Z_]{1,10}")
_NAME_CHARACTER = re.compile(r"[\w.\-]")
_SURPLUS_CLOSERS = Token(r"[\]}]{1,16}")
_DEBRIS = re.compile(r"[\s\]}),:`]+")
_LAST_WORD = Token(r"[\"']\w{0,32}[\"']?")
_UP_TO_CLOSER = re.compile(r"[^<`\n]+")


class _NotACall(Exception):
    """The text only looked like the start of a call."""


class Passage:
    """One attempt to read calls at the cursor.

    With `alone` the calls count only if the reply ends with them. With `bare` they need no markers.
    """

    def __init__(self, cursor: Cursor, toolbox: Toolbox, *, alone: bool, bare: bool = False) -> None:
        self.said = ""  # words for the user that stood among the markup
        self.unmarked = False  # some call had no markers
        self.name = ""  # the tool that was named last
        self._cursor, self._toolbox, self._alone, self._bare = cursor, toolbox, alone, bare
        self._start = self._end = cursor.position
        self._found: list[tuple[Call, int]] = []  # with where each ends
        self._format: formats.Format | None = None  # whose markers are open
        self._expecting = False  # a call must come next
        self._fenced = False
        self._mention = False  # the opening marker reads as a word of a sentence
        self._begun = False  # a bracket or a parameter has opened

    def read(self) -> Reading[list[Call]]:
        """The calls, with the cursor after their markup. If there are none, what has been read is text."""
        cursor = self._cursor
        try:
            while (yield from self._step_or_recover()):
                pass
        except _NotACall:
            if not self._begun:
                cursor.rewind(self._end)
            return []
        if (yield from cursor.peek()):
            cursor.rewind(self._end)
            if self._alone or (yield from cursor.sees(_SENTENCE_GOES_ON)):
                return []
        if not self._found:
            return []
        markup = cursor.since(self._start)
        cuts = [0, *(end - self._start for _, end in self._found[:-1]), len(markup)]
        return [
            replace(call, written=markup[start:end].strip() or call.name)
            for (call, _), (start, end) in zip(self._found, pairwise(cuts), strict=True)
        ]

    def _step_or_recover(self) -> Reading[bool]:
        fenced = self._fenced
        try:
            if not (yield from self._step()):
                return False
        except Broken as broken:
            closed = yield from (self._pass_debris() if self._alone else self._pass_to_closer())
            self._add("", broken.problem if closed or broken.problem is not MALFORMED else CUT_OFF)
            self._format = None
        if fenced or not (self._fenced and self._expecting):  # a fence that opens no call is read again as prose
            self._end = self._cursor.position
        return True

    def _step(self) -> Reading[bool]:
        """Reads one marker or call. False where the passage is over."""
        cursor = self._cursor
        char = yield from cursor.skip(BLANK)
        if not char:
            if self._expecting:
                raise Broken(CUT_OFF)
            return False
        if char in "<[`f>" and (yield from self._markup()):
            return True
        if not (self._format or self._bare):
            return False
        if char in ",;" and self._found:
            cursor.advance()
            self._expecting = char == ","
        elif self._expecting or self._format is None or self._format.always_closed or char in "[{\"':":
            yield from self._item(0)
            yield from cursor.take(_SURPLUS_CLOSERS)
        else:
            return (yield from self._another_call())
        return True

    def _markup(self) -> Reading[bool]:
        cursor = self._cursor
        if opener := (yield from cursor.take(formats.OPENS)):
            self._format, self._expecting = formats.FORMATS[str(opener.lastgroup)], True
            self._end, self.name = cursor.position, "".join(formats.captured(opener)[1:])
            self._mention = bool((yield from cursor.sees(_MENTION)))
            if self.name:
                yield from self._arguments()
        elif (yield from cursor.sees(self._closer)):
            if self._expecting:
                raise Broken
            yield from cursor.take(self._closer)
            self._format = None
        elif aside := (yield from cursor.take(formats.ASIDE)):
            start = cursor.position
            yield from self._seek(formats.ASIDE_END)
            self.said += cursor.since(start) if aside[1] == "commentary" else ""
        elif (self._bare or self._expecting or self._fenced) and (yield from cursor.take(formats.FENCE)):
            self._fenced = not self._fenced
        elif not (yield from cursor.take(formats.STRAY)):
            if self._found and (yield from self._ends_in_a_token()):
                raise Broken(CUT_OFF)
            return False
        return True

    @property
    def _closer(self) -> Token:
        return formats.FENCE if self._format and self._format.closes == "```" else formats.CLOSES

    def _ends_in_a_token(self) -> Reading[bool]:
        start = self._cursor.position
        if (yield from self._cursor.take(_UNFINISHED_TOKEN)) and not (yield from self._cursor.peek()):
            self.name = ""
            return True
        self._cursor.rewind(start)
        return False

    def _another_call(self) -> Reading[bool]:
        """After a call whose marker needs no closing: reads one more if an offered tool's name opens it."""
        start = self._cursor.position
        is_call = self._offered((yield from self._bare_name())) and (yield from self._cursor.peek()) in ("(", "{", "[")
        self._cursor.rewind(start)
        if is_call:
            yield from self._item(0)
        return is_call

    def _item(self, depth: int) -> Reading[None]:
        """Reads a call, or a list of them."""
        cursor = self._cursor
        char = yield from cursor.skip(BLANK)
        self.unmarked |= self._format is None
        if depth > _MAX_WRAPPERS:
            raise Broken
        if char not in ("[", "{"):
            yield from self._named_call()
            return
        self._begun = True
        cursor.advance()
        yield from (self._list(depth + 1) if char == "[" else self._envelope(depth + 1))

    def _list(self, depth: int) -> Reading[None]:
        yield from self._item(depth)
        while (yield from self._goes_on("]")):
            self._expecting = True
            yield from self._item(depth)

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
        self.name, count = "", len(self._found)
        while True:
            part, text = yield from self._member(depth)
            if part in parts and part in ("name", "arguments"):
                raise Broken
            parts[part] = text
            if not (yield from self._goes_on("}")):
                break
        if len(self._found) > count:
            if parts.keys() & {"name", "arguments"}:
                raise Broken
        elif "name" in parts and ("arguments" in parts or (self._format and "other" not in parts)):
            self._add(parts.get("arguments", "{}"))
        else:
            raise Broken if self._format or self._found else _NotACall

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
            yield from self._item(depth)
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
            self._add(from_braces((yield from enclosed(cursor))))
        elif char and (self._format is None or (key == "description" and not self._found)):
            raise _NotACall  # an answer in JSON, or a tool's definition
        else:
            raise Broken
        return "", ""

    def _named_call(self) -> Reading[None]:
        cursor = self._cursor
        printed = yield from cursor.take(formats.PRINT)
        if self._format or self._found:
            label = yield from cursor.take(formats.LABEL)
            name = formats.captured(label)[0] if label else ""
        else:
            name = yield from self._bare_name()
        if not name:
            raise Broken if self._format or self._found else _NotACall
        self._set_name(name.removesuffix(".call"))
        yield from self._arguments()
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

    def _arguments(self) -> Reading[None]:
        """Reads what follows a tool's name."""
        cursor = self._cursor
        if (yield from cursor.peek()) == "(":
            if not self._format and (yield from cursor.sees(_PROSE_IN_PARENTHESES)):
                raise _NotACall
            self._begun = True
            text = yield from enclosed(cursor)
            try:
                self._add(from_python(text))
            except Broken as broken:
                self._add(text, broken.problem)
            return
        char = yield from cursor.skip(BLANK)
        if char == "`" and (yield from cursor.take(formats.FENCE)):
            self._fenced = True
            char = yield from cursor.skip(BLANK)
        if char == "{":
            self._begun = True
            self._add(from_braces((yield from enclosed(cursor))))
        elif not (self._format or self._expecting):
            raise _NotACall
        elif (yield from cursor.sees(formats.PARAMETER)) or (yield from cursor.sees(formats.CLOSES)):
            self._begun = True
            self._add((yield from from_tags(cursor, self._toolbox, self.name)))
        else:
            raise Broken

    def _set_name(self, name: str) -> None:
        self.name = name
        self._require_tool(name)

    def _require_tool(self, name: str) -> None:
        """Without markers, only an offered tool's name can open the first call."""
        if not (self._format or self._found or self._offered(name)):
            raise _NotACall

    def _offered(self, name: str) -> bool:
        tool = self._toolbox.resolve(name)
        return tool is not None and tool.kind != "builtin"

    def _add(self, arguments: str, problem: Problem | None = None) -> None:
        call = Call(self.name, arguments, repairs=FOUND_IN_TEXT, problem=problem)
        tool = self._toolbox.resolve(self.name)
        if tool and tool.kind == "builtin":
            call = replace(call, problem=_BUILTIN)
        elif tool and tool.kind == "text" and (text := free_text(arguments)) is not None:
            call = replace(call, arguments=text, free_text=True)
        self._found.append((call, self._cursor.position))
        self._expecting = False

    def _pass_debris(self) -> Reading[bool]:
        """A broken call that may only be quoted counts if it names a tool and the reply ends with it."""
        cursor, closed = self._cursor, False
        if not (self._found or (self._begun and self._offered(self.name))):
            raise _NotACall
        yield from cursor.take(_LAST_WORD)
        while (yield from cursor.skip(_DEBRIS)):
            if not (closed := bool((yield from cursor.take(formats.CLOSES)))):
                raise _NotACall
        return closed

    def _pass_to_closer(self) -> Reading[bool]:
        """Passes over the rest of a broken call. A marker that a sentence merely mentions is not closed on its line."""
        mention = self._mention and not (self._begun or self._found)
        closed = yield from self._seek(self._closer, within_line=mention)
        if mention and not closed:
            raise _NotACall
        return bool(closed and (yield from self._cursor.take(self._closer)))

    def _seek(self, token: Token, within_line: bool = False) -> Reading[bool]:
        start = self._cursor.position
        while char := (yield from self._cursor.skip(_UP_TO_CLOSER)):
            if within_line and (char == "\n" or self._cursor.position - start > _LONGEST_LINE):
                break
            if (yield from self._cursor.sees(token)):
                return True
            self._cursor.advance()
        return False


@lru_cache(maxsize=64)
def _spellings(names: tuple[str, ...]) -> str:
    """Each way for a call to begin, on a line of its own."""
    starts = (*names, *formats.NAMESPACES, *(name.rpartition(".")[2] for name in names))
    return "".join(f"\n{_fold(start)}" for start in starts)


def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(".", "")
