"""Fuzzes the SSE decoder and the three APIs' streams, through the whole proxy. Needs atheris, and runs outside CI.

python -m tests.fuzz.streams -max_total_time=180
"""

import json
import logging
import re
import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["callmend.wire"]):
    from callmend.wire.sse import Decoder
    from tests.support.application import ROUTES, request_for, tool
    from tests.support.model import Raw, streamed
    from tests.support.replies import EVENTS, WHOLE, Says, encoded, sse
    from tests.support.socketless import Socketless

TOOLS = [tool("book", ["room"], room="string")]
WRONG = ("book", '{"zzz": 1}')  # short enough to be streamed with its key in one piece
MARKUP = 'So.<tool_call>{"name": "book", "arguments": {"room": "1"}}</tool_call>'
REPLIES = [
    Says("Hello <b>.", thinks="Hm."),
    Says("First.", [("book", '{"room": 1}'), ("book", '{"room": "2"}')], thinks="Hm."),
    Says("First.", [WRONG]),
    Says(None, [WRONG], cut_off=True, thinks="Hm."),
    Says(MARKUP),
]
KEYS = "index id type name arguments input function custom tool_calls function_call message delta content text usage"
KEYS += " item item_id call_id output output_index content_index status error finish_reason stop_reason citation part"
VALUES = [None, True, 0, 1, -1, 1.5, 10**30, "", "a", "{", "\ud800", [], [None], [[]], [{}], {}, {"a": [1]}]
VALUES += ["stop", "error", "tool_calls", "failed", "message", "function_call", "reasoning", "text", "tool_use"]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def spoilt(data, events):
    """Events of a real shape, edited: random bytes alone would seldom be JSON."""
    events = json.loads(encoded(events))
    for _ in range(data.ConsumeIntInRange(0, 3)):
        holder, edit = data.PickValueInList(list(containers(events))), data.ConsumeIntInRange(0, 3)
        value = json.loads(json.dumps(data.PickValueInList(VALUES)))
        if edit == 3 or not holder:
            holder = events
        if holder is events and events:
            event = events.pop(data.ConsumeIntInRange(0, len(events) - 1))
            for _ in range(edit % 3):
                events.insert(data.ConsumeIntInRange(0, len(events)), json.loads(json.dumps(event)))
        elif isinstance(holder, list):
            holder.append(value)
        elif edit == 0:
            del holder[data.PickValueInList(list(holder))]
        else:
            holder[data.PickValueInList(list(holder) if edit == 1 else KEYS.split())] = value
    return events


def reply(data, route):
    whole = WHOLE[route.api](data.PickValueInList(REPLIES), "signed")
    if not route.stream:
        return Raw("".join(map(encoded, spoilt(data, [whole]))).encode())
    events = spoilt(data, list(EVENTS[route.api](whole)))
    return streamed([b"".join(sse(event if isinstance(event, str) else encoded(event)) for event in events)])


def decoded(pieces):
    decoder = Decoder()
    return [event for piece in pieces for event in decoder.feed(piece)] + decoder.finish()


def check_decoder(data):
    parts = [b"data:", b"event:", b"\n", b"\r", b" ", b":", b"1", b"\xef\xbb\xbf"]
    size, text = data.ConsumeIntInRange(1, 9), b"".join(parts[byte % len(parts)] for byte in data.ConsumeBytes(64))
    assert decoded(text[at : at + size] for at in range(0, len(text), size)) == decoded([text]), text


def check(raw):
    data = atheris.FuzzedDataProvider(raw)
    if (route := data.PickValueInList([*ROUTES, None])) is None:
        return check_decoder(data)
    replies = [reply(data, route), reply(data, route)]
    request = request_for(route.api, [{"role": "user", "content": "Go ahead."}], TOOLS)
    body = proxy.post(route, request, *replies).body
    assert b"internal_error" not in body, route
    events = re.findall(rb"^data: (\{.*)$", body, re.MULTILINE) if route.stream else [body]
    for holder in containers([json.loads(event) | {"callmend": None} for event in events]):
        # Where a call has lost its type or its place, no client takes it for one.
        if isinstance(holder, dict) and holder.get("type") in ("function", "function_call", "tool_use"):
            assert "zzz" not in json.dumps([holder.get(key) for key in ("function", "arguments", "input")]), body
    return None


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    with tempfile.TemporaryDirectory() as folder, Socketless(folder) as proxy:
        atheris.Setup([sys.argv[0], "-max_len=96", *sys.argv[1:]], check)
        atheris.Fuzz()
