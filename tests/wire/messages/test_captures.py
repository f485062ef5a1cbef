"""Replays what a real llama.cpp sent, to the official SDK over real sockets."""

import pytest

from tests.support.model import GAVE_UP
from tests.support.native import CAPTURED_CITIES, captured


@pytest.mark.parametrize(("form", "create"), [("plain", False), ("stream", True)], indirect=["create"])
@pytest.mark.parametrize("name", CAPTURED_CITIES)
def test_capture(proxy, model, create, name, form):
    request, raw = captured(f"messages-{name}-{form}")
    model.play(raw)
    blocks = create(proxy, **request)["content"]
    assert [block["input"]["city"] for block in blocks if block["type"] == "tool_use"] == CAPTURED_CITIES[name]
    assert (blocks[-1].get("text") == GAVE_UP, len(model.requests)) == ((True, 2) if name == "cut-off" else (False, 1))


@pytest.mark.parametrize("name", ["text-plain", "text-stream", "one-call-plain", "two-calls-plain"])
def test_what_needs_no_change_keeps_its_bytes(proxy, model, name):
    request, raw = captured(f"messages-{name}")
    model.play(raw)
    assert proxy.http.post("/v1/messages", json=request).content == raw.body
