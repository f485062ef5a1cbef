"""Keeps `previous_response_id` and item references working where the client's response is not the upstream's."""

from collections.abc import Sequence

import msgspec

from callmend.core.remembered import Awaited
from callmend.jsontext import JsonObject
from callmend.wire.errors import ApiError
from callmend.wire.responses.items import INVENTED, as_input, is_invented, is_reference
from callmend.wire.responses.request import ResponsesRequest
from callmend.wire.shape import string


def link_name(response_id: str) -> str:
    return f"response:{response_id}"


def item_name(item: JsonObject) -> str:
    return f"item:{string(item.get('id'))}"


def wanted(request: ResponsesRequest) -> list[str]:
    names = [link_name(request.previous)] if request.previous else []
    if "item_reference" in request.history.kinds:
        names += [item_name(item) for item in request.history.items if is_reference(item)]
    return names


def adopt(request: ResponsesRequest, stored: JsonObject, upstream_remembers: bool) -> list[Awaited]:
    history = request.history
    if INVENTED in history.kinds or (stored and "item_reference" in history.kinds):
        resolved = (stored.get(item_name(item), item) if is_reference(item) else item for item in history.items)
        items = [as_input(item) for item in resolved if not (is_reference(item) and is_invented(item))]
        history.changed |= items != history.items
        history.items[:] = items
    link = stored.get(link_name(request.previous)) if request.previous else None
    if link is None:
        if request.previous and not upstream_remembers:
            message = f"Previous response with id {request.previous!r} not found."
            raise ApiError(400, "previous_response_not_found", message)
        return []
    if link["upstream"] != request.previous:
        request.changes["previous_response_id"] = link["upstream"]
    request.late_tools += link["tools"]
    request.removed |= set(link["removed"])
    if link["items"]:
        history.items[:0] = link["items"]
        history.inherited = len(link["items"])
        history.changed = True
    return msgspec.convert(link["awaited"], list[Awaited])


def link(
    request: ResponsesRequest,
    upstream: str | None,
    items: list[JsonObject],
    awaited: Sequence[Awaited],
    kept_items: Sequence[str] = (),
) -> JsonObject:
    """To go on from a response, go on from `upstream` with `items` first. Tools that came as input still count."""
    tools = [msgspec.Raw(tool) for tool in dict.fromkeys(reversed(request.late_as_given))][::-1]
    return {
        "upstream": upstream,
        "items": items,
        "awaited": awaited,
        "tools": tools,
        "removed": list(request.removed),
        "kept_items": kept_items,
    }


def items_kept_with(link: JsonObject) -> list[str]:
    """The names under which its response's own items are stored."""
    return list(link["kept_items"])
