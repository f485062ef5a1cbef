"""Reads arguments that stand unquoted between tags. The schema gives each value its type."""

import re
from collections.abc import Collection

from callmend.core.calls import MAX_NESTING, Problem
from callmend.jsontext import Json
from callmend.repair.arguments import Checker
from callmend.repair.syntax import PYTHON_CONSTANTS, Unreadable, read_json
from callmend.repair.text import formats
from callmend.repair.text.cursor import Cursor, Reading, Token
from callmend.repair.text.notations import BLANK, CUT_OFF, TOO_DEEP, Broken, json_object, pass_over, quoted
from callmend.repair.text.slips import has_slipped_tag
from callmend.schema.values import Path

_UNPAIRED = Problem("malformed_call", "", "one opening and one closing tag for each argument", "a tag without its pair")

_UP_TO_TAG = re.compile(r"(?:[^<]++|<(?=/?[a-z0-9]{1,4}[ >]))+")  # short tags, as in HTML, are no family's
_UP_TO_BRACKET = re.compile(r"[^\]]+")
_AFTER_VALUE = Token(rf"\s{{0,64}}(?:{formats.PARAMETER.source}|{formats.CLOSES.source})")
_CALL_END = Token(r"(?:</function>(?:\s{0,4}</tool_call>)?|</tool_call>)\s{0,4}(?:\Z|<tool_call>|<function=)")
_CDATA = Token(r"\s{0,16}<!\[CDATA\[")
_MENTION_END = Token(r"[\"'`]| \w")
_ONE_LINE = re.compile(r"(?:\r?\n)?[^\n<]*[^\s<](?P<line_end>\r?\n)?")
_LOSES_DIGITS = re.compile(r"-?\d+(?:\.\d*0|[\d.]*[eE].*)")  # as a number, 2.10 is 2.1


class TaggedArguments:
    """The arguments of one call. `framed` says that its family puts each value on lines of its own."""

    def __init__(self, cursor: Cursor, checker: Checker | None, framed: bool) -> None:
        self._cursor = cursor
        self._checker = checker
        self._framed = framed
        self._declared: Collection[str] = checker.contract.declared if checker else ()
        self._given: set[str] = set()

    def read(self) -> Reading[str]:
        """The arguments as JSON. A closing marker must follow them, or more might have."""
        members = (yield from self._elements(())) or (yield from self._parameters())
        if not (yield from self._cursor.sees(formats.CLOSES)):
            raise Broken
        return json_object(members)

    def _parameters(self) -> Reading[list[tuple[str, str]]]:
        cursor = self._cursor
        members = []
        while tag := (yield from cursor.take(formats.UNOPENED_PARAMETER)):
            key = tag[1].strip()
            self._given.add(key)
            members.append((key, self._typed(tag[2], (key,))))
            yield from cursor.skip(BLANK)
        while tag := (yield from cursor.take(formats.PARAMETER)):
            style = formats.PARAMETERS[str(tag.lastgroup)]
            _, key, *stated_type = map(str.strip, formats.captured(tag))
            if "<" in key and key not in self._declared:
                raise Broken
            self._given.add(key)
            text = yield from self._value(style, key)
            members.append((key, self._typed(text, (key,), "".join(stated_type))))
            yield from cursor.skip(BLANK)
        return members

    def _value(self, style: formats.Parameter, key: str) -> Reading[str]:
        cursor = self._cursor
        if style.cdata and (yield from cursor.take(_CDATA)):
            start = cursor.position
            yield from pass_over(cursor, "<![CDATA[")
            text = cursor.since(start).removesuffix("]]>")
            yield from cursor.skip(BLANK)
            if not (yield from cursor.take(style.closer)):
                raise Broken
            return text
        text = (yield from self._unclosed_line(style)) or (yield from self._up_to_closer(style))
        if "<" in text and has_slipped_tag(text, key, [name for name in self._declared if name not in self._given]):
            raise Broken(_UNPAIRED)
        if style.framed or self._framed:
            newline = "\r\n" if text.startswith("\r\n") else "\n"
            return text.removeprefix(newline).removesuffix(newline)
        return text

    def _unclosed_line(self, style: formats.Parameter) -> Reading[str | None]:
        """A value of one line that lacks its closing tag, where another argument opens next or the call ends.

        If that next tag was part of the value after all, a closing tag is left over, and the call is refused.
        """
        if not style.may_be_unclosed:
            return None
        cursor = self._cursor
        start = cursor.position
        yield from cursor.skip(_UP_TO_TAG)
        following = yield from cursor.sees(style.opener)
        is_argument = following and following[1] in self._declared and following[1] not in self._given
        if is_argument or (yield from cursor.sees(_CALL_END)):
            line = _ONE_LINE.fullmatch(cursor.since(start))
            if line and not style.framed:
                return line[0].rstrip("\r\n")
            if line and line["line_end"]:
                return line[0]
        cursor.rewind(start)
        return None

    def _up_to_closer(self, style: formats.Parameter) -> Reading[str]:
        """Reads up to the closing tag that is this value's own, and is followed by another value or the call's end.

        Tags inside the value must pair up, unless a sentence or a quotation only mentions them. Otherwise one
        forgotten or misspelt tag would make two arguments into one.
        """
        cursor = self._cursor
        start = cursor.position
        opened = 0
        mentioned = 0
        while (yield from cursor.skip(_UP_TO_TAG)):
            end = cursor.position
            tag = yield from cursor.sees(style.any_tag)
            if tag is None:
                cursor.advance()
                continue
            before = cursor.since(max(start, end - 32))
            if not (yield from cursor.take(style.closer)):
                if self._is_mention(tag[0], before):
                    mentioned += 1
                else:
                    opened += 1
                cursor.advance()
            elif opened:
                opened -= 1
            elif (yield from cursor.sees(_AFTER_VALUE)):
                return cursor.since(start)[: end - start]
            elif mentioned:
                mentioned -= 1
            elif not ((after := (yield from cursor.sees(_MENTION_END))) and before.endswith(after[0][0])):
                raise Broken(_UNPAIRED)
        raise Broken(CUT_OFF)

    def _is_mention(self, opener: str, before: str) -> bool:
        in_prose = before.rstrip(" \t")[-1:] not in "\n>"
        return in_prose and not any(word in self._declared for word in re.findall(r"[\w.-]+", opener)[1:])

    def _elements(self, path: Path) -> Reading[list[tuple[str, str]]]:
        """Reads elements that are named after their keys, and nest. A special token starts each of their tags."""
        cursor = self._cursor
        if len(path) > MAX_NESTING:
            raise Broken(TOO_DEEP)
        members: list[tuple[str, str]] = []
        while tag := (yield from cursor.take(formats.ELEMENT)):
            key = tag[1]
            step = len(members) if self._is_item(key, path) else key
            value = yield from self._element((*path, step))
            closer = yield from cursor.take(formats.ELEMENT_END)
            if not closer or closer[1] != key:
                raise Broken
            members.append((key, value))
            yield from cursor.skip(BLANK)
        return members

    def _element(self, path: Path) -> Reading[str]:
        cursor = self._cursor
        start = cursor.position
        while (yield from cursor.skip(_UP_TO_BRACKET)) and not (yield from cursor.sees(formats.ELEMENT_TOKEN)):
            cursor.advance()
        text = cursor.since(start)
        types = self._types(path)
        if text.strip():
            return self._typed(text, path)
        members = yield from self._elements(path)
        if not members and ("string" in types or not types & {"array", "object"}):
            return quoted(text)
        if "array" in types and all(self._is_item(key, path) for key, _ in members):
            return f"[{', '.join(value for _, value in members)}]"
        return json_object(members)

    def _is_item(self, key: str, path: Path) -> bool:
        return key == "item" and bool(path) and "array" in self._types(path)

    def _types(self, path: Path) -> frozenset[str]:
        return self._checker.types(path) if self._checker else frozenset()

    def _typed(self, text: str, path: Path, stated_type: str = "") -> str:
        """Unquoted `text` as JSON: a string where the schema wants one, and otherwise the value that it spells."""
        types = self._types(path)
        if self._checker is None or stated_type in formats.STRING_TYPES or (types == {"string"} and not stated_type):
            return quoted(text)
        bare = text.strip()
        if stated_type or (types and "string" not in types):
            bare = PYTHON_CONSTANTS.get(bare, bare)
            return bare if _strict_json(bare) else quoted(bare)
        # A string fits too, so it is kept unless the other reading fits and loses nothing.
        values = _strict_json(bare)
        if not values or isinstance(values[0], str) or _LOSES_DIGITS.fullmatch(bare):
            return quoted(text)
        return bare if self._checker.fits(path, values[0]) else quoted(text)


def _strict_json(text: str) -> list[Json]:
    """The one value that `text` is, or none."""
    try:
        reading = read_json(text)
    except Unreadable:
        return []
    return [] if reading.repairs or len(reading.values) > 1 else reading.values
