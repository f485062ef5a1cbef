"""What the three codecs share: the attempts of one request, and the transcript that only the model sees.

A request may ask the model several times, and each reply is an Attempt. The client gets one response, made of them
all. The model sees the client's history and then `hidden`: the earlier attempts, and what it was told about them.

An ask takes three steps. `draft` works out what to send and changes nothing, so that an ask which the upstream refuses
leaves no trace. `begin` commits to the draft. `read` takes the reply. `conclude` then ends the turn on the latest one.
"""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from string import ascii_letters, digits
from typing import ClassVar, Generic, Self, TypeVar

from callmend.core.calls import Call
from callmend.core.conversation import Answer, Ask, Ending, Reply
from callmend.core.remembered import Awaited
from callmend.core.wording import CUT_OFF
from callmend.jsontext import JsonObject, dumps, loads
from callmend.repair.text import Scanner
from callmend.wire.faults import UNPARSABLE, Fault
from callmend.wire.request import Request
from callmend.wire.shape import NOTE, count, limit_calls, string
from callmend.wire.stops import Stop
from callmend.wire.stream import Stream
from callmend.wire.text import TextFilter
from callmend.wire.usage import Usage

R = TypeVar("R", bound=Request)
S = TypeVar("S", bound=Stream)

_FAILED = ("invalid_call", "not_run")  # the results that tell the model of nothing but its own mistake


@dataclass(slots=True)
class Attempt:
    """One reply of the model's."""

    whole: JsonObject  # as the upstream sent it
    written: list[JsonObject]  # its content
    parts: list[JsonObject | None]  # the same as it is to be passed on; None where nothing is left of a part
    calls: list[Call]
    found: list[Call] = field(default_factory=list)  # in the text
    doubtful: bool = False  # the calls in `found` may be examples, and not meant to run
    stop: Stop = "finished"
    resumable: bool = False  # it was cut off cleanly, and the client can have it continued
    hosted: bool = False  # the provider did something of its own in it, such as running a tool
    fault: Fault | None = None

    # What became of it:
    model: str = ""  # the model that was asked, if it is not the request's
    held: bool = False  # its text is shown only if the turn ends on it
    kept_as_text: bool = False  # the calls in its text were examples, and stay there
    rewritten: bool = False  # its text was replaced
    announced: str = ""  # callmend's own text, which a stream's client got after this reply's
    settled: bool = False  # it has been set aside or concluded


@dataclass(frozen=True, slots=True)
class Draft:
    """An ask, worked out and not yet begun."""

    ask: Ask
    hidden: list[JsonObject]
    kept: int
    changes: JsonObject  # to the request's fields, for this ask alone


class Codec(ABC, Generic[R, S]):
    request_type: ClassVar[type[Request]]
    input_counts: ClassVar[tuple[str, ...]] = ("input_tokens",)
    output_count: ClassVar[str] = "output_tokens"
    stream: S

    def __init__(self, request: R) -> None:
        self.request = request
        self.attempts: list[Attempt] = []
        self.hidden: list[JsonObject] = []
        self.spent = Usage(self.input_counts)
        self.asked = Draft(Ask(), [], 0, {})  # the latest that was begun
        self._kept = 0  # how much of `hidden` a fresh start keeps; the exchanges after it only failed
        self._released = False

    @property
    def model(self) -> str:
        """The model that was asked last."""
        return self.asked.ask.model or self.request.model

    def new_scanner(self) -> Scanner | None:
        constraints = self.request.constraints
        offer = self.request.offer
        ask = self.asked.ask
        if not offer.shown or not offer.rulebook.toolbox.reads_text:
            return None
        if constraints.allowed == frozenset() or constraints.json_output:
            return None
        if ask.question or ask.schema or not ask.tools:
            return None
        return Scanner(offer.rulebook.toolbox)

    def scanner_for(self, attempt: Attempt) -> Scanner | None:
        """None also where there is no text, or where a stream's own scanner has let all of it through."""
        if self.text(attempt.written) == self.shown_text():
            return None
        return self.new_scanner()

    def new_filter(self) -> TextFilter:
        return TextFilter(self.new_scanner(), self.asked.ask.hold_text)

    def new_call_id(self, name: str) -> str:
        """Nine letters and digits, the only shape that Mistral takes."""
        return "".join(secrets.choice(ascii_letters + digits) for _ in range(9))

    def draft(self, ask: Ask) -> Draft:
        hidden = self.hidden
        kept = self._kept
        if ask.results or ask.reminder:
            hidden, kept = self._with_latest(ask.results)
        elif ask.question:
            hidden = hidden + self._latest_as_written()
        if ask.afresh or ask.note:
            hidden = hidden[:kept]
        notes = [{"role": NOTE, "content": text} for text in (ask.reminder, ask.note, ask.question) if text]
        changes = self.request.changes_for(ask)
        if self.attempts:
            changes |= self.changes_to_ask_again()
        return Draft(ask, hidden + notes, kept, changes)

    def begin(self, draft: Draft) -> None:
        self.asked = draft
        self.hidden = draft.hidden
        self._kept = draft.kept
        if draft.ask.unforced:
            self._release_choice()
        self.settle()
        self.stream.begin()

    def aside(self, draft: Draft) -> Self:
        """A codec that reads the answer to a side question. Nothing that it writes goes to the client."""
        aside = type(self)(self.request)
        aside.spent.of_replies = self.spent.of_questions
        aside.asked = draft
        aside.stream.begin()
        return aside

    def read(self, whole: JsonObject, fault: Fault | None = None) -> Reply:
        attempt = self.parse(whole)
        attempt.fault = fault or attempt.fault
        attempt.model = self.asked.ask.model
        attempt.held = bool(self.asked.ask.hold_text) and not self.shown_text()
        if self._was_cut_unannounced(attempt):
            attempt.stop = "cut_off"
        self.attempts.append(attempt)
        if isinstance(usage := whole.get("usage"), dict):
            self.spent.of_replies.append(usage)
        return self._reply(attempt)

    def keep_as_text(self) -> Reply:
        attempt = self.attempts[-1]
        attempt.parts = list(attempt.written)
        attempt.found = []
        attempt.doubtful = False
        attempt.kept_as_text = True
        return self._reply(attempt)

    def announce(self, text: str) -> None:
        """Gives a stream's client `text` now, after the latest reply's. It is no part of the model's transcript."""
        attempt = self.attempts[-1]
        if not attempt.announced:
            self.show_announcement(attempt, text)
            attempt.announced = text

    @property
    def has_announced(self) -> bool:
        return any(attempt.announced for attempt in self.attempts)

    def streamed_text(self) -> str:
        """All the text that a stream's client has been sent, while the choice in hand is not concluded."""
        if not self.request.streamed:
            return ""
        texts = [self.text(attempt.parts) + attempt.announced for attempt in self.attempts]
        if not self.attempts or self.attempts[-1].settled:
            texts.append(self.shown_text())
        return "".join(texts)

    def conclude(self, ending: Ending) -> list[JsonObject]:
        """Ends the choice in hand. Returns its reply as the client will send it back."""
        attempt = self.attempts[-1]
        if ending.notice:
            self.hidden = self._with_latest(ending.answers)[0] if ending.answers else self._without_note()
            self.settle()
        else:
            if ending.text is not None and ending.text != self.text(attempt.parts):
                self._rewrite(attempt, ending.text)
            self.settle(delivered(ending))
        return self.show_ending(ending)

    def transcript(self, ending: Ending) -> list[JsonObject]:
        """After `conclude`: what really stands where the client will have one reply."""
        if ending.notice:
            return self.hidden + self.notice_as_history(ending.notice)
        return self._with_latest(ending.answers)[0]

    @property
    def is_rearranged(self) -> bool:
        """Whether the client's reply differs from the model's by more than the arguments of a call."""
        latest = self.attempts[-1]
        withheld = latest.stop == "refused" and latest.calls
        return bool(len(self.attempts) > 1 or self.hidden or latest.found or latest.rewritten or withheld)

    def usage(self) -> JsonObject:
        """As the response reports it."""
        if self.request.settings.total_usage:
            return self.spent.total()
        return self.spent.as_one_reply()

    def snapshot(self) -> str:
        saved = {
            "attempts": [(attempt.whole, attempt.fault) for attempt in self.attempts],
            "hidden": self.hidden,
            "released": self._released,
            # A snapshot of format 1 has none of these:
            "kept": self._kept,
            "questions": self.spent.of_questions,
            "treated": [(attempt.model, attempt.held, attempt.kept_as_text) for attempt in self.attempts],
        }
        return dumps(saved).decode()

    def resume(self, snapshot: str) -> Reply:
        self.settle()
        saved = loads(snapshot.encode())
        self.attempts = []
        self.spent = Usage(self.input_counts)
        self.spent.of_questions = saved.get("questions", [])
        kept = saved.get("kept", len(saved["hidden"]))
        treated = saved.get("treated", [("", False, False)] * len(saved["attempts"]))
        for (whole, fault), (model, held, kept_as_text) in zip(saved["attempts"], treated, strict=True):
            ask = Ask(unforced=saved["released"], model=model, hold_text=held)
            self.begin(Draft(ask, saved["hidden"], kept, {}))
            reply = self.read(whole, fault and Fault(**fault))
            if kept_as_text:
                reply = self.keep_as_text()
        return reply

    def settle(self, answers: Sequence[Answer] | None = None) -> None:
        """Shows a stream's client the rest of the latest attempt, with these calls. Given None, it is set aside."""
        if not self.attempts or self.attempts[-1].settled:
            return
        attempt = self.attempts[-1]
        attempt.settled = True
        if answers is None and attempt.held:
            self._rewrite(attempt, "")
        if self.request.streamed:
            self.show(attempt, answers)

    def _reply(self, attempt: Attempt) -> Reply:
        calls = self._calls_to_judge(attempt)
        lost = attempt.fault is not None and not calls
        if attempt.fault and lost:
            calls = [Call("", "", problem=UNPARSABLE, written=attempt.fault.text or None)]
        written = self.text(attempt.written)
        usage = attempt.whole.get("usage")
        output_tokens = count(usage, self.output_count)
        excused = attempt.hosted or attempt.stop != "finished"
        return Reply(
            calls=calls,
            text=self.text(attempt.parts),
            written=written,
            doubtful=attempt.doubtful and bool(calls),
            shown=bool(self.shown_text()),
            lost=lost,
            empty=output_tokens > 0 and not (calls or written.strip() or excused),
            cut_off=attempt.stop == "cut_off",
            refused=attempt.stop == "refused",
            excused=excused,
            input_tokens=count(usage, *self.input_counts),
            output_tokens=output_tokens,
            model=string(attempt.whole.get("model")),
            id="" if attempt.fault else string(attempt.whole.get("id")),
        )

    def _calls_to_judge(self, attempt: Attempt) -> list[Call]:
        if attempt.stop == "refused":
            return []
        calls = attempt.calls + attempt.found
        if attempt.fault:
            calls = self._recovered(attempt.fault)
        limit_calls(len(calls))
        if calls and attempt.stop == "cut_off" and not attempt.resumable:
            calls[-1] = replace(calls[-1], problem=CUT_OFF)
        return calls

    def _was_cut_unannounced(self, attempt: Attempt) -> bool:
        """Some servers report a call at the token limit as finished, and even close its JSON."""
        if attempt.stop != "finished" or not (attempt.calls or attempt.found):
            return False
        if attempt.hosted:
            return False  # the limit holds for each step of a hosted tool's loop, and the count is for them all
        limit = self.asked.ask.max_tokens or self.request.token_limit
        return limit is not None and self.tokens_written(attempt) >= limit

    def _recovered(self, fault: Fault) -> list[Call]:
        scanner = self.new_scanner()
        if scanner is None:
            return []
        scanner.feed(fault.text)
        calls = scanner.close()[1]
        if fault.complete:
            return calls
        return [replace(call, problem=call.problem or UNPARSABLE) for call in calls]

    def _with_latest(self, answers: Sequence[Answer]) -> tuple[list[JsonObject], int]:
        """`hidden` with the latest reply and these answers after it, and how much of that a fresh start keeps."""
        attempt = self.attempts[-1]
        exchange = self.exchange(attempt, answers)
        before = self._without_note()
        if len(before) < len(self.hidden) and self.request.history.signed.search(dumps(exchange)):
            before = self.hidden  # the reply's reasoning is bound to all that came before it
        hidden = before + exchange
        only_failed = all(answer.result and answer.result.code in _FAILED for answer in answers)
        if only_failed and not attempt.hosted:
            return hidden, self._kept
        return hidden, len(hidden)

    def _without_note(self) -> list[JsonObject]:
        """`hidden` without the note of the latest ask, which has done its work."""
        if [item.get("role") for item in self.hidden[self._kept :]] == [NOTE]:
            return self.hidden[:-1]
        return self.hidden

    def _latest_as_written(self) -> list[JsonObject]:
        text = self.text(self.attempts[-1].written) if self.attempts else ""
        if not text.strip():
            return []
        return [self.said(text)]

    def _rewrite(self, attempt: Attempt, text: str) -> None:
        attempt.parts = self.with_text(attempt.parts, text)
        attempt.rewritten = True

    def _release_choice(self) -> None:
        if self.request.constraints.forced:
            self._released = True
            self.request.changes |= self.request.free_choice()
            self.request.constraints = replace(self.request.constraints, forced=False)

    # Each API may change these.

    def changes_to_ask_again(self) -> JsonObject:
        """What differs in the request's fields from the second ask on."""
        return {}

    def tokens_written(self, attempt: Attempt) -> int:
        return count(attempt.whole.get("usage"), self.output_count)

    def said(self, text: str) -> JsonObject:
        """A reply of only this text, as history."""
        return {"role": "assistant", "content": text}

    def notice_as_history(self, notice: str) -> list[JsonObject]:
        return [self.said(notice)]

    def next_choice(self) -> Reply | None:
        """The first reply of the request's next choice, where it asked for several."""
        return None

    def wanted(self) -> list[str]:
        """The names of stored values that the request refers to."""
        return []

    def adopt(self, stored: JsonObject, upstream_remembers: bool) -> list[Awaited]:
        """Takes those of the `wanted` values that were found. Returns the calls that they say are pending."""
        return []

    def to_keep(self, ending: Ending, awaited: Sequence[Awaited], changed: bool) -> JsonObject:
        """Values that a later request may refer to, by name."""
        return {}

    def to_keep_when_broken_off(self, awaited: Sequence[Awaited]) -> JsonObject:
        """The same, for a request that ends with no answer. The model's next turn is to be told of `awaited`."""
        return {}

    # Each API must supply these.

    @abstractmethod
    def blank(self) -> JsonObject:
        """A reply with nothing in it, for an attempt that ended in an error."""

    @abstractmethod
    def parse(self, whole: JsonObject) -> Attempt:
        """Raises ApiError for what is not a reply."""

    @abstractmethod
    def text(self, parts: Sequence[JsonObject | None]) -> str: ...

    @abstractmethod
    def with_text(self, parts: list[JsonObject | None], text: str) -> list[JsonObject | None]:
        """The parts, with `text` in place of all their text."""

    @abstractmethod
    def shown_text(self) -> str:
        """What a stream's client has seen of the text of the attempt in hand."""

    @abstractmethod
    def exchange(self, attempt: Attempt, answers: Sequence[Answer]) -> list[JsonObject]:
        """The reply and the results of its calls, as history."""

    @abstractmethod
    def show(self, attempt: Attempt, answers: Sequence[Answer] | None) -> None: ...

    @abstractmethod
    def show_announcement(self, attempt: Attempt, text: str) -> None: ...

    @abstractmethod
    def show_ending(self, ending: Ending) -> list[JsonObject]:
        """Gives the client the end of its reply. Returns all of that reply, as history."""

    @abstractmethod
    def response(self) -> JsonObject:
        """The plain response, once every choice is concluded."""

    @abstractmethod
    def close_stream(self, report: JsonObject | None) -> None: ...


def delivered(ending: Ending) -> list[Answer] | None:
    """The calls that the client gets. None where no reply stands."""
    if ending.notice:
        return None
    return [answer for answer in ending.answers if answer.result is None]


def envelope(answer: Answer) -> str:
    assert answer.result is not None
    return dumps(answer.result.envelope()).decode()


def replayable_name(name: str) -> str:
    """Servers refuse a history that has an empty or oddly spelled name in it."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unknown"
