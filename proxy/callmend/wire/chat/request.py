"""A Chat Completions request."""

import re
from collections.abc import Iterator

from callmend.core.calls import Tool
from callmend.core.conversation import ReplyConstraints
from callmend.jsontext import Json, JsonObject
from callmend.wire.errors import bad_request, unsupported
from callmend.wire.history import History, PastCall
from callmend.wire.offer import Declared, Offer, declared
from callmend.wire.request import Request
from callmend.wire.shape import member, objects_in, string, with_text

MAX_CHOICES = 128


class ChatHistory(History):
    api = "chat"
    field = "messages"
    signed = re.compile(rb'signature"')

    def calls(self, item: JsonObject) -> Iterator[PastCall]:
        legacy = item.get("function_call")
        for call in (*objects_in(item.get("tool_calls")), *([{"function": legacy}] if legacy else ())):
            for kind, field in (("function", "arguments"), ("custom", "input")):
                if isinstance(holder := call.get(kind), dict):
                    yield PastCall(string(call.get("id")), string(holder.get("name")), holder, field)

    def add_note(self, position: int, note: str) -> None:
        # Into the message before: some servers refuse a user message after a tool's, and some after a user's.
        if position:
            before = self.items[position - 1]
            before["content"] = with_text(before.get("content"), note, "text")


class ChatRequest(Request):
    history_type = ChatHistory
    limit_fields = ("max_completion_tokens", "max_tokens")

    def __init__(self, body: bytes) -> None:
        super().__init__(body)
        self.legacy = bool(self.get("functions", list))
        if self.legacy:
            if self.value("tools"):
                raise bad_request("A request has either `tools` or `functions`, not both.")
            self.tools_field = "functions"
        self.choices = 1 if (choices := self.get("n", int)) is None else choices
        if not 1 <= self.choices <= MAX_CHOICES:
            raise bad_request(f"`n` must be from 1 to {MAX_CHOICES}.")

    def declares(self, definition: JsonObject) -> Iterator[Declared]:
        if self.legacy:
            yield declared(definition, "parameters")
        elif definition.get("type") == "custom":
            yield declared(definition.get("custom"))
        elif definition.get("type") == "function" or "function" in definition:
            if not isinstance(definition.get("function"), dict):
                raise bad_request("On Chat Completions, a function tool has its name and schema under `function`.")
            yield declared(definition["function"], "parameters")

    def definition(self, tool: Tool) -> JsonObject:
        function = {"name": tool.name, "description": tool.description, "parameters": tool.schema or {"type": "object"}}
        return function if self.legacy else {"type": "function", "function": function}

    def accept(self, offer: Offer) -> None:
        if self.choices > 1 and offer.executes:
            raise unsupported("`n` above 1 with a tool that it executes", "each choice would run its own calls")
        super().accept(offer)

    def read_constraints(self) -> ReplyConstraints:
        choice = self.value(self._choice_field)
        parallel = not self.legacy and self.get("parallel_tool_calls", bool) is not False
        json_output = member(self.value("response_format"), "type") in ("json_object", "json_schema")
        allowed, forced = frozenset[str]() if choice == "none" else None, choice in ("required", "any")
        self.names_tool = False
        if member(choice, "type") == "allowed_tools":
            allowed = frozenset(_name(tool) for tool in objects_in(member(choice, "allowed_tools", "tools")))
            forced = member(choice, "allowed_tools", "mode") == "required"
        elif name := _name(choice):
            allowed, forced, self.names_tool = self.named(name), True, True
        return ReplyConstraints(allowed, forced and bool(self.offer.shown), parallel, json_output)

    @property
    def wants_usage(self) -> bool:
        return member(self.value("stream_options"), "include_usage") is True

    def release_choice(self) -> None:
        choice = self.value(self._choice_field)
        if member(choice, "type") == "allowed_tools":
            choice["allowed_tools"]["mode"] = "auto"
        self.changes[self._choice_field] = choice if member(choice, "type") == "allowed_tools" else "auto"

    @property
    def _choice_field(self) -> str:
        return "function_call" if self.legacy else "tool_choice"


def _name(choice: Json) -> str:
    return string(member(choice, "function", "name") or member(choice, "custom", "name") or member(choice, "name"))
