"""Responses and Messages in their own terms, for what the neutral kit cannot say."""

import json
from pathlib import Path

import pytest

from tests.support import replies
from tests.support.application import tool
from tests.support.model import Raw
from tests.support.replies import Says, new_id

BOOK = tool("book", ["room"], room="string", nights="integer")
GOOD, SLOPPY, BAD = {"room": "12", "nights": 2}, {"room": "12", "nights": "2"}, {"nights": 2}
IN_TEXT = f"<tool_call>{json.dumps({'name': 'book', 'arguments': GOOD})}</tool_call>"

CAPTURES = Path(__file__).parents[3] / "shared" / "captures"
CAPTURED_CITIES = {"text": [], "one-call": ["Rome"], "two-calls": ["Paris", "Tokyo"], "cut-off": []}


def captured(name):
    """A request, and what llama.cpp answered."""
    if not CAPTURES.is_dir():
        pytest.skip("../shared/captures is absent")
    entry = json.loads((CAPTURES / "index.json").read_text())[name]
    raw = Raw((CAPTURES / entry["response"]).read_bytes(), entry["status"], {"content-type": entry["content_type"]})
    return json.loads((CAPTURES / entry["request"]).read_text()), raw


def user(text="Go ahead."):
    return {"role": "user", "content": text}


def events_of(answer):
    return [json.loads(line[5:]) for line in answer.text.splitlines() if line.startswith("data:")]


def item(kind, **fields):
    return {"type": kind, "id": new_id("item_"), **fields}


def call_item(kind, **fields):
    return item(kind, call_id=new_id("call_"), status="completed", **fields)


def function_call(name, arguments, **fields):
    return call_item("function_call", name=name, arguments=json.dumps(arguments), **fields)


def reasoning():
    return item("reasoning", summary=[{"type": "summary_text", "text": "Let me think."}], encrypted_content="sealed")


def response(*output, **fields):
    return replies.responses(Says()) | {"output": list(output)} | fields


def tool_use(name, arguments, **fields):
    return {"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": arguments, **fields}


def message(*content, stop="tool_use", **fields):
    return replies.messages(Says()) | {"content": list(content), "stop_reason": stop} | fields
