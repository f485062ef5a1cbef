"""The record of a call that runs once: a write, or an executed call that needed approval."""

import asyncio
from dataclasses import dataclass

from callmend.core import wording
from callmend.core.calls import Result
from callmend.core.ports import StoreError
from callmend.ledger.records import unpack
from callmend.ledger.services import Services

_POLL_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class ExecutionRecord:
    """Stored before the call starts, with the lease of whoever runs it. The result then takes the lease's place."""

    result: Result | None = None
    lease: str = ""


def write_key(entry_id: str) -> str:
    return f"write:{entry_id}"


def entry_id_in(key: str) -> str:
    return key.removeprefix("write:")


async def result_so_far(services: Services, key: str) -> Result | None:
    """None if the call never started, RUNNING while it runs, and UNKNOWN if its worker has died."""
    (stored,) = await services.state.get(key)
    if stored is None:
        return None
    record = unpack(stored, ExecutionRecord)
    if record.result:
        return record.result
    if await services.leases.alive([record.lease]):
        return wording.RUNNING
    if await services.state.get(key) != [stored]:  # it has ended this very moment
        return await result_so_far(services, key)
    return wording.UNKNOWN


async def final_result(services: Services, key: str) -> Result:
    """Waits for a call that somebody else runs."""
    try:
        while (result := await result_so_far(services, key)) == wording.RUNNING:  # noqa: ASYNC110 - it runs elsewhere
            await asyncio.sleep(_POLL_SECONDS)
    except StoreError:
        return wording.UNKNOWN
    return result or wording.SKIPPED
