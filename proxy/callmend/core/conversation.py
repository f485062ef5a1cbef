"""The loop's view of a model: what it may call, what it replied, and how it is answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from callmend.core.calls import Call, Result


@dataclass(frozen=True, slots=True)
class ReplyConstraints:
    """What the request asks of the reply, beyond its tools."""

    allowed: frozenset[str] | None = None  # None: any offered tool
    forced: bool = False
    parallel: bool = True
    json_output: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    calls: Sequence[Call] = ()
    text: str = ""  # without the markup of the calls that were found in it
    lost: bool = False  # the model tried to call and the server kept nothing to answer: ask the same again
    excused: bool = False  # may lack a forced call: it was interrupted, or called a tool that the provider runs
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Answer:
    """A call as it goes into the transcript. Without a result, it goes to the client."""

    call: Call
    result: Result | None = None


@dataclass(frozen=True, slots=True)
class Ask:
    """What the model is asked next. `Ask()` is the request as it stands: the first ask, or the same one again."""

    results: Sequence[Answer] = ()  # takes the latest reply and these results into the transcript
    reminder: str = ""  # takes the latest reply, which had no call, and this text into the transcript
    unforced: bool = False  # stops forcing a call, for the rest of the request


@dataclass(frozen=True, slots=True)
class Ending:
    """How a turn ends.

    Without a notice, the latest reply stands, and `answers` are its calls. With one, no reply stands and the client
    gets the notice. `answers` are then the results of the latest reply's calls, for the transcript alone.
    """

    answers: Sequence[Answer] = ()
    notice: str = ""


class Conversation(Protocol):
    @property
    def constraints(self) -> ReplyConstraints: ...

    async def ask(self, ask: Ask) -> Reply:
        """Gets the next reply. Its text may reach the client at once; its calls do not."""

    def new_call_id(self, name: str) -> str: ...

    def snapshot(self) -> str:
        """Everything up to the latest reply, which is not yet answered."""

    async def resume(self, snapshot: str) -> Reply:
        """Goes on from a snapshot, and returns its latest reply. The request may name another model, or stream."""
