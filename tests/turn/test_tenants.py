"""What depends on the caller or lies below the top of the arguments, through a server and the official SDKs."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.application import Application, Route, tool
from tests.support.proxy import Proxy, eventually
from tests.support.replies import Says, calls

POLICY = """\
default: deny
tools:
  search: {}
  purge: {action: deny}
  report:
    offer: caller.role == "admin"
    execute: {python: "crm:report", read_only: true, show: true}
    result: {mask: ["rows[].ssn"]}
  orders: {inject: {request.user_id: caller.user}}
  pay:
    limit:
      - 100/day
      - {rate: 0.5/day, sum: args.amount, per: caller.tenant}
"""
CONFIG = "callers: [{name: app, key_env: APP_KEY, headers: [tenant, role]}]"
CRM = "def report():\n    return {'rows': [{'name': 'Ann', 'ssn': '078-05-1120'}]}\n"
REQUEST = {"type": "object", "properties": {"user_id": {"type": "string"}}, "required": ["user_id"]}
SEARCH, PURGE, UNLISTED = tool("search"), tool("purge"), tool("unlisted")
CHAT, RESPONSES, MESSAGES = (Route(api, False) for api in ("chat", "responses", "messages"))


@pytest.fixture(scope="module")
def proxy(model_server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tenants")
    (folder / "crm.py").write_text(CRM)
    with Proxy(folder, model_server.url, policy=POLICY, config=CONFIG, env={"APP_KEY": "app-key"}) as running:
        yield running


def application(proxy, route, tools, user="ann", **attributes):
    headers = {f"x-callmend-{name}": value for name, value in attributes.items()}
    return Application(proxy.url, route, tools, key="app-key", user=user, headers=headers)


def shown(request):
    return [each.get("function", each)["name"] for each in request.json.get("tools", ())]


def test_the_model_sees_only_what_this_caller_can_use(proxy, model, route):
    for role, names in (("guest", ["search"]), ("admin", ["search", "report"]), ("guest", ["search"])):
        model.play(calls("purge", {}), Says("No."))
        assert application(proxy, route, [PURGE, SEARCH, UNLISTED], role=role).say().calls == []
        assert [shown(request) for request in model.requests] == [names, names]
        assert model.requests[1].results[0]["error"]["code"] == "denied"


def test_with_no_tool_left_a_call_is_still_denied(proxy, model, route):
    model.play(calls("purge", {}), Says("No."))
    seen = application(proxy, route, [PURGE]).say(tool_choice={"type": "auto"} if route.api == "messages" else "auto")
    assert (seen.error, seen.calls) == (None, [])
    assert not model.requests[0].json.keys() & {"tools", "tool_choice"}


def test_forcing_such_a_tool_is_refused_at_once(proxy, model, route):
    choice = {
        "chat": {"type": "function", "function": {"name": "purge"}},
        "responses": {"type": "function", "name": "purge"},
        "messages": {"type": "tool", "name": "purge"},
    }[route.api]
    named = application(proxy, route, [SEARCH, PURGE]).say(tool_choice=choice).error
    required = application(proxy, route, [UNLISTED]).say(forced=True).error
    assert (named.status_code, required.status_code) == (403, 403)
    assert "policy.yaml:4" in named.message
    assert "policy.yaml:1" in required.message
    assert model.requests == []


def test_a_list_of_allowed_tools_loses_them_too(proxy, model):
    listed = [{"type": "function", "name": name} for name in ("search", "purge")]
    model.play(calls("search", {}))
    choice = {"type": "allowed_tools", "mode": "required", "tools": listed}
    assert application(proxy, RESPONSES, [SEARCH, PURGE]).say(tool_choice=choice).calls == [("search", {})]
    assert model.requests[0].json["tool_choice"] == choice | {"tools": listed[:1]}

    listed = [{"type": "function", "function": {"name": name}} for name in ("search", "purge")]
    model.play(calls("search", {}))
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": listed}}
    application(proxy, CHAT, [SEARCH, PURGE]).say(tool_choice=choice)
    assert model.requests[0].json["tool_choice"]["allowed_tools"] == {"mode": "auto", "tools": listed[:1]}


def test_the_cache_mark_of_a_hidden_tool_moves_to_the_one_before(proxy, model):
    mark = {"cache_control": {"type": "ephemeral"}}
    search, purge = ({"name": name, "input_schema": {"type": "object"}} for name in ("search", "purge"))
    model.play(Says("Hello."))
    application(proxy, MESSAGES, []).say(tools=[search, purge | mark])
    assert model.requests[0].json["tools"] == [search | mark]


def test_a_masked_value_reaches_nobody(proxy, model, route):
    model.play(calls("report", {}), Says("Ann."), Says("Still Ann."))
    app = application(proxy, route, [SEARCH], user=secrets.token_hex(4), role="admin")
    report = app.say().report
    app.say("And again?")
    for request in model.requests[1:]:  # the last one has it from memory
        assert request.results[0]["data"] == {"rows": [{"name": "Ann", "ssn": "[masked]"}]}
    stored = b"".join(file.read_bytes() for file in proxy.folder.glob("state.db*"))
    assert "078-05" not in json.dumps(report) + proxy.log + stored.decode("latin-1")


def test_a_nested_identity_reaches_the_client_and_not_the_model(proxy, model, route):
    model.play(calls("orders", {"request": {"user_id": "bob"}}), Says("None."))
    app = application(proxy, route, [tool("orders", ["request"], request=REQUEST)], user="ann-7")
    assert app.say().calls == [("orders", {"request": {"user_id": "ann-7"}})]
    app.give_results()
    assert b"user_id" not in model.requests[1].body


def test_a_tenants_sum_is_claimed_atomically(proxy, model):
    tenant = secrets.token_hex(4)
    model.otherwise = lambda request: Says("No.") if request.results else calls("pay", {"amount": 0.1})

    def pay(user, tenant=tenant):
        return len(application(proxy, CHAT, [tool("pay", amount="number")], user=user, tenant=tenant).say().calls)

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(pay, "abcdefgh")) == 5
    assert pay("a", "another") == 1
    assert eventually(lambda: "rule policy.yaml:13" in proxy.log)


def test_an_example_does_not_give_a_nested_identity_away(proxy, model):
    schema = tool("orders", request=REQUEST)["parameters"]
    model.play(Says("Hello."))
    examples = [{"request": {"user_id": "bob"}}]
    application(proxy, MESSAGES, []).say(tools=[{"name": "orders", "input_schema": schema, "input_examples": examples}])
    assert model.requests[0].json["tools"][0]["input_examples"] == [{"request": {}}]


@pytest.mark.parametrize("route", [CHAT, RESPONSES, MESSAGES], ids=str)
def test_two_tenants_with_one_user_name_share_no_memory(proxy, model, route):
    model.play(calls("report", {}), calls("search", {}))
    ours = application(proxy, route, [SEARCH], role="admin", tenant="a")
    theirs = application(proxy, route, [SEARCH], role="admin", tenant="b")
    ours.say()
    theirs.history, theirs.last = list(ours.history), ours.last
    known = []
    for app in (theirs, ours):
        app.give_results()
        known.append(b"Ann" in model.requests[-1].body)
    assert known == [False, True]
