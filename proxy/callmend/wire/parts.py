"""For the APIs whose reply is an ordered list of parts: text, reasoning, calls and the work of hosted tools."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from callmend.core.calls import Call
from callmend.core.conversation import Answer, Ending
from callmend.jsontext import JsonObject
from callmend.repair.text import Scanner
from callmend.wire.codec import Attempt, Codec, R, delivered
from callmend.wire.shape import string, text_of
from callmend.wire.stream import Event, Stream, Text

Kind = Literal["text", "reasoning", "call", "other"]
Placed = list[tuple[int | None, JsonObject]]  # parts, each with its place in the upstream's reply if it had one


@dataclass(slots=True)
class Part:
    """A part of the attempt that is being streamed."""

    native: JsonObject
    kind: Kind
    texts: dict[int, Text] = field(default_factory=dict)
    pieces: dict[str, list[str]] = field(default_factory=dict)  # of its other streamed fields
    queue: list[Event] = field(default_factory=list)
    index: int | None = None  # where the client has it
    finished: bool = False  # the client has seen its end


class PartStream(Stream):
    """Shows parts as they come, up to the first call. From there on all is held, so that the order is kept."""

    def __init__(self, new_scanner: Callable[[], Scanner | None]) -> None:
        super().__init__(new_scanner)
        self.parts: list[Part] = []
        self.shown = 0

    def begin(self) -> None:
        super().begin()
        self.parts = []
        self._scanner = self._new_scanner()
        self._scanned: tuple[Part, int] | None = None
        self._holding = False

    def open(self, native: JsonObject, kind: Kind, event: Event, at_once: bool, hold: bool = False) -> Part:
        """A part that is not shown `at_once` waits for something to show in it, or for the part after it."""
        if kind != "call" and not self._holding:
            self._close_text(beside=True)
            self._holding = any(part.kind == "text" and part.index is None for part in self.parts[-1:])
        self._holding |= hold or kind == "call"
        self.parts.append(part := Part(native, kind, queue=[event]))
        if at_once or (kind == "text" and self._scanner is None):
            self.reveal(part)
        return part

    def reveal(self, part: Part) -> None:
        if part.index is None and not self._holding:
            waiting = []
            for earlier in reversed(self.parts):
                if earlier.index is not None:
                    break
                waiting.append(earlier)
            for earlier in reversed(waiting):
                earlier.index, self.shown = self.shown, self.shown + 1
                self._flush(earlier)

    def pass_on(self, part: Part, event: Event) -> None:
        waits = self._scanned is not None and self._scanned[0] is part and part.texts[self._scanned[1]].held
        if part.index is not None and not part.queue and not waits:
            self.forward(part, event)
        elif part.index is not None or not self._holding:
            part.queue.append(event)

    def pass_text(self, part: Part, number: int, piece: str, event: Event | None) -> None:
        text = part.texts.get(number) or part.texts.setdefault(number, Text())
        if part.index is None and self._holding:
            text.came.append(piece)
            return
        if self._scanned is None or self._scanned[0] is not part or self._scanned[1] != number:
            self._close_text(beside=True)
            self._scanned = part, number
        if shown := text.feed(piece, self._scanner):
            self.reveal(part)
            self.forward_text(part, number, shown, event if shown == piece else None)

    def settle(self, whole: JsonObject, placed: Placed, text_is_last: bool) -> None:
        self.start(whole)
        if self._scanned and self._scanned[0].index is not None:
            self._close_text(beside=not text_is_last)
        for part in self.parts:
            if part.index is not None:
                self._flush(part)
                self.finish(part)
        for source, native in placed:
            if source is None or source >= len(self.parts) or self.parts[source].index is None:
                self.add(native)
        self.parts = []

    def _close_text(self, beside: bool) -> None:
        if self._scanned is not None:
            (part, number), self._scanned = self._scanned, None
            if rest := part.texts[number].show(self._scanner.close(beside)[0] if self._scanner else ""):
                self.reveal(part)
                self.forward_text(part, number, rest, None)
            if part.index is not None:
                self._flush(part)

    def _flush(self, part: Part) -> None:
        queue, part.queue = part.queue, []
        for event in queue:
            self.forward(part, event)

    @abstractmethod
    def start(self, whole: JsonObject) -> None:
        """Opens the client's stream, unless an event of the upstream's has."""

    @abstractmethod
    def forward(self, part: Part, event: Event) -> None: ...

    @abstractmethod
    def forward_text(self, part: Part, number: int, text: str, event: Event | None) -> None:
        """`event` is the upstream's, where it carries exactly `text`."""

    @abstractmethod
    def finish(self, part: Part) -> None:
        """Ends a part that the client has, if the upstream did not."""

    @abstractmethod
    def add(self, native: JsonObject) -> None:
        """Sends a whole part."""


P = TypeVar("P", bound=PartStream)


class PartCodec(Codec[R, P]):
    ending: Ending
    visible: list[JsonObject]

    def scan(self, natives: list[JsonObject], calls: list[Call]) -> tuple[list[JsonObject | None], list[Call]]:
        """Takes calls out of the text parts."""
        scanner, found = self.new_scanner(), []
        if scanner is None:
            return list(natives), []

        def clean(text: str, last: bool) -> str:
            shown = scanner.feed(text)
            rest, written = scanner.close(beside_calls=bool(calls) or not last)
            found.extend(written)
            return shown + rest

        parts = [self.cleaned(n, clean, n is natives[-1]) if self.kind(n) == "text" else n for n in natives]
        return parts, found

    def text(self, attempt: Attempt) -> str:
        texts = [part for part in attempt.parts if part is not None and self.kind(part) == "text"]
        return "".join(string(part.get("text")) or text_of(part.get("content")) for part in texts)

    def placed(self, attempt: Attempt, answers: Sequence[Answer] | None) -> Placed:
        """The attempt's parts, with `answers` for its calls. Given None, it is set aside: its reasoning goes too."""
        by_source: dict[int, list[Answer]] = {}
        for answer in answers or ():
            by_source.setdefault(id(answer.call.native), []).append(answer)
        placed: Placed = []
        for source, native in enumerate(attempt.parts):
            if native is not None and self.kind(native) == "call":
                placed += [(source, self.call_part(answer)) for answer in by_source.pop(id(native), ())]
            elif native is not None:
                placed.append((source, native))
        placed += [(None, self.call_part(answer)) for rest in by_source.values() for answer in rest]
        return list(self.without_orphans(attempt, placed, answers is None))

    def show(self, attempt: Attempt, delivered: Sequence[Answer] | None) -> None:
        last = self.stream.parts[-1:]
        text_is_last = not attempt.calls and bool(last) and last[0].kind == "text"
        self.stream.settle(attempt.whole, self.placed(attempt, delivered), text_is_last)

    def show_ending(self, ending: Ending) -> list[JsonObject]:
        self.ending, answers = ending, delivered(ending)
        notice = [self.text_part(ending.notice)] if ending.notice else []
        if self.request.streamed:
            self.settle(answers)
            for part in notice:
                self.stream.add(part)
            self.visible = self.streamed_parts()
        else:
            # Text that is to be parsed as JSON cannot have earlier attempts' text before it.
            earlier = [] if self.request.constraints.json_output else self.attempts[:-1]
            placed = [part for attempt in earlier for part in self.placed(attempt, None)]
            self.visible = [part for _, part in placed + self.placed(self.attempts[-1], answers)] + notice
        return self.as_history(self.visible)

    @abstractmethod
    def kind(self, native: JsonObject) -> Kind: ...

    @abstractmethod
    def cleaned(self, native: JsonObject, clean: Callable[[str, bool], str], last: bool) -> JsonObject | None: ...

    @abstractmethod
    def call_part(self, answer: Answer) -> JsonObject: ...

    @abstractmethod
    def text_part(self, text: str) -> JsonObject: ...

    @abstractmethod
    def without_orphans(
        self, attempt: Attempt, placed: Placed, set_aside: bool
    ) -> Iterator[tuple[int | None, JsonObject]]:
        """Drops the reasoning that cannot be sent back without a part that was dropped."""

    @abstractmethod
    def streamed_parts(self) -> list[JsonObject]: ...

    @abstractmethod
    def as_history(self, parts: list[JsonObject]) -> list[JsonObject]: ...
