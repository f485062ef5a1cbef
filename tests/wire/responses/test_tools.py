"""Every kind of tool that a Responses client runs reaches the checks and the policy under a name."""

import json

import pytest

from tests.support.native import BAD, BOOK, GOOD, SLOPPY, call_item, function_call, item, reasoning, response, user
from tests.support.replies import Says, calls

FUNCTION = {"type": "function", **BOOK}
CRM = {"type": "namespace", "name": "crm", "tools": [FUNCTION, {"type": "function", "name": "erase"}]}
CLICK, TYPE = {"type": "click", "button": "left", "x": 1, "y": 2}, {"type": "type", "text": "hunter2"}
SEARCH = {"type": "tool_search", "execution": "client", "parameters": {"properties": {"query": {"type": "string"}}}}

# The tool, the type of its calls, a call that the policy denies, and one that it allows.
CLIENT_RUN = {
    "shell": (
        {"type": "shell"},
        "shell_call",
        {"action": {"commands": ["ls", "rm -r x"]}, "created_by": "model"},
        {"action": {"commands": ["ls"], "timeout_ms": 10}},
    ),
    "local_shell": (
        {"type": "local_shell"},
        "local_shell_call",
        {"action": {"type": "exec", "command": ["rm", "x"], "env": {}}},
        {"action": {"type": "exec", "command": ["ls"], "env": {}}},
    ),
    "apply_patch": (
        {"type": "apply_patch"},
        "apply_patch_call",
        {"operation": {"type": "delete_file", "path": "../other"}},
        {"operation": {"type": "delete_file", "path": "old.py"}},
    ),
    "computer": ({"type": "computer"}, "computer_call", {"actions": [CLICK, TYPE]}, {"actions": [CLICK]}),
    "computer preview": ({"type": "computer_use_preview"}, "computer_call", {"action": TYPE}, {"action": CLICK}),
    "tool_search": (
        SEARCH,
        "tool_search_call",
        {"execution": "client", "arguments": {"query": "secrets"}},
        {"execution": "client", "arguments": {"query": "rooms"}},
    ),
    "custom": (
        {"type": "custom", "name": "run_sql"},
        "custom_tool_call",
        {"name": "run_sql", "input": "DROP TABLE rooms"},
        {"name": "run_sql", "input": "SELECT 1"},
    ),
}


@pytest.mark.parametrize("name", CLIENT_RUN)
def test_a_policy_covers_calls_that_the_client_runs(governed, model, create, name):
    tool, kind, denied, allowed = CLIENT_RUN[name]
    denied, allowed = call_item(kind, **denied), call_item(kind, **allowed)
    model.play(response(denied), response(allowed))
    assert create(governed, tools=[tool])["output"] == [allowed]
    assert denied["call_id"] not in create.text
    replayed, *answer = model.requests[1].json["input"][1:]
    assert replayed == {key: value for key, value in denied.items() if key != "created_by"}
    assert answer[0]["call_id"] == denied["call_id"]
    assert "denied" in json.dumps(answer)


def test_a_built_in_call_is_delivered_as_it_was_checked(governed, model, create):
    model.play(response(call_item("shell_call", action={"commands": ["ls"]})))
    [call] = create(governed, tools=[{"type": "shell"}])["output"]
    assert call["action"] == {"commands": ["ls"], "timeout_ms": 5000}


@pytest.mark.parametrize(
    "wrong",
    [
        lambda: calls("shell", {"commands": ["ls"]}),
        lambda: Says('<tool_call>{"name": "shell", "arguments": {"commands": ["ls"]}}</tool_call>'),
        lambda: response(reasoning(), function_call("run_sql", {"input": "SELECT 1"})),
        lambda: response(reasoning(), call_item("custom_tool_call", name="book", input=json.dumps(GOOD))),
        lambda: response(call_item("apply_patch_call", operation={"type": "delete_file", "path": "a"})),
    ],
    ids=["built-in as a function", "built-in as text", "custom as a function", "function as custom", "not offered"],
)
def test_a_call_that_the_client_would_find_no_handler_for_is_asked_for_again(proxy, model, create, wrong):
    model.play(wrong())
    got = create(proxy, tools=[FUNCTION, {"type": "shell"}, {"type": "custom", "name": "run_sql"}])
    assert got["callmend"]["outcome"] == "reasked"
    assert not any(found["type"].endswith("_call") for found in got["output"])


def test_the_work_of_hosted_tools_passes(governed, model, create):
    shell = call_item("shell_call", action={"commands": ["rm x"]}, environment={"type": "container_reference"})
    work = [item("web_search_call"), shell, item("shell_call_output", call_id=shell["call_id"], output=[])]
    model.play(response(*work))
    got = create(governed, tools=[{"type": "web_search"}, {"type": "shell", "environment": {"type": "container_auto"}}])
    assert (got["output"], got.get("callmend")) == (work, None)


def test_a_shell_call_is_checked_wherever_the_client_has_a_shell(governed, model, create):
    model.play(response(call_item("shell_call", action={"commands": ["rm x"]})))
    create(governed, tools=[{"type": "shell", "environment": {"type": "container_auto"}}, {"type": "shell"}])
    assert "shell_call" not in create.text


@pytest.mark.parametrize("written", [{"namespace": "crm", "name": "book"}, {"name": "book"}, {"name": "crm.book"}])
def test_a_call_into_a_namespace_is_delivered_with_it(proxy, model, create, written):
    model.play(response(function_call(arguments=SLOPPY, **written)))
    [call] = create(proxy, tools=[CRM])["output"]
    assert (call["namespace"], call["name"], json.loads(call["arguments"])) == ("crm", "book", GOOD)


def test_a_policy_names_a_tool_with_its_namespace(governed, model, create):
    outside = function_call("erase", {})
    model.play(response(function_call("erase", {}, namespace="crm")), response(outside))
    assert create(governed, tools=[CRM, {"type": "function", "name": "erase"}])["output"] == [outside]
    assert model.requests[1].results[0]["error"]["code"] == "denied"


def test_a_deferred_tool_is_its_own_namespace(proxy, model, create):
    model.play(response(call := function_call("book", GOOD, namespace="book")))
    got = create(proxy, tools=[FUNCTION | {"defer_loading": True}])
    assert (got["output"], got.get("callmend")) == ([call], None)


@pytest.mark.parametrize(
    "arrival",
    [
        {"type": "additional_tools", "role": "developer", "tools": [FUNCTION]},
        {"type": "tool_search_output", "execution": "client", "tools": [FUNCTION]},
        {"type": "configuration_update", "tools": {"add": [FUNCTION]}},
        {"type": "configuration_update", "tools": {"replace": [FUNCTION]}},
    ],
    ids=["additional", "search", "add", "replace"],
)
def test_a_tool_that_arrives_in_the_input_is_checked_on_this_turn_and_later_ones(proxy, model, create, arrival):
    model.play(Says("Hello."), Says("Yes?"), calls("book", BAD), calls("book", SLOPPY))
    got = create(proxy, [arrival, user()], tools=[])
    for _ in range(2):
        got = create(proxy, tools=[], previous_response_id=got["id"])
    assert [json.loads(call["arguments"]) for call in got["output"]] == [GOOD]


@pytest.mark.parametrize("update", [{"remove": [{"type": "function", "name": "book"}]}, {"replace": []}])
def test_a_tool_that_the_input_takes_away_stays_away(proxy, model, create, update):
    model.play(Says("Hello."), calls("book", GOOD))
    first = create(proxy, [{"type": "configuration_update", "tools": update}, user()])
    assert [found["type"] for found in create(proxy, previous_response_id=first["id"])["output"]] == ["message"]


MY_ORDERS = {"type": "function", "name": "my_orders", "parameters": {"properties": {"user_id": {"type": "string"}}}}


def test_an_argument_is_injected_into_a_tool_that_arrived_on_an_earlier_turn(governed, model, create):
    model.play(Says("Hello."), calls("my_orders", {}))
    first = create(governed, [{"type": "additional_tools", "tools": [MY_ORDERS]}, user()], tools=[])
    [call] = create(governed, tools=[], previous_response_id=first["id"])["output"]
    assert json.loads(call["arguments"]) == {"user_id": create.user}
    assert "user_id" not in json.dumps(model.requests[1].history)


def test_an_injected_argument_is_hidden_in_past_calls_of_a_deferred_tool(governed, model, create):
    model.play(response(function_call("my_orders", {}, namespace="my_orders")))
    first = create(governed, tools=[MY_ORDERS])
    [call] = first["output"]
    assert create.user in call["arguments"]
    assert first["tools"] == [MY_ORDERS]
    create(governed, [call, {"type": "function_call_output", "call_id": call["call_id"], "output": ""}], [MY_ORDERS])
    assert b"user_id" not in model.requests[1].body


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "book"},
        {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "book"}]},
    ],
)
def test_tool_choice_narrows_what_may_be_called(proxy, model, create, choice):
    model.play(response(function_call("erase", {}, namespace="crm")), calls("book", GOOD))
    assert [call["name"] for call in create(proxy, tools=[CRM], tool_choice=choice)["output"]] == ["book"]


@pytest.mark.parametrize(
    ("asked", "reason"),
    [
        ({"background": True}, "fetched later"),
        ({"prompt": {"id": "pmpt_1"}}, "hide their tools"),
        ({"conversation": "conv_1"}, "previous_response_id"),
        ({"tools": [{"type": "video_read", "execution": "client"}]}, "cannot be answered"),
        ({"given": 7}, "a string or a list"),
        ({"tools": [{"type": "function"}]}, "needs a `name`"),
    ],
)
def test_what_cannot_be_made_safe_is_refused_with_its_reason(proxy, model, create, asked, reason):
    assert reason in create(proxy, **asked)["error"]["message"]
    assert not model.requests


def test_an_item_of_an_unknown_type_is_withheld(proxy, model, create):
    model.play(response(call_item("launch_call", target="the-moon")))
    assert create(proxy)["error"]["code"] == "unknown_call_type"
    assert "the-moon" not in create.text
