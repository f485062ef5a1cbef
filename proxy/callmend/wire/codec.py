"""What the three codecs share: the attempts of one request, and the transcript that only the model sees."""

import re
import secrets
import string
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import ClassVar, Generic, TypeVar

from callmend.core.calls import Call
from callmend.core.conversation import Answer, Ask, Ending, Reply
from callmend.core.remembered import Awaited
from callmend.jsontext import Json, JsonObject, dumps, loads
from callmend.repair.text import Scanner
from callmend.wire.faults import CUT_OFF, UNPARSABLE, Fault
from callmend.wire.request import Request
from callmend.wire.shape import count, limit_calls, summed
from callmend.wire.stream import Stream

R = TypeVar("R", bound=Request)
S = TypeVar("S", bound=Stream)


@dataclass(slots=True)
class Attempt:
    """One reply of the model's."""

    whole: JsonObject  # as the upstream sent it
    parts: list[JsonObject | None]  # its content without markup; None where nothing is left
    calls: list[Call]
    cut_off: bool = False
    excused: bool = False
    fault: Fault | None = None
    found: list[Call] = field(default_factory=list)  # in the text
    settled: bool = False  # the stream has shown all of it that the client is to see


class Codec(ABC, Generic[R, S]):
    request_type: ClassVar[type[Request]]
    input_counts: ClassVar[tuple[str, ...]] = ("input_tokens",)
    output_count: ClassVar[str] = "output_tokens"
    stream: S

    def __init__(self, request: R) -> None:
        self.request = request
        self.attempts: list[Attempt] = []
        self.hidden: list[JsonObject] = []
        self._released = False

    def new_scanner(self) -> Scanner | None:
        constraints, offer = self.request.constraints, self.request.offer
        looks = offer.shown and constraints.allowed != frozenset() and not constraints.json_output
        return Scanner(offer.rulebook.toolbox) if looks else None

    def new_call_id(self, name: str) -> str:
        """Nine letters and digits, the only shape that Mistral takes."""
        return "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(9))

    def ask(self, ask: Ask) -> bytes:
        """The next request for the upstream."""
        if ask.results:
            self.answer(ask.results)
        if ask.reminder:
            self.remind(ask.reminder)
        if ask.unforced:
            self.release_choice()
        self.settle()
        self.stream.begin()
        return self.request.encode(self.hidden)

    def read(self, whole: JsonObject, fault: Fault | None = None) -> Reply:
        attempt = self.parse(whole)
        self.attempts.append(attempt)
        attempt.fault = fault or attempt.fault
        calls = attempt.calls + attempt.found
        if fault:
            calls = self._recovered(fault)
        limit_calls(len(calls))
        spent, limit = count(whole.get("usage"), self.output_count), self.request.token_limit
        # Some servers report a call at the token limit as finished, and even close its JSON.
        if calls and (attempt.cut_off or self.reached(limit, spent)):
            calls[-1] = replace(calls[-1], problem=CUT_OFF)
        lost = attempt.fault is not None and not calls
        if lost:
            calls = [Call("", "", problem=UNPARSABLE, written=fault.text if fault else None)]
        excused = attempt.excused or attempt.cut_off
        return Reply(
            calls=calls,
            text=self.text(attempt),
            lost=lost,
            excused=excused,
            input_tokens=count(whole.get("usage"), *self.input_counts),
            output_tokens=spent,
        )

    def reached(self, limit: int | None, spent: int) -> bool:
        return limit is not None and spent >= limit

    def _recovered(self, fault: Fault) -> list[Call]:
        scanner = self.new_scanner()
        if scanner is None:
            return []
        scanner.feed(fault.text)
        calls = scanner.close()[1]
        return calls if fault.complete else [replace(call, problem=call.problem or UNPARSABLE) for call in calls]

    def answer(self, answers: Sequence[Answer]) -> None:
        self.hidden += self.exchange(self.attempts[-1], answers)

    def remind(self, text: str) -> None:
        self.hidden += [*self.exchange(self.attempts[-1], ()), {"role": "user", "content": text}]

    def release_choice(self) -> None:
        if self.request.constraints.forced:
            self._released = True
            self.request.release_choice()
            self.request.constraints = replace(self.request.constraints, forced=False)

    def snapshot(self) -> str:
        attempts = [(attempt.whole, attempt.fault) for attempt in self.attempts]
        return dumps({"attempts": attempts, "hidden": self.hidden, "released": self._released}).decode()

    def resume(self, snapshot: str) -> Reply:
        self.settle()
        saved = loads(snapshot.encode())
        self.attempts, self.hidden = [], saved["hidden"]
        if saved["released"]:
            self.release_choice()
        for whole, fault in saved["attempts"]:
            self.settle()
            self.stream.begin()
            reply = self.read(whole, fault and Fault(**fault))
        return reply

    def settle(self, delivered: Sequence[Answer] | None = None) -> None:
        """Shows a stream's client the rest of the latest attempt. Without `delivered`, it has been set aside."""
        if self.request.streamed and self.attempts and not self.attempts[-1].settled:
            self.attempts[-1].settled = True
            self.show(self.attempts[-1], delivered)

    def usage(self) -> Json:
        return reduce(summed, (attempt.whole.get("usage") for attempt in self.attempts))

    def conclude(self, ending: Ending) -> list[JsonObject]:
        """Ends the choice in hand. Returns its reply as the client will send it back."""
        if ending.notice and ending.answers:
            self.answer(ending.answers)
        return self.show_ending(ending)

    def transcript(self, ending: Ending) -> list[JsonObject]:
        """After `conclude`: what really stands where the client will have one reply."""
        if ending.notice:
            return [*self.hidden, {"role": "assistant", "content": ending.notice}]
        return self.hidden + self.exchange(self.attempts[-1], ending.answers)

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

    @abstractmethod
    def blank(self) -> JsonObject:
        """A reply with nothing in it, for an attempt that ended in an error."""

    @abstractmethod
    def parse(self, whole: JsonObject) -> Attempt:
        """Raises ApiError for what is not a reply."""

    @abstractmethod
    def text(self, attempt: Attempt) -> str: ...

    @abstractmethod
    def exchange(self, attempt: Attempt, answers: Sequence[Answer]) -> list[JsonObject]:
        """The reply and the results of its calls, as history."""

    @abstractmethod
    def show(self, attempt: Attempt, delivered: Sequence[Answer] | None) -> None: ...

    @abstractmethod
    def show_ending(self, ending: Ending) -> list[JsonObject]:
        """Gives the client the rest of its reply. Returns all of that reply, as history."""

    @abstractmethod
    def response(self) -> JsonObject:
        """The plain response, once every choice is concluded."""

    @abstractmethod
    def close_stream(self, report: JsonObject | None) -> None: ...


def delivered(ending: Ending) -> list[Answer] | None:
    return None if ending.notice else [answer for answer in ending.answers if answer.result is None]


def envelope(answer: Answer) -> str:
    assert answer.result is not None
    return dumps(answer.result.envelope()).decode()


def replayable_name(name: str) -> str:
    """Servers refuse a history that has an empty or oddly spelled name in it."""
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unknown"
