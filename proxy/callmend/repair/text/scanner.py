"""Lets a reply's prose through, keeps track of what in it is quoted, and takes out the calls."""

import re

from callmend.core.calls import MAX_ARGUMENT_BYTES, Call, Problem
from callmend.repair.text import formats, leads
from callmend.repair.text.cursor import Cursor, Reading, Token, TooLong
from callmend.repair.text.findings import Findings, Markup
from callmend.repair.text.items import FOUND_IN_TEXT
from callmend.repair.text.notations import BLANK, MALFORMED
from callmend.repair.text.passage import Passage
from callmend.repair.toolbox import Toolbox

_TOO_LONG = Problem("too_large", "", f"a call of at most {MAX_ARGUMENT_BYTES} bytes", "a longer one")
_PIECE = 256 * 1024  # a search holds the GIL, so one over a long line would stall every other request
_SENTENCE_ENDS = "\n.!?…。！？"

_MARKER_START = re.compile(formats.MARKER_START)
_NOTABLE = re.compile(rf'\n|"|{formats.MARKER_START}')
_NOTABLE_INLINE = re.compile(r'[\n"`<\\]')
_NOT_BLANK = re.compile(r"[^ \t\r]")
_LINE_END = re.compile(r"\n")
_FENCE_OR_LINE_END = {mark: re.compile(rf"[{mark}\n]") for mark in "`~"}
_FENCE_MARK = {mark: re.compile(mark) for mark in "`~"}
_OTHER_THAN = {mark: re.compile(f"[^{mark}]") for mark in "`~"}

_QUOTING = Token(*map(re.escape, formats.QUOTING))
_QUOTING_ENDS = {opener: Token(re.escape(closer)) for opener, closer in formats.QUOTING.items()}
_CLOSER_STARTS = {opener: re.compile(re.escape(closer[0])) for opener, closer in formats.QUOTING.items()}
_REASONING = Token(*map(re.escape, formats.REASONING))
_ANY_END = Token(formats.PARAMETER_END.source, formats.CLOSES.source)


class Scanner:
    """Reads the text of one reply. However it is split among `feed`s, the result is the same."""

    def __init__(self, toolbox: Toolbox) -> None:
        self._findings = Findings(toolbox)
        self._cursor = Cursor(on_show=self._findings.add_prose)
        self._prose = _Prose(self._cursor, self._findings, toolbox)
        self._reading = self._prose.read()
        self._unread: list[str] = []  # prose that has been shown, and that the reader has yet to see

    @property
    def holding(self) -> bool:
        """Whether any fed text has been neither shown nor closed."""
        return self._cursor.holding or bool(self._findings.held)

    @property
    def doubtful(self) -> bool:
        """Once the last block is closed: whether the reply may only be showing its calls."""
        return self._findings.doubtful

    def feed(self, text: str) -> str:
        """The text that is safe to show now. It is the block's own text, and stops at the block's first call."""
        if self._is_only_prose(text):
            self._unread.append(text)
            return text
        already_shown = "".join(self._unread)
        self._unread = []
        return self._read_all(already_shown + text)[len(already_shown) :]

    def close(self, beside_calls: bool = False) -> tuple[str, list[Call]]:
        """The rest of the text without its markup, and the calls. The reply's next block may be fed afterwards.

        With `beside_calls` the reply has native calls too, so call syntax without markers stays text.
        """
        already_shown = "".join(self._unread)
        self._unread = []
        start = self._read_all(already_shown)
        self._prose.beside_calls = beside_calls
        self._cursor.ended = True
        next(self._reading)
        self._cursor.ended = False
        rest, calls = self._findings.close_block()
        return (start + rest)[len(already_shown) :], calls

    def _is_only_prose(self, text: str) -> bool:
        """Once prose flows, a call begins only at a marker. The reader can sleep until one comes."""
        if not self._cursor.is_flowing or self._findings.held or len(text) > _PIECE:
            return False
        return _MARKER_START.search(text) is None

    def _read_all(self, text: str) -> str:
        for start in range(0, len(text), _PIECE):
            self._cursor.add(text[start : start + _PIECE])
            next(self._reading)
        return self._findings.take_ready()


class _Prose:
    """The reader behind a Scanner. It never ends: at the end of a block it waits, where it is, for the next."""

    def __init__(self, cursor: Cursor, findings: Findings, toolbox: Toolbox) -> None:
        self.beside_calls = False
        self._cursor = cursor
        self._findings = findings
        self._toolbox = toolbox
        self._has_reasoned = False
        self._explaining = False  # a call was announced as an example, so those after it may be examples too

    def read(self) -> Reading[None]:
        step = self._answer()
        while True:
            try:
                yield from step
            except TooLong:
                call = Call("", "", repairs=FOUND_IN_TEXT, problem=_TOO_LONG, written="…")
                self._findings.add_markup(Markup("…", [call]))
                yield from self._cursor.discard()
            step = self._next_notable()

    def _answer(self) -> Reading[None]:
        """Reads the start of the answer, the one place where a call needs no markers."""
        cursor = self._cursor
        while True:
            while not (yield from cursor.peek()):
                yield
            yield from cursor.skip(BLANK)
            if not (tag := (yield from cursor.take(_REASONING))):
                break
            yield from self._tagged(tag[0])
        start = cursor.position
        passage = Passage(cursor, self._toolbox, alone=True, bare=True)
        calls = yield from passage.read()
        if calls and not passage.followed and not (passage.items.unmarked and self.beside_calls):
            self._keep(calls, passage)
            return
        cursor.rewind(start)
        if passage.has_aside and (yield from cursor.sees(formats.ASIDE)):
            yield from self._passage(mid_sentence=False)
        else:
            yield from self._line_start()

    def _next_notable(self) -> Reading[None]:
        cursor = self._cursor
        char = yield from self._flow(_NOTABLE)
        mid_sentence = cursor.before not in _SENTENCE_ENDS
        if char == "\n":
            cursor.advance()
            yield from self._line_start()
        elif char == '"':
            after_number = cursor.before.isdigit()  # inches
            opens = cursor.before in '\n:"'
            cursor.advance()
            if not after_number:
                yield from self._inline('"', spans_lines=opens and (yield from cursor.peek()) in ("\r", "\n"))
        elif (char in "<[]◁" or not mid_sentence) and (yield from self._markup(mid_sentence)):
            pass
        elif char == "`":
            size = yield from self._count("`")
            yield from (self._fence("`", size) if size >= 3 else self._inline("`" * size))
        else:
            cursor.advance()

    def _markup(self, mid_sentence: bool) -> Reading[bool]:
        cursor = self._cursor
        if (yield from cursor.sees(formats.PASSAGE)):
            start = cursor.position
            yield from self._passage(mid_sentence)
            return cursor.position > start
        if (tag := (yield from cursor.sees(_QUOTING))) and not (mid_sentence and tag[0] in formats.REASONING):
            yield from self._tagged(tag[0])
        elif (yield from cursor.take(formats.REASONING_END)):
            yield from self._after_drafts()
        elif (last := self._findings.last_call) and (yield from cursor.take(_ANY_END)):
            # The last call may have been ended early, by markup inside one of its values.
            tag_left_over = cursor.drop()
            call = Call(last.name, "", repairs=FOUND_IN_TEXT, problem=MALFORMED, written=tag_left_over)
            self._findings.add_markup(Markup(tag_left_over, [call]))
        else:
            return False
        return True

    def _passage(self, mid_sentence: bool) -> Reading[None]:
        cursor = self._cursor
        passage = Passage(cursor, self._toolbox, alone=mid_sentence)
        calls = yield from passage.read()
        if not passage.items.found:
            return
        recent = self._findings.recent
        after_a_word = cursor.before.isalpha() and recent.endswith(" ")
        if not after_a_word and leads.announces_example(recent):
            self._explaining = True
        if calls and not self._explaining:
            goes_on = passage.followed and (mid_sentence or passage.sentence_goes_on)
            self._keep(calls, passage, in_sentence=after_a_word or goes_on)

    def _keep(self, calls: list[Call], passage: Passage, in_sentence: bool = False) -> None:
        written = self._cursor.drop()
        self._findings.add_markup(Markup(written, calls, passage.said_before, passage.said_after, in_sentence))
        self._cursor.before = written[-1] if in_sentence else "\n"

    def _after_drafts(self) -> Reading[None]:
        """Reasoning has ended whose opening tag was in the chat template, so every call so far was a draft."""
        self._findings.release_drafts()
        self._explaining = False
        is_first = not self._has_reasoned
        self._end_reasoning()
        if is_first:
            yield from self._answer()

    def _end_reasoning(self) -> None:
        self._cursor.show()
        self._cursor.before = "\n"
        self._findings.end_reasoning()
        self._has_reasoned = True

    def _line_start(self) -> Reading[None]:
        """Passes over a line of a block quote or of indented code, or a fence of tildes."""
        cursor = self._cursor
        cursor.show()
        start = cursor.position
        while not (first := (yield from cursor.peek())):
            yield
        char = yield from cursor.flow(_NOT_BLANK)
        indented = first == "\t" or cursor.position - start >= 4
        if char == "~" and (size := (yield from self._count("~"))) >= 3:
            yield from self._fence("~", size)
        elif char == ">" or (indented and char != "`"):
            yield from self._flow(_LINE_END)

    def _inline(self, mark: str, spans_lines: bool = False) -> Reading[None]:
        """Passes over inline code or a quotation. It ends with its line or, once it holds a tag, its paragraph."""
        cursor = self._cursor
        while (char := (yield from self._flow(_NOTABLE_INLINE))) != "\n" or spans_lines:
            if char == "`":
                size = yield from self._count("`")
                if "`" * min(size, 3) == mark:
                    return
                if size >= 3:
                    yield from self._fence("`", size)
                continue
            cursor.advance()
            spans_lines |= char == "<"
            if char == mark or (char == "\n" and (yield from cursor.flow(_NOT_BLANK)) == "\n"):
                return
            if char == "\\":
                cursor.show()
                if (yield from cursor.peek()) in ('"', "\\"):
                    cursor.advance()

    def _fence(self, mark: str, size: int) -> Reading[None]:
        cursor = self._cursor
        while (yield from self._flow(_FENCE_OR_LINE_END[mark])) != "\n":
            if (yield from self._count(mark)) >= size:
                return  # it ends on its first line
        while True:
            yield from self._flow(_FENCE_MARK[mark])
            after_code = cursor.before in "\n}])>"
            if (yield from self._count(mark)) < size:
                continue
            if after_code and (yield from cursor.flow(_NOT_BLANK)) in "\n<":
                cursor.before = "\n"
                return

    def _tagged(self, opener: str) -> Reading[None]:
        cursor = self._cursor
        while (yield from self._flow(_CLOSER_STARTS[opener])) and not (yield from cursor.take(_QUOTING_ENDS[opener])):
            cursor.advance()
        cursor.show()
        if opener in formats.REASONING:
            self._end_reasoning()

    def _count(self, mark: str) -> Reading[int]:
        start = self._cursor.position
        yield from self._cursor.flow(_OTHER_THAN[mark])
        return self._cursor.position - start

    def _flow(self, stop: re.Pattern[str]) -> Reading[str]:
        """Shows text up to `stop`, in this block or a later one."""
        while not (char := (yield from self._cursor.flow(stop))):
            yield
        return char
