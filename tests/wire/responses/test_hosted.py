"""Items that other providers run themselves."""

import pytest

from tests.support.native import BOOK, call_item, item, response, user


@pytest.mark.parametrize(
    "kind", ["x_search_call", "code_execution_call", "openrouter:web_search", "multi_agent_call", "agent_message"]
)
def test_a_hosted_item_passes(proxy, model, create, kind):
    model.play(response(hosted := item(kind)))
    assert create(proxy)["output"] == [hosted]


def test_an_item_that_a_client_may_be_meant_to_run_does_not(proxy, model):
    model.play(response(item("openrouter:bash", command="ls")))
    answer = proxy.http.post("/v1/responses", json={"model": "scripted", "input": [user()]})
    assert answer.json()["error"]["code"] == "unknown_call_type"


def test_a_step_of_xais_search_passes_only_where_the_request_has_that_search(proxy, model, create):
    step = call_item("custom_tool_call", name="x_keyword_search", input='{"query": "rooms"}')
    model.play(response(step), response(step))
    assert create(proxy, tools=[{"type": "x_search"}, {"type": "function", **BOOK}])["output"] == [step]
    assert [found["type"] for found in create(proxy)["output"]] == ["message"]
