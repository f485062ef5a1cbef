"""The loop's Conversation: a codec, with the upstream on one side of it and the client on the other."""

import asyncio
import time
from typing import Any

from callmend.core.conversation import Ask, Reply, ReplyConstraints
from callmend.exchange.client import Downstream
from callmend.jsontext import Json, JsonObject, dumps, loads
from callmend.upstream import Incoming, Outgoing, Upstream
from callmend.wire.codec import Codec
from callmend.wire.errors import ApiError, Headers, bad_upstream, over_limit, reported
from callmend.wire.faults import model_fault
from callmend.wire.shape import an_object
from callmend.wire.sse import Decoder

_INLINE_BYTES = 256 * 1024
_QUOTED = 200


class Exchange:
    def __init__(
        self, codec: Codec[Any, Any], upstream: Upstream, outgoing: Outgoing, client: Downstream, max_reply: int
    ) -> None:
        self.headers: Headers = ()  # of the upstream's latest answer
        self.latest: tuple[JsonObject, bytes] | None = None  # its latest plain body, parsed and as it came
        self.waited = 0.0
        self._codec, self._upstream, self._outgoing, self._client = codec, upstream, outgoing, client
        self._max_reply = max_reply
        self._streamed: bool = codec.request.streamed

    @property
    def constraints(self) -> ReplyConstraints:
        constraints: ReplyConstraints = self._codec.request.constraints
        return constraints

    def new_call_id(self, name: str) -> str:
        return self._codec.new_call_id(name)

    def snapshot(self) -> str:
        return self._codec.snapshot()

    async def resume(self, snapshot: str) -> Reply:
        reply = self._codec.resume(snapshot)
        await self.flush()
        return reply

    async def ask(self, ask: Ask) -> Reply:
        body = self._codec.ask(ask)
        if self._client.status:
            await self.flush()
        started = time.monotonic()
        incoming = await self._upstream.send(self._outgoing, body)
        self.waited += time.monotonic() - started
        streams = incoming.is_stream and incoming.status < 300
        try:
            self.headers = incoming.headers
            reply = await (self._read_events(incoming) if streams else self._read_body(incoming))
        except ApiError as error:
            error.message = incoming.without_keys(error.message.encode(errors="replace")).decode()
            error.native = loads(incoming.without_keys(dumps(error.native)))
            request = self._codec.request
            # Of several choices, the error does not say which one failed.
            if (fault := model_fault(error)) is None or not request.offer.shown or request.choices > 1:
                raise
            reply = self._codec.read(self._codec.blank() | (self._codec.stream.whole(True) if streams else {}), fault)
        finally:
            await incoming.close()
        await self.flush()
        return reply

    async def flush(self) -> None:
        if self._streamed and not self._client.status:
            await self._client.start_events(self.headers)
        if (data := self.take()) and self._streamed:
            await self._client.write(data)

    def take(self) -> bytes:
        """What the stream has for the client."""
        out: list[bytes] = self._codec.stream.out
        data = b"".join(out)
        out.clear()
        return data

    async def _read_body(self, incoming: Incoming) -> Reply:
        started, chunks, size = time.monotonic(), [], 0
        async for chunk in incoming.chunks():
            chunks.append(chunk)
            size = self._within_limit(size + len(chunk))
        self.waited += time.monotonic() - started
        body = b"".join(chunks)
        if size > _INLINE_BYTES:
            return await asyncio.to_thread(self._read, incoming, body)
        return self._read(incoming, body)

    def _read(self, incoming: Incoming, body: bytes) -> Reply:
        try:
            value = loads(body)
        except ValueError:
            value = None
        if incoming.status >= 400:
            raise _refusal(incoming, body, value)
        if value is None:
            raise bad_upstream(f"answered with something other than JSON: {_described(incoming, body)}")
        self.latest = an_object(value, "a reply"), body
        return self._codec.read(value)

    async def _read_events(self, incoming: Incoming) -> Reply:
        stream, decoder, size, working = self._codec.stream, Decoder(), 0, 0.0
        await self.flush()
        started = time.monotonic()
        try:
            async for chunk in incoming.chunks():
                arrived, size = time.monotonic(), self._within_limit(size + len(chunk))
                for name, data in decoder.feed(chunk):
                    if not stream.ended:
                        stream.feed(name, data)
                working += time.monotonic() - arrived
                if stream.out:
                    await self.flush()
                if stream.ended:
                    await incoming.drain()
                    break
            else:
                for name, data in decoder.finish():
                    stream.feed(name, data)
        finally:
            self.waited += time.monotonic() - started - working
        if size > _INLINE_BYTES:
            return await asyncio.to_thread(self._codec.read, stream.whole())
        return self._codec.read(stream.whole())

    def _within_limit(self, size: int) -> int:
        if size > self._max_reply:
            raise over_limit(f"is larger than the limit of {self._max_reply:,} bytes", "reply_too_large")
        return size


def _refusal(incoming: Incoming, body: bytes, value: Json) -> ApiError:
    """Keeps the upstream's status and headers, Retry-After among them, and its words where they are JSON."""
    found = value[0] if isinstance(value, list) and value else value  # Gemini puts its error in a list
    if isinstance(found, dict):
        error = reported(found.get("error") or found, incoming.status)
        error.body = body
    else:
        message = f"The upstream answered {incoming.status} with {_described(incoming, body)}."
        message += " Check the path of its base URL, which usually ends in /v1." * (incoming.status in (404, 405))
        error = ApiError(incoming.status, "upstream_error", message)
    error.headers = incoming.headers
    return error


def _described(incoming: Incoming, body: bytes) -> str:
    kind = dict(incoming.headers).get(b"content-type", b"no content type").decode(errors="replace")
    start = " ".join(incoming.without_keys(body)[:_QUOTED].decode(errors="replace").split())
    return f"{kind}, starting {start!r}" if body else "an empty body"
