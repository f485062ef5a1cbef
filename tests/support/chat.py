"""Chat Completions replies written by hand, and what the official SDK makes of the proxy's answer."""

import json
from dataclasses import dataclass

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from tests.support import strictness
from tests.support.application import Route, request_for, tool
from tests.support.model import streamed

PLAIN, STREAM = Route("chat", False), Route("chat", True)
TOOLS = [tool("book", ["room"], room="string", nights="integer"), tool("status")]
REQUEST = request_for("chat", [{"role": "user", "content": "Go ahead."}], TOOLS)
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "scripted"}
USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
ROOM_1, ROOM_2, BAD = '{"room": "1"}', '{"room": "2"}', '{"nights": 2}'


def chunk(delta=None, finish=None, index=0, **more):
    choice = {"index": index, "delta": delta or {}, "finish_reason": finish, **more}
    return HEAD | {"object": "chat.completion.chunk", "choices": [choice]}


def usage_chunk(**counts):
    return chunk() | {"choices": [], "usage": USAGE | counts}


def part(name=None, arguments=None, **more):
    """A chunk with a fragment of a call. What is None is left out."""
    function = {key: value for key, value in (("name", name), ("arguments", arguments)) if value is not None}
    return chunk({"tool_calls": [{**more, "function": function}]})


def stream_of(*chunks, finish="tool_calls"):
    return streamed([chunk({"role": "assistant"}), *chunks, chunk(finish=finish), "[DONE]"])


def call(name, arguments, call_id="call_1", **more):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **more}


def choice(*calls, finish="tool_calls", index=0, **message):
    message = {"role": "assistant", "content": None} | ({"tool_calls": list(calls)} if calls else {}) | message
    return {"index": index, "message": message, "finish_reason": finish}


def whole(*choices, **more):
    return HEAD | {"object": "chat.completion", "choices": list(choices), "usage": USAGE} | more


@dataclass
class Got:
    status: int
    body: bytes
    asked: list  # parsed
    events: list  # a plain answer is one
    whole: dict

    @property
    def message(self):
        return self.whole["choices"][0]["message"]

    @property
    def calls(self):
        return calls_in(self.message)

    @property
    def finish(self):
        return self.whole["choices"][0]["finish_reason"]

    @property
    def error(self):
        return self.events[-1].get("error")

    @property
    def report(self):
        return self.events[-1].get("callmend")

    @property
    def added(self):
        """What the first re-ask has after the client's own message."""
        return self.asked[1]["messages"][1:]


def calls_in(message):
    return [(c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or ()]


def ask(socketless, route, *replies, **request):
    """Fails on a history that a real server would refuse, and on a stream that a real client would misread."""
    answered = socketless.post(route, {k: v for k, v in (REQUEST | request).items() if v is not None}, *replies)
    asked = [json.loads(body) for body in answered.asked]
    for each in asked:
        strictness.chat(each)
    if not route.stream or answered.status != 200:
        body = json.loads(answered.body)
        return Got(answered.status, answered.body, asked, [body], body)
    *frames, rest = answered.body.split(b"\n\n")
    assert not rest
    assert all(frame.startswith(b"data: ") for frame in frames)
    events = [json.loads(frame[6:]) for frame in frames if frame != b"data: [DONE]"]
    failed = "error" in events[-1]
    assert frames[len(events) :] == [b"data: [DONE]"] * (not failed)
    return Got(200, answered.body, asked, events, _accumulated(events[: -1 if failed else None], failed))


def _accumulated(events, failed):
    events = [event for event in events if event.get("id")]
    assert len({event["id"] for event in events}) <= 1
    choices = [each for event in events for each in event["choices"]]
    for index in {each["index"] for each in choices}:
        own = [each for each in choices if each["index"] == index]
        assert sum("role" in each["delta"] for each in own) <= 1
        assert [n for n, each in enumerate(own, 1) if each.get("finish_reason")] == [len(own)] * (not failed)
    state = ChatCompletionStreamState()
    for event in events:
        state.handle_chunk(ChatCompletionChunk.construct(**event))
    return state.current_completion_snapshot.to_dict() if choices else whole(choice(finish=None))
