"""A real proxy, through the real LiteLLM, before the scripted model in the guise of several providers."""

import json
import select
import socket
import subprocess
import sys
import time

import pytest

from tests.support.application import ROUTES, Application, Route, request_for, tool
from tests.support.model import GAVE_UP, Raw, error, streamed
from tests.support.proxy import Proxy, environment
from tests.support.replies import EVENTS, INPUT_TOKENS, OUTPUT_TOKENS, WHOLE, Says, calls

KEY, KEY_IN_ENV = "own-0123456789", "groq-0123456789"
TOOLS = [tool("book", room="string", nights="number")]  # nothing is required, so that `{}` would pass
GOOD = {"room": "12", "nights": 2}
PLAIN = [route for route in ROUTES if not route.stream]
STREAMED = [route for route in ROUTES if route.stream]
# Each takes another way through LiteLLM, and ends on these of the server's APIs.
MODELS = {
    "scripted": {"chat"},
    "openai/gpt-4o": {"chat"},
    "anthropic/claude-sonnet-4-5": {"messages"},
    "azure/gpt-4o": {"chat", "responses"},
}
GEMINI = "gemini/gemini-2.5-flash"


@pytest.fixture(scope="module")
def trap():
    """Where no connection should arrive. It is also the proxy's way out to anything beyond loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture(scope="module")
def elsewhere(trap):
    return f"http://127.0.0.1:{trap.getsockname()[1]}"


@pytest.fixture(scope="module")
def lite(model_server, elsewhere, tmp_path_factory):
    url, root = model_server.url, model_server.url.removesuffix("/v1")
    with socket.create_server(("127.0.0.1", 0)) as closed:
        down = f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
    config = f"""
        upstreams:
          - {{models: [anthropic/*, azure/*], litellm: true, url: "{root}", key_env: OWN}}
          - {{models: [openai/*, gemini/*, huggingface/*], litellm: true, url: "{url}", key_env: OWN}}
          - {{models: groq/*, litellm: true, url: "{url}"}}
          - {{models: down, litellm: true, url: "{down}"}}
          - {{litellm: true, url: "{url}"}}
        limits: {{reply: 100000}}
    """
    env = {"OWN": KEY, "GROQ_API_KEY": KEY_IN_ENV, "HOSTED_VLLM_API_KEY": KEY_IN_ENV}
    env |= {"LITELLM_OFFLINE_MODE": "false", "LITELLM_LOCAL_MODEL_COST_MAP": "false"}
    for name, value in {"http_proxy": elsewhere, "https_proxy": elsewhere, "no_proxy": "127.0.0.1"}.items():
        env |= {name: value, name.upper(): value}
    with Proxy(tmp_path_factory.mktemp("litellm"), None, config=config, env=env) as running:
        yield running
    assert KEY not in running.log
    assert KEY_IN_ENV not in running.log


@pytest.fixture(scope="module")
def applications(lite):
    return {route: Application(lite.url, route, TOOLS) for route in ROUTES}


@pytest.fixture
def app(applications, route, trap):
    found = applications[route]
    found.history, found.previous, found.chained = [], None, False
    yield found
    assert not select.select([trap], [], [], 0)[0], "the proxy connected elsewhere"


def post(lite, route, **fields):
    body = request_for(route.api, [{"role": "user", "content": "Go."}], TOOLS) | {"stream": route.stream}
    return lite.http.post(route.path, json=body | fields, headers={"authorization": "Bearer clients-own-key"})


@pytest.mark.parametrize("name", MODELS)
def test_a_conversation_with_a_re_ask_and_a_repair(app, model, name):
    model.play(calls("book", {"room": []}, text="First."), calls("book", GOOD | {"nights": "2"}))
    seen = app.say(model=name)
    assert (seen.error, seen.calls, seen.outcome) == (None, [("book", GOOD)], "reasked")
    assert "First." in seen.text
    assert seen.tokens == (INPUT_TOKENS, 2 * OUTPUT_TOKENS)
    assert model.requests[1].results[0]["error"]["code"] == "invalid_call"
    assert app.give_results(model=name).text == GAVE_UP
    assert {received.api for received in model.requests} <= MODELS[name]
    assert not {"allowed_openai_params", "drop_params", "use_chat_completions_api"} & model.requests[0].json.keys()


DAMAGED = {
    "open bracket": calls("book", '{"room": "12", "nights": 1'),
    "open string": Says(calls=[("book", GOOD), ("book", '{"room": "1')]),
    "token limit": calls("book", {"room": "1"}, cut_off=True),
    "infinity": calls("book", '{"nights": 1e999}'),
    "repeated key": calls("book", '{"room": "1", "room": "2"}'),
    "wrapped": calls(
        "multi_tool_use.parallel",
        '{"tool_uses": [{"recipient_name": "book", "parameters": {"room": "1", "room": "2"}}]}',
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_litellm_mends_no_call_before_it_is_checked(app, model, route, name):
    for what, reply in DAMAGED.items():
        app.history = []
        model.play(reply, calls("book", GOOD))
        seen = app.say(model=name)
        if what in ("repeated key", "wrapped") and MODELS[name] == {"messages"} and not route.stream:
            assert (seen.error.status_code, seen.calls) == (502, []), what
        else:
            assert (seen.error, seen.calls, seen.outcome) == (None, [("book", GOOD)], "reasked"), what


def gemini(finish):
    content = {"role": "model", "parts": [{"functionCall": {"name": "book", "args": GOOD}}]}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    reply = {
        "candidates": [{"content": content} | ({"finishReason": finish} if finish else {})],
        "usageMetadata": usage,
    }
    return lambda received: streamed([reply]) if "stream" in received.path else Raw(json.dumps(reply).encode())


def test_a_provider_with_an_api_of_its_own(app, model):
    model.play(gemini("MAX_TOKENS"), gemini("STOP"))
    seen = app.say(model=GEMINI)
    assert (seen.error, seen.calls, seen.outcome) == (None, [("book", GOOD)], "reasked")


@pytest.mark.parametrize("route", STREAMED, ids=str)
@pytest.mark.parametrize("name", [*MODELS, GEMINI])
def test_a_stream_that_stops_early_delivers_no_call(lite, model, route, name):
    def unfinished(received):
        events = list(EVENTS[received.api](WHOLE[received.api](calls("book", GOOD))))
        return streamed(events[:-3])

    model.play(gemini(None) if name == GEMINI else unfinished)
    answer = post(lite, route, model=name).text
    assert '"error":{' in answer
    assert "nights\\" not in answer


@pytest.mark.parametrize("route", STREAMED, ids=str)
def test_text_arrives_at_once_and_a_client_that_leaves_cancels(lite, model, route):
    def endless():
        first, *_ = EVENTS["chat"](WHOLE["chat"](Says("Hi")))
        for number in range(600):
            yield first | {"choices": [{"index": 0, "delta": {"content": f"Word {number}. "}}]}
            time.sleep(0.05)

    model.play(streamed(endless()))
    body = request_for(route.api, [{"role": "user", "content": "Go."}], TOOLS) | {"stream": True}
    with lite.http.stream("POST", route.path, json=body) as response:
        assert any("Word 1" in line for line in response.iter_lines())
    assert model.cut_off.wait(20)


@pytest.mark.parametrize("route", [route for route in ROUTES if route.api == "responses"], ids=str)
def test_previous_response_id_before_a_server_that_keeps_nothing(app, model):
    def with_one_id(says):
        return WHOLE["chat"](says) | {"id": "chatcmpl-1"}

    app.chained = True
    model.play(*map(with_one_id, [calls("book", GOOD), Says("Booked."), Says("Bye."), Says("Again.")]))
    app.say("Book it.")
    ids, first = app.last.ids, app.previous
    app.give_results("room 12 is yours")
    assert app.say("Thanks.").text == "Bye."
    history = model.requests[-1].history
    assert [message["role"] for message in history] == ["user", "assistant", "tool", "assistant", "user"]
    assert model.requests[-1].results == ["room 12 is yours"]
    app.previous, app.last.ids = first, ids
    assert app.give_results("full").text == "Again."
    assert model.requests[-1].results == ["full"]
    app.previous = "resp_unknown"
    assert app.say().error.code == "previous_response_not_found"


@pytest.mark.parametrize("name", [*MODELS, GEMINI, "groq/llama-3.3-70b-versatile"])
def test_an_error_keeps_its_status_and_retry_after_and_loses_the_key(lite, model, route, name):
    key = {"scripted": "clients-own-key", "groq": KEY_IN_ENV}.get(name.partition("/")[0], KEY)
    for status in (429, 503):
        model.play(otherwise=error(status, f"Not now, {key}.", {"retry-after": "7"}, type="their_word"))
        response = post(lite, route, model=name)
        assert (response.status_code, response.headers["retry-after"]) == (status, "7")
        assert response.json()["error"]["message"] == "Not now, ***."
        assert response.json()["error"]["type"] == {429: "rate_limit_error", 503: "api_error"}[status]
        assert response.json().get("type") == ("error" if route.api == "messages" else None)
        assert len(model.requests) == 1
        assert key in str(model.requests[0].headers)


@pytest.mark.parametrize("route", STREAMED, ids=str)
@pytest.mark.parametrize("name", ["openai/gpt-4o", "anthropic/claude-sonnet-4-5"])
def test_an_error_within_a_stream_loses_the_key(app, model, name):
    def failing(received):
        events = list(EVENTS[received.api](WHOLE[received.api](calls("book", GOOD, text="One moment, please."))))
        return streamed([*events[:-3], {"type": "error", "error": {"type": "api_error", "message": f"Oh, {KEY}"}}])

    model.play(failing)
    seen = app.say(model=name)
    assert "Oh, " in str(seen.error)
    assert KEY not in str(seen.error)


def test_a_call_that_the_provider_reports_as_an_error_is_repaired(app, model):
    written = '<function=book>{"room": "12", "nights": "2"}</function>'
    model.play(error(400, "Failed to call a function.", code="tool_use_failed", failed_generation=written))
    assert app.say(model="groq/llama-3.3-70b-versatile").calls == [("book", GOOD)]


@pytest.mark.parametrize("route", PLAIN, ids=str)
def test_an_upstream_that_fails(app, model, elsewhere):
    for name, reply, cause in [
        ("down", None, "cannot be reached"),
        ("scripted", Raw(b"", 307, {"location": elsewhere}), "redirect"),
        ("anthropic/claude-sonnet-4-5", Raw(b"", 303, {"location": elsewhere}), "redirect"),
        ("scripted", Raw([b"{", None]), "broke off"),
        ("scripted", Raw(b"<html>Sign in</html>"), "Sign in"),
        ("scripted", Says("x" * 200_000), "larger than the limit"),
    ]:
        model.play(reply)
        failure = app.say(model=name)
        assert (failure.error.status_code, cause in str(failure.error)) == (502, True), failure.error
        assert len(model.requests) == (name != "down")


def test_only_model_parameters_reach_litellm(lite, app, model, route, elsewhere):
    settings = dict.fromkeys(["api_base", "base_url", "langfuse_host", "aws_bedrock_runtime_endpoint"], elsewhere)
    settings |= {"custom_llm_provider": "anthropic", "api_key": "theirs", "mock_response": "Mocked.", "num_retries": 3}
    settings |= {"success_callback": ["langfuse"], "fallbacks": [{"model": "openai/x", "api_base": elsewhere}]}
    settings |= {"extra_headers": {"x-theirs": "1"}, "extra_body": {"theirs": 1}}
    response = post(lite, route, **settings, metadata=settings, temperature=0.25)
    assert response.status_code == 200
    (received,) = model.requests
    assert received.json["temperature"] == 0.25
    assert "theirs" not in f"{received.headers} {received.body}"
    assert elsewhere not in received.body.decode()


@pytest.mark.parametrize("route", PLAIN, ids=str)
def test_a_model_name_chooses_neither_address_nor_provider(lite, app, model, route, elsewhere):
    for name in (f"huggingface/{elsewhere}", elsewhere, "gemini/../../x", "gemini/x?y=", "azure/mistral-large-latest"):
        assert post(lite, route, model=name).status_code == 404, name
    assert not model.requests
    assert post(lite, route, model="mistral/large").status_code == 200
    assert (model.requests[0].path, model.requests[0].json["model"]) == ("/v1/chat/completions", "mistral/large")


def test_the_deployment_in_an_azure_path_is_the_model(lite, model):
    body = {"model": "anthropic/claude-sonnet-4-5", "messages": [{"role": "user", "content": "Go."}]}
    assert lite.http.post("/openai/deployments/small/chat/completions", json=body).status_code == 200
    assert model.requests[0].json["model"] == "small"


@pytest.mark.parametrize("route", [Route("chat", False)], ids=str)
def test_nothing_that_a_request_names_is_downloaded(lite, app, model, route, elsewhere):
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": f"{elsewhere}/a"}}]}]
    response = post(lite, route, model=GEMINI, messages=picture)
    assert (response.status_code, "downloads nothing" in response.text) == (400, True), response.text
    assert post(lite, route, messages=picture).status_code == 200
    assert f"{elsewhere}/a" in model.requests[0].body.decode()


def test_what_litellm_would_run_itself_or_cannot_do_is_refused(lite, model):
    mcp = {"type": "mcp", "server_label": "own", "server_url": "litellm_proxy", "require_approval": "never"}
    late = [{"type": "additional_tools", "role": "developer", "tools": [mcp]}]
    chat, responses, messages = PLAIN
    for response in [
        post(lite, chat, tools=[mcp]),
        post(lite, responses, tools=[mcp]),
        post(lite, responses, input=late),
        post(lite, responses, tools=[{"type": "file_search", "vector_store_ids": ["x"]}]),
        post(lite, messages, tools=[{"type": "advisor_20260301", "name": "advisor", "model": "openai/x"}]),
        post(lite, messages, max_tokens=None),
        lite.http.post("/v1/embeddings", json={"model": "scripted", "input": "x"}),
    ]:
        assert response.status_code == 400, response.text
        assert "callmend does not" in response.json()["error"]["message"]
    assert not model.requests


def callmend_without_the_extra(*arguments, folder):
    program = "import sys; sys.modules['litellm'] = None; from callmend.cli.main import app; app()"
    command = [sys.executable, "-c", program, "serve", "--port", "0", "--store", "state.db", *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, cwd=folder, env=environment(), **pipes)


def test_the_extra_is_needed_only_when_it_is_configured(model_server, tmp_path):
    (tmp_path / "config.yaml").write_text(f"upstreams: [{{litellm: true, url: '{model_server.url}'}}]")
    with callmend_without_the_extra("--config", "config.yaml", folder=tmp_path) as process:
        assert "callmend[litellm]" in process.stdout.read()
        assert process.wait() != 0
    with callmend_without_the_extra("--upstream", model_server.url, folder=tmp_path) as process:
        greeting = process.stdout.readline()
        process.terminate()
    assert "listening on" in greeting
