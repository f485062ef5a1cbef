import json

import pytest
from typer.testing import CliRunner

from callmend.cli.main import app

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
POLICY = """
default: deny
tools:
  count:
    args: {pin: {secret: true}}
    rules: [{when: 'caller.level < 3 || caller.user != "7" || model == "tiny"', action: deny}]
    limit: 2/minute
  shell: {only: {command: {programs: [ls]}}}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.yaml").write_text(POLICY)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))


def explain(*words, **options):
    return CliRunner().invoke(app, ["explain", *words], catch_exceptions=False, **options)


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "function", "function": {"name": "count", "parameters": SCHEMA}}],
        {"model": "m", "tools": [{"type": "web_search"}, {"type": "function", "name": "count", "parameters": SCHEMA}]},
        [{"name": "count", "input_schema": SCHEMA}],
        {"tools": [{"name": "count", "inputSchema": SCHEMA}]},
        {"name": "count", "parameters": SCHEMA},
        {"functions": [{"name": "count", "parameters": SCHEMA}]},
        {"tools": [{"functionDeclarations": [{"name": "count", "parameters": SCHEMA}]}]},
        {"input": [{"role": "user"}, {"type": "additional_tools", "tools": [{"name": "count", "parameters": SCHEMA}]}]},
        {
            "tools": [{"name": "count"}],
            "input": [{"type": "additional_tools", "tools": [{"name": "count", "parameters": SCHEMA}]}],
        },
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [{"name": "count", "inputSchema": SCHEMA}]}},
    ],
)
def test_tools_in_any_form(tmp_path, tools):
    (tmp_path / "tools.json").write_text(json.dumps(tools, indent="\t"), "utf-8-sig")
    assert 'arguments {"n":5}\n' in explain("count", '{"n": "5"}', "--tools", "tools.json").output


def test_the_conversation_is_read_or_said_to_be_lacking(tmp_path):
    (tmp_path / "mail.yaml").write_text("default: allow\ntools: {send: {only: {to: {from: user}}}}")
    (tmp_path / "request.json").write_text(json.dumps({"input": "Write to bob@x.com 😀"}), "utf-8-sig")
    words = ["send", '{"to": "bob@x.com"}', "--policy=mail.yaml"]
    assert "verdict   allow" in explain(*words, "--messages=request.json").output
    assert "give the conversation with --messages" in explain(*words).output
    assert "expected a list of messages" in explain(*words, "--messages=schema.json").output


def test_an_invalid_call():
    lines = explain("count", "-", "--schema", "schema.json", input='{"n": "many"}').output.splitlines()
    assert [line.split()[0] for line in lines] == ["call", "invalid", "verdict"]
    assert lines[-1] == "verdict   reask"


@pytest.mark.parametrize(("level", "model", "action"), [(3, "big", "allow"), (2, "big", "deny"), (3, "tiny", "deny")])
def test_the_caller_and_the_model(level, model, action):
    output = explain(
        "count", "--policy=p.yaml", f"--caller=level={level}", "--caller=user=7", f"--model={model}"
    ).output
    assert f"verdict   {action} by p.yaml:" in output
    assert "limit     2 in 60 seconds, per user" in output


def test_free_text():
    assert "verdict   deny by p.yaml:8" in explain("shell", "ls; rm a", "--text", "--policy", "p.yaml").output


def test_secrets_and_control_characters_stay_out_of_the_terminal():
    assert "1234" not in explain("count", '{"pin": "1234"}', "--policy", "p.yaml").output
    assert "\x1b" not in explain("count\x1b[2J", '{"a": "\x1b[2J"}', color=True).output


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--policy", "absent.yaml"], "absent.yaml: cannot be read"),
        (["--schema", "absent.json"], "absent.json: cannot be read"),
        (["--tools", "schema.json"], "holds no tool"),
        (["--tools", "a", "--schema", "b"], "not both"),
        (["--caller", "support"], "KEY=VALUE"),
    ],
)
def test_bad_input(words, said):
    result = explain("count", *words)
    assert result.exit_code == 1
    assert said in result.stderr
