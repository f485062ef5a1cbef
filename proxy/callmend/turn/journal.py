"""Lets a repeated request resume the turn that its first try began, so that nothing is run or approved twice."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace

from callmend.core.ports import State, StoreError, Swap
from callmend.core.remembered import Awaited
from callmend.jsontext import dumps
from callmend.turn.records import unpack
from callmend.turn.report import Report

RESUME_SECONDS = 15 * 60


@dataclass(slots=True)
class Progress:
    """How far a turn has come."""

    turn: str = field(default_factory=lambda: secrets.token_hex(12))
    replies: int = 0
    reasks: int = 0
    steps: int = 0
    report: Report = field(default_factory=Report)
    reads: list[str] = field(default_factory=list)
    awaited: list[Awaited] = field(default_factory=list)
    memorable: bool = False  # something was run, denied or held
    wrote: bool = False


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """A turn just after a reply. `passed`: that reply's approvals, limits and writes have been claimed."""

    progress: Progress
    conversation: str
    passed: bool
    answered: bool = False
    entries: list[str] = field(default_factory=list)  # the audit entries of that reply's calls
    writes: list[str] = field(default_factory=list)  # their write keys, or ""; none if some are the client's


class Superseded(Exception):
    """Another try of the same request has gone further. This one carries on from there."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint


class Journal:
    def __init__(self, state: State, fingerprint: str, is_retry: bool, waiting: float) -> None:
        self.key = f"turn:{fingerprint}"
        self.is_retry = is_retry
        self.begun = False
        self._state = state
        self._seconds = RESUME_SECONDS + waiting
        self._seen: bytes | None = None

    async def open(self) -> Checkpoint | None:
        # An outage is safe to pass over: no write starts before `notice` has looked again.
        with suppress(StoreError):
            (self._seen,) = await self._state.get(self.key)
        found = unpack(self._seen, Checkpoint) if self._seen else None
        self.begun = found is not None and (self.is_retry or not found.answered)
        if found and not self.begun:
            # This is a new request, and its own retries must not get the answer to the last one.
            with suppress(StoreError):
                if await self._state.commit([Swap(self.key, self._seen, None, 0)]) is None:
                    self._seen = None
        return found if self.begun else None

    def notice(self, stored: bytes | None) -> None:
        """Takes the value that is now under `key`."""
        before, self._seen = self._seen, stored
        if stored is not None and stored != before:
            self.begun = True
            raise Superseded(unpack(stored, Checkpoint))

    def step(self, checkpoint: Checkpoint) -> Swap:
        return Swap(self.key, self._seen, dumps(checkpoint), self._seconds)

    def stepped(self, swap: Swap) -> None:
        self._seen, self.begun = swap.new, True

    async def close(self, last: Checkpoint | None = None) -> None:
        """Leaves `last`, or else the latest checkpoint, to marked retries alone.

        Where this fails, the turn stays open, and the same request resumes it: the safe side.
        """
        if self.begun and self._seen:
            answered = replace(last or unpack(self._seen, Checkpoint), answered=True)
            with suppress(StoreError):
                await self._state.commit([self.step(answered)])
