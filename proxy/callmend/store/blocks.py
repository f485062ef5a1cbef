"""The rows of 4,096 positions, laid out in columns so that a million can be filtered and counted at once.

A block is made from its rows when it is first needed. It is stored once all its positions have been given out, and the
store drops it when one of its rows is replaced or removed. So writing an entry does no counting.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

import msgspec

from callmend.store.rows import REASK, Row, Traits

BLOCK = 4096
_ROW_OVERHEAD = 400  # bytes that a row and its place in the store's indexes take, beside the entry

Placed = tuple[int, Row]  # a position, and the row that has it


class Outline(msgspec.Struct, array_like=True):
    """What is needed to pass over a block without reading it."""

    earliest: float
    latest: float
    calls: int
    size: int  # bytes, with each schema counted once


class Columns(msgspec.Struct, array_like=True):
    """The rows of one outcome, in order of time."""

    traits: list[bytes]  # each distinct one, encoded
    at: list[float]
    place: list[int]  # the position, counted from the start of the block
    trait: list[int]  # an index into `traits`
    user: list[str | None]
    request: list[int]  # by `request_number`
    tokens: list[tuple[int, int]]  # input and output; empty but for re-asks


Block = dict[str, Columns]  # by outcome

encode = msgspec.msgpack.Encoder().encode
decode_block = msgspec.msgpack.Decoder(Block).decode
decode_outline = msgspec.msgpack.Decoder(Outline).decode
decode_traits = msgspec.msgpack.Decoder(Traits).decode


def positions(number: int) -> range:
    return range(number * BLOCK, (number + 1) * BLOCK)


def request_number(request: str) -> int:
    """A third of the size of a request's id, and as good as unique."""
    return int.from_bytes(hashlib.blake2s(request.encode(), digest_size=8).digest())


def block_of(rows: Sequence[Placed]) -> Block:
    by_outcome: dict[str, list[Placed]] = defaultdict(list)
    for placed in sorted(rows, key=lambda placed: placed[1].at):
        by_outcome[placed[1].outcome].append(placed)
    return {outcome: _columns(outcome, group) for outcome, group in by_outcome.items()}


def outline_of(rows: Sequence[Placed]) -> Outline:
    times = [row.at for _, row in rows]
    schemas = {row.schema_id: row.schema_size for _, row in rows}
    return Outline(
        earliest=min(times),
        latest=max(times),
        calls=sum(row.outcome != REASK for _, row in rows),
        size=sum(size_of(row) for _, row in rows) + sum(schemas.values()),
    )


def size_of(row: Row) -> int:
    return row.size + _ROW_OVERHEAD


def _columns(outcome: str, rows: Sequence[Placed]) -> Columns:
    numbers: dict[Traits, int] = {}
    trait = [numbers.setdefault(row.traits, len(numbers)) for _, row in rows]
    tokens = []
    if outcome == REASK:
        tokens = [(row.input_tokens, row.output_tokens) for _, row in rows]
    return Columns(
        traits=[encode(traits) for traits in numbers],
        at=[row.at for _, row in rows],
        place=[seq % BLOCK for seq, _ in rows],
        trait=trait,
        user=[row.user for _, row in rows],
        request=[request_number(row.request) for _, row in rows],
        tokens=tokens,
    )
