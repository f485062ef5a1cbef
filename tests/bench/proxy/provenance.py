"""What rules on where a value came from add to a request, beside the same policy with a plain rule in their place."""

import json
from statistics import median

from tests.bench.proxy import servers
from tests.bench.proxy.bench import row
from tests.bench.proxy.workloads import PLAIN, SERIAL, text, tools, workload
from tests.support.application import request_for, tool
from tests.support.replies import Says, calls

_SEND = tool("send_email", ["to", "body"], to="string", body="string")
_USERS_ADDRESS = "ann@example.com"
_FOUND_ADDRESS = "bob@example.com"

# What the model replies, and the milliseconds that the rules may add at 200 KB.
CASES = {
    "guarded, from the user": (calls("send_email", {"to": _USERS_ADDRESS, "body": "Hello."}), 1),
    "guarded, from a result": (calls("send_email", {"to": _FOUND_ADDRESS, "body": "Hello."}), 1),
    "another call": (calls("search_orders", {"query": "late", "max_rows": 5}), None),
    "text": (Says("Both parcels are on their way.\nThey should arrive on Friday."), None),
}


async def run(bench):
    async with (
        servers.callmend(bench.upstream.url, policy="provenance.yaml") as guarded,
        servers.callmend(bench.upstream.url, policy="no-provenance.yaml") as plain,
    ):
        row("added by the rules", "CPU ms", "p50 ms")
        for size in (20_000, 200_000, 2_000_000):
            for name, (says, most) in bench.chosen(CASES):
                load = workload(body=_request(size, found=says is CASES["guarded, from a result"][0]), says=says)
                cpu, seconds = await _added(bench, guarded, plain, load, bench.scaled(min(200, 40_000_000 // size)))
                row(f"{size // 1000} KB, {name}", f"{1e3 * cpu:.2f}", f"{1e3 * seconds:.2f}")
                if most and size == 200_000:
                    bench.target(f"200 KB, {name}, at most {most} ms", f"{1e3 * seconds:.2f} ms", 1e3 * seconds <= most)


async def _added(bench, guarded, plain, load, count):
    cpu = []
    seconds = []
    for server in (guarded, plain):
        await bench.send(server.url, load, 3)
    for _ in range(bench.rounds):
        guarded_cpu, guarded_seconds = await bench.measure(guarded, load, count)
        plain_cpu, plain_seconds = await bench.measure(plain, load, count)
        cpu.append(guarded_cpu - plain_cpu)
        seconds.append(median(guarded_seconds) - median(plain_seconds))
    return median(cpu), median(seconds)


def _request(size, found):
    """Results of about 2 KB, all from a trusted tool. One in the middle may have the address."""
    history = [{"role": "user", "content": f"Question {SERIAL}. Write to {_USERS_ADDRESS} and to the buyer."}]
    results = [{"order": number, "note": text(1700)} for number in range(size // 2000)]
    if found:
        results[len(results) // 2]["email"] = _FOUND_ADDRESS
    for number, result in enumerate(results):
        function = {"name": "search_orders", "arguments": json.dumps({"query": f"page {number}", "max_rows": 20})}
        call = {"id": f"call_{number:012d}", "type": "function", "function": function}
        history.append({"role": "assistant", "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    return json.dumps(request_for(PLAIN.api, history, [*tools(10), _SEND]), separators=(",", ":")).encode()
