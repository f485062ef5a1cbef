"""The cost of checking one call, and how it grows from 1 MB to 10 MB. Run as `python -m tests.bench.repair`."""

import json
import sys
import time
import timeit

from callmend.core.calls import MAX_NESTING, Call, Tool
from callmend.repair.toolbox import Toolbox

MB = 1_000_000
WORST_RATIO = 15  # linear is 10, and quadratic 100

ROW = {"type": "object", "properties": {"id": {"type": "integer"}, "note": {"type": "string"}}, "required": ["id"]}
FLAT = {"properties": {"rows": {"type": "array", "items": ROW}, "text": {"type": "string"}}}
NESTED = {
    "anyOf": [{"properties": FLAT["properties"] | {"next": {"$ref": "#"}}, "maxProperties": n} for n in (1, 2, 3)]
}
NOTE = "a note of ordinary length, as a model writes one"


def rows(size, number):
    row = {"id": number, "note": NOTE}
    return {"rows": [row] * (size // len(json.dumps(row)))}


def buried(value):
    for _ in range(MAX_NESTING - 3):
        value = {"next": value}
    return json.dumps(value)


# name, schema, the arguments of a given size, the verdict
CASES = [
    ("clean rows", FLAT, lambda size: json.dumps(rows(size, 7)), "allow"),
    ("every row repaired", FLAT, lambda size: json.dumps(rows(size, "7")), "allow"),
    ("every row wrong", FLAT, lambda size: json.dumps(rows(size, "seven")), "reask"),
    ("Python literal", FLAT, lambda size: repr(rows(size, 7)), "allow"),
    ("list in a string", FLAT, lambda size: json.dumps({"rows": json.dumps(rows(size, 7)["rows"])}), "allow"),
    ("raw newlines", FLAT, lambda size: '{"text": "' + "a line\n" * (size // 7) + '"}', "allow"),
    ("stray backslashes", FLAT, lambda size: '{"text": "' + "\\d+ " * (size // 4) + '"}', "allow"),
    ("cut off", FLAT, lambda size: json.dumps(rows(size, 7))[:-1], "reask"),
    ("unknown keys", FLAT, lambda size: json.dumps({f"key_{n:08}": NOTE for n in range(size // 68)}), "reask"),
    ("only openers", FLAT, lambda size: "[" * size, "reask"),
    ("deep unions, repaired", NESTED, lambda size: buried(rows(size, "7")), "allow"),
    ("deep unions, wrong", NESTED, lambda size: buried(rows(size, "seven")), "reask"),
]


def seconds(schema, text, action):
    toolbox = Toolbox([Tool("t", schema)])
    start = time.process_time()
    [verdict] = toolbox.check(Call("t", text))
    assert verdict.action == action, verdict.problems
    return time.process_time() - start


def microseconds(work):
    return min(timeit.repeat(work, number=2000, repeat=5, timer=time.process_time)) / 2000 * 1e6


def main():
    toolbox = Toolbox([Tool("t", ROW)])
    for name, number in ("clean", 7), ("repaired", "7"), ("re-asked", "seven"):
        call = Call("t", json.dumps({"id": number, "note": NOTE}))
        print(f"{f'a small call, {name}':26}{microseconds(lambda call=call: toolbox.check(call)):8.1f} µs")
    print(f"\n{'CPU seconds':26}{'1 MB':>8}{'10 MB':>8}{'ratio':>8}")
    linear = True
    for name, schema, write, action in CASES:
        small, large = (seconds(schema, write(size), action) for size in (MB, 10 * MB))
        print(f"{name:26}{small:8.3f}{large:8.3f}{large / small:8.1f}", flush=True)
        linear &= large < 0.1 or large / small <= WORST_RATIO
    sys.exit(0 if linear else f"Some case grew more than {WORST_RATIO} times.")


if __name__ == "__main__":
    main()
