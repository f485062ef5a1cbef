"""Each stated limit, just under and just over, on a worker that has 2 GiB of memory and 60 seconds."""

import asyncio
import json
import re
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import aiohttp
import psutil

from callmend.core.calls import MAX_ARGUMENT_BYTES, MAX_NESTING
from callmend.server.config import Limits
from callmend.wire.chat.request import MAX_CHOICES
from callmend.wire.offer import MAX_TOOLS
from tests.bench.proxy import servers
from tests.bench.proxy.upstream import recording
from tests.bench.proxy.workloads import ARGUMENTS, PLAIN, STREAM, WrongAnswer, request, stream, tools, workload
from tests.support.delivered import delivered
from tests.support.replies import Says, calls

MEMORY = 2 * 2**30
SECONDS = 60
_SILENCE, _REQUEST = 2, 4  # the defaults are too long to wait for
_NO_EXECUTION = {"policy": "stateless.yaml"}  # with an executed tool, one choice is the most


def _arguments(size, broken=False):
    """Many small values, which cost more than one long one."""
    arguments = ARGUMENTS | {"query": "", "tags": ["abcdef"] * (size // 10 - 20)}
    arguments["query"] = "x" * (size - len(json.dumps(arguments)))
    written = json.dumps(arguments).replace('"', "'") if broken else arguments
    return workload(says=calls("search_orders", written), expected=calls("search_orders", arguments))


def _nested(depth):
    offered = [{"name": "lookup_any", "parameters": {"type": "object"}}]
    arguments = json.loads('{"a":' * depth + "1" + "}" * depth)
    return workload(body=request(PLAIN, offered=offered), says=calls("lookup_any", arguments))


def _reply(size):
    envelope = len(recording(PLAIN, Says("x")).pieces[0].partition(b"\r\n\r\n")[2]) - 1
    return workload(says=Says("x" * (size - envelope)))


def _silence(seconds):
    played = recording(STREAM, says := Says("Hello."), gap=seconds)
    played = replace(played, pieces=[played.pieces[0], b"".join(played.pieces[1:])])
    return replace(workload(STREAM, says=says), answer=lambda _: played)


# The workload for a size, the limit, how far over it to go, words that the refusal must have, and settings.
CASES = {
    "body bytes": (lambda size: workload(body=request(PLAIN, size)), Limits().body, 1, "larger than the limit", {}),
    "argument bytes": (_arguments, MAX_ARGUMENT_BYTES, 1, "too_large", {}),
    "argument bytes, repaired": (partial(_arguments, broken=True), MAX_ARGUMENT_BYTES, 1, "too_large", {}),
    "argument nesting": (_nested, MAX_NESTING, 1, str(MAX_NESTING), {}),
    "reply bytes": (_reply, Limits().reply, 1, "larger than the limit", {}),
    "tools": (lambda count: workload(body=request(PLAIN, offered=tools(count))), MAX_TOOLS, 1, "too_many_tools", {}),
    "choices": (lambda count: workload(body=request(PLAIN, n=count)), MAX_CHOICES, 1, str(MAX_CHOICES), _NO_EXECUTION),
    "seconds of silence": (_silence, _SILENCE - 0.5, 1, "sent nothing", {"silence": f"{_SILENCE}s"}),
    "seconds a request": (lambda s: stream(50, s / 50), _REQUEST - 1, 2, "took longer", {"request": f"{_REQUEST}s"}),
}


async def run(bench):
    for name, (make, under, step, words, settings) in bench.chosen(CASES):
        await _try(bench, f"{name}, {under:,} is served", make(under), None, settings)
        await _try(bench, f"{name}, {under + step:,} is refused", make(under + step), words, settings)


async def _try(bench, title, load, words, settings):
    async with servers.callmend(bench.upstream.url, **settings) as server:
        server.process.rlimit(psutil.RLIMIT_DATA, (MEMORY, MEMORY))
        before = await server.cpu()
        bench.upstream.answer, waits, started = load.answer, [0], time.monotonic()
        probing = asyncio.create_task(_probe(bench, server, waits))
        try:
            async with asyncio.timeout(SECONDS), bench.post(server.url, load) as response:
                body = await response.read()
            seconds, waited = time.monotonic() - started, max(waits)
            probing.cancel()
            _check(load, response.status, body, words)
            await bench.send(server.url, workload(), 1)
        except (WrongAnswer, TimeoutError, aiohttp.ClientError) as error:
            return bench.target(title, repr(error), False)
        finally:
            probing.cancel()
        used = f"{seconds:.2f} s ({await server.cpu() - before:.2f} s of CPU), at most {_peak_megabytes(server):.0f} MB"
        return bench.target(title, f"{used}, others waited up to {waited:.2f} s", True)


def _check(load, status, body, words):
    if not words:
        load.check(status, body)
    elif delivered(load.route, body).calls or words.encode() not in body:
        raise WrongAnswer(f"status {status}, ending {body[-600:]!r}")


async def _probe(bench, server, waits):
    """How long a neighbour would have to wait."""
    with suppress(aiohttp.ClientError):
        while True:
            started = time.monotonic()
            async with bench.session.get(f"{server.url}/healthz") as response:
                await response.read()
            waits.append(time.monotonic() - started)
            await asyncio.sleep(0.02)


def _peak_megabytes(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) * 1024 / 1e6
