"""What a policy does to arguments and to the tools that the model sees."""

import json
from dataclasses import replace

import pytest

from callmend.core.calls import Call, Caller, Execution, McpServer, Tool
from callmend.policy import PolicyError
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.loading.load import with_mcp_tools
from callmend.policy.secrets import masked, scrubbed
from tests.support.policy import judge, load, takes

QUERY = Tool("query_database", takes("sql", sql="string", params="array", max_rows="integer", table="string"))
QUERY_POLICY = """
tools:
  query_database:
    args:
      table: {aliases: [from]}
      max_rows: {aliases: [limit], default: 50, maximum: 1000}
      params: {default: [], split: ","}
    unknown: drop
"""
SHOP = '''
    from callmend.core.calls import ToolError

    def clean(note):
        if note == "rude":
            raise ToolError("Be polite.")
        return 5 if note == "five" else note.strip()

    def status(order_id: str, user_id: str):
        """Look up an order."""
'''


@pytest.mark.parametrize(
    ("arguments", "changed"),
    [
        ({"sql": "q", "max_rows": "20"}, {"max_rows": 20}),
        ({"sql": "q", "from": "t", "limit": 10}, {"table": "t", "max_rows": 10}),
        ({"sql": "q", "params": "a, b", "date_range": "2025年1月"}, {"params": ["a", "b"]}),
        ({"max_rows": 5}, None),
        ({"sql": "q", "max_rows": "abc"}, None),
        ({"sql": "q", "max_rows": 1001}, None),
        ({"table": "t", "limit": "10", "date_range": "2025年1月"}, None),
    ],
)
def test_query_database(tmp_path, arguments, changed):
    verdict = judge(load(tmp_path, QUERY_POLICY), QUERY, arguments)
    assert verdict.action == ("allow" if changed else "reask")
    if changed:
        assert verdict.arguments == json.loads(verdict.text) == {"sql": "q", "params": [], "max_rows": 50} | changed


def test_a_default_is_no_repair_and_an_unchanged_call_keeps_its_bytes(tmp_path):
    policy = load(tmp_path, QUERY_POLICY)
    assert judge(policy, QUERY, {"sql": "q"}).repairs == ()
    whole = '{ "sql": "\\u0071", "params": [], "max_rows": 5 }'
    assert judge(policy, QUERY, whole).text == whole
    assert "0.12345678901234567890123" in judge(policy, QUERY, '{"sql":"q","params":[0.12345678901234567890123]}').text


@pytest.mark.parametrize(
    ("tool", "arguments", "delivered"),
    [
        (Tool("t", takes("n", n="integer")), {}, {"n": 50}),
        (Tool("t", takes(other="integer")), {}, {}),
        (Tool("t", takes(n={"type": ["integer", "null"]})), {"n": None}, {"n": None}),
        (Tool("t", takes("n", n={"type": ["integer", "null"]}), strict=True), {"n": None}, {"n": 50}),
        (Tool("t", takes(n={"type": "integer", "maximum": 10})), {}, None),
    ],
)
def test_a_default_must_suit_the_tool(tmp_path, tool, arguments, delivered):
    verdict = judge(load(tmp_path, 'tools: {"*": {args: {n: {default: 50, enum: [5, 50, null]}}}}'), tool, arguments)
    assert (verdict.arguments if verdict.action == "allow" else None) == delivered


@pytest.mark.parametrize(
    ("note", "action", "said"),
    [(" hi ", "allow", '{"note":"hi"}'), ("rude", "reask", "Be polite."), ("five", "deny", "note: expected")],
)
def test_an_arguments_check(tmp_path, note, action, said):
    text = 'tools: {t: {args: {note: {check: "shop:clean"}}, rules: [{when: args.note == " hi ", action: deny}]}}'
    verdict = judge(load(tmp_path, text, shop=SHOP), Tool("t", takes(note="string")), {"note": note})
    assert verdict.action == action
    assert said in {"allow": verdict.text, "reask": str(verdict.problems), "deny": verdict.message}[action]


def test_free_text_is_the_argument_input(tmp_path):
    policy = load(tmp_path, 'tools: {t: {args: {input: {check: "shop:clean", maxLength: 5}}}}', shop=SHOP)
    verdicts = [judge(policy, Tool("t", kind="text"), text) for text in (" hi ", "too long", "five")]
    assert [verdict.action for verdict in verdicts] == ["allow", "reask", "deny"]
    assert verdicts[0].text == "hi"


@pytest.mark.parametrize(
    ("schema", "user", "delivered"),
    [
        (takes("id", "user_id", id="string", user_id="string"), "u1", {"id": "a", "user_id": "u1"}),
        (takes(id="string", userId="string"), "u1", {"id": "a", "userId": "u1"}),
        (takes(id="string", user_id="integer"), "42", {"id": "a", "user_id": 42}),
        (
            {"$ref": "#/$defs/a", "$defs": {"a": takes("user_id", id="string", user_id={})}},
            "u1",
            {"id": "a", "user_id": "u1"},
        ),
        (takes(id="string"), "u1", "error"),
        (None, "u1", "error"),
        (takes(id="string", user_id="integer"), "u1", "error"),
        (takes(id="string", user_id="string"), None, "identity"),
        (takes(id="string", user_id="string"), "", "identity"),
    ],
)
def test_injection(tmp_path, schema, user, delivered):
    policy, tool = load(tmp_path, "tools: {t: {inject: {user_id: caller.user}}}"), Tool("t", schema)
    verdict = judge(policy, tool, {"id": "a", "user_id": "u2", "User-Id": "u3"}, user)
    assert (json.loads(verdict.text) if verdict.action == "allow" else verdict.reason) == delivered
    assert "user" not in json.dumps(Rulebook(policy, [tool]).shown[0].schema)
    assert len(Rulebook(policy, [tool]).hidden["t"]) == 1


def test_constraints_are_shown_in_a_form_that_strict_mode_takes(tmp_path):
    policy = load(tmp_path, QUERY_POLICY)
    before = json.dumps(QUERY.schema)
    strict = Tool(QUERY.name, QUERY.schema, strict=True)
    loose, strict = (Rulebook(policy, [tool]).shown[0].schema["properties"]["max_rows"] for tool in (QUERY, strict))
    assert loose == {"type": "integer", "maximum": 1000, "default": 50}
    assert strict == {"type": "integer", "description": "(maximum: 1000) (default: 50)"}
    assert json.dumps(QUERY.schema) == before


def test_a_tool_that_needs_no_change_is_shown_as_it_came(tmp_path):
    policy = load(tmp_path, 'unknown: drop\ntools: {"*": {action: approve, args: {table: {aliases: [from]}}}}')
    tools = [QUERY, Tool("bare"), Tool("odd", {"properties": {"a": True}, "required": []})]
    assert all(shown is tool for shown, tool in zip(Rulebook(policy, tools).shown, tools, strict=True))


@pytest.mark.parametrize(
    ("offered", "arguments", "action"),
    [
        (takes(id={"maxLength": 5}), {"id": "ORD-1"}, "allow"),
        (takes(id={"maxLength": 5}), {"id": "1"}, "reask"),
        (takes(id={"maxLength": 5}), {"id": "ORD-12"}, "reask"),
        (takes(id="string"), {"id": "ORD-1", "brief": True}, "reask"),
        (takes(ID="string"), {"ID": "1"}, "reask"),
        (takes(ID="string"), {"ID": "ORD-1"}, "allow"),
        (None, {"id": "ORD-1", "other": 1}, "reask"),
    ],
)
def test_a_registered_schema_holds_beside_the_requests(tmp_path, offered, arguments, action):
    registered = takes("id", id={"type": "string", "pattern": "^ORD-"}, brief="boolean")
    (tmp_path / "order.json").write_text(json.dumps(registered, indent="\t"))
    assert judge(load(tmp_path, "tools: {t: {schema: order.json}}"), Tool("t", offered), arguments).action == action


EXECUTED = """
mcp:
  files: {command: "npx server '/my files'", env: [TOKEN]}
  wiki: {url: "http://127.0.0.1:1/mcp", headers_env: {Authorization: WIKI_AUTH}}
tools:
  status:
    inject: {user_id: caller.user}
    execute: {python: "shop:status", read_only: true}
    offer: true
  notify: {execute: {http: "http://127.0.0.1:1/", timeout: 2m, max_result: 10, show: true, headers_env: {X-Key: KEY}}}
  write: {execute: {mcp: files}, action: allow, offer: true, args: {path: {maxLength: 9}}}
"""


def test_executions_and_servers(tmp_path):
    policy = load(tmp_path, EXECUTED, shop=SHOP)
    assert policy.servers == {
        "files": McpServer(("npx", "server", "/my files"), str(tmp_path), ("TOKEN",)),
        "wiki": McpServer(url="http://127.0.0.1:1/mcp", headers_env={"Authorization": "WIKI_AUTH"}),
    }
    verdict = judge(policy, "notify", {})
    assert (verdict.action, verdict.reason, policy.stateful) == ("approve", "write", True)
    expected = Execution(None, "http://127.0.0.1:1/", None, {"X-Key": "KEY"}, False, True, 120, 10)
    assert verdict.execution == replace(expected, identity=verdict.execution.identity)


def test_an_offered_tool_is_described_by_its_signature(tmp_path):
    rulebook = Rulebook(load(tmp_path, EXECUTED, shop=SHOP), [QUERY])
    assert [tool.name for tool in rulebook.shown] == ["query_database", "status"]
    assert rulebook.shown[1].description == "Look up an order."
    assert list(rulebook.shown[1].schema["properties"]) == ["order_id"]
    [verdict] = rulebook.judge([Call("status", '{"order_id": 7, "userId": "u2"}')], Caller(user="u1"), "")
    assert (verdict.action, verdict.arguments) == ("allow", {"order_id": "7", "user_id": "u1"})


@pytest.mark.parametrize(
    "offered",
    [
        takes(order_id={}, admin="boolean", userId="string"),
        {"properties": {"order_id": {}}, "patternProperties": {"^a": {}}},
        {"properties": {"order_id": {}}, "additionalProperties": True},
    ],
)
def test_a_request_cannot_widen_an_executed_tool(tmp_path, offered):
    policy, tool = load(tmp_path, EXECUTED, shop=SHOP), Tool("status", offered)
    assert judge(policy, tool, {"order_id": "a", "admin": True}, "u1").action == "reask"
    assert judge(policy, tool, {"order_id": {"a": 1}}, "u1").action == "reask"
    assert judge(policy, tool, {"order_id": "a", "userId": "u2"}, "u1").arguments == {"order_id": "a", "user_id": "u1"}


def test_an_executed_tool_keeps_its_schema_when_offered_as_free_text(tmp_path):
    policy = load(tmp_path, "tools: {t: {schema: {properties: {a: {}}}, execute: {http: 'http://127.0.0.1:1'}}}")
    assert judge(policy, Tool("t", kind="text"), "anything").action == "reask"


def test_an_mcp_tool_is_denied_until_its_server_describes_it(tmp_path):
    policy = load(tmp_path, EXECUTED, shop=SHOP)
    assert judge(policy, "write", {"path": "a"}).action == "deny"
    described = with_mcp_tools(policy, {"write": Tool("write", takes("path", path="string"), "Writes.")})
    assert [judge(described, "write", arguments).action for arguments in ({"path": "a"}, {})] == ["allow", "reask"]
    assert Rulebook(described, []).shown[1].schema["properties"] == {"path": {"type": "string", "maxLength": 9}}
    with pytest.raises(PolicyError, match='no argument "path"\n  did you mean "paths"'):
        with_mcp_tools(policy, {"write": Tool("write", takes(paths="array"))})


LOGIN = Tool("login", takes("name", name="string", password="string"))
SECRET = "tools: {login: {args: {password: {secret: true, aliases: [pw], maxLength: 12}}}}"


@pytest.mark.parametrize(
    "call",
    [
        Call("login", '{"name": "ann", "password": "hunter2"}'),
        Call("login", '{"name": "ann hunter2", "PW": "hunter2"}'),
        Call("login", "{name: 'ann', password: 'hunter2',}"),
        Call("login", '{"name": "ann", "password": "hunter2'),
        Call("login", '{"name": "ann", "password": "hunter2 is far too long"}'),
        Call("login", '{"name": "ann", "pasword": "hunter2"}'),
        Call("login", '{"name": "ann", "password": ["hunter2", 1]}'),
        Call("login", json.dumps({"arguments": '{"name": "ann", "password": "hunter2"}'})),
        Call("login", '{"name": "a", "password": "hunter2"}{"name": "b"}'),
        Call("login", '{"name": "a", "password": "hunter2"}', written="login(password='hunter2')"),
        Call("logn", '{"name": "ann", "password": "hunter2"}'),
    ],
)
@pytest.mark.parametrize("unknown", ["reask", "drop"])
def test_a_secret_is_nowhere_in_a_masked_verdict(tmp_path, call, unknown):
    verdicts = Rulebook(load(tmp_path, f"{SECRET}\nunknown: {unknown}"), [LOGIN]).judge([call], Caller(), "")
    assert "hunter2" in repr(verdicts)
    assert "hunter2" not in repr([masked(verdict) for verdict in verdicts])


def test_masking_keeps_the_rest(tmp_path):
    policy = load(tmp_path, SECRET)
    verdict = judge(policy, LOGIN, {"name": "ann", "password": 'a"b'})
    assert masked(verdict).arguments == {"name": "ann", "password": "[secret]"}
    assert scrubbed({"echo": ['got a"b', verdict.text], "n": 1}, verdict) == {
        "echo": ["got [secret]", '{"name": "ann", "password": "[secret]"}'],
        "n": 1,
    }
    plain = judge(policy, "other", {"password": "a"})
    assert masked(plain) is plain
