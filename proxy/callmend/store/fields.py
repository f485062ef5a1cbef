"""The members of a stored audit entry. Stores hold these names for good, whatever becomes of `AuditEntry`.

Each name has the value that it stands for when it is absent. A member with that value is not stored.
"""

from callmend.jsontext import JsonObject

ALWAYS_STORED = object()

FORMAT_1: JsonObject = {
    "id": ALWAYS_STORED,
    "at": ALWAYS_STORED,
    "request": ALWAYS_STORED,
    "attempt": ALWAYS_STORED,
    "api": ALWAYS_STORED,
    "caller": ALWAYS_STORED,
    "user": ALWAYS_STORED,
    "attributes": {},
    "model": ALWAYS_STORED,
    "tool": ALWAYS_STORED,
    "offered": True,
    "kind": "function",
    "strict": False,
    "position": 1,
    "part": 0,
    "call_id": "",
    "raw_name": "",
    "raw": "",
    "written": None,
    "arguments": None,
    "outcome": ALWAYS_STORED,
    "action": "allow",
    "repairs": (),
    "problems": (),
    "reason": "",
    "message": "",
    "rule": "",
    "shadow": "",
    "approval": "",
    "approver": "",
    "execution": "",
    "repeat": False,
    "result": None,
    "seconds": 0.0,
}

# A new field of AuditEntry needs one line here.
ADDED_IN_FORMAT_2: JsonObject = {
    "model_version": "",
    "response_id": "",
    "trace_id": "",
    "form": "",
    "retried": False,
    "approval_id": "",
    "answered": 0.0,
    "approver_reason": "",
}

MEMBERS = FORMAT_1 | ADDED_IN_FORMAT_2
REPAIR_MEMBERS = ("rule", "path", "before", "after")
PROBLEM_MEMBERS = ("code", "path", "expected", "got")
