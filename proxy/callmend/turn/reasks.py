"""Counts each re-ask with what came of it. Telling the model of a denial or a wait is no re-ask."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from callmend.core.calls import Verdict
from callmend.core.context import Context
from callmend.core.conversation import Reply
from callmend.core.events import Observer, Reask


class ReaskCounter:
    def __init__(self, observer: Observer, context: Context) -> None:
        self._observer = observer
        self._context = context
        self._open: tuple[str, str] | None = None  # the tool and the cause of the re-ask that is under way

    def sent(self, verdicts: Sequence[Verdict]) -> None:
        invalid = next((verdict for verdict in verdicts if verdict.action == "reask"), None)
        if invalid:
            self._open = (invalid.name if invalid.tool else "", invalid.problems[0].code)

    def reminded(self) -> None:
        self._open = ("", "no_call")

    def answered(self, reply: Reply, result: Literal["corrected", "failed", "text", "error"]) -> None:
        if self._open is None:
            return
        tool, cause = self._open
        self._open = None
        reask = Reask(
            at=time.time(),
            request=self._context.request,
            model=self._context.model,
            tool=tool,
            caller=self._context.caller.name,
            user=self._context.caller.user,
            cause=cause,
            result=result,
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
        )
        self._observer.reasked(reask)

    @contextmanager
    def counting_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.answered(Reply(), "error")
            raise
