"""The backend in Redis, shared by any number of replicas. The work itself is done in redis.lua."""

import asyncio
import math
import re
import time
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from callmend.core.ports import StoreError, Swap, Take
from callmend.jsontext import Json, JsonObject, dumps
from callmend.store import format_1
from callmend.store.amounts import amount_of, limit_of
from callmend.store.backend import FORMAT, LISTED, Backend, Stored
from callmend.store.records import Packed
from callmend.store.redis_link import RedisLink, Script
from callmend.store.totals import STEPS

_FIXED = ("format", "listed", "approvals", "seq", "entries", "index", "schemas", "schemas:used", "outlines", "blocks")
_FIXED_KEYS = [f"callmend:{name}" for name in _FIXED]  # in the order that redis.lua expects
_STATE = "callmend:state:"
_STRETCH = 1000  # keys that one script looks at, so that other clients do not wait
_HASHES = 100  # that one script reads whole
_FOREVER = 10**10  # seconds; Redis refuses an expiry that overflows

Found = dict[str, bytes | None] | StoreError


class _Operands:
    """The keys and the binary values of one run of the script, whose arguments refer to them by place."""

    def __init__(self, *keys: str) -> None:
        self.keys = [*_FIXED_KEYS, *keys]
        self.values: list[bytes] = []

    def key(self, name: str) -> int:
        self.keys.append(name)
        return len(self.keys)

    def value(self, value: bytes | None) -> int:
        if value is None:
            return 0
        self.values.append(value)
        return 2 + len(self.values)

    def swap(self, swap: Swap) -> JsonObject:
        return {
            "key": self.key(_STATE + swap.key),
            "listed_as": swap.key.startswith(LISTED) and swap.key,
            "old": self.value(swap.old),
            "new": self.value(swap.new),
            "milliseconds": _milliseconds(swap.seconds),
        }

    def take(self, take: Take) -> JsonObject:
        return {
            "ones": self.key(f"callmend:takes:{take.key}"),
            "amounts": self.key(f"callmend:amounts:{take.key}"),
            "sum": self.key(f"callmend:sum:{take.key}"),
            "amount": f"{amount_of(take):072}",
            "limit": f"{limit_of(take):072}",
            "milliseconds": max(_milliseconds(take.seconds), 1),
            "token": take.token,
        }


class RedisBackend(Backend):
    def __init__(self, url: str) -> None:
        self._link = RedisLink(url)
        self.location = self._link.location
        self._script = Script(files(__package__).joinpath("redis.lua").read_text("utf-8"))
        self._gathering: tuple[set[str], asyncio.Task[Found]] | None = None

    async def start(self, serving: bool) -> None:
        await self.format()
        if serving:
            await self._link.check_settings()

    async def close(self) -> None:
        await self._link.close()

    async def check(self) -> None:
        await self._run("check")

    async def format(self) -> int:
        return int(await self._run("format"))

    async def format_1_totals(self) -> list[format_1.Count]:
        now = int(time.time())
        tables = [
            (step, start, title)
            for step, kept in STEPS.items()
            for start in range((now // step - kept - 1) * step, now + step, step)
            for title in format_1.TABLES
        ]
        counts = []
        for first in range(0, len(tables), _HASHES):
            part = tables[first : first + _HASHES]
            keys = [f"callmend:totals:{step}:{start}:{title}" for step, start, title in part]
            for table, flat in zip(part, await self._run("hashes", operands=_Operands(*keys)), strict=True):
                for field, amount in zip(flat[::2], flat[1::2], strict=True):
                    detail, _, name = field.decode().partition("\t")
                    counts.append((*table, name, detail, int(amount)))
        return counts

    async def upgrade(self, swaps: Sequence[Swap]) -> None:
        operands = _Operands()
        await self._run("upgrade", [operands.swap(swap) for swap in swaps], operands=operands)

    # State

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        """All that is asked for in one round of the event loop goes to Redis together."""
        if self._gathering is None:
            wanted: set[str] = set()
            self._gathering = wanted, asyncio.create_task(self._read(wanted))
        wanted, reading = self._gathering
        wanted.update(keys)
        found = await asyncio.shield(reading)
        if isinstance(found, StoreError):
            raise type(found)(*found.args)
        return [found[key] for key in keys]

    async def peek(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._link.unless_slow(lambda: self.get(keys))

    async def keys(self, prefix: str) -> list[str]:
        if prefix.startswith(LISTED):
            return await self._listed(prefix, unlist_expired=False)
        pattern = re.sub(r"[][*?\\]", r"\\\g<0>", _STATE + prefix) + "*"
        found: set[bytes] = set()
        cursor = 0
        while True:
            cursor, names = await self._link.command("SCAN", cursor, "MATCH", pattern, "COUNT", _STRETCH)
            found.update(names)
            if not cursor:
                return sorted(name.decode().removeprefix(_STATE) for name in found)

    async def put(self, key: str, value: bytes, seconds: float) -> None:
        operands = _Operands()
        await self._run("put", operands.swap(Swap(key, None, value, seconds)), operands=operands)

    async def commit(self, swaps: Sequence[Swap], takes: Sequence[Take], items: Sequence[Packed]) -> Swap | Take | None:
        operands = _Operands()
        refused: int = await self._run(
            "commit",
            [operands.swap(swap) for swap in swaps],
            [operands.take(take) for take in takes],
            [(item.id, item.stage, item.row.decode(), item.schema_id, item.body.decode()) for item in items],
            {item.schema_id: item.schema.decode() for item in items if item.schema},
            operands=operands,
        )
        steps: list[Swap | Take | None] = [None, *swaps, *takes]
        return steps[refused]

    async def give_back(self, takes: Sequence[Take]) -> None:
        operands = _Operands()
        await self._run("give_back", [operands.take(take) for take in takes], operands=operands)

    async def sweep(self) -> None:
        while await self._run("sweep_schemas", _STRETCH) == _STRETCH:
            pass
        await self._listed("", unlist_expired=True)
        await self._link.check_settings()  # for a Redis that was down at the start

    # The audit record

    async def append(self, items: Sequence[Packed]) -> None:
        await self.commit((), (), items)

    async def span(self) -> range:
        first, last = await self._run("span")
        return range(first, last + 1)

    async def entry(self, entry_id: str) -> Stored | None:
        stored: Stored | None = await self._run("entry", entry_id)
        return stored

    async def entries(self, positions: Sequence[int]) -> list[Stored]:
        return list(await self._run("entries", list(positions)))

    async def rows(self, positions: range) -> list[tuple[int, bytes | None]]:
        lines = (await self._run("rows", positions.start, positions.stop - 1)).splitlines()
        rows: list[tuple[int, bytes | None]] = []
        for row, seq in zip(lines[::2], lines[1::2], strict=True):
            if row.startswith(b"{"):  # what format 1 searched
                row = None
            rows.append((int(float(seq)), row))
        return rows

    async def outlines(self) -> dict[int, bytes]:
        found = await self._link.command("HGETALL", "callmend:outlines")
        return {int(number): outline for number, outline in found.items()}

    async def block(self, number: int) -> bytes | None:
        block: bytes | None = await self._link.command("HGET", "callmend:blocks", number)
        return block

    async def save_block(self, number: int, rows: int, outline: bytes, block: bytes) -> None:
        operands = _Operands()
        await self._run("save_block", number, rows, operands.value(outline), operands.value(block), operands=operands)

    async def remove(self, positions: Sequence[int], swaps: Sequence[Swap]) -> bool:
        operands = _Operands()
        return bool(await self._run("remove", positions, [operands.swap(swap) for swap in swaps], operands=operands))

    async def free_bytes(self) -> int | None:
        return await self._link.free_bytes()

    async def _run(self, operation: str, *arguments: Json, operands: _Operands | None = None) -> Any:
        """Runs an operation of redis.lua."""
        given = operands or _Operands()
        return await self._link.run(self._script, given.keys, [operation, dumps(arguments), *given.values])

    async def _read(self, keys: set[str]) -> Found:
        """Not in the script, which costs Redis several times as much: requests read far more than they write."""
        self._gathering = None
        try:
            version, *values = await self._link.command("MGET", "callmend:format", *(_STATE + key for key in keys))
        except StoreError as error:
            return error  # those who asked may all have left
        if version not in (None, b"1", b"%d" % FORMAT):
            return self._link.unknown_format(version[:20].decode(errors="replace"))
        return dict(zip(keys, values, strict=True))

    async def _listed(self, prefix: str, unlist_expired: bool) -> list[str]:
        listed = map(bytes.decode, await self._run("listed", prefix))
        names = sorted(name for name in listed if name.startswith(prefix))
        live = []
        for start in range(0, len(names), _STRETCH):
            part = names[start : start + _STRETCH]
            operands = _Operands(*(_STATE + name for name in part))
            expired = set(await self._run("expired", part, unlist_expired, operands=operands))
            live += [name for place, name in enumerate(part) if place not in expired]
        return live


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(seconds, _FOREVER) * 1000)
