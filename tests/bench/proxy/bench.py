"""What the parts share: the client, the model, and the tally of targets."""

import asyncio
import itertools
import sys
import time
from dataclasses import dataclass, field

import aiohttp

from tests.bench.proxy.servers import KEY
from tests.bench.proxy.upstream import Upstream
from tests.bench.proxy.workloads import WrongAnswer
from tests.support.metrics import total

_USERS = 1000


@dataclass
class Bench:
    session: aiohttp.ClientSession
    upstream: Upstream
    scale: float
    rounds: int
    with_litellm: bool
    only: str
    missed: list = field(default_factory=list)
    _numbers: itertools.count = field(default_factory=itertools.count)

    def chosen(self, cases):
        if not (found := {name: case for name, case in cases.items() if self.only.lower() in name.lower()}):
            sys.exit(f"No case here has {self.only!r} in its name. There are:\n  " + "\n  ".join(cases))
        return found.items()

    def scaled(self, count):
        return max(3, round(count * self.scale))

    def target(self, name, figure, met):
        print(f"  {'met   ' if met else 'MISSED'}  {name}: {figure}", flush=True)
        if not met:
            self.missed.append(name)

    def post(self, url, workload):
        number = next(self._numbers)
        headers = {"content-type": "application/json", "authorization": f"Bearer {KEY}"}
        headers["x-callmend-user"] = workload.user or f"user-{number % _USERS}"
        return self.session.post(url + workload.route.path, data=workload.body(number), headers=headers)

    async def send(self, url, workload, count, concurrency=1):
        """The seconds that each request took, to its last byte. Every answer is checked."""
        self.upstream.answer, asked, queue, seconds = workload.answer, self.upstream.requests, iter(range(count)), []

        async def client():
            for _ in queue:
                sending, started = self.post(url, workload), time.perf_counter()
                async with sending as response:
                    body = await response.read()
                seconds.append(time.perf_counter() - started)
                workload.check(response.status, body)

        await asyncio.gather(*(client() for _ in range(concurrency)))
        if self.upstream.requests - asked != count * workload.asks:
            raise WrongAnswer(f"{count} requests asked the model {self.upstream.requests - asked} times")
        return seconds

    async def measure(self, server, workload, count, concurrency=1):
        """CPU seconds per request, and the seconds that each took."""
        before = await server.cpu()
        seconds = await self.send(server.url, workload, count, concurrency)
        return (await server.cpu() - before) / count, seconds

    async def confirm_counted(self, server, count):
        """That callmend really judged `count` calls, and lost no audit entry."""
        async with self.session.get(f"{server.url}/metrics") as response:
            body = await response.read()
        counted, lost = total(body, "callmend_tool_calls_total"), total(body, "callmend_audit_lost_total")
        if (counted, lost) != (count, 0):
            raise WrongAnswer(f"callmend counted {counted:.0f} of {count} calls, and lost {lost:.0f} audit entries")


def row(label, *cells):
    print(f"  {label:<36}" + "".join(f"{cell:>14}" for cell in cells), flush=True)
