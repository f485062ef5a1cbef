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
class Ending:
    """The latest reply stands, with `answers` for its calls; or, given a `notice`, no reply does."""

    answers: Sequence[Answer] = ()
    notice: str = ""


class Conversation(Protocol):
    @property
    def constraints(self) -> ReplyConstraints: ...

    async def ask(self) -> Reply:
        """Gets the next reply. Its text may reach the client at once; its calls do not."""

    def new_call_id(self, name: str) -> str: ...

    def answer(self, answers: Sequence[Answer]) -> None:
        """Takes the latest reply and these results into the transcript."""

    def remind(self, text: str) -> None:
        """Takes the latest reply, which had no call, and `text` into the transcript."""

    def release_choice(self) -> None:
        """Stops forcing a call, once the forced tool has run."""

    def snapshot(self) -> str:
        """Everything up to the latest reply, which is not yet answered."""

    async def resume(self, snapshot: str) -> Reply: ...
