"""Replays what a real llama.cpp sent, to the official SDK over real sockets."""

import json

import openai
import pytest

from tests.support.model import GAVE_UP
from tests.support.native import CAPTURED_CITIES, captured


@pytest.mark.parametrize("form", ["plain", "stream"])
@pytest.mark.parametrize("name", CAPTURED_CITIES)
def test_capture(proxy, model, name, form):
    request, raw = captured(f"responses-{name}-{form}")
    model.play(raw)
    with openai.OpenAI(base_url=f"{proxy.url}/v1", api_key="test-key", max_retries=0) as client:
        if request.pop("stream"):
            with client.responses.stream(**request) as events:
                got = events.get_final_response()
        else:
            got = client.responses.create(**request)
    made = [json.loads(item.arguments)["city"] for item in got.output if item.type == "function_call"]
    assert made == CAPTURED_CITIES[name]
    assert (got.output_text == GAVE_UP, len(model.requests)) == ((True, 2) if name == "cut-off" else (False, 1))


@pytest.mark.parametrize("name", ["text", "one-call", "two-calls"])
def test_what_needs_no_change_keeps_its_bytes(proxy, model, name):
    request, raw = captured(f"responses-{name}-plain")
    model.play(raw)
    assert proxy.http.post("/v1/responses", json=request).content == raw.body
