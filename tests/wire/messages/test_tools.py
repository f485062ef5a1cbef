"""Every kind of tool that a Messages client runs reaches the checks and the policy under a name."""

import anthropic
import pytest

from tests.support.model import GAVE_UP, Raw
from tests.support.native import BAD, BOOK, GOOD, SLOPPY, message, tool_use, user
from tests.support.replies import Says, calls

OFFERED = {"name": "book", "input_schema": BOOK["parameters"]}
BROWSER = {"type": "browser_toolset_20260801"}
EDITOR = "str_replace_based_edit_tool"
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": OFFERED}}

# The tool, a call that the policy denies, and one that it allows.
SCHEMALESS = {
    "bash": (
        {"type": "bash_20250124", "name": "bash"},
        tool_use("bash", {"command": "ls; rm x"}),
        tool_use("bash", {"command": "ls"}),
    ),
    "editor": (
        {"type": "text_editor_20250728", "name": EDITOR},
        tool_use(EDITOR, {"command": "view", "path": "/etc/passwd"}),
        tool_use(EDITOR, {"command": "view", "path": "/srv/project/a.py"}),
    ),
    "toolset": (
        BROWSER,
        tool_use("navigate", {"url": "https://example.com"}, toolset_name="browser"),
        tool_use("screenshot", {}, toolset_name="browser"),
    ),
}


def uses(got):
    return [block for block in got["content"] if block["type"] == "tool_use"]


@pytest.mark.parametrize("name", SCHEMALESS)
def test_a_policy_covers_tools_without_a_schema(governed, model, create, name):
    tool, denied, allowed = SCHEMALESS[name]
    model.play(message(denied), message(allowed))
    assert create(governed, tools=[tool])["content"] == [allowed]
    asked = model.requests[1]
    assert (asked.json["tools"], asked.history[1]["content"]) == ([tool], [denied])
    assert (asked.results[0]["error"]["code"], asked.history[2]["content"][0]["is_error"]) == ("denied", True)


@pytest.mark.parametrize("wrong", [tool_use("browser", {}), tool_use("wipe", {}, toolset_name="anything")])
def test_a_call_that_the_client_would_find_no_handler_for_is_asked_for_again(proxy, model, create, wrong):
    model.play(message(wrong))
    got = create(proxy, tools=[BROWSER, {"name": "anything", "input_schema": {"type": "object"}}])
    assert (uses(got), len(model.requests)) == ([], 3)


def test_the_work_of_hosted_tools_passes_and_is_kept_through_a_re_ask(proxy, model, create):
    search = tool_use("web_search", {"query": "rooms"}) | {"type": "server_tool_use"}
    work = [search, {"type": "web_search_tool_result", "tool_use_id": search["id"], "content": []}]
    model.play(message(*work, tool_use("book", BAD)), message(call := tool_use("book", GOOD)))
    got = create(proxy, tools=[OFFERED, {"type": "web_search_20250305", "name": "web_search"}])
    assert got["content"] == [*work, call]
    assert model.requests[1].history[1]["content"][:2] == work


@pytest.mark.parametrize("block", [ADDITION, {"type": "compaction", "content": "So far.", "tool_changes": [ADDITION]}])
def test_a_tool_that_arrives_in_the_history_is_checked(proxy, model, create, block):
    model.play(calls("book", SLOPPY))
    got = create(proxy, [{"role": "system", "content": [block]}, user()], tools=[])
    assert [use["input"] for use in uses(got)] == [GOOD]


@pytest.mark.parametrize(("reference", "delivered"), [("tool_reference", 0), ("mcp_tool_reference", 1)])
def test_a_tool_that_the_history_takes_away_cannot_be_called(proxy, model, create, reference, delivered):
    model.play(calls("book", GOOD))
    removal = {"type": "tool_removal", "tool": {"type": reference, "name": "book"}}
    assert len(uses(create(proxy, [user(), {"role": "system", "content": [removal]}]))) == delivered


def test_parallel_calls_can_be_switched_off(proxy, model, create):
    model.play(Says(calls=[("book", GOOD), ("book", {"room": "7"})]))
    got = create(proxy, tool_choice={"type": "auto", "disable_parallel_tool_use": True})
    assert (got["content"][0]["text"], got["stop_reason"]) == (GAVE_UP, "end_turn")


def test_a_thread_is_refused_with_its_reason(proxy, model, create):
    with pytest.raises(anthropic.BadRequestError, match="would keep the calls that were withheld"):
        create(proxy, thread={"type": "create"})
    assert not model.requests


def test_a_call_of_an_unknown_type_is_withheld(proxy, model, create):
    model.play(message(tool_use("book", GOOD) | {"type": "remote_tool_use"}))
    with pytest.raises(anthropic.APIStatusError, match="cannot check"):
        create(proxy)


def test_count_tokens_counts_what_the_model_will_see(governed, model):
    tools = [{"name": "my_orders", "input_schema": {"type": "object", "properties": {"user_id": {"type": "string"}}}}]
    model.play(calls("bash", {"command": "rm x"}), calls("my_orders", {}), Raw(b'{"input_tokens": 42}'))
    body = {"model": "scripted", "messages": [user()], "tools": [*tools, SCHEMALESS["bash"][0]]}
    headers = {"x-callmend-user": "ada"}
    [call] = governed.http.post("/v1/messages", json=body, headers=headers).json()["content"]
    body["messages"] += [
        {"role": "assistant", "content": [call]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": "none"}]},
    ]
    counted = governed.http.post("/v1/messages/count_tokens?beta=true", json=body, headers=headers)
    governed.http.post("/v1/messages", json=body, headers=headers)
    count, real = model.requests[2:]
    assert (counted.json(), count.path) == ({"input_tokens": 42}, "/v1/messages/count_tokens?beta=true")
    assert count.body == real.body
    assert (b"denied" in count.body, b"user_id" in count.body) == (True, False)
