"""Reads the calls themselves: a JSON object, a name before its arguments, or a list of either."""

import re
from dataclasses import replace
from functools import lru_cache

from callmend.core.calls import Call, Problem, Repair
from callmend.repair.rules import decode
from callmend.repair.text import formats, lookalikes
from callmend.repair.text.cursor import Cursor, Reading, Token
from callmend.repair.text.notations import BLANK, Broken, attributes, enclosed, free_text, from_braces
from callmend.repair.text.python import from_python
from callmend.repair.text.tags import TaggedArguments
from callmend.repair.toolbox import Toolbox

FOUND_IN_TEXT = (Repair("text_call"),)

_BUILTIN = Problem("builtin_in_text", "", "a real call to this tool", "one written as text")
_TWO_NAMES = Problem("malformed_call", "", "the same tool in the call's header and in its body", "two different ones")
_BESIDE_ARGUMENTS = Problem("malformed_call", "", "every argument inside the arguments", "one beside them")
_MAX_WRAPPERS = 6

_KEY = Token(r"[\"']?([\w.\-]{1,128})[\"']?\s{0,16}:")
_SCALAR = Token(r'"((?:[^"\\\n]|\\.){0,200})"', r"'([^'\n]{0,200})'", r"\d{1,20}|null|None")
_NULL = Token("null|None")
_CLOSE_PARENTHESIS = Token(r"\s{0,16}\)")
_PROSE_IN_PARENTHESES = Token(r"\(\s{0,16}[^\W\d]\w{0,128}(?:[,)]| [^\s=])")
_TAGGED_ARGUMENTS = Token(
    formats.PARAMETER.source, formats.UNOPENED_PARAMETER.source, formats.ELEMENT.source, formats.CLOSES.source
)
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
        self._cursor = cursor
        self._toolbox = toolbox
        self._framed = False  # some marker has said that values stand on lines of their own
        self._addressed = ""  # the tool that a header has named, before the call names it again
        self._has_token = False  # a call without markers has kept some token of its family

    def open(self, opened: formats.Format, name: str) -> None:
        """Takes an opening marker, and the name of a tool if the marker holds one."""
        self.format = opened
        self.expecting = True
        self._framed |= opened.framed
        if opened.is_header:
            self._addressed = name
            self.name = ""
        else:
            self.name = name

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
        if comma:
            cursor.advance()
        if (yield from cursor.skip(BLANK)) == closer:
            cursor.advance()
            return False
        if not comma:
            raise Broken
        return True

    def _envelope(self, depth: int) -> Reading[None]:
        """Reads a JSON object that is a call, or wraps some. The first key that no call has ends the attempt."""
        parts: dict[str, str] = {}
        self.name = ""
        count = len(self.found)
        while True:
            part, text = yield from self._member(depth)
            if part in parts and part in ("name", "arguments"):
                raise Broken
            parts[part] = text
            if not (yield from self._goes_on("}")):
                break
        own_keys = parts.keys() & formats.IGNORED_KEYS
        if len(self.found) > count:
            if parts.keys() & {"name", "arguments"}:
                raise Broken
        elif "name" in parts and "arguments" in parts:
            self._refuse_definition(parts["arguments"])
            self.add(parts["arguments"])
        elif "name" in parts and self.format and not own_keys:
            self.add("{}")
        else:
            raise Broken if self.format or self.found else NotACall
        call, end = self.found[-1]
        if any(self._may_be_argument(key, parts[key], call) for key in own_keys):
            self.found[-1] = replace(call, problem=call.problem or _BESIDE_ARGUMENTS), end

    def _may_be_argument(self, key: str, value: str, call: Call) -> bool:
        """Whether a key of the envelope, such as `id`, could be an argument that the call lacks."""
        checker = self._toolbox.checker(call.name)
        if not (checker and checker.meant(key)) or formats.ENVELOPE_VALUE.fullmatch(value):
            return False
        arguments = decode(call.arguments)
        return not (isinstance(arguments, dict) and checker.meant(key) in map(checker.meant, arguments))

    def _refuse_definition(self, arguments: str) -> None:
        checker = self._toolbox.checker(self.name)
        if checker and not self.found and lookalikes.is_definition(arguments, checker):
            raise NotACall

    def _add_under_name(self, arguments: str) -> None:
        """For braces that follow a bare name. Without markers, they may be an answer under that heading."""
        self._refuse_definition(arguments)
        checker = self._toolbox.checker(self.name)
        if checker and not (self.format or self.found) and lookalikes.is_answer(arguments, checker):
            raise NotACall
        self.add(arguments)

    def _member(self, depth: int) -> Reading[tuple[str, str]]:
        """Reads a key and its value. Returns which part of a call that is, if any, and the text of the value."""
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
            self._set_name("".join(formats.captured(name)).replace('\\"', '"'))
            return "name", ""
        elif key in formats.IGNORED_KEYS and (value := (yield from cursor.take(_SCALAR))):
            if value[0][1:-1] != "function":
                return key, value[0].strip("\"'")
        elif char == "{" and not self.name:
            self._set_name(key)
            self._add_under_name(from_braces((yield from enclosed(cursor))))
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
            self._has_token = bool((yield from cursor.take(formats.BARE_LABEL)))
            name = yield from self._bare_name()
        if not name:
            raise Broken if self.format or self.found else NotACall
        self._set_name(name.removesuffix(".call"))
        yield from self.read_arguments()
        if printed and not (yield from cursor.take(_CLOSE_PARENTHESIS)):
            raise Broken

    def _bare_name(self) -> Reading[str]:
        """Reads a word for as long as it could become a tool's name, so that prose is let go at once."""
        names = _spellings(tuple(self._toolbox.tools))
        word = ""
        while len(word) < 128 and _NAME_CHARACTER.match(char := (yield from self._cursor.peek())):
            word += char
            if f"\n{_fold(word)}" not in names and f"\n{_fold(word.rpartition('.')[2])}" not in names:
                return ""
            self._cursor.advance()
        return word

    def read_arguments(self) -> Reading[None]:
        """Reads what follows a tool's name."""
        cursor = self._cursor
        if self.format and self.format.has_attributes:
            self.begun = True
            self.add((yield from attributes(cursor)))
            return
        if (yield from cursor.peek()) == "(":
            yield from self._python_arguments()
            return
        if (yield from cursor.take(formats.ARGUMENTS)):
            self._has_token = True
        char = yield from cursor.skip(BLANK)
        if char == "`" and (yield from cursor.take(formats.FENCE)):
            self.fenced = True
            char = yield from cursor.skip(BLANK)
        if char == "{":
            self.begun = True
            arguments = from_braces((yield from enclosed(cursor)))
            if self._has_token:
                self.add(arguments)
            else:
                self._add_under_name(arguments)
        elif not (self.format or self.expecting):
            raise NotACall
        elif (yield from cursor.sees(_TAGGED_ARGUMENTS)):
            self.begun = True
            tagged = TaggedArguments(cursor, self._toolbox.checker(self.name), self._framed)
            self.add((yield from tagged.read()))
        else:
            raise Broken

    def _python_arguments(self) -> Reading[None]:
        if not self.format and (yield from self._cursor.sees(_PROSE_IN_PARENTHESES)):
            raise NotACall
        self.begun = True
        text = yield from enclosed(self._cursor)
        try:
            self.add(from_python(text, self._toolbox.checker(self.name)))
        except Broken as broken:
            self.add(text, broken.problem)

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
        elif tool and self._addressed and self._toolbox.resolve(self._addressed) not in (tool, None):
            call = replace(call, problem=_TWO_NAMES)
        elif tool and tool.kind == "text" and (text := free_text(arguments)) is not None:
            call = replace(call, arguments=text, free_text=True)
        self.found.append((call, self._cursor.position))
        self.expecting = False
        self._addressed = ""


@lru_cache(maxsize=64)
def _spellings(names: tuple[str, ...]) -> str:
    """Each way for a call to begin, on a line of its own."""
    starts = (*names, *formats.NAMESPACES, *(name.rpartition(".")[2] for name in names))
    return "".join(f"\n{_fold(start)}" for start in starts)


def _fold(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(".", "")
