"""Decides whether the calls in a reply's text are meant, doubtful, or only text.

A call is meant when it ends the reply and nothing presents it. It is doubtful when the words before it lead up to it,
when prose follows it, or when the reply also quotes a marker. The calls of one reply go together. A call within a
sentence is text, unless the reply has another that stands by itself.

What follows a call is held back with it, so that the text can still go on exactly as it was written.
"""

from dataclasses import dataclass

from callmend.core.calls import Call
from callmend.repair.text import formats, leads
from callmend.repair.toolbox import Toolbox

_RECENT = 160  # characters


@dataclass(frozen=True, slots=True)
class Markup:
    """A stretch of text that spells calls."""

    written: str
    calls: list[Call]
    said_before: str = ""  # words for the user that stood in the markup, before its first call
    said_after: str = ""
    in_sentence: bool = False


class Findings:
    """Takes the prose and the markup of one reply, in their order."""

    def __init__(self, toolbox: Toolbox) -> None:
        self.held: list[str | Markup] = []  # this block, from its first call on
        self.last_call: Call | None = None  # set once some call in this block stands by itself
        self._toolbox = toolbox
        self._ready: list[str] = []
        self._lead: list[str] = []  # the prose since the last call, or since the reasoning
        self._taken = False  # an earlier block had calls
        self._doubt = False

    @property
    def doubtful(self) -> bool:
        return self._taken and self._doubt

    @property
    def recent(self) -> str:
        """The end of the prose, of a length that does not depend on how it was split."""
        text = ""
        for piece in reversed(self._lead):
            text = piece[-_RECENT:] + text
            if len(text) >= _RECENT:
                break
        return text[-_RECENT:]

    def add_prose(self, text: str) -> None:
        self._lead.append(text)
        follows_a_call = self.held or self._taken
        if follows_a_call and not text.isspace():
            self._doubt = True
        if self.held:
            self.held.append(text)
        else:
            self._ready.append(text)

    def add_markup(self, markup: Markup) -> None:
        lead = "".join(self._lead) + markup.said_before
        self._lead.clear()
        if markup.in_sentence or markup.said_after.strip() or leads.presents(lead) or formats.has_marker(lead):
            self._doubt = True
        if not markup.in_sentence:
            self.last_call = markup.calls[-1]
        self.held.append(markup)

    def end_reasoning(self) -> None:
        """Reasoning neither presents nor quotes the calls that come after it."""
        self._lead.clear()

    def release_drafts(self) -> None:
        """The calls so far turn out to have been part of the reasoning."""
        self._release_as_text()
        if not self._taken:
            self._doubt = False

    def take_ready(self) -> str:
        text = "".join(self._ready)
        self._ready.clear()
        return text

    def close_block(self) -> tuple[str, list[Call]]:
        """The rest of the block's text without its markup, and the calls."""
        calls = [call for part in self.held if isinstance(part, Markup) for call in part.calls]
        if not calls:
            return self.take_ready(), []
        if not (self.last_call or self._taken) or not all(map(self._is_wanted, calls)):
            self._release_as_text()
            self._doubt = True
            return self.take_ready(), []
        for part in self.held:
            self._ready.append(part if isinstance(part, str) else part.said_before + part.said_after)
        self.held.clear()
        self.last_call = None
        self._taken = True
        return self.take_ready(), calls

    def _is_wanted(self, call: Call) -> bool:
        tool = self._toolbox.resolve(call.name)
        return tool is None or tool.shaping.text_calls

    def _release_as_text(self) -> None:
        for part in self.held:
            self._ready.append(part if isinstance(part, str) else part.written)
        self.held.clear()
        self.last_call = None
