"""Every route is checked, refused, or cannot carry a call."""

import gzip
import json

import pytest

from callmend.server.routes import find_route
from callmend.wire.errors import ApiError
from tests.support.chat import BAD, REQUEST
from tests.support.model import GAVE_UP, Raw
from tests.support.replies import calls

BODY = json.dumps(REQUEST).encode()

ACTIONS = {
    "check": [
        "POST /v1/chat/completions",
        "POST /chat/completions",
        "POST //v1//chat/completions/",
        "POST /v1/responses",
        "POST /v1/messages",
        "POST /openai/v1/responses",
        "POST /openai/deployments/gpt-4.1/chat/completions",
    ],
    "count": ["POST /v1/messages/count_tokens", "POST /v1/responses/input_tokens"],
    "pass": [
        "GET /v1/models",
        "GET /v1/models/meta-llama%2FLlama-3.1",
        "GET /v1/models/meta-llama/Llama-3.1",
        "POST /v1/embeddings",
        "POST /openai/deployments/ada/embeddings",
        "POST /v1/completions",
        "POST /v1/audio/transcriptions",
        "POST /v1/files",
        "GET /v1/files/file-1",
        "POST /v1/conversations",
        "DELETE /v1/responses/resp_1",
    ],
    "route_refused": [
        "GET /v1/chat/completions",
        "PUT /v1/chat/completions",
        "GET /v1/chat/completions/chatcmpl-1",
        "POST /v1/chat/completions/chatcmpl-1",
        "GET /v1/chat/completions/chatcmpl-1/messages",
        "GET /v1/responses/resp_1",
        "GET /v1/responses/resp_1/input_items",
        "POST /v1/responses/resp_1/cancel",
        "POST /v1/responses/compact",
        "GET /v1/conversations/conv_1/items",
        "POST /v1/batches",
        "GET /v1/files/file-1/content",
        "GET /v1/messages/batches/batch_1/results",
        "POST /v1/threads/runs",
        "POST /v1/realtime/client_secrets",
        "POST /v1/sessions",
        "GET /v1/assistants",
        "POST /v1/chat/completions;a=1",
        "POST /openai/deployments/../embeddings",
        "POST /v1/chat/completions.json",
    ],
    "unknown_route": [
        "POST /V1/Chat/Completions",
        "POST /v1/chat%2Fcompletions",
        "POST /v1/%63hat/completions",
        "POST /v1/./chat/completions",
        "POST /v1/audio/../chat/completions",
        "POST /v1/audio/%2e%2e/chat/completions",
        "GET /v1/models/../responses/resp_1",
        "GET /v1/models/%2e%2e%2fresponses/resp_1",
        "GET /v1/models/%252e%252e/responses/resp_1",
        "GET /v1/models/..%5cresponses",
        "GET /v1/files/file-1%2Fcontent",
        "POST /api/chat",
        "POST /v1beta/models/gemini:generateContent",
    ],
}


def action(asked, opted_in=()):
    try:
        return find_route(*asked.split(), opted_in).action
    except ApiError as error:
        return error.code


@pytest.mark.parametrize(("asked", "expected"), [(asked, a) for a, rows in ACTIONS.items() for asked in rows])
def test_route(asked, expected):
    assert action(asked) == expected


def test_opting_in_passes_that_route_alone():
    asked = ["GET /v1/assistants/asst_1", "GET /v1/assistants/../threads", "GET /v1/skills"]
    assert [action(each, ["assistants"]) for each in asked] == ["pass", "route_refused", "route_refused"]


@pytest.mark.parametrize("path", ["/v1/chat/completions/", "/v1//chat/completions", "/chat/completions?beta=true"])
@pytest.mark.parametrize("kind", ["application/json", "Application/JSON; charset=utf-8", "text/plain", None])
def test_another_spelling_of_the_path_or_the_content_type_is_checked(proxy, model, path, kind):
    model.play(calls("book", BAD))
    answer = proxy.http.post(path, content=BODY, headers={"content-type": kind} if kind else {})
    assert answer.json()["choices"][0]["message"] == {"role": "assistant", "content": GAVE_UP}
    assert {(r.path.partition("?")[0], r.headers["content-type"]) for r in model.requests} == {
        ("/v1/chat/completions", "application/json")
    }


def test_a_compressed_request_is_refused(proxy, model):
    answer = proxy.http.post("/v1/chat/completions", content=gzip.compress(BODY), headers={"content-encoding": "gzip"})
    assert (answer.status_code, model.requests) == (415, [])


def test_a_refusal_names_the_route_and_the_reason(proxy, model):
    answer = proxy.http.get("/v1/files/file-1/content")
    assert (answer.status_code, model.requests) == (403, [])
    assert "GET /v1/files/file-1/content: batch results" in answer.json()["error"]["message"]


def test_a_websocket_is_refused(proxy, model):
    answer = proxy.http.get("/v1/models", headers={"connection": "upgrade", "upgrade": "websocket"})
    assert (answer.status_code, model.requests) == (403, [])


def test_a_passed_route_keeps_its_bytes_both_ways(proxy, model):
    sound = bytes(range(256)) * 4096
    model.play(Raw([sound[:10], sound[10:]], 201, {"content-type": "audio/wav", "x-request-id": "req_1"}))
    answer = proxy.http.post("/v1/audio/transcriptions?a=b%20c", files={"file": sound})
    assert (answer.status_code, answer.headers["x-request-id"], answer.content) == (201, "req_1", sound)
    [received] = model.requests
    assert (received.path, received.body) == ("/v1/audio/transcriptions?a=b%20c", answer.request.read())
    assert received.headers["content-type"] == answer.request.headers["content-type"]
