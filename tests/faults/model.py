"""A model on loopback that follows each job's script, and breaks where the job says."""

import asyncio
import itertools
import re
import socket
import struct
from collections import Counter
from contextlib import suppress

from aiohttp import web

from tests.faults.jobs import PADDING
from tests.support import strictness
from tests.support.model import Received
from tests.support.replies import EVENTS, WHOLE, calls, encoded, sse

_FILLER = b"so on and " * 1600


class FaultyModel:
    def __init__(self, evidence):
        self.unended = 0  # stalled and endless answers on which the proxy has not hung up
        self._evidence, self._asked = evidence, Counter()
        self._stored = strictness.Stored()
        self._history = {"chat": strictness.chat, "responses": self._stored.check, "messages": strictness.messages}

    async def __aenter__(self):
        self._runner = web.ServerRunner(web.Server(self._serve, handler_cancellation=True), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _serve(self, request):
        received = Received(request.method, request.path, {}, await request.read())
        job = self._evidence.jobs[re.search(rb"job-\d+", received.body)[0].decode()]
        try:
            received.history = self._history[received.api](received.json)
        except strictness.Refused as why:
            self._evidence.mishaps.append(f"{job.ref}: the model was sent a bad history: {why}")
            return web.json_response({"error": {"message": str(why)}}, status=400)
        self._asked[job.ref] += 1
        asked = self._asked[job.ref]
        fault, dice = job.upstream_fault(asked), job.dice("break", asked)
        whole = WHOLE[received.api](job.reply(received.results, asked))
        if received.api == "responses":
            self._stored.keep({"store": False}, [], whole)
        body = body_of(job.route, whole).replace(PADDING.encode(), _FILLER)
        if fault == "upstream fails":
            self._evidence.happened[fault] += 1
            return web.json_response({"error": {"message": "Overloaded."}}, status=dice.choice([429, 500, 503]))
        response = web.StreamResponse()
        response.content_type = "text/event-stream" if job.route.stream else "application/json"
        with suppress(ConnectionError):
            await response.prepare(request)
            if fault == "upstream never ends":
                await self._until_hung_up(fault, _endless(response, job.route, dice))
            await _in_pieces(response, body[: dice.randrange(len(body))] if fault else body, dice)
            await self._break(fault, request.transport)
        return response

    async def _break(self, fault, transport):
        if fault == "upstream stalls":
            await self._until_hung_up(fault, asyncio.Future())
        elif fault == "upstream resets":
            transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            transport.abort()
        if fault:
            self._evidence.happened[fault] += 1

    async def _until_hung_up(self, fault, forever):
        self.unended += 1
        try:
            await forever
        finally:
            self.unended -= 1
            self._evidence.happened[fault] += 1


def body_of(route, whole):
    return b"".join(map(sse, EVENTS[route.api](whole))) if route.stream else encoded(whole).encode()


async def _in_pieces(response, body, dice):
    cuts = sorted(dice.randint(0, len(body)) for _ in range(3))
    for start, end in itertools.pairwise([0, *cuts, len(body)]):
        await response.write(body[start:end])
        await asyncio.sleep(dice.random() / 50)


async def _endless(response, route, dice):
    """A call whose arguments go on for ever: in a flood, to meet the limit on size, or a drip, to meet that on time."""
    body = body_of(route, WHOLE[route.api](calls("book", f'{{"ref": ".....{PADDING}"}}')))  # an event of its own
    at = body.index(PADDING.encode())
    start, end = (body.rindex(b"\n\n", 0, at) + 2, body.index(b"\n\n", at) + 2) if route.stream else (at, at + 7)
    piece, gap = dice.choice([(body[start:end].replace(PADDING.encode(), _FILLER), 0), (body[start:end], 0.1)])
    await response.write(body[:start])
    while True:
        await response.write(piece)
        await asyncio.sleep(gap)
