"""Sends each ask of a request to its upstream, and turns a refusal into an error for the client."""

import time
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote
from weakref import WeakKeyDictionary

from callmend.core import tracing
from callmend.jsontext import JsonObject, dumps, loads, loads_or_none
from callmend.upstream import Incoming, Outgoing, Upstream, read_whole
from callmend.upstream.keys import KEY_HEADERS
from callmend.wire.codec import Draft
from callmend.wire.errors import ApiError, reported
from callmend.wire.faults import model_fault
from callmend.wire.request import Request

_QUOTED = 200
_MOST_MODELS = 1000

# The models of each upstream that have refused to count the tokens of a stream.
_uncounted: WeakKeyDictionary[Upstream, set[str]] = WeakKeyDictionary()


class Sender:
    def __init__(
        self,
        request: Request,
        upstream: Upstream,
        outgoing: Outgoing,
        max_reply: int,
        upstream_for: Callable[[str], Upstream] | None,
    ) -> None:
        self.waited = 0.0  # seconds spent waiting for the upstream
        self._request = request
        self._upstream = upstream
        self._upstream_for = upstream_for
        self._outgoing = outgoing
        self._max_reply = max_reply

    async def open(self, draft: Draft) -> Incoming:
        """Sends the request. Raises ApiError unless the upstream has begun a reply."""
        request = self._request
        model = draft.ask.model or request.model
        upstream = self._upstream
        if draft.ask.model and self._upstream_for:
            upstream = self._upstream_for(model)
        option = request.token_count_option()
        if not option or model in _uncounted.get(upstream, ()):
            return await self._send(upstream, draft, {})
        try:
            return await self._send(upstream, draft, option)
        except ApiError as error:
            if error.status not in (400, 422) or model_fault(error):
                raise
        # Not every server says what it objects to, so the request is tried as the client made it.
        incoming = await self._send(upstream, draft, {})
        models = _uncounted.setdefault(upstream, set())
        if len(models) < _MOST_MODELS:
            models.add(model)
        return incoming

    async def _send(self, upstream: Upstream, draft: Draft, option: JsonObject) -> Incoming:
        body = self._request.encode(draft.hidden, draft.changes | option)
        outgoing = self._outgoing_to(upstream, draft.ask.model)
        self.drop_idempotency_key()
        started = time.monotonic()
        try:
            incoming = await upstream.send(outgoing, body)
        finally:
            self.waited += time.monotonic() - started
        if incoming.status < 400:
            return incoming
        try:
            raise _refusal(incoming, await self.read_body(incoming))
        except ApiError as error:
            raise without_keys(error, incoming) from None
        finally:
            await incoming.close()

    def _outgoing_to(self, upstream: Upstream, other_model: str) -> Outgoing:
        outgoing = self._outgoing
        if tracing.is_recording():
            outgoing = replace(outgoing, headers={**outgoing.headers, **tracing.headers()})
        if upstream is not self._upstream:  # the client's key is for the provider that the client chose
            headers = {name: value for name, value in outgoing.headers.items() if name not in KEY_HEADERS}
            outgoing = replace(outgoing, headers=headers)
        if other_model and "/deployments/" in outgoing.prefix:  # Azure names the model in the path
            outgoing = replace(outgoing, prefix=f"/openai/deployments/{quote(other_model, safe='')}")
        return outgoing

    def drop_idempotency_key(self) -> None:
        """The client's key names its own request. With it, a later ask would be refused, or get the first reply."""
        if "idempotency-key" in self._outgoing.headers:
            headers = {name: value for name, value in self._outgoing.headers.items() if name != "idempotency-key"}
            self._outgoing = replace(self._outgoing, headers=headers)

    async def read_body(self, incoming: Incoming) -> bytes:
        started = time.monotonic()
        body = await read_whole(incoming, self._max_reply)
        self.waited += time.monotonic() - started
        return body


def _refusal(incoming: Incoming, body: bytes) -> ApiError:
    """Keeps the upstream's status and headers, Retry-After among them, and its words where they are JSON."""
    found = loads_or_none(body)
    if isinstance(found, list) and found:
        found = found[0]  # Gemini puts its error in a list
    if isinstance(found, dict):
        error = reported(found.get("error") or found, incoming.status)
        error.body = body
    else:
        message = f"The upstream answered {incoming.status} with {described(incoming, body)}."
        if incoming.status in (404, 405):
            message += " Check the path of its base URL, which usually ends in /v1."
        error = ApiError(incoming.status, "upstream_error", message)
    error.headers = incoming.headers
    return error


def without_keys(error: ApiError, incoming: Incoming) -> ApiError:
    error.message = incoming.without_keys(error.message.encode(errors="replace")).decode()
    error.native = loads(incoming.without_keys(dumps(error.native)))
    return error


def described(incoming: Incoming, body: bytes) -> str:
    if not body:
        return "an empty body"
    kind = dict(incoming.headers).get(b"content-type", b"no content type").decode(errors="replace")
    start = " ".join(incoming.without_keys(body)[:_QUOTED].decode(errors="replace").split())
    return f"{kind}, starting {start!r}"
