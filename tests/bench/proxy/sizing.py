"""What each kind of request costs one worker and its Redis, 32 requests at a time."""

import tempfile
from dataclasses import replace

from callmend.store import Retention, open_store
from tests.bench.proxy import servers
from tests.bench.proxy.bench import row
from tests.bench.proxy.upstream import recording
from tests.bench.proxy.workloads import ARGUMENTS, PLAIN, request, stream, tools, workload
from tests.support.redis import RedisServer
from tests.support.replies import Says, calls

_AT_ONCE = 32


def _twice(first, then):
    """The model says `first`, and `then` once callmend has given it a result."""
    return replace(
        workload(says=then), answer=lambda body: recording(PLAIN, then if b'\\"ok' in body else first), asks=2
    )


VALID = calls("search_orders", ARGUMENTS)
STATELESS, STATEFUL = "stateless.yaml", "policy.yaml"
# The workload, how many requests, and the policy.
CASES = {
    "plain, 6 KB, stateless policy": (workload(), 5000, STATELESS),
    "plain, 6 KB": (workload(), 5000, STATEFUL),
    "plain, 200 KB": (workload(body=request(PLAIN, 200_000, tools(40))), 2000, STATEFUL),
    "stream of 200 chunks, 20 ms apart": (stream(gap=0.02), 320, STATEFUL),
    "re-asked once": (_twice(calls("search_orders", {}), VALID), 2000, STATEFUL),
    "under a limit": (workload(says=calls("refund", ARGUMENTS)), 2000, STATEFUL),
    "executed write": (_twice(calls("create_ticket", ARGUMENTS), Says("Done.")), 2000, STATEFUL),
}


async def run(bench):
    row("per request", "CPU ms", "Redis CPU ms", "round trips", "commands", "Redis bytes")
    for name, (load, count, policy) in bench.chosen(CASES):
        with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as redis:
            async with servers.callmend(bench.upstream.url, redis.url, policy=policy) as server:
                await bench.send(server.url, load, _AT_ONCE, _AT_ONCE)
                await server.cpu()
                before, count = _used(redis), bench.scaled(count)
                cpu, _ = await bench.measure(server, load, count, concurrency=_AT_ONCE)
            size = (_used(redis)[-1] - before[-1]) / count
            await _prune(redis)
            seconds, trips, commands, _ = ((a - b) / count for a, b in zip(_used(redis), before, strict=True))
        row(name, f"{1e3 * cpu:.2f}", f"{1e3 * seconds:.3f}", f"{trips:.2f}", f"{commands:.1f}", f"{size:.0f}")


async def _prune(redis):
    """Once the record is full, every entry that is added is also removed."""
    store = await open_store(redis.url, Retention(entries=1))
    await store.prune()
    await store.close()


def _used(redis):
    """`commands` counts what scripts run as well."""
    with redis.client() as client:
        info = client.info("all")
    seconds = info["used_cpu_sys"] + info["used_cpu_user"]
    return seconds, info["total_writes_processed"], info["total_commands_processed"], info["used_memory_dataset"]
