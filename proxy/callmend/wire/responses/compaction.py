"""A compacted history may retain items. The client gets back only calls and results that it sent itself."""

from collections.abc import Collection, Sequence

from callmend.core import wording
from callmend.jsontext import JsonObject, dumps, loads
from callmend.wire.errors import bad_upstream
from callmend.wire.responses import items
from callmend.wire.shape import an_object, objects, string, text_of


def checked_compaction(body: bytes, sent: Sequence[JsonObject], hosted_items: Collection[str]) -> bytes:
    """`sent` is the client's own input. Raises ApiError for a reply that cannot be checked."""
    try:
        reply = an_object(loads(body), "a reply")
    except ValueError:
        raise bad_upstream("answered with something other than JSON") from None
    own = {(string(item.get("type")), string(item.get("call_id"))): item for item in sent if item.get("call_id")}
    output = objects(reply.get("output"), "an item")
    kept: list[JsonObject] = []
    for item in output:
        kind = string(item.get("type"))
        if kind.endswith("_call_output") or (kind and items.kind_of(item, hosted_items) == "call"):
            if (kind, string(item.get("call_id"))) in own:
                kept.append(own[kind, item["call_id"]])
            elif kept and kept[-1].get("type") == "reasoning":
                kept.pop()  # it cannot be sent back without the call that it led to
        elif not text_of(item.get("content")).startswith(wording.NOT_FROM_THE_USER):
            kept.append(item)
    return body if kept == output else dumps(reply | {"output": kept})
