"""The state that store format 1 kept, frozen, and how its values read today. The structs may never change.

| Key                              | Value        |
|----------------------------------|--------------|
| `approval:CALL:N`                | `Approval1`  |
| `outcome:APPROVAL`, `write:CALL` | `Fate1`      |
| `turn:REQUEST`                   | `Checkpoint1`|
| `memory:SCOPE:ANCHOR`            | `Remembered1`|
"""

import time
from typing import Any, Literal

from msgspec import Struct, convert, structs

from callmend.core import wording

ANY_EXECUTOR = "any"  # format 1 did not say which executor a waiting call was meant for


class Fate1(Struct):
    result: dict[str, Any] | None = None  # data, code, message and problems
    lease: str = ""


class Unfinished1(Struct):
    caller: dict[str, Any]  # name, user and attributes
    calls: list[dict[str, Any]]
    entries: list[dict[str, Any]]


class Approval1(Struct):
    id: str
    tool: str
    arguments: dict[str, Any]
    caller: str
    user: str | None
    model: str
    message: str
    rule: str
    created: float
    expires: float
    turn: str
    entry: str = ""
    status: Literal["pending", "approved", "denied"] = "pending"
    approver: str = ""
    reason: str = ""
    unfinished: Unfinished1 | None = None


class Awaited1(Struct):
    approval: str
    tool: str
    call_id: str
    expires: float


class Remembered1(Struct):
    items: list[dict[str, Any]]
    note: str = ""
    reads: list[str] = []
    awaited: list[Awaited1] = []
    told: list[str] = []


class Progress1(Struct):
    turn: str
    replies: int
    reasks: int
    steps: int
    report: dict[str, Any]  # repairs, reasks, executions, rejections and unknown
    reads: list[str]
    awaited: list[Awaited1]
    memorable: bool
    wrote: bool


class Checkpoint1(Struct):
    progress: Progress1
    conversation: str  # JSON: attempts, hidden and released
    passed: bool
    answered: bool = False
    entries: list[str] = []
    writes: list[str] = []


def is_approval_key(key: str) -> bool:
    """It ends in a small number, where today's ends in an id of 12 characters."""
    return len(key.rpartition(":")[2]) < 12


def seconds_left(old: Approval1) -> float:
    return max(old.expires - time.time(), 0.01)


def approval(stored: dict[str, Any]) -> dict[str, Any]:
    old = convert(stored, Approval1)
    batch = old.unfinished.entries[0]["id"] if old.unfinished else old.entry
    return stored | {"batch": batch, "executed": old.unfinished is not None}


def outcome(stored: dict[str, Any]) -> dict[str, Any]:
    old = convert(stored, Fate1)
    result = old.result
    if result is None and old.lease:  # it had started, and the release that ran it has stopped
        result = {"code": wording.UNKNOWN.code, "message": wording.UNKNOWN.message}
    denied = result is not None and result["code"] == "denied"
    return {"decision": {"status": "denied" if denied else "approved"}, "result": result}


def progress(old: Progress1) -> dict[str, Any]:
    written = [execution["tool"] for execution in old.report["executions"]] if old.wrote else []
    return structs.asdict(old) | {"written": written}
