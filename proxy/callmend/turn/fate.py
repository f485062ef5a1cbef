"""What has become of a write, or of a call that an approver has answered."""

from dataclasses import dataclass

from callmend.core import wording
from callmend.core.calls import Result
from callmend.core.ports import State
from callmend.turn.lease import lease_key
from callmend.turn.records import unpack


@dataclass(frozen=True, slots=True)
class Fate:
    """With neither a result nor a lease, the call is approved and has not started."""

    result: Result | None = None
    lease: str = ""  # held by whoever runs the call, and stored before it starts


async def fate_of(state: State, key: str) -> Fate | None:
    """A call that has started, and whose lease has lapsed with no result, is unknown."""
    (stored,) = await state.get(key)
    if stored is None:
        return None
    fate = unpack(stored, Fate)
    if fate.result or not fate.lease or await state.get(lease_key(fate.lease)) != [None]:
        return fate
    just_ended = await state.get(key) != [stored]
    return await fate_of(state, key) if just_ended else Fate(wording.UNKNOWN)
