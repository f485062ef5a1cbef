"""CPU and added time per request: one request at a time on one shared core, the proxies taking turns."""

import os
from collections import defaultdict
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from statistics import median

from tests.bench.proxy import servers
from tests.bench.proxy.bench import row
from tests.bench.proxy.upstream import recording
from tests.bench.proxy.workloads import ARGUMENTS, PLAIN, request, stream, tools, workload
from tests.support.replies import Says, calls

KNOWN = "denied-once"  # so each of this user's histories is searched for what to put back

# The workload, requests a round, and how many times callmend's CPU the LiteLLM proxy must take.
CASES = {
    "6 KB, 10 tools": (workload(), 1000, 15),
    "200 KB, 40 tools": (workload(body=request(PLAIN, 200_000, tools(40))), 500, 12),
    "200 KB, a user with memory": (replace(workload(body=request(PLAIN, 200_000, tools(40))), user=KNOWN), 500, None),
    "200 chunks at once": (stream(), 200, 15),
    "200 chunks, 1 ms apart": (stream(gap=0.001), 50, 7),
}


async def run(bench):
    starters = {"bare": servers.bare, "callmend": servers.callmend}
    starters |= {"LiteLLM": servers.litellm} if bench.with_litellm else {}
    async with AsyncExitStack() as stack:
        stack.enter_context(on_one_core())
        running = {name: await stack.enter_async_context(start(bench.upstream.url)) for name, start in starters.items()}
        idle = {name: server.megabytes() for name, server in running.items()}
        await deny_once(bench, running["callmend"])
        sent = 1 + sum([await _compare(bench, running, name, *case) for name, case in bench.chosen(CASES)])
        await bench.confirm_counted(running["callmend"], sent)
        row("memory", "idle MB", "loaded MB")
        for name, server in running.items():
            row(f"  {name}", f"{idle[name]:.0f}", f"{server.megabytes():.0f}")


async def deny_once(bench, server):
    denied, sorry = calls("search_orders", ARGUMENTS | {"status": "archived"}), Says("I may not.")
    replies = iter([recording(PLAIN, denied), recording(PLAIN, sorry)])
    await bench.send(server.url, replace(workload(says=sorry), answer=lambda _: next(replies), asks=2, user=KNOWN), 1)


async def _compare(bench, running, title, load, count, times):
    """Returns how many requests each proxy was sent."""
    count = bench.scaled(count)
    warming, direct, cpu, seconds = count // 10 + 1, [], defaultdict(list), defaultdict(list)
    for server in running.values():
        await bench.send(server.url, load, warming)
    for _ in range(bench.rounds):
        direct += await bench.send(bench.upstream.url.removesuffix("/v1"), load, count)
        for name, server in running.items():
            used, took = await bench.measure(server, load, count)
            cpu[name].append(used)
            seconds[name] += took
    row(f"{title} ({bench.rounds} x {count})", "CPU ms", "range", "added p50 ms", "added p99 ms")
    for name, used in cpu.items():
        added = [f"{1e3 * (_percentile(seconds[name], p) - _percentile(direct, p)):.2f}" for p in (50, 99)]
        row(f"  {name}", f"{1e3 * median(used):.2f}", f"{1e3 * min(used):.2f}-{1e3 * max(used):.2f}", *added)
    if bench.with_litellm and times:
        ours, theirs = median(cpu["callmend"]), median(cpu["LiteLLM"])
        bench.target(f"{title}, at most 1/{times} of LiteLLM's CPU", f"1/{theirs / ours:.1f}", ours * times <= theirs)
    return warming + bench.rounds * count


def _percentile(values, percent):
    return sorted(values)[len(values) * percent // 100]


@contextmanager
def on_one_core():
    """The proxies inherit it."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
