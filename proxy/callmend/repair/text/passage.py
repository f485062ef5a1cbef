"""Reads one passage of call syntax: its calls, and the markers, fences and stray tokens around them."""

import re
from dataclasses import replace
from itertools import pairwise

from callmend.core.calls import Call
from callmend.repair.text import formats
from callmend.repair.text.cursor import Cursor, Reading, Token
from callmend.repair.text.items import Items, NotACall
from callmend.repair.text.notations import BLANK, CUT_OFF, MALFORMED, Broken
from callmend.repair.toolbox import Toolbox

_LONGEST_LINE = 200

_MARKUP = Token(formats.PASSAGE.source, formats.CLOSES.source)
_MENTION = Token(r" {1,4}\w|[,.:;]")
_AFTER_A_QUOTATION = Token(r"[\"'`”’)]| {1,4}[a-z]", rf"\s{{0,16}}(?:{formats.REASONING_END.source})")
_UNFINISHED_TOKEN = Token(r"<[^\s>]{0,40}|\[[A-Z_]{1,10}")
_SURPLUS_CLOSERS = Token(r"[\]}]{1,16}")
_DEBRIS = re.compile(r"[\s\]}),:`]+")
_LAST_WORD = Token(r"[\"']\w{0,32}[\"']?")
_UP_TO_CLOSER = re.compile(r"(?:[^<`\[\n]++|\[(?=[^/]))+")


class Passage:
    """One attempt to read calls at the cursor.

    With `alone` a broken call counts only if the reply ends with it. With `bare` they need no markers.
    """

    def __init__(self, cursor: Cursor, toolbox: Toolbox, *, alone: bool, bare: bool = False) -> None:
        self.items = Items(cursor, toolbox)
        self.said_before = ""  # words for the user that stood in the markup, before its first call
        self.said_after = ""
        self.has_aside = False
        self.followed = False  # by more text
        self.sentence_goes_on = False  # or reasoning, or a quotation
        self._cursor = cursor
        self._alone = alone
        self._bare = bare
        self._start = self._end = cursor.position
        self._mention = False  # the opening marker reads as a word of a sentence

    def read(self) -> Reading[list[Call]]:
        """The calls, with the cursor after their markup. If there are none, what has been read is text."""
        cursor = self._cursor
        items = self.items
        try:
            while (yield from self._step_or_recover()):
                pass
        except NotACall:
            if not items.begun:
                cursor.rewind(self._end)
            return []
        if (yield from cursor.peek()):
            cursor.rewind(self._end)
            self.followed = True
            self.sentence_goes_on = yield from self._is_quoted()
        if not items.found:
            return []
        markup = cursor.since(self._start)
        cuts = [0, *(end - self._start for _, end in items.found[:-1]), len(markup)]
        return [
            replace(call, written=markup[start:end] or call.name)
            for (call, _), (start, end) in zip(items.found, pairwise(cuts), strict=True)
        ]

    def _is_quoted(self) -> Reading[bool]:
        """Whether a sentence, or reasoning, goes on around the passage."""
        ends_a_clause = self._cursor.before != "\n" and (yield from self._cursor.peek()) in (".", ",")
        return ends_a_clause or bool((yield from self._cursor.sees(_AFTER_A_QUOTATION)))

    def _step_or_recover(self) -> Reading[bool]:
        fenced = self.items.fenced
        try:
            if not (yield from self._step()):
                return False
        except Broken as broken:
            closed = yield from (self._pass_debris() if self._alone else self._pass_to_closer())
            was_cut_off = broken.problem is MALFORMED and not closed
            self.items.add("", CUT_OFF if was_cut_off else broken.problem)
            self.items.format = None
        # A fence that turns out to hold no call is read again as prose.
        if fenced or not (self.items.fenced and self.items.expecting):
            self._end = self._cursor.position
        return True

    def _step(self) -> Reading[bool]:
        """Reads one marker or call. False where the passage is over."""
        cursor = self._cursor
        items = self.items
        char = yield from cursor.skip(BLANK)
        if not char:
            if items.expecting:
                raise Broken(CUT_OFF)
            return False
        if char != "{" and (yield from self._markup()):
            return True
        if not (items.format or self._bare):
            return False
        if char in ",;" and items.found:
            cursor.advance()
            items.expecting = char == ","
        elif items.expecting or items.format is None or items.format.always_closed or char in "[{\"':":
            yield from items.read()
            yield from cursor.take(_SURPLUS_CLOSERS)
        else:
            return (yield from items.read_another())
        return True

    def _markup(self) -> Reading[bool]:
        cursor = self._cursor
        items = self.items
        if aside := (yield from cursor.take(formats.ASIDE)):
            yield from self._aside(spoken=aside.lastgroup == "spoken")
        elif opener := (yield from cursor.take(formats.OPENS)):
            self._end = cursor.position
            items.open(formats.FORMATS[str(opener.lastgroup)], "".join(formats.captured(opener)[1:]))
            self._mention = bool((yield from cursor.sees(_MENTION)))
            if items.name:
                yield from items.read_arguments()
        elif (yield from cursor.sees(self._closer)):
            if items.expecting:
                raise Broken
            yield from cursor.take(self._closer)
            items.format = None
        elif (yield from self._take_invented_closer()):
            pass
        elif (self._bare or items.expecting or items.fenced) and (yield from cursor.take(formats.FENCE)):
            items.fenced = not items.fenced
        elif not (yield from cursor.take(formats.STRAY)):
            if items.found and (yield from self._ends_in_a_token()):
                raise Broken(CUT_OFF)
            return False
        return True

    def _take_invented_closer(self) -> Reading[bool]:
        """A value's closing tag is none: it shows that the call was ended early, by markup inside that value."""
        if not self.items.found or self.items.expecting or (yield from self._cursor.sees(formats.PARAMETER_END)):
            return False
        return bool((yield from self._cursor.take(formats.INVENTED_CLOSER)))

    def _aside(self, spoken: bool) -> Reading[None]:
        self.has_aside = True
        start = self._cursor.position
        yield from self._seek(formats.ASIDE_END)
        if not spoken:
            yield from self._cursor.take(formats.THOUGHT_END)
        elif self.items.found:
            self.said_after += self._cursor.since(start)
        else:
            self.said_before += self._cursor.since(start)

    @property
    def _closer(self) -> Token:
        return formats.FENCE if self.items.format and self.items.format.closes == "```" else formats.CLOSES

    def _ends_in_a_token(self) -> Reading[bool]:
        start = self._cursor.position
        word = yield from self._cursor.take(_UNFINISHED_TOKEN)
        if word and _MARKUP.needs_more(word[0]) and not (yield from self._cursor.peek()):
            self.items.name = ""
            return True
        self._cursor.rewind(start)
        return False

    def _pass_debris(self) -> Reading[bool]:
        """A broken call that may only be quoted counts if it names a tool and the reply ends with it."""
        cursor = self._cursor
        closed = False
        if not (self.items.found or (self.items.begun and self.items.offered(self.items.name))):
            raise NotACall
        yield from cursor.take(_LAST_WORD)
        while (yield from cursor.skip(_DEBRIS)):
            if not (closed := bool((yield from cursor.take(formats.CLOSES)))):
                raise NotACall
        return closed

    def _pass_to_closer(self) -> Reading[bool]:
        """Passes over the rest of a broken call. A marker that a sentence merely mentions is not closed on its line."""
        mention = self._mention and not (self.items.begun or self.items.found)
        closed = yield from self._seek(self._closer, within_line=mention)
        if mention and not closed:
            raise NotACall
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
