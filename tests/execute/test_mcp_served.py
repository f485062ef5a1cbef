"""MCP servers behind a running proxy."""

import json
import sys

import pytest

from tests.support.application import Application, Route
from tests.support.mcp_server import COMMAND
from tests.support.proxy import Proxy, eventually
from tests.support.replies import calls

POLICY = f"""
version: 1
default: allow
mcp:
  desk: {{command: {json.dumps(COMMAND)}, env: [DESK_TOKEN]}}
  hung: {{command: {json.dumps([sys.executable, "-c", "import sys; sys.stdin.read()"])}}}
tools:
  desk.echo: {{execute: {{mcp: desk, read_only: true}}, offer: true, rules: [{{when: args.text == 'x', action: deny}}]}}
  grow: {{execute: {{mcp: desk, read_only: true}}, offer: true}}
  gossip: {{execute: {{mcp: desk, read_only: true}}, offer: true, args: {{pin: {{secret: true}}}}}}
  never: {{execute: {{mcp: hung, read_only: true}}, offer: true}}
"""


@pytest.fixture(scope="module")
def served(model_server, tmp_path_factory):
    env = {"DESK_TOKEN": "the-desks-own-token"}
    with Proxy(tmp_path_factory.mktemp("mcp"), model_server.url, policy=POLICY, env=env) as proxy:
        assert "MCP server hung cannot be reached" not in proxy.log  # the start has not waited for it
        eventually(lambda: "MCP server desk are known" in proxy.log)
        yield proxy


def offered(received):
    return {tool["function"]["name"]: tool["function"]["parameters"] for tool in received.json["tools"]}


def test_a_name_with_a_dot_is_offered_as_providers_accept_it_and_keeps_its_rules(served, model, route):
    model.play(calls("desk_echo", {"text": "hi"}), calls("desk_echo", {"text": "x"}))
    seen = Application(served.url, route).say()
    assert (b'"desk_echo"' in model.requests[0].body, b"desk.echo" in model.requests[0].body) == (True, False)
    first, second = model.requests[-1].results
    assert (first["ok"], second["error"]["code"], seen.report["repairs"]) == (True, "denied", [])


def test_secrets_are_masked_in_a_servers_stderr(served, model):
    model.play(calls("gossip", {"pin": "PIN-98765"}))
    Application(served.url, Route("chat", False)).say()
    eventually(lambda: "called with [secret] [secret]" in served.log)


def test_a_changed_tool_is_offered_as_it_now_is(served, model):
    def ask():
        Application(served.url, Route("chat", False)).say()
        return offered(model.requests[-1])["desk_echo"]["properties"]

    model.play(calls("grow", {}))
    assert "times" in ask()
    eventually(lambda: "times" not in ask())
