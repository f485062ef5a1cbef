"""Keeps what is put back into a history under its cap."""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from callmend.core.calls import Result
from callmend.core.remembered import MAX_RESTORED_BYTES, Remembered
from callmend.jsontext import JsonObject, dumps
from callmend.wire.shape import objects_in, string

_NO_LONGER_KEPT = Result("(This old result is no longer kept. Call the tool again if you need it.)")
_SHORTENED = dumps(_NO_LONGER_KEPT.envelope()).decode()


def within_cap(places: Sequence[tuple[Remembered, slice]]) -> tuple[set[int], int]:
    """Shortens the oldest reads first. Only then does it let the oldest exchanges go, and never the latest.

    Returns the numbers of the places to restore, and how many places, from the first on, are left as they were.
    """
    memories = [remembered for remembered, _ in places]
    sizes = [len(dumps(remembered.items)) for remembered in memories]
    excess = sum(sizes) - MAX_RESTORED_BYTES
    for number, remembered in enumerate(memories):
        if excess > 0:
            saved = _shorten(remembered, excess)
            sizes[number] -= saved
            excess -= saved
    kept = {number for number, remembered in enumerate(memories) if remembered.items}
    for number in range(len(memories) - 1):
        if excess > 0:
            excess -= sizes[number]
            kept.discard(number)
    changed = [number for number, remembered in enumerate(memories) if remembered.shortened or number not in kept]
    return kept, min(changed, default=len(memories))


def shortened(remembered: Remembered) -> list[JsonObject]:
    """Its items without the results of its reads."""
    if not remembered.reads:
        return remembered.items
    short = Remembered(deepcopy(remembered.items), reads=remembered.reads)
    _shorten(short, float("inf"))
    return short.items


def results_in(item: JsonObject) -> Iterator[tuple[str, JsonObject]]:
    """The tool results in an item of any of the APIs, each with the id of its call."""
    for part in (item, *objects_in(item.get("content"))):
        is_output = string(part.get("type")).endswith("_output")
        if call_id := string(part.get("call_id") if is_output else part.get("tool_call_id") or part.get("tool_use_id")):
            yield call_id, part


def _shorten(remembered: Remembered, wanted: float) -> int:
    """Shortens its reads until `wanted` bytes are saved. Returns how many are."""
    saved = 0
    for holder, field in _reads(remembered):
        saving = len(dumps(holder[field])) - len(dumps(_SHORTENED))
        if saved < wanted and saving > 0:
            holder[field] = _SHORTENED
            remembered.shortened = True
            saved += saving
    return saved


def _reads(remembered: Remembered) -> Iterator[tuple[JsonObject, str]]:
    for item in remembered.items:
        for call_id, result in results_in(item):
            if call_id in remembered.reads:
                yield from ((result, key) for key in ("content", "output") if isinstance(result.get(key), str))
