"""What a turn is given: who asks, and the services that all turns share."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from callmend.core.calls import Caller, Execution, Result
from callmend.core.events import Observer
from callmend.core.ports import State
from callmend.jsontext import JsonObject, digest
from callmend.turn.approvals import Approval

T = TypeVar("T")


class Runner(Protocol):
    async def run(
        self,
        name: str,
        execution: Execution,
        arguments: JsonObject,
        caller: Caller,
        key: str,
        scrub: Callable[[str], str],
    ) -> Result: ...


@dataclass(slots=True)
class Services:
    state: State
    runner: Runner
    observer: Observer
    announce: Callable[[Approval], Coroutine[Any, Any, None]]
    approval_wait: float
    approval_expire: float
    _detached: set[asyncio.Task[Any]] = field(default_factory=set)

    def detach(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Starts work that outlives its request, and that shutdown waits for."""
        task = asyncio.create_task(work)
        self._detached.add(task)
        task.add_done_callback(self._detached.discard)
        return task

    async def drain(self) -> None:
        while self._detached:
            await asyncio.wait(self._detached)


@dataclass(slots=True)
class Context:
    request: str
    api: str
    caller: Caller
    model: str
    scope: str = field(init=False)  # goes into every stored key, so that callers and users share nothing

    def __post_init__(self) -> None:
        self.scope = digest(self.caller.name, self.caller.user)
