"""Memory over 200,000 requests, each with a model, a tool and a schema that were never seen before."""

import re

from tests.bench.proxy import servers
from tests.bench.proxy.upstream import recording
from tests.bench.proxy.workloads import ARGUMENTS, PLAIN, SERIAL, Workload, WrongAnswer, request, tools
from tests.support.delivered import delivered
from tests.support.replies import calls

REQUESTS = 200_000
_SAMPLES = 10
_FLAT = 0.05  # of the memory after the first fifth, by when every cache is full


class _EverNew(Workload):
    def check(self, status, body):
        made = delivered(PLAIN, body).calls if status == 200 else []
        if len(made) != 1 or not made[0][0].startswith("lookup_"):
            raise WrongAnswer(f"status {status}, ending {body[-600:]!r}")


def _ever_new():
    *known, new = tools(10)
    properties = new["parameters"]["properties"] | {f"code_{SERIAL}": {"type": "string", "pattern": f"^{SERIAL}-\\d+$"}}
    new |= {"name": f"lookup_{SERIAL}", "parameters": new["parameters"] | {"properties": properties}}

    def answer(body):
        serial = re.search(rb"Question (\d+)", body)[1].decode()
        return recording(PLAIN, calls(f"lookup_{serial}", ARGUMENTS | {f"code_{serial}": f"{serial}-1"}))

    return _EverNew(PLAIN, request(PLAIN, offered=[*known, new], model=f"model-{SERIAL}"), answer, None)


async def run(bench):
    load, step, memory = _ever_new(), bench.scaled(REQUESTS / _SAMPLES), []
    async with servers.callmend(bench.upstream.url) as server:
        for sample in range(1, _SAMPLES + 1):
            cpu, _ = await bench.measure(server, load, step, concurrency=16)
            memory.append(server.megabytes())
            print(f"  {sample * step:>9,} requests  {memory[-1]:6.1f} MB  {1e3 * cpu:5.2f} ms of CPU each", flush=True)
        await bench.confirm_counted(server, step * _SAMPLES)
    warm, end = memory[_SAMPLES // 5 - 1], memory[-1]
    title = f"memory grows at most {_FLAT:.0%} from request {step * _SAMPLES // 5:,} to {step * _SAMPLES:,}"
    bench.target(title, f"{warm:.1f} to {end:.1f} MB", end <= warm * (1 + _FLAT))
