"""What paths, tenants, sums, masks, hidden tools and SQL cost as they grow. `python -m tests.bench.policy_features`"""

import asyncio
import json

from callmend.core.calls import Call, Caller, Result, ResultRules, Tool
from callmend.execute.screening import screened
from callmend.policy.judging.access import AccessCache
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.loading.load import load_policy
from tests.bench.policy import microseconds

CALLER = Caller(user="u1", attributes={"tenant": "acme", "role": "guest"})
FILE = {"type": "object", "properties": {name: {"type": "string"} for name in ("path", "owner", "text")}}
FILES = {"properties": {"files": {"type": "array", "items": {"$ref": "#/$defs/File"}}}, "$defs": {"File": FILE}}
NESTED = {"only": {"files[].path": {"within": "/data/${caller.tenant}"}}, "inject": {"files[].owner": "caller.user"}}
QUERY = "SELECT c.name, SUM(o.total) FROM customers c JOIN orders o ON o.customer = c.id WHERE o.id > {} GROUP BY 1"


def policy_of(tools):
    return load_policy({"default": "deny", "tools": tools})


def judging(entry, arguments, schema=None):
    rulebook = Rulebook(policy_of({"t": entry}), [Tool("t", schema)])
    calls = [Call("t", json.dumps(each)) for each in arguments]
    assert {verdict.action for verdict in rulebook.judge(calls, CALLER, "m")} == {"allow"}
    return lambda: rulebook.judge(calls, CALLER, "m")


def nested_items(size):
    return judging(NESTED, [{"files": [{"path": f"/data/acme/{n}", "text": "x" * 50} for n in range(size)]}], FILES)


def summed_calls(size):
    limit = {"rate": "500/day", "sum": "args.amount", "per": "caller.tenant"}
    return judging({"limit": limit}, [{"amount": 19.99}] * size)


def sql_calls(size):
    return judging({"only": {"q": {"statements": "select"}}}, [{"q": QUERY.format(n) + " -- c"} for n in range(size)])


def masked_rows(size):
    result = Result({"rows": [{"name": "Ann", "city": "Oslo", "ssn": str(n)} for n in range(size)]})
    loop = asyncio.new_event_loop()
    return lambda: loop.run_until_complete(screened("t", result, ResultRules(("rows[].ssn",)), CALLER, write=False))


def offers(size):
    return policy_of({f"t{n}": {"offer": f'caller.role == "role{n}"'} for n in range(size)})


def conditions_new_caller(size):
    policy = offers(size)
    return lambda: AccessCache(policy).of(CALLER)


def conditions_known_caller(size):
    cache = AccessCache(offers(size))
    return lambda: cache.of(CALLER)


def binding_nested_tools(size):
    policy = policy_of({"t*": NESTED})
    tools = [Tool(f"t{n}", FILES) for n in range(size)]
    return lambda: Rulebook(policy, tools)


CASES = (
    nested_items,
    summed_calls,
    sql_calls,
    masked_rows,
    conditions_new_caller,
    conditions_known_caller,
    binding_nested_tools,
)
SIZES = (1, 10, 100)

if __name__ == "__main__":
    print(f"{'µs of CPU':<26}" + "".join(f"{size:>10}" for size in SIZES))
    for case in CASES:
        print(f"{case.__name__:<26}" + "".join(f"{microseconds(case(size), 5):>10.0f}" for size in SIZES))
