"""An audit entry as it is stored: a JSON object, with the tool's schema kept apart under its hash."""

import hashlib
import os
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from callmend.core.calls import Problem, Repair
from callmend.core.events import AuditEntry, Reask
from callmend.jsontext import Json, JsonObject, as_text, dumps, loads
from callmend.store.fields import MEMBERS, PROBLEM_MEMBERS, REPAIR_MEMBERS
from callmend.store.rows import call_row, encode_row, reask_row

MAX_FIELD_BYTES = 32 * 1024
MAX_SCHEMA_BYTES = 256 * 1024
_REMEMBERED_SCHEMA_BYTES = 512 * 1024
_LARGE_ARGUMENTS = 1000  # characters; looking for a second copy of less costs more than it saves
_FLOATS = [name for name, absent in MEMBERS.items() if isinstance(absent, float) or name == "at"]


@dataclass(frozen=True, slots=True)
class Record:
    """An entry read back. Fractions in its JSON values are `Decimal`; `cut` names the fields that are not whole."""

    seq: int
    entry: AuditEntry
    cut: tuple[str, ...] = ()

    def as_json(self) -> JsonObject:
        """Every field, for `jsontext.dumps`."""
        whole = {field.name: getattr(self.entry, field.name) for field in fields(AuditEntry)}
        return {**whole, "seq": self.seq, "cut": self.cut}


class Packed(NamedTuple):
    """An entry that is ready to be written, and no longer shares anything with the request.

    A re-ask is stored in the same way, as a row with an empty body.
    """

    id: str
    at: float
    stage: int
    row: bytes
    body: bytes
    schema_id: str
    schema: bytes


class _EncodedSchemas:
    """The calls of a tool share one schema object, which nothing changes. So it is encoded and hashed once."""

    def __init__(self) -> None:
        # By id(). Holding the schema keeps another object from getting that id.
        self._known: dict[int, tuple[Json, str, bytes]] = {}
        self._size = 0

    def encoded(self, schema: Json) -> tuple[str, bytes]:
        """Its id and its JSON. Both are empty for no schema, and for one that is too large to store."""
        if schema is None:
            return "", b""
        if id(schema) in self._known:
            _, schema_id, text = self._known[id(schema)]
            return schema_id, text
        if self._size > _REMEMBERED_SCHEMA_BYTES:
            self._known.clear()
            self._size = 0
        text = dumps(schema)
        self._size += len(text) + 100
        schema_id = hashlib.sha256(text).hexdigest()[:32]
        if len(text) > MAX_SCHEMA_BYTES:
            schema_id = ""
            text = b""
        self._known[id(schema)] = (schema, schema_id, text)
        return schema_id, text


_schemas = _EncodedSchemas()


def pack(entry: AuditEntry) -> Packed:
    members = {name: value for name, absent in MEMBERS.items() if (value := getattr(entry, name)) != absent}
    if entry.repairs:
        members["repairs"] = tuple(_members_of(repair, REPAIR_MEMBERS) for repair in entry.repairs)
    if entry.problems:
        members["problems"] = tuple(_members_of(problem, PROBLEM_MEMBERS) for problem in entry.problems)
    body = dumps(members)

    cut = []
    if len(body) > MAX_FIELD_BYTES:
        cut = [name for name, value in members.items() if len(dumps(value)) > MAX_FIELD_BYTES]
        members |= {name: _shortened(members[name]) for name in cut}
    changes: JsonObject = {}
    if entry.arguments and len(entry.raw) > _LARGE_ARGUMENTS and not {"raw", "arguments"} & set(cut):
        changes = _without_copies(entry.raw, entry.arguments)

    schema_id, schema = _schemas.encoded(entry.schema)
    if entry.schema is not None and not schema:
        cut.append("schema")

    if cut:
        changes["cut"] = cut
    if changes:
        body = dumps(members | changes)
    row = encode_row(call_row(entry, len(body), schema_id[:8], len(schema)))
    return Packed(entry.id, entry.at, _stage(entry), row, body, schema_id, schema)


def pack_reask(reask: Reask) -> Packed:
    row_id = f"{int(reask.at * 1000):012x}{os.urandom(6).hex()}"  # rises with time, as the ids of entries do
    return Packed(row_id, reask.at, 0, encode_row(reask_row(reask, row_id)), b"", "", b"")


def unpack(seq: int, body: bytes, schema: bytes | None) -> Record:
    stored = loads(body)
    members = {name: value for name, value in stored.items() if name in MEMBERS}
    for name in _FLOATS:
        if name in members:
            members[name] = float(members[name])
    members["repairs"] = tuple(Repair(**repair) for repair in stored.get("repairs", ()))
    members["problems"] = tuple(Problem(**problem) for problem in stored.get("problems", ()))
    if "in_raw" in stored:
        written = loads(stored["raw"].encode())
        members["arguments"] |= {name: written[name] for name in stored["in_raw"]}
    if schema:
        members["schema"] = _schema(schema)
    return Record(seq, AuditEntry(**members), tuple(stored.get("cut", ())))


def _members_of(item: Repair | Problem, names: tuple[str, ...]) -> JsonObject:
    return {name: getattr(item, name) for name in names}


def _without_copies(raw: str, arguments: JsonObject) -> JsonObject:
    """The members to change so that arguments that are just as the model wrote them are kept only in `raw`."""
    try:
        written = loads(raw.encode())
    except ValueError:
        return {}
    if not isinstance(written, dict):
        return {}
    # Compared as JSON, since True == 1 in Python.
    same = [name for name, value in arguments.items() if name in written and dumps(written[name]) == dumps(value)]
    if not same:
        return {}
    return {"arguments": arguments | dict.fromkeys(same), "in_raw": same}


@lru_cache(64)
def _schema(text: bytes) -> Json:
    return loads(text)


def _stage(entry: AuditEntry) -> int:
    """How far the call had come. Copies arrive in any order from replicas whose clocks differ, so this orders them.

    Of two copies at the same stage, the one that is written later wins.
    """
    if not entry.execution and entry.outcome == "withheld":
        return 0
    if not entry.execution:
        return 1
    if entry.execution == "unknown" and entry.result is None:  # started, and not yet ended
        return 2
    return 3


def _shortened(value: Json) -> Json:
    """The start of a field, in the field's own shape."""
    if isinstance(value, dict):
        return {_clipped(key, 200): _clipped(item, 200) for key, item in islice(value.items(), 32)}
    if isinstance(value, tuple):
        return [_shortened(item) for item in value[:32]]
    return _clipped(value, 8000)


def _clipped(value: Json, length: int) -> Json:
    text = as_text(value)
    if len(text) <= length:
        return value
    return text[:length] + "…"
