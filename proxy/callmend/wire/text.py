"""Decides how much of a streamed reply's text the client may see before the reply has been judged."""

from callmend.core.conversation import HoldText
from callmend.repair.text import Scanner


class TextFilter:
    """One for each reply. What it lets through is always the start of the text, exactly as the model wrote it."""

    __slots__ = ("_blanks", "_scanner", "holds_all")

    def __init__(self, scanner: Scanner | None, hold: HoldText) -> None:
        self.holds_all = hold is True  # from here on, nothing is shown until the loop has decided
        self._scanner = scanner
        self._blanks = "" if hold == "unless_json" else None  # what came before the first character that tells

    @property
    def passes_all(self) -> bool:
        return self._scanner is None and self._blanks is None and not self.holds_all

    def feed(self, piece: str) -> str:
        """The text that may be shown now."""
        if self._blanks is not None:
            piece = self._judge_start(self._blanks + piece)
        if self.holds_all:
            return ""
        if self._scanner is None:
            return piece
        return self._scanner.feed(piece)

    def end_block(self) -> str:
        """Another part follows this block of text. Returns what more of the block may be shown."""
        if self._blanks:
            self._blanks = None
            self.holds_all = True
        if self.holds_all or self._scanner is None:
            return ""
        rest, calls = self._scanner.close(beside_calls=True)
        if calls:
            self.holds_all = True  # their markup may yet turn out to be text
            return ""
        return rest

    def _judge_start(self, text: str) -> str:
        if not text.strip():
            self._blanks = text
            return ""
        self._blanks = None
        self.holds_all = text.lstrip()[0] not in "{["
        return text


class Text:
    """One block of text: what came, and what of it the client has been shown."""

    __slots__ = ("came", "held", "shown")

    def __init__(self) -> None:
        self.came: list[str] = []
        self.shown: list[str] = []
        self.held = 0  # characters

    def feed(self, piece: str, text_filter: TextFilter) -> str:
        shown = text_filter.feed(piece)
        self.came.append(piece)
        self.shown.append(shown)
        self.held += len(piece) - len(shown)
        return shown

    def show(self, text: str) -> str:
        self.shown.append(text)
        self.held -= len(text)
        return text

    def show_rest(self, final: str) -> str:
        """What the client lacks of the text as it finally stands. What it has seen cannot be taken back."""
        shown = "".join(self.shown)
        if not final.startswith(shown):
            return ""
        return self.show(final[len(shown) :])
