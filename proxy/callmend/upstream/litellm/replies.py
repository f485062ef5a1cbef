"""LiteLLM's replies and events as the bytes of the client's API, with what it lost of them put back."""

import json
from typing import Any

import msgspec
from pydantic import BaseModel

from callmend.jsontext import JsonObject, dumps, loads
from callmend.upstream.litellm.overrides import AS_WRITTEN
from callmend.upstream.litellm.watch import ResponseWatch
from callmend.wire.responses.items import invented_id
from callmend.wire.shape import member, objects_in, parsed_object, string
from callmend.wire.sse import Decoder, frame

_REASONS = {
    "cut_off": {"chat": "length", "responses": "max_output_tokens", "messages": "max_tokens"},
    "refused": {"chat": "content_filter", "responses": "content_filter", "messages": "refusal"},
}


class Replies:
    def __init__(self, route: str, watch: ResponseWatch) -> None:
        self._route = route
        self._watch = watch
        self._decoder = Decoder()
        self._id = invented_id("resp")  # LiteLLM's is made from the provider's, and some providers repeat theirs

    def whole(self, reply: Any) -> bytes:
        value = self._plain(reply)
        if self._route == "responses":
            return dumps(self._response(value))
        for block in objects_in(value.get("content")):
            if isinstance(text := member(block, "input", AS_WRITTEN), str):
                block["input"] = text if parsed_object(text) is None else msgspec.Raw(text)
        return dumps(self._finished(value))

    def events(self, piece: Any) -> bytes:
        if isinstance(piece, bytes | str):
            data = piece if isinstance(piece, bytes) else piece.encode()
            return b"".join(self._event(loads(event)) for _, event in self._decoder.feed(data))
        return self._event(self._plain(piece))

    def _event(self, event: JsonObject) -> bytes:
        if "response" in event:
            event["response"] = self._response(event["response"])
        elif event.get("type") == "message_delta":
            self._finished(event["delta"])
        else:
            self._finished(event)
        return frame(event, string(event.get("type")))

    def _response(self, response: JsonObject) -> JsonObject:
        stop = self._watch.stop
        if stop != "finished" and response.get("status") == "completed":
            response |= {"status": "incomplete", "incomplete_details": {"reason": _REASONS[stop]["responses"]}}
        for item in objects_in(response.get("output")):
            if item.get("type") == "reasoning":
                item.setdefault("summary", [])  # the API requires it
        return response | {"id": self._id}

    def _finished(self, value: JsonObject) -> JsonObject:
        """LiteLLM says of many a reply that was cut off or refused that it ended with a call."""
        stop = self._watch.stop
        if stop != "finished":
            if value.get("stop_reason") in ("tool_use", "end_turn"):
                value["stop_reason"] = _REASONS[stop]["messages"]
            for choice in objects_in(value.get("choices")):
                if choice.get("finish_reason") in ("tool_calls", "function_call"):
                    choice["finish_reason"] = _REASONS[stop]["chat"]
        return value

    def _plain(self, value: Any) -> JsonObject:
        if not isinstance(value, BaseModel):
            return dict(loads(json.dumps(value).encode()))  # keeps an infinity, which `dumps` would make null
        return value.model_dump(mode="json", exclude_none=self._route != "chat/completions", warnings=False)
