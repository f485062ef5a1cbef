"""The state that store format 1 kept, frozen. Nothing here may change, since users' stores hold it.

| Key                              | Value        |
|----------------------------------|--------------|
| `approval:CALL:N`                | `Approval1`  |
| `outcome:APPROVAL`, `write:CALL` | `Fate1`      |
| `turn:REQUEST`                   | `Checkpoint1`|
| `memory:SCOPE:ANCHOR`            | `Remembered1`|
"""

from typing import Any, Literal

from msgspec import Struct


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
