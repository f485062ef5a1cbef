"""Keeps `previous_response_id` and item references working where the client's response is not the upstream's."""

import re
from collections.abc import Sequence

import msgspec

from callmend.jsontext import JsonObject, dumps
from callmend.turn.memory import Awaited
from callmend.wire.errors import ApiError
from callmend.wire.responses.items import INVENTED, as_input
from callmend.wire.responses.request import ResponsesRequest
from callmend.wire.shape import string

_REFERENCE = re.compile(rb'"item_reference"')
_INVENTED = re.compile(INVENTED.encode())


def link_name(response_id: str) -> str:
    return f"response:{response_id}"


def item_name(item: JsonObject) -> str:
    return f"item:{string(item.get('id'))}"


def wanted(request: ResponsesRequest) -> list[str]:
    names = [link_name(request.previous)] if request.previous else []
    if _REFERENCE.search(request.history.raw):
        names += [item_name(item) for item in request.history.items if item.get("type") == "item_reference"]
    return names


def adopt(request: ResponsesRequest, stored: JsonObject, upstream_remembers: bool) -> list[Awaited]:
    history = request.history
    if stored or _INVENTED.search(history.raw):
        resolved = [stored.get(item_name(i), i) if i.get("type") == "item_reference" else i for i in history.items]
        items = [as_input(i) for i in resolved if not (i.get("type") == "item_reference" and INVENTED in item_name(i))]
        history.changed |= items != history.items
        history.items[:] = items
    link = stored.get(link_name(request.previous)) if request.previous else None
    if link is None:
        if request.previous and not upstream_remembers:
            message = f"Previous response with id {request.previous!r} not found."
            raise ApiError(400, "previous_response_not_found", message)
        return []
    request.changes["previous_response_id"] = link["upstream"]
    request.late_tools += link["tools"]
    request.removed |= set(link["removed"])
    if link["items"]:
        history.items[:0] = link["items"]
        history.changed = True
    return msgspec.convert(link["awaited"], list[Awaited])


def link(
    request: ResponsesRequest, upstream: str | None, items: list[JsonObject], awaited: Sequence[Awaited]
) -> JsonObject:
    """To go on from a response, go on from `upstream` with `items` first. Tools that came as input still count."""
    tools = {
        "tools": list({dumps(tool): tool for tool in request.late_tools}.values()),
        "removed": sorted(request.removed),
    }
    return {"upstream": upstream, "items": items, "awaited": awaited, **tools}
