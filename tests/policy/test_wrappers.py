"""A tool that calls other tools is no way round the policy. Scripts are judged here, and never run."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from callmend.core.calls import Tool
from callmend.policy.secrets import masked
from tests.support.policy import judge, load
from tests.support.proxy import Proxy, eventually
from tests.support.replies import Says, responses

TOOLS = """
tools:
  wipe: {action: deny}
  send: {action: approve}
  note: {}
  exec_command: {only: {cmd: {programs: [ls, echo]}}}
  apply_patch: {only: {input: {within: [/srv], base: /srv}}}
  orders: {inject: {user_id: caller.user}, schema: {type: object, properties: {user_id: {}, status: {}}}}
  ping: {limit: 2/hour}
  login: {args: {password: {secret: true}}}
  watched: {action: deny, shadow: true}
"""
EXEC = Tool("functions.exec", kind="text")
LS = 'await tools.exec_command({cmd: "ls"})'


@pytest.fixture(scope="module", params=["allow", "deny"])
def policy(request, tmp_path_factory):
    return load(tmp_path_factory.mktemp("wrappers"), f"default: {request.param}\n{TOOLS}")


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("note", {"text": "a"}, "allow"),
        ("wipe", {}, "deny"),
        ("Wipe", None, "deny"),
        ("send", {"to": "ann"}, "approve"),
        ("exec_command", {"cmd": "ls"}, "allow"),
        ("exec_command", {"cmd": "rm a"}, "deny"),
        ("exec_command", '{"cmd": "rm a"}', "deny"),
    ],
)
def test_tool_call_is_judged_as_the_tool_that_it_names(policy, name, arguments, action):
    assert judge(policy, "tool_call", {"name": name, "arguments": arguments}).action == action


def test_a_tool_with_no_entry_gets_the_default(policy):
    assert judge(policy, "tool_call", {"name": "other", "arguments": {}}).action == policy.default
    assert judge(policy, EXEC, "await tools.other({})").action == policy.default
    assert judge(policy, EXEC, "await tools.other(JSON.parse('{}'))").action == policy.default


def test_tool_call_within_tool_call_does_not_pass(policy):
    arguments = {"name": "tool_call", "arguments": {"name": "wipe", "arguments": {}}}
    assert judge(policy, "tool_call", arguments).action != "allow"


def test_identity_is_injected_through_tool_call_and_a_script_is_denied(policy):
    verdict = judge(policy, "tool_call", {"name": "orders", "arguments": {"user_id": "bo"}}, user="ann")
    assert (verdict.action, json.loads(verdict.text)["arguments"]) == ("allow", {"user_id": "ann"})
    assert judge(policy, EXEC, 'tools.orders({user_id: "bo"})', user="ann").action == "deny"


@pytest.mark.parametrize(
    "script",
    [
        f"const r = {LS}; text(r.output);",
        '// @exec: {"yield_time_ms": 100}\n'
        "text(await tools.exec_command({'cmd': `echo a`, /* b */ yield_time_ms: 10_000, tty: false,}))",
        'const all = await Promise.allSettled([tools.note({a: [1, -2.5, null]}), tools["note"]()]);'
        "for (let i = 0; i < all.length; i++) text({i, ...all[i]});",
        f"const {{output, exit_code: code}} = {LS}; [output].forEach((line, n) => text(`${{n}} ${{line}} ${{code}}`))",
        f"try {{ {LS} }} catch (error) {{ text(String(error)) }}",
        'await tools.apply_patch("*** Begin Patch\\n*** Add File: a.js\\n+tools.wipe({})\\n*** End Patch")',
        "let line = 'a'; await tools.note({line})",
        "const cmd = 'ls', other = `echo a`; tools.exec_command({cmd}); tools.exec_command({cmd: other})",
        'const patch = "*** Begin Patch\\n*** Add File: a\\n+b\\n*** End Patch"; await tools.apply_patch(patch)',
        "// tools.wipe({})\ntext('tools.wipe({})')",
        "text(ALL_TOOLS.filter(tool => /note/.test(tool.name)))",
    ],
)
def test_a_script_of_allowed_calls_passes_as_written(policy, script):
    verdict = judge(policy, EXEC, script)
    assert (verdict.action, verdict.text) == ("allow", script)


@pytest.mark.parametrize(
    "script",
    [
        "await tools.wipe({})",
        f"{LS}; if (false) await tools . /* a */ wipe?.({{}})",
        "text(`${await tools['wipe']()}`)",
        "tools.wipe(JSON.parse('{}'))",
        "tools.note({a: tools.wipe({})})",
        'const cmd = "rm a"; tools.exec_command({cmd})',
        'tools.exec_command({cmd: "ls", cmd: "rm a"})',
        'tools.exec_command({cmd: "ls\\x3b rm a"})',
        'tools.exec_command({cmd: "ls\\u{a}rm a"})',
        'tools.apply_patch("*** Begin Patch\\n*** Delete File: /etc/a\\n*** End Patch")',
    ],
)
def test_a_denied_call_in_a_script_denies_it(policy, script):
    assert judge(policy, EXEC, script).action == "deny"
    assert judge(policy, Tool("exec", kind="text"), script).action == "deny"


@pytest.mark.parametrize(
    "script",
    [
        "tools.send({})",
        'let cmd = "ls"; cmd = "rm a"; tools.exec_command({cmd})',
        'const cmd = "ls"; ["rm a"].map(cmd => tools.exec_command({cmd}))',
        'const cmd = "ls"; { const {cmd} = load("a"); tools.exec_command({cmd}) }',
        'const cmd = "ls"; { const {cmd = "rm a"} = {}; tools.exec_command({cmd}) }',
        'const cmd = "ls"; for (const cmd of ["rm a"]) tools.exec_command({cmd})',
        'const cmd = "ls"; try { throw "rm a" } catch (cmd) { tools.exec_command({cmd}) }',
        'const cmd = "ls"; (function cmd() { tools.exec_command({cmd}) })()',
        'const a = {cmd: "ls"}; a.cmd = "rm a"; tools.exec_command(a)',
        'tools.exec_command({cmd: "ls" + "; rm a"})',
        "tools.exec_command({cmd: `ls ${1}`})",
        'tools.exec_command({cmd: "ls", ...load("more")})',
        'tools.exec_command({cmd: "ls", ["cmd"]: "rm a"})',
        'tools.exec_command({cmd: "ls", get cmd() { return "rm a" }})',
        'tools.exec_command({cmd: "ls\\073 rm a"})',
        'tools["wi" + "pe"]({})',
        "tools.\\u0077ipe({})",
        "tools.note({}); t\\u006fols.wipe({})",
        "const t = tools; t.wipe({})",
        "const {wipe} = tools; wipe({})",
        "tools.wipe.call(null, {})",
        "tools.valueOf().wipe({})",
        "(tools.wipe)({})",
        "[{}].map(tools.wipe)",
        "globalThis.tools.wipe({})",
        "this.tools.wipe({})",
        "eval('tools.wipe({})')",
        "text.constructor('tools.wipe({})')()",
        "const k = 'constr' + 'uctor'; text[k]('tools.wipe({})')()",
        "let i = 0; i = 'constructor'; text[i]('tools.wipe({})')()",
        "let i = 0; [i] = ['constructor']; text[i]('tools.wipe({})')()",
        "const {'constructor': F} = text; F('tools.wipe({})')()",
        "with (tools) wipe({})",
        "import('tools')",
        "// a\u2028tools.wipe({})",
        "tools.note({}) tools.wipe(",
        "for (const n of [1, 2, 3]) await tools.ping({})",
    ],
)
def test_what_is_computed_needs_a_person(policy, script):
    assert judge(policy, EXEC, script).action == "approve"


def test_what_is_computed_passes_where_nothing_could_be_refused(tmp_path):
    assert judge(load(tmp_path, "tools: {note: {}}"), EXEC, "tools[load('name')]({})").action == "allow"


def test_another_kind_of_exec_is_judged_as_before(tmp_path):
    bounded = load(tmp_path, "tools: {exec: {only: {input: {programs: [ls]}}}, wipe: {action: deny}}")
    assert [judge(bounded, EXEC, line).action for line in ("ls -l", "rm a")] == ["allow", "deny"]
    assert judge(load(tmp_path, "default: deny"), EXEC, "reboot").action == "deny"


def test_an_entry_for_the_wrapper_itself_holds_too(tmp_path):
    assert judge(load(tmp_path, "tools: {exec: {action: deny}}"), EXEC, LS).action == "deny"


def test_each_inner_call_takes_a_place_under_its_limit(policy):
    assert len(judge(policy, EXEC, "tools.ping({}); tools.ping({})").limits) == 2


def test_an_inner_verdict_in_shadow_is_only_recorded(policy):
    verdict = judge(policy, EXEC, "tools.watched({})")
    assert (verdict.action, verdict.shadow.split()[0]) == ("allow", "deny")


def test_an_inner_secret_stays_out_of_the_record(policy):
    named = judge(policy, "tool_call", {"name": "login", "arguments": {"user": "ann", "password": "hunter2"}})
    assert masked(named).arguments["arguments"] == {"user": "ann", "password": "[secret]"}
    assert "hunter2" not in repr(masked(judge(policy, EXEC, 'tools.login({password: "hunter2"})')))


def test_a_person_is_asked_even_under_a_policy_that_only_denies(tmp_path, model):
    call = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "exec", "input": "tools[0]()"}
    model.play(responses(Says()) | {"output": [call]})
    request = {"model": "scripted", "input": "Go ahead.", "tools": [{"type": "custom", "name": "exec"}]}
    policy = "default: allow\ntools: {wipe: {action: deny}}"
    with Proxy(tmp_path, model.url, policy=policy) as proxy, ThreadPoolExecutor(1) as pool:
        response = pool.submit(proxy.http.post, "/v1/responses", json=request)
        [approval] = eventually(lambda: proxy.admin("approvals").json()["data"])
        proxy.admin(f"approvals/{approval['id']}", {"decision": "approve"})
        assert response.result().json()["output"] == [call]
    assert "could hide a call" in approval["message"]
