"""What a policy costs: to load, to bind to a request's tools, and for each call. `python -m tests.bench.policy`"""

import json
import tempfile
import time
import timeit
from pathlib import Path

from callmend.core.calls import Call, Caller, Tool
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.loading.load import load_policy
from callmend.policy.policy import Policy

ENTRY = """\
  tool_{n}:
    args:
      rows: {{aliases: [limit], maximum: {most}}}
    rules:
      - {{when: args.rows > {most}, action: approve}}
    limit: 10/hour
"""
BOUNDED = """\
  path: {only: {text: {within: [/srv], base: /srv, except: [.env]}}}
  url: {only: {text: {hosts: ["*.example.com"]}}}
  shell: {only: {text: {programs: [ls, grep]}}}
  sql: {only: {text: {statements: [select]}}}
"""
SCHEMA = {"type": "object", "properties": {"rows": {"type": "integer"}, "text": {"type": "string"}}}
CALLS = {
    "unlisted": "a",
    "tool_0": "a",
    "path": "src/app.py",
    "url": "https://api.example.com/v1",
    "shell": "ls -la | grep app",
    "sql": "SELECT id, total FROM orders WHERE total > 5",
}
TOOLS = [Tool(name, SCHEMA) for name in CALLS]


def microseconds(work, number=300):
    return min(timeit.repeat(work, timer=time.process_time, number=number, repeat=7)) / number * 1e6


def report(label, policy, seconds):
    rulebook, caller = Rulebook(policy, TOOLS), Caller(user="u1")
    row = [f"{seconds:.3f}", f"{microseconds(lambda: Rulebook(policy, TOOLS), 20):.0f}"]
    for name, text in CALLS.items():
        calls = [Call(name, json.dumps({"rows": 5, "text": text}))]
        assert rulebook.judge(calls, caller, "m")[0].action == "allow"
        row.append(f"{microseconds(lambda calls=calls: rulebook.judge(calls, caller, 'm')):.1f}")
    print(f"{label:<10}" + "".join(f"{cell:>12}" for cell in row))


def main():
    print(f"{'entries':<10}" + "".join(f"{head:>12}" for head in ["load s", "bind µs", *(f"{n} µs" for n in CALLS)]))
    report("no policy", Policy(), 0)
    for count in (5, 500):
        entries = "".join(ENTRY.format(n=n, most=100 + n) for n in range(count - 4))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "policy.yaml")
            path.write_text(f"default: allow\ntools:\n{BOUNDED}{entries}")
            start = time.process_time()
            policy = load_policy(path)
            report(str(count), policy, time.process_time() - start)


if __name__ == "__main__":
    main()
