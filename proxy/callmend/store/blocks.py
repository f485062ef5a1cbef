"""The rows of 4,096 positions, laid out in columns so that a million can be filtered and counted at once.

A block is made from its rows when it is first needed. It is stored once all its positions have been given out, and the
store drops it when one of its rows is replaced or removed. So writing an entry does no counting.
"""

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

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


class Columns(msgspec.Struct, array_like=True, dict=True):
    """The rows of one outcome, in order of time. The long columns stay packed, so that reading a block costs nothing
    for those that a query does not use."""

    traits: list[bytes]  # each distinct one, encoded
    trait_counts: list[int]  # how many rows have each
    tokens: list[tuple[int, int]]  # input and output; empty but for re-asks
    packed_times: bytes
    packed_places: bytes
    packed_trait_indexes: bytes
    packed_requests: bytes
    packed_users: bytes

    @property
    def times(self) -> Sequence[float]:
        return memoryview(self.packed_times).cast("d")

    @property
    def places(self) -> Sequence[int]:
        """The positions, counted from the start of the block."""
        return memoryview(self.packed_places).cast("H")

    @property
    def trait_indexes(self) -> Sequence[int]:
        return memoryview(self.packed_trait_indexes).cast("H")

    @property
    def requests(self) -> Sequence[int]:
        """By `request_number`."""
        return memoryview(self.packed_requests).cast("Q")

    @cached_property
    def users(self) -> Sequence[str | None]:
        users: list[str | None] = msgspec.msgpack.decode(self.packed_users)
        return users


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
    counts = Counter(row.traits for _, row in rows)
    indexes = {traits: index for index, traits in enumerate(counts)}
    tokens = []
    if outcome == REASK:
        tokens = [(row.input_tokens, row.output_tokens) for _, row in rows]
    return Columns(
        traits=[encode(traits) for traits in counts],
        trait_counts=list(counts.values()),
        tokens=tokens,
        packed_times=array("d", [row.at for _, row in rows]).tobytes(),
        packed_places=array("H", [seq % BLOCK for seq, _ in rows]).tobytes(),
        packed_trait_indexes=array("H", [indexes[row.traits] for _, row in rows]).tobytes(),
        packed_requests=array("Q", [request_number(row.request) for _, row in rows]).tobytes(),
        packed_users=encode([row.user for _, row in rows]),
    )
