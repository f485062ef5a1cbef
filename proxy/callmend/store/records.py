"""An audit entry as it is stored: a JSON object, with the tool's schema kept apart under its hash."""

import hashlib
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from callmend.core.calls import Problem, Repair
from callmend.core.events import AuditEntry
from callmend.jsontext import Json, JsonObject, as_text, dumps, loads
from callmend.store.totals import Fact, facts

SEARCHABLE = ("outcome", "tool", "model", "caller", "user", "request")
MAX_FIELD_BYTES = 32 * 1024
MAX_SCHEMA_BYTES = 256 * 1024

# A field that is empty by default is left out while it is empty. These names are part of the stored format.
_DEFAULTS: JsonObject = {field.name: field.default for field in fields(AuditEntry) if field.name != "schema"}
_DEFAULTS["attributes"] = {}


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
    """An entry that is ready to be written, and no longer shares anything with the request."""

    id: str
    at: float
    stage: int
    values: tuple[str | None, ...]  # of the SEARCHABLE fields
    body: bytes
    schema_id: str
    schema: bytes
    facts: list[Fact]


def pack(entry: AuditEntry) -> Packed:
    members = {name: value for name, unset in _DEFAULTS.items() if (value := getattr(entry, name)) or value != unset}
    body = dumps(members)
    schema = b"" if entry.schema is None else dumps(entry.schema)
    if len(body) > MAX_FIELD_BYTES or len(schema) > MAX_SCHEMA_BYTES:
        cut = [name for name, value in members.items() if len(dumps(value)) > MAX_FIELD_BYTES]
        members |= {name: _shortened(members[name]) for name in cut}
        if len(schema) > MAX_SCHEMA_BYTES:
            schema, cut = b"", [*cut, "schema"]
        body = dumps({**members, "cut": cut})
    tool, model = searchable(entry.tool), searchable(entry.model)
    user = entry.user and searchable(entry.user)
    values = (entry.outcome, tool, model, searchable(entry.caller), user, searchable(entry.request))
    schema_id = hashlib.sha256(schema).hexdigest()[:32] if schema else ""
    return Packed(entry.id, entry.at, _stage(entry), values, body, schema_id, schema, facts(entry, tool, model))


def unpack(seq: int, body: bytes, schema: bytes | None) -> Record:
    stored = loads(body)
    members = {name: stored[name] for name in _DEFAULTS if name in stored}
    members["at"] = float(stored["at"])
    members["answered"] = float(stored.get("answered", 0))
    members["seconds"] = float(stored.get("seconds", 0))
    members["repairs"] = tuple(Repair(r["rule"], r["path"], r["before"], r["after"]) for r in stored.get("repairs", ()))
    members["problems"] = tuple(
        Problem(p["code"], p["path"], p["expected"], p["got"]) for p in stored.get("problems", ())
    )
    return Record(seq, AuditEntry(**members, schema=_schema(schema) if schema else None), tuple(stored.get("cut", ())))


def searchable(text: str) -> str:
    """As filters compare it: of bounded length, and with no half of a surrogate pair."""
    return text[:200] if text.isascii() else text[:200].encode(errors="backslashreplace").decode()


@lru_cache(64)
def _schema(text: bytes) -> Json:
    return loads(text)


def _stage(entry: AuditEntry) -> int:
    """How far the call had come. Copies arrive in any order from replicas whose clocks differ, so this orders them."""
    if not entry.execution:
        return 0 if entry.outcome == "withheld" else 1
    return 2 if entry.execution == "unknown" and entry.result is None else 3


def _shortened(value: Json) -> Json:
    """The start of a field, in the field's own shape."""
    if isinstance(value, dict):
        return {_clipped(key, 200): _clipped(item, 200) for key, item in islice(value.items(), 32)}
    if isinstance(value, tuple):
        return [{part.name: _clipped(getattr(item, part.name), 200) for part in fields(item)} for item in value[:32]]
    return _clipped(value, 8000)


def _clipped(value: Json, length: int) -> Json:
    text = as_text(value)
    return value if len(text) <= length else text[:length] + "…"
