"""For the APIs whose reply is an ordered list of parts: text, reasoning, calls and the work of hosted tools."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from callmend.core.conversation import Answer, Ending
from callmend.jsontext import JsonObject
from callmend.wire.codec import Attempt, Codec, R, delivered
from callmend.wire.shape import objects_in, string, text_of
from callmend.wire.stream import Event, Stream
from callmend.wire.text import Text, TextFilter

Kind = Literal["text", "reasoning", "call", "other"]
Placed = list[tuple[int | None, JsonObject]]  # parts, each with its place in the upstream's reply if it had one


@dataclass(slots=True, eq=False)
class StreamedPart:
    """A part of the attempt that is being streamed."""

    native: JsonObject
    kind: Kind
    texts: dict[int, Text] = field(default_factory=dict)
    pieces: dict[str, list[str]] = field(default_factory=dict)  # of its other streamed fields
    queue: list[Event | int] = field(default_factory=list)  # not yet sent; a number stands for the rest of that text
    index: int | None = None  # where the client has it
    finished: bool = False  # the client has seen its end
    settled: bool = False  # nothing more is to be done with it


class PartStream(Stream):
    """Shows parts as they come, up to the first call. From there on all is held, so that the order is kept."""

    def __init__(self, new_filter: Callable[[], TextFilter]) -> None:
        super().__init__(new_filter)
        self.parts: list[StreamedPart] = []
        self.shown = 0

    def begin(self) -> None:
        super().begin()
        self.parts = []
        self._filter = self._new_filter()
        self._open_text: tuple[StreamedPart, int] | None = None  # the text that the filter is reading
        self._holding = False

    def shown_text(self) -> str:
        return "".join("".join(text.shown) for part in self.parts for text in part.texts.values())

    def open(self, native: JsonObject, kind: Kind, event: Event, at_once: bool, hold: bool = False) -> StreamedPart:
        """A part that is not shown `at_once` waits for something to show in it, or for the part after it."""
        if kind != "call" and not self._holding:
            self._end_text()
            if self._open_text or any(part.kind == "text" and part.index is None for part in self.parts[-1:]):
                self._holding = True
        if hold or kind == "call":
            self._holding = True
        part = StreamedPart(native, kind, queue=[event])
        self.parts.append(part)
        if at_once or (kind == "text" and self._filter.passes_all):
            self.reveal(part)
        return part

    def reveal(self, part: StreamedPart) -> None:
        if part.index is None and not self._holding:
            waiting = []
            for earlier in reversed(self.parts):
                if earlier.index is not None:
                    break
                waiting.append(earlier)
            for earlier in reversed(waiting):
                earlier.index = self.shown
                self.shown += 1
                self._flush(earlier)

    def pass_on(self, part: StreamedPart, event: Event) -> None:
        if part.index is not None and not part.queue and not self._holds_text_of(part):
            self.forward(part, event)
        elif part.index is not None or not self._holding:
            part.queue.append(event)

    def pass_text(self, part: StreamedPart, number: int, piece: str, event: Event | None) -> None:
        text = part.texts.get(number)
        is_new = text is None
        if text is None:
            text = part.texts[number] = Text()
        if part.index is None and self._holding:
            text.came.append(piece)
            return
        if self._open_text != (part, number):
            self._end_text()
            if self._open_text is None:
                self._open_text = part, number
            elif is_new:
                part.queue.append(number)
        if shown := text.feed(piece, self._filter):
            self.reveal(part)
            self.forward_text(part, number, shown, event if shown == piece else None)

    def pass_flowing_text(self, piece: str, event: bytes) -> None:
        """`pass_text` for the open text of a part that the client has. `event` is the frame that carries `piece`."""
        assert self._open_text is not None
        part, number = self._open_text
        shown = part.texts[number].feed(piece, self._filter)
        if shown == piece:
            self.send_frame(event)
        elif shown:
            self.forward_text(part, number, shown, None)

    def send_frame(self, event: bytes) -> None:
        self.out.append(event)

    def settle(self, whole: JsonObject, placed: Placed) -> None:
        """Sends the rest of the attempt, as it finally stands."""
        self.finish_shown(whole, placed)
        for place, native in placed:
            if place is None or place >= len(self.parts) or self.parts[place].index is None:
                self.add(native)
        self.parts = []

    def finish_shown(self, whole: JsonObject, placed: Placed) -> None:
        """Ends the parts that the client has begun to get, so that another can follow."""
        self.start(whole)
        if self._open_text:
            part, number = self._open_text
            part.queue.insert(0, number)
            self._open_text = None
        final = dict(placed)
        for source, part in enumerate(self.parts):
            if part.index is not None and not part.settled:
                self._flush(part, final.get(source))
                self.finish(part)
                part.settled = True

    def _holds_text_of(self, part: StreamedPart) -> bool:
        if self._open_text is None or self._open_text[0] is not part:
            return False
        return part.texts[self._open_text[1]].held > 0

    def _end_text(self) -> None:
        """Another part or text begins. The open text stays open only if the rest of it has to wait for the loop."""
        if self._open_text is None:
            return
        part, number = self._open_text
        rest = self._filter.end_block()
        if self._filter.holds_all:
            return
        self._open_text = None
        if part.texts[number].show(rest):
            self.reveal(part)
            self.forward_text(part, number, rest, None)
        if part.index is not None:
            self._flush(part)

    def _flush(self, part: StreamedPart, final: JsonObject | None = None) -> None:
        queue = part.queue
        part.queue = []
        for waiting in queue:
            if isinstance(waiting, Event):
                self.forward(part, waiting)
            elif rest := part.texts[waiting].show_rest(_text_in(final, waiting)):
                self.forward_text(part, waiting, rest, None)

    @abstractmethod
    def start(self, whole: JsonObject) -> None:
        """Opens the client's stream, unless an event of the upstream's has."""

    @abstractmethod
    def forward(self, part: StreamedPart, event: Event) -> None: ...

    @abstractmethod
    def forward_text(self, part: StreamedPart, number: int, text: str, event: Event | None) -> None:
        """`event` is the upstream's, where it carries exactly `text`."""

    @abstractmethod
    def finish(self, part: StreamedPart) -> None:
        """Ends a part that the client has, if the upstream did not."""

    @abstractmethod
    def add(self, native: JsonObject) -> None:
        """Sends a whole part."""


def _text_in(native: JsonObject | None, number: int) -> str:
    """A block of Messages is one text. An item of Responses has a list of them."""
    if native is None:
        return ""
    texts = objects_in(native.get("content")) or [native]
    return string(texts[number].get("text")) if 0 <= number < len(texts) else ""


P = TypeVar("P", bound=PartStream)


class PartCodec(Codec[R, P]):
    ending: Ending
    visible: list[JsonObject]

    def find_calls(self, attempt: Attempt) -> None:
        """Takes calls out of the attempt's text."""
        scanner = self.scanner_for(attempt)
        if scanner is None:
            return

        def clean(text: str, last: bool) -> str:
            shown = scanner.feed(text)
            rest, calls = scanner.close(beside_calls=bool(attempt.calls) or not last)
            attempt.found += calls
            return shown + rest

        for place, native in enumerate(attempt.written):
            if self.kind(native) == "text":
                attempt.parts[place] = self.cleaned(native, clean, native is attempt.written[-1])
        attempt.doubtful = bool(attempt.found) and scanner.doubtful

    def text(self, parts: Sequence[JsonObject | None]) -> str:
        texts = [part for part in parts if part is not None and self.kind(part) == "text"]
        return "".join(string(part.get("text")) or text_of(part.get("content")) for part in texts)

    def with_text(self, parts: list[JsonObject | None], text: str) -> list[JsonObject | None]:
        unplaced = [text]  # it takes the place of the first text, and the others go

        def replacement(_: str, __: bool) -> str:
            return unplaced.pop() if unplaced else ""

        parts = list(parts)
        for place, part in enumerate(parts):
            if part is not None and self.kind(part) == "text":
                parts[place] = self.cleaned(part, replacement, False)
        if text and unplaced:
            calls = (place for place, part in enumerate(parts) if part is not None and self.kind(part) == "call")
            parts.insert(next(calls, len(parts)), self.text_part(text))
        return parts

    def shown_text(self) -> str:
        return self.stream.shown_text()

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

    def show(self, attempt: Attempt, answers: Sequence[Answer] | None) -> None:
        self.stream.settle(attempt.whole, self.placed(attempt, answers))

    def show_announcement(self, attempt: Attempt, text: str) -> None:
        self.stream.finish_shown(attempt.whole, self.placed(attempt, None))
        self.stream.add(self.text_part(text))

    def show_ending(self, ending: Ending) -> list[JsonObject]:
        self.ending = ending
        if self.request.streamed:
            for part in self.last_parts(self.streamed_parts()):
                self.stream.add(part)
            self.visible = self.streamed_parts()
        else:
            placed = self.placed(self.attempts[-1], delivered(ending))
            # Text that is to be parsed as JSON cannot have earlier attempts' text before it.
            if not self.request.constraints.json_output:
                placed = [part for attempt in self.attempts[:-1] for part in self.placed(attempt, None)] + placed
            self.visible = [part for _, part in placed]
            self.visible += self.last_parts(self.visible)
        return self.as_history(self.visible)

    def last_parts(self, visible: list[JsonObject]) -> list[JsonObject]:
        """What callmend adds at the end of the client's reply."""
        if self.ending.notice:
            return [self.text_part(self.ending.notice)]
        return []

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
