"""A Responses request."""

import re
from collections.abc import Iterator, Sequence

from callmend.calls import Tool
from callmend.jsontext import Json, JsonObject
from callmend.turn.conversation import Terms
from callmend.wire.errors import bad_request, unsupported
from callmend.wire.history import History, PastCall
from callmend.wire.offer import Declared, Offer, builtin, declared
from callmend.wire.request import Request
from callmend.wire.responses.items import BUILTINS, INVENTED, NAMED, qualified_name
from callmend.wire.shape import member, objects_in, string

_TOOL_ITEM = re.compile(rb'"(?:tool_search_output|additional_tools|configuration_update)"')
_BUILTIN_TOOLS = {name: name for name, _ in BUILTINS.values()} | {"computer_use_preview": "computer"}


class ResponsesHistory(History):
    api = "responses"
    field = "input"
    signed = re.compile(rb'"(?:reasoning|item_reference)"')

    def check(self) -> None:
        if bytes(self.raw[:1]) not in (b"[", b'"', b"n", b""):
            raise bad_request("`input` must be a string or a list of items.")

    def read(self, value: Json) -> list[JsonObject]:
        return [{"role": "user", "content": value}] if isinstance(value, str) else super().read(value or [])

    def is_reply(self, item: JsonObject) -> bool:
        kind = string(item.get("type"))
        made = kind in ("reasoning", "item_reference", "mcp_list_tools") or kind.endswith("_call")
        return made or super().is_reply(item)

    def calls(self, item: JsonObject) -> Iterator[PastCall]:
        kind = string(item.get("type"))
        if kind in NAMED:
            yield PastCall(string(item.get("call_id")), qualified_name(item), item, NAMED[kind])
        elif kind in BUILTINS and item.get("call_id"):
            yield PastCall(string(item["call_id"]), BUILTINS[kind][0], item, BUILTINS[kind][1])

    def mark(self, reply: Sequence[JsonObject]) -> str:
        ids = [string(item.get("id")) for item in reversed(reply)]
        return next((item_id for item_id in ids if item_id and INVENTED not in item_id), "")

    def add_note(self, position: int, note: str) -> None:
        self.items.insert(position, {"role": "user", "content": note})

    def splice(self, span: slice, items: list[JsonObject]) -> None:
        # Some clients put each output straight after its call, so the rest of the reply's calls come later.
        restored = {call.id for item in items for call in self.calls(item)}
        end = span.stop
        while end < len(self.items) and not self.items[end].get("role") and self.items[end].get("type") != "reasoning":
            end += 1
        rest = [i for i in self.items[span.stop : end] if not any(call.id in restored for call in self.calls(i))]
        super().splice(slice(span.start, end), items + rest)


class ResponsesRequest(Request):
    history_type = ResponsesHistory
    limit_fields = ("max_output_tokens",)

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self.previous = self.get("previous_response_id", str)
        self.stored = self.get("store", bool) is not False
        if self.value("background"):
            raise unsupported("`background`", "its calls would be fetched later, unchecked")
        if self.value("prompt"):
            raise unsupported("`prompt` templates", "they hide their tools from the request")

    def declares(self, definition: JsonObject, namespace: str = "") -> Iterator[Declared]:
        kind = string(definition.get("type"))
        if kind in ("function", "custom"):
            yield declared(definition, "parameters" if kind == "function" else "", namespace)
        elif kind == "namespace":
            for inner in objects_in(definition.get("tools")):
                yield from self.declares(inner, declared(definition).tool.name)
        elif kind == "video_read" and definition.get("execution") == "client":
            raise unsupported("video reads that the client runs", "a withheld one cannot be answered")
        elif kind == "tool_search" and definition.get("execution") == "client":
            yield Declared(Tool(kind, definition.get("parameters"), kind="builtin"), definition)
        elif kind in _BUILTIN_TOOLS and kind != "tool_search" and not _is_hosted_shell(definition):
            yield builtin(definition, _BUILTIN_TOOLS[kind])

    def definition(self, tool: Tool) -> JsonObject:
        described = {"type": "function", "name": tool.name, "description": tool.description}
        return described | {"parameters": tool.schema or {"type": "object"}, "strict": False}

    def find_late_tools(self) -> None:
        if not (self.history.changed or _TOOL_ITEM.search(self.history.raw)):
            return
        for item in self.history.items:
            if item.get("type") in ("tool_search_output", "additional_tools"):
                self._add(item.get("tools"))
            elif item.get("type") == "configuration_update":
                if (replacement := member(item, "tools", "replace")) is not None:
                    self.removed |= self._names(objects_in(self.value("tools")) + self.late_tools)
                    self._add(replacement)
                self.removed |= {_chosen(tool) for tool in objects_in(member(item, "tools", "remove"))}
                self._add(member(item, "tools", "add"))

    def accept(self, offer: Offer) -> None:
        if offer.shown and self.value("conversation"):
            why = "the upstream would keep the calls that were withheld. Use `previous_response_id`"
            raise unsupported("`conversation` together with tools", why)
        self.hosted_shell = any(map(_is_hosted_shell, offer.definitions))
        super().accept(offer)

    def read_terms(self) -> Terms:
        choice = self.value("tool_choice")
        allowed, forced = frozenset[str]() if choice == "none" else None, choice == "required"
        if member(choice, "type") == "allowed_tools":
            allowed = frozenset(name for tool in objects_in(choice.get("tools")) for name in self._meant(_chosen(tool)))
            forced = choice.get("mode") == "required"
        elif member(choice, "type") in ("function", "custom"):
            allowed, forced = self._meant(_chosen(choice)) or self.named(_chosen(choice)), True
        elif isinstance(choice, dict) and _chosen(choice) in self.offer.shown:
            allowed, forced = self.named(_chosen(choice)), True
        json_output = member(self.value("text"), "format", "type") in ("json_object", "json_schema")
        parallel = self.get("parallel_tool_calls", bool) is not False
        return Terms(allowed, forced and bool(self.offer.shown), parallel, json_output)

    def release_choice(self) -> None:
        choice = self.value("tool_choice")
        self.changes["tool_choice"] = choice | {"mode": "auto"} if member(choice, "type") == "allowed_tools" else "auto"

    def _meant(self, name: str) -> frozenset[str]:
        """`tool_choice` may name a tool without its namespace, or a whole namespace."""
        if name in self.offer.shown:
            return frozenset([name])
        found = self.offer.declared.items()
        return frozenset(full for full, d in found if d.namespace and name in (d.namespace, d.native["name"]))

    def _add(self, definitions: Json) -> None:
        self.late_tools += objects_in(definitions)
        self.removed -= self._names(objects_in(definitions))

    def _names(self, definitions: list[JsonObject]) -> set[str]:
        return {found.tool.name for definition in definitions for found in self.declares(definition)}


def _is_hosted_shell(definition: JsonObject) -> bool:
    return definition.get("type") == "shell" and string(member(definition, "environment", "type")).startswith(
        "container"
    )


def _chosen(choice: JsonObject) -> str:
    return qualified_name(choice) or _BUILTIN_TOOLS.get(string(choice.get("type")), "")
