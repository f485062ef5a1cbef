"""The proxy's routes. They are raw ASGI, since they sit on every request to a model."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterable
from functools import partial

from callmend.core.calls import Caller
from callmend.core.context import Context
from callmend.core.ports import StoreError
from callmend.exchange.checked import Checked
from callmend.exchange.conversation import Exchange
from callmend.jsontext import loads
from callmend.server.http import Client, ClientLeft
from callmend.server.routes import Route, find_route
from callmend.server.runtime import Runtime
from callmend.upstream import Outgoing, Upstream
from callmend.wire.errors import ApiError
from callmend.wire.request import WireSettings
from callmend.wire.shape import member, string

log = logging.getLogger("callmend")

_CLIENT_LEFT = 499  # nginx's status for it, for the metrics
_LAST_WORDS_SECONDS = 5


class Visit:
    """One request to the proxy. However it fails, no held call is sent."""

    def __init__(self, runtime: Runtime, client: Client) -> None:
        self._runtime, self._client = runtime, client
        self._path = client.scope["raw_path"].decode("latin-1")
        self._anthropic = "anthropic-version" in client.headers or "/v1/messages" in self._path
        self._checked: Checked | None = None
        self._watcher: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        client, status = self._client, _CLIENT_LEFT
        try:
            async with asyncio.timeout(self._runtime.config.limits.request):
                try:
                    await self._route()
                finally:
                    if self._watcher:
                        self._watcher.cancel()
            status = client.status
        except ClientLeft:
            pass
        except asyncio.CancelledError:
            if not client.left:
                raise
            if self._checked:
                await self._checked.break_off(None)
        except Exception as error:
            status = await self._fail(self._explained(error))
        if checked := self._checked:
            self._runtime.recorder.metrics.request(checked.request.history.api, status, checked.added_seconds)
            checked.close()

    async def _route(self) -> None:
        runtime, client = self._runtime, self._client
        method, limits = client.scope["method"], runtime.config.limits
        runtime.access.refuse_web_pages(client.headers, own_pages=False)
        caller = runtime.access.caller(client.headers)
        if client.headers.get("upgrade", "").lower() == "websocket":
            raise ApiError(403, "route_refused", "callmend refuses WebSockets: their calls would not be checked.")
        route = find_route(method, self._path, runtime.config.pass_routes)
        headers, query = runtime.access.forwarded(client.headers), client.scope["query_string"].decode("latin-1")
        outgoing = Outgoing(method, route.prefix, route.name, query, headers, self._anthropic)
        if route.action == "pass":
            return await self._pass_on(route, outgoing)
        headers["content-type"] = "application/json"  # the upstream must read the body as callmend has
        checked = self._check(route, outgoing, caller, await client.body(limits.body))
        if route.action == "count":
            await checked.prepare()
            return await self._relay(checked.upstream, outgoing, checked.request.encode())
        self._checked = checked
        self._watcher = client.watch(limits.keep_alive if checked.request.streamed else None, checked.keep_alive)
        return await checked.serve()

    def _check(self, route: Route, outgoing: Outgoing, caller: Caller, body: bytes) -> Checked:
        assert route.codec is not None
        runtime = self._runtime
        request = route.codec.request_type(body)
        request.settings = WireSettings(runtime.config.usage == "total", runtime.config.hosted_items)
        codec = route.codec(request)
        context = Context(
            request=f"req_{secrets.token_hex(8)}",
            api=request.history.api,
            caller=caller,
            model=route.deployment or request.model,
            api_user=request.api_user,
            named_by_key=not runtime.access.has_callers,
        )
        upstream_for = partial(runtime.upstreams.choose, anthropic=outgoing.anthropic)
        upstream = upstream_for(context.model)
        exchange = Exchange(codec, upstream, outgoing, self._client, runtime.config.limits.reply, upstream_for)
        return Checked(codec, exchange, upstream, outgoing, self._client, context, runtime.services, runtime.policies)

    async def _pass_on(self, route: Route, outgoing: Outgoing) -> None:
        client, model = self._client, route.deployment
        body: bytes | AsyncIterable[bytes] | None = None
        if "json" in client.headers.get("content-type", "") and "content-encoding" not in client.headers:
            body = await client.body(self._runtime.config.limits.body)
            model = model or (_model_in(body) if self._runtime.upstreams.by_model else "")
        elif client.headers.get("content-length", "0") != "0" or "transfer-encoding" in client.headers:
            body = client.chunks()  # an upload, which is never held
            outgoing.headers.update({k: v for k, v in client.headers.items() if k == "content-length"})
        await self._relay(self._runtime.upstreams.choose(model or None, self._anthropic), outgoing, body)

    async def _relay(self, upstream: Upstream, outgoing: Outgoing, body: bytes | AsyncIterable[bytes] | None) -> None:
        client = self._client
        if not isinstance(body, AsyncIterable):
            self._watcher = client.watch()
        incoming = await upstream.send(outgoing, body)
        self._watcher = self._watcher or client.watch()
        try:
            await client.start(incoming.status, incoming.headers)
            async for chunk in incoming.chunks():
                await client.write(chunk)
        finally:
            await incoming.close()
        await client.write(b"", more=False)

    def _explained(self, error: Exception) -> ApiError:
        if isinstance(error, ApiError):
            if error.status >= 500 and not error.native:
                log.warning("%s", error.message)
            return error
        if isinstance(error, StoreError):
            log.error("A call could not go on. %s", error)
            return ApiError(503, "store_unavailable", f"A call could not go on, because it needs the store. {error}")
        if isinstance(error, TimeoutError):
            limit = self._runtime.config.limits.request
            return ApiError(504, "request_timeout", f"The request took longer than the limit of {limit:g} seconds.")
        log.error("A request failed inside callmend.", exc_info=error)
        return ApiError(500, "internal_error", "callmend failed, and delivered no call. Its log has the cause.")

    async def _fail(self, error: ApiError) -> int:
        """A passed-on answer that has begun is left unfinished, so that the connection closes and the client knows."""
        client = self._client
        if self._checked:
            await self._checked.break_off(error)
        try:
            async with asyncio.timeout(_LAST_WORDS_SECONDS):
                if not client.status:
                    await client.send_error(error, self._anthropic)
                elif self._checked:
                    await client.write(self._checked.last_event(error), more=False)
        except TimeoutError:
            return _CLIENT_LEFT
        return error.status


def _model_in(body: bytes) -> str:
    try:
        return string(member(loads(body), "model"))
    except ValueError:
        return ""
