"""A request on a route that can carry calls, from its first byte to its last."""

import asyncio
import hashlib
import secrets
import time

from callmend.core.calls import Caller
from callmend.exchange.conversation import Exchange
from callmend.jsontext import JsonObject, digest, dumps
from callmend.server.http import Client
from callmend.server.recall import Recall
from callmend.server.reloading import InForce
from callmend.server.routes import Route
from callmend.server.runtime import Runtime
from callmend.turn.context import Context
from callmend.turn.journal import Journal
from callmend.turn.loop import Turn
from callmend.turn.memory import Memory
from callmend.turn.report import Report
from callmend.upstream import Outgoing
from callmend.wire.errors import ApiError
from callmend.wire.request import Request

PLAIN_SECONDS = 280  # Node's fetch gives up on a silent response after 300
_INLINE_BYTES = 64 * 1024


class Checked:
    def __init__(
        self, runtime: Runtime, client: Client, route: Route, outgoing: Outgoing, caller: Caller, body: bytes
    ) -> None:
        assert route.codec is not None
        self._started = time.monotonic()
        self._runtime, self._client, self._outgoing = runtime, client, outgoing
        self.request = route.codec.request_type(body)
        self._codec = route.codec(self.request)
        model = route.deployment or self.request.model
        self._context = Context(f"req_{secrets.token_hex(8)}", self.request.history.api, caller, model)
        self.upstream = runtime.upstreams.choose(model, outgoing.anthropic)
        self._exchange = Exchange(self._codec, self.upstream, outgoing, client, runtime.config.limits.reply)
        self.request.history.owner = caller.attributes
        self._recall = Recall(self._codec, Memory(runtime.store, self._context.scope))
        self._waited = 0.0

    @property
    def added_seconds(self) -> float:
        return time.monotonic() - self._started - self._exchange.waited - self._waited

    async def prepare(self) -> None:
        """Makes the request what the model is to see."""
        in_force, request = self._runtime.policies.current, self.request
        await self._recall.restore(in_force.policy.remembers, self.upstream.remembers(request.model))
        request.find_late_tools()
        await _bind(request, in_force)
        if hidden := request.offer.rulebook.hidden:
            request.history.hide(hidden)

    async def serve(self) -> None:
        await self.prepare()
        codec, exchange = self._codec, self._exchange
        report = await self._take_turns()
        request = self._context.request
        if self.request.streamed:
            codec.close_stream(report.render(request) if report.eventful else None)
            await self._client.write(exchange.take(), more=False)
            return
        response = codec.response()
        if exchange.latest and response == exchange.latest[0] and not report.eventful:
            body = exchange.latest[1]
        else:
            body = dumps(response | {"callmend": report.render(request)})
        await self._client.send_json(200, exchange.headers, body)

    def keep_alive(self) -> bytes:
        self._codec.stream.keep_alive()
        return self._exchange.take()

    def last_event(self, error: ApiError) -> bytes:
        self._codec.stream.fail(error)
        return self._exchange.take()

    def close(self) -> None:
        """A codec and its stream refer to each other, which would keep the request's body until the next collection."""
        del self._codec.stream

    async def _take_turns(self) -> Report:
        """One turn for each choice."""
        request, codec, services = self.request, self._codec, self._runtime.services
        single = request.choices == 1
        journal = self._journal() if single and request.offer.rulebook.policy.stateful else None
        deadline = float("inf") if request.streamed else self._started + PLAIN_SECONDS
        text_would_mislead = request.constraints.forced or request.constraints.json_output
        report, reply = Report(), None
        while True:
            turn = Turn(self._exchange, request.offer.rulebook, self._context, services, journal, deadline)
            try:
                ending = await turn.run(reply)
            finally:
                self._waited += turn.waited
            report.extend(turn.progress.report)
            if ending.notice and text_would_mislead:
                codec.settle()
                raise _rejection(ending.notice, report.render(self._context.request))
            visible = codec.conclude(ending)
            if single:
                await self._recall.keep(ending, visible, turn.progress, again=turn.resumed)
            if (reply := codec.next_choice()) is None:
                return report

    def _journal(self) -> Journal:
        """The official SDKs resend the same bytes and count their tries. Some other clients send a key."""
        headers, outgoing, services = self._client.headers, self._outgoing, self._runtime.services
        key = headers.get("idempotency-key")
        body = hashlib.sha256(self.request.body).hexdigest()
        asker = self._context.scope, self._context.caller.attributes
        fingerprint = digest(asker, outgoing.prefix, outgoing.route, body, key)
        is_retry = key is not None or headers.get("x-stainless-retry-count", "0") != "0"
        return Journal(services.state, fingerprint, is_retry, services.approval_wait)


async def _bind(request: Request, in_force: InForce) -> None:
    key = request.offer_key()
    offer = in_force.offers.get(key)
    if offer is None:
        size = len(key[2]) + len(key[3])
        policy = in_force.policy
        offer = (
            request.make_offer(policy) if size < _INLINE_BYTES else await asyncio.to_thread(request.make_offer, policy)
        )
        in_force.offers.put(key, offer, size)
    request.accept(offer)


def _rejection(notice: str, report: JsonObject) -> ApiError:
    code = "tool_outcome_unknown" if report["outcome"] == "unknown" else "tool_call_rejected"
    error = ApiError(422, code, notice, retry=False)
    error.report = report
    return error
