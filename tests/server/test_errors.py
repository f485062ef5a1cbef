"""Bad input gets an error in the API's own shape that names the cause."""

import json
import socket

import pytest

from tests.support.application import Application, request_for
from tests.support.chat import BAD, REQUEST, TOOLS
from tests.support.model import Raw, error
from tests.support.proxy import Proxy
from tests.support.replies import calls

HTML = {"content-type": "text/html"}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"model": "m", "messages": [', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"model": "\xff", "messages": []}', "`model` cannot be read"),
        (b'{"messages": [], "n": %s}' % (b"9" * 5000), "`n` cannot be read"),
        (b'{"messages": %s}' % (b"[" * 100_000), "not valid JSON"),
        ({"messages": "Hello."}, "`messages` must be a list"),
        ({"model": 4}, "`model` must be a string"),
        ({"stream": "yes"}, "`stream` must be true or false"),
        ({"n": 0}, "`n` must be from 1"),
        ({"tools": {"name": "book"}}, "`tools` must be a list"),
        ({"tools": [{"type": "function", "name": "book"}]}, "under `function`"),
        ({"tools": [{"type": "function", "function": {}}]}, "needs a `name`"),
        ({"functions": TOOLS}, "not both"),
        ({"tool_choice": {"type": "function", "function": {"name": "fly"}}}, "'fly'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_request_is_refused_before_the_model_is_asked(proxy, model, body, cause):
    answer = proxy.http.post(
        "/v1/chat/completions", content=body if isinstance(body, bytes) else json.dumps(REQUEST | body)
    )
    detail = answer.json()["error"]
    assert (answer.status_code, detail["type"], model.requests) == (400, "invalid_request_error", [])
    assert cause in detail["message"]


def test_a_messages_client_gets_errors_in_its_own_shape(proxy):
    body = proxy.http.post("/v1/messages", content=b"{").json()
    assert (body["type"], body["error"]["type"]) == ("error", "invalid_request_error")


@pytest.mark.parametrize(
    ("reply", "status", "cause"),
    [
        (Raw(b"<html>Sign in</html>", 200, HTML), 502, "text/html, starting '<html>Sign in"),
        (Raw(b"<html>Try later</html>", 503, HTML), 503, "answered 503 with text/html"),
        (Raw(b""), 502, "an empty body"),
        (Raw(b"[]"), 502, "not a plain JSON object"),
        (Raw(b'{"status": "ok"}'), 502, "The upstream sent a reply"),
        (Raw([b'{"id": ', None]), 502, "broke off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_answer_that_is_no_reply_is_described(proxy, model, route, reply, status, cause):
    model.play(reply)
    request = request_for(route.api, REQUEST["messages"], TOOLS) | {"stream": route.stream}
    answer = proxy.http.post(route.path, json=request)
    assert answer.status_code == status
    assert cause in answer.json()["error"]["message"]


def test_an_upstreams_error_keeps_its_status_words_and_retry_after(proxy, model, route):
    refusal = error(429, "Slow down.", {"retry-after": "7"}, code="rate_limit_exceeded")
    model.play(refusal)
    answer = Application(proxy.url, route, TOOLS).say().error.response
    assert (answer.status_code, answer.headers["retry-after"], answer.content) == (429, "7", refusal.body)


def test_an_error_in_a_re_ask_reaches_the_client_with_no_call(proxy, model, route):
    model.play(calls("book", BAD), error(429, "Slow down."))
    seen = Application(proxy.url, route, TOOLS).say()
    assert ("Slow down." in str(seen.error), seen.calls) == (True, [])


def test_an_upstream_that_is_down_or_is_the_proxy_itself_is_named(tmp_path):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        with Proxy(tmp_path, f"http://127.0.0.1:{port}/v1?key=query-secret") as proxy:
            down = proxy.http.post("/v1/chat/completions", json=REQUEST)
    assert (down.status_code, down.json()["error"]["code"]) == (502, "upstream_unreachable")
    assert (f"127.0.0.1:{port}" in down.text, "query-secret" in down.text + proxy.log) == (True, False)
    proxy.port = port
    proxy.start()
    with proxy:
        looped = proxy.http.post("/v1/chat/completions", json=REQUEST)
    assert (looped.status_code, looped.json()["error"]["code"]) == (508, "proxy_loop")
    assert (looped.headers["x-should-retry"], "callmend itself" in proxy.log) == ("false", True)


def test_a_base_url_with_a_wrong_path_is_named(proxy, model):
    assert "Leave /v1 out" in proxy.http.post("/v1/v1/messages", json={}).text
    model.play(Raw(b"404 page not found", 404, {"content-type": "text/plain"}))
    assert "Check the path of its base URL" in proxy.http.post("/v1/chat/completions", json=REQUEST).text
