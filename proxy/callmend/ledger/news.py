"""Tells the model, on its next turn, what has become of the calls that it left pending or broke off from."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from callmend.core import wording
from callmend.core.calls import Result
from callmend.core.ports import StoreError
from callmend.core.remembered import Awaited
from callmend.jsontext import dumps
from callmend.ledger.approvals import outcome_key, read_outcome
from callmend.ledger.services import Services
from callmend.ledger.writes import result_so_far

_PATIENCE = 5.0  # seconds that a turn waits for a just-approved tool to finish
_POLL_SECONDS = 0.1
_NOTHING_TO_TELL = Result(code="settled")


@dataclass(slots=True)
class News:
    note: str = ""
    told: list[str] = field(default_factory=list)  # the names of the calls that are now settled
    awaited: list[Awaited] = field(default_factory=list)  # the others


async def gather_news(services: Services, awaited: Sequence[Awaited]) -> News:
    give_up = time.monotonic() + _PATIENCE
    try:
        results = [await _result(services, call) for call in awaited]
        while wording.RUNNING in results and time.monotonic() < give_up:
            await asyncio.sleep(_POLL_SECONDS)
            results = [await _result(services, call) for call in awaited]
    except StoreError:
        return News(awaited=list(awaited))
    news = News()
    lines = []
    for call, result in zip(awaited, results, strict=True):
        if result is None or result == wording.RUNNING:
            news.awaited.append(replace(call, arguments=""))
        else:
            news.told.append(call.name)
        if result is None and call.arguments:
            result = wording.pending(call.approval)
        if result is not None and result is not _NOTHING_TO_TELL:
            lines.append(_line(call, result))
    news.note = "\n".join(lines)
    return news


async def _result(services: Services, call: Awaited) -> Result | None:
    """None while the call is still pending."""
    (stored,) = await services.state.get(outcome_key(call.approval))
    answer = read_outcome(stored)
    write = call.write or (answer.write if answer else "")
    if write and (result := await result_so_far(services, write)):
        return result
    if not call.approval or (answer and answer.used):
        return _NOTHING_TO_TELL
    if answer and answer.result:
        return wording.NOT_RUN if call.held else answer.result
    if call.expires < time.time():
        return wording.LAPSED if answer else wording.EXPIRED
    if answer is None:
        return None
    return wording.RUNNING if answer.executed else wording.APPROVED


def _line(call: Awaited, result: Result) -> str:
    envelope = dumps(result.envelope()).decode()
    if call.arguments:
        return wording.broken_off(call.tool, call.arguments, envelope)
    return wording.news(call.tool, call.call_id, envelope)
