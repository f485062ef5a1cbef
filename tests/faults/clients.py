"""Clients that try again as the official SDKs do, and keep every byte that they were sent."""

import asyncio
import json
import socket
from contextlib import AsyncExitStack, suppress

import aiohttp

from tests.faults.evidence import Answer
from tests.faults.jobs import TOOLS
from tests.support.application import request_for

TRIES = 6
HUNG_SECONDS, HUNG_BYTES = 30, 20_000_000  # five times the replicas' limits on a request and a reply


def _narrow(address):
    """A socket that holds little. Loopback would otherwise take megabytes, and the proxy would never have to wait."""
    narrow = socket.socket(*address[:3])
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    narrow.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
    return narrow


class Clients(AsyncExitStack):
    def __init__(self, urls, evidence):
        super().__init__()
        self._urls, self._evidence = urls, evidence
        # A connection for each request, so that a new worker gets its share.
        self._quick = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        narrow = aiohttp.TCPConnector(force_close=True, socket_factory=_narrow)
        self._slow = aiohttp.ClientSession(connector=narrow, read_bufsize=4096)
        self.push_async_exit(self._quick)
        self.push_async_exit(self._slow)

    async def run(self, job):
        self._evidence.jobs[job.ref] = job
        for tried in range(TRIES):
            fault = None if tried else job.client_fault
            urls = self._urls if fault == "client asks both replicas" else [job.dice("url", tried).choice(self._urls)]
            answers = await asyncio.gather(*(self._ask(job, url, tried, fault) for url in urls))
            self._evidence.answers += answers
            if len(answers) > 1 and all(answer.status for answer in answers):
                self._evidence.happened[fault] += 1
            if any(answer.finished for answer in answers):
                return
            await asyncio.sleep(0.1 * 2**tried)

    async def _ask(self, job, url, tried, fault):
        answer, leaves = Answer(job), fault == "client leaves"
        body = request_for(job.route.api, [{"role": "user", "content": f"Please see to {job.ref}."}], TOOLS)
        headers = {"x-callmend-user": f"user-{job.number % 20}", "x-stainless-retry-count": str(tried)}
        if job.client_fault == "client asks both replicas":
            headers["idempotency-key"] = job.ref
        pauses = 10 * (fault == "client reads slowly")
        sending = (self._slow if pauses else self._quick).post(
            url + job.route.path, data=json.dumps(body | {"stream": job.route.stream}), headers=headers
        )
        try:
            patience = job.dice("leave").uniform(0, 0.4) if leaves else HUNG_SECONDS
            with suppress(aiohttp.ClientError, ConnectionError):
                async with asyncio.timeout(patience), sending as response:
                    answer.status = response.status
                    await self._read(response, answer, pauses)
        except TimeoutError:
            if leaves:
                self._evidence.happened[fault] += 1
            else:
                self._evidence.mishaps.append(f"{job.ref}: a request hung for {HUNG_SECONDS} seconds")
        return answer

    async def _read(self, response, answer, pauses):
        async for chunk in response.content.iter_any():
            answer.body += chunk
            if len(answer.body) > HUNG_BYTES:
                self._evidence.mishaps.append(f"{answer.job.ref}: an answer went on past {HUNG_BYTES:,} bytes")
                return
            if pauses:
                await asyncio.sleep(0.1)
                pauses -= 1
                self._evidence.happened["client reads slowly"] += not pauses
        answer.whole = True
