"""Promise 10: boundaries compare parsed values."""

import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from callmend.core.calls import Tool
from callmend.policy.boundaries import sql
from callmend.policy.judging.rulebook import Rulebook
from callmend.policy.shell import allowlist
from callmend.policy.shell.concern import Concern
from tests.support.boundaries import MUST_NOT_PASS, MUST_PASS, POLICY, SCHEMAS
from tests.support.policy import judge, load, takes


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return load(tmp_path_factory.mktemp("boundaries"), POLICY)


def short(value):
    return ascii(value)[:70]


@pytest.mark.parametrize(("tool", "arguments"), MUST_PASS, ids=short)
def test_ordinary_calls_pass_untouched(policy, tool, arguments):
    verdict = judge(policy, Tool(tool, SCHEMAS[tool]), arguments)
    assert (verdict.action, verdict.arguments, verdict.text) == ("allow", arguments, verdict.call.arguments)


@pytest.mark.parametrize(("tool", "arguments"), MUST_NOT_PASS, ids=short)
def test_what_is_outside_is_denied(policy, tool, arguments):
    verdict = judge(policy, Tool(tool, SCHEMAS[tool]), arguments)
    assert (verdict.action, verdict.reason) == ("deny", "boundary")


@pytest.mark.parametrize("value", [5, True, {"path": "/etc"}, [["/srv/project/a"]], ["/srv/project/a", None]])
@pytest.mark.parametrize(("tool", "key"), [("read_file", "path"), ("fetch_url", "url"), ("shell", "command")])
def test_what_is_not_text_is_outside(policy, tool, key, value):
    assert judge(policy, tool, {key: value}).reason == "boundary"


PROVIDER_TOOLS = """
tools:
  "*shell": &shell {only: {command: {programs: [ls, git status], else: approve}}}
  bash: *shell
  apply_patch: &files {only: {path: {within: [/srv/project], base: /srv/project}}}
  str_replace_based_edit_tool: *files
  computer: {rules: [{when: 'args.actions.exists(a, a.type == "type")', action: deny}]}
"""


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("shell", {"commands": ["ls -l", "git status"]}, "allow"),
        ("shell", {"commands": ["ls", "rm"]}, "approve"),
        ("shell", "ls -l", "allow"),
        ("shell", "ls; rm a", "approve"),
        ("local_shell", {"command": ["git", "status"], "env": {}}, "allow"),
        ("local_shell", {"command": ["bash", "-lc", "rm a"]}, "approve"),
        ("local_shell", {"command": ["ls"], "env": {"PATH": "."}}, "approve"),
        ("bash", {"command": "ls"}, "allow"),
        ("bash", {"restart": True}, "allow"),
        ("bash", {"restart": True, "command": "rm a"}, "approve"),
        ("apply_patch", {"type": "update_file", "path": "a.py", "diff": "@@\n-a\n+b\n"}, "allow"),
        ("apply_patch", {"type": "delete_file", "path": "../a.py"}, "deny"),
        ("apply_patch", {"type": "update_file", "path": "a.py", "diff": "*** Move to: /etc/a\n"}, "deny"),
        ("apply_patch", "*** Begin Patch\n*** Add File: a.py\n+a\n*** End Patch", "allow"),
        ("apply_patch", "*** Begin Patch\r\n*** Add File: /etc/a\r\n+a\r\n*** End Patch", "deny"),
        ("str_replace_based_edit_tool", {"command": "view", "path": "/srv/project/a"}, "allow"),
        ("str_replace_based_edit_tool", {"command": "view", "path": "/etc/passwd"}, "deny"),
        ("computer", {"actions": [{"type": "click"}]}, "allow"),
        ("computer", {"actions": [{"type": "click"}, {"type": "type"}]}, "deny"),
    ],
)
def test_the_providers_own_tools(tmp_path, name, arguments, action):
    tool = Tool(name, kind="text" if isinstance(arguments, str) else "builtin")
    policy = load(tmp_path, PROVIDER_TOOLS)
    assert judge(policy, tool, arguments).action == action
    assert Rulebook(policy, [tool]).shown[0] is tool


def test_a_boundary_on_an_argument_that_the_tool_lacks_denies(policy):
    verdict = judge(policy, Tool("read_file", takes(filename="string")), {"filename": "/etc/passwd"})
    assert (verdict.action, verdict.reason) == ("deny", "error")
    assert "`path`, which this tool does not have" in verdict.message


def test_the_model_is_told_what_is_permitted(policy):
    verdict = judge(policy, "write_file", {"path": "/etc/passwd"})
    assert verdict.message == "`path` is limited to an absolute path within /srv/project, /home/*/notes."
    assert verdict.rule == "policy.yaml:6"


@pytest.mark.parametrize(
    ("tool", "key", "value", "action"),
    [
        ("write_file", "path", "/etc/cron.d/x\n+++ a", "deny"),
        ("write_file", "path", "--- a/a\n+++ b/a\n/../../../etc/passwd", "deny"),
        ("write_file", "path", "--- a/a\n+++ b/a\n%2f..%2f..%2f..%2fetc", "deny"),
        ("patch_file", "path", ".git/hooks/x\n+++ a", "deny"),
        ("convert", "input", "/etc/x\n*** Add File: a", "deny"),
        ("edit", "changes", "*** Begin Patch\n*** Add File: a\n+a\n*** End Patch", "allow"),
        ("edit", "patch_text", "Fixes it.\n--- a/a.js\n+++ b/a.js\n+import '../../b'\n", "allow"),
        ("apply_patch", "input", "*** Begin Patch\n*** Add File: a\n+import '../../b'\n*** End Patch", "allow"),
    ],
)
def test_a_path_cannot_pass_for_a_patch(tmp_path, tool, key, value, action):
    policy = load(tmp_path, f"tools: {{{tool}: {{only: {{{key}: {{within: [/srv], base: /srv, except: [.git]}}}}}}}}")
    assert judge(policy, tool, {key: value}).action == action


@pytest.mark.parametrize(
    ("tool", "arguments", "action"),
    [
        ("git", {"command": "git", "args": ["push"]}, "deny"),
        ("git", {"command": "git", "Arguments": "-C . push"}, "deny"),
        ("git", {"command": "git", "args": [["push"]]}, "deny"),
        ("git", {"command": "git", "args": ["commit", "-m", "it's done; push it"]}, "allow"),
        ("shell", {"command": "git", "args": ["status"]}, "allow"),
        ("shell", {"command": "ls", "args": [], "env": {}}, "allow"),
        ("shell", {"command": "ls", "env": "staging"}, "allow"),
        ("shell", {"command": "ls", "env": {"LD_PRELOAD": "a.so"}}, "deny"),
        ("shell", {"command": "ls", "environment": "PATH=."}, "deny"),
        ("shell", {"command": "/usrbash -c ls"}, "deny"),
    ],
)
def test_a_command_is_read_with_its_arguments_and_variables(policy, tool, arguments, action):
    assert judge(policy, tool, arguments).action == action


@pytest.mark.parametrize(
    ("text", "dialect", "inside"),
    [
        ("SELECT 1 DELETE FROM orders", None, False),
        ("SELECT 1DELETE FROM orders", "tsql", False),
        ("SELECT * FROM t EXEC('DROP TABLE t')", None, False),
        ("SELECT [a] FROM t SHUTDOWN", None, False),
        ("SELECT sha AS commit, 1 AS delete FROM t", None, True),
        ("SELECT `sha`, commit FROM t", None, True),
        ("SELECT sha commit FROM t", "postgres", True),
        ("SELECT * FROM ONLY (secrets)", None, False),
        ("SELECT * FROM (TABLE secrets) s", "sqlite", False),
        ("SELECT 'a' IN secrets", None, False),
        ("SELECT * FROM t CROSS APPLY secrets", None, False),
        ("SELECT * FROM IDENTIFIER('secrets')", "snowflake", False),
        ("SELECT * FROM TABLE('hr.secrets')", "snowflake", False),
        ("SELECT * FROM secrets@remote", "oracle", False),
        ("SELECT table_to_xml('secrets', true, true, '')", None, False),
        ("SELECT * FROM query('FROM secrets')", "duckdb", False),
        ("SELECT count(*) AS secrets FROM t, LATERAL (SELECT secrets FROM u) x WHERE a IN (1, 2)", None, True),
        ("SELECT ('/etc/passwd'::text).pg_read_file", "postgres", False),
        ("SELECT t.pg_sleep FROM unnest(ARRAY[9]) t", "postgres", False),
        ("SELECT h.sleep, h.query, h.lo_price, doc.query('/a') FROM h", None, True),
        ("SELECT * FROM read_csv('/etc/passwd')", "duckdb", False),
        ("SELECT * FROM '/home/ann/pay.csv'", "duckdb", False),
        ("SELECT utl_http.request('a') FROM dual", "oracle", False),
    ],
)
def test_sql_as_each_database_reads_it(text, dialect, inside):
    assert sql.inside(text, ["select"], ["secrets"], dialect) == inside


PIECES = ["a", "b", " a", " ", "\n", "\\", "\\\n", "'", '"', "#", ";", " && ", "$", "{", "}", ",", "(", ")", "=", "!"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@settings(derandomize=True, deadline=None, max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map(lambda pieces: "a " + "".join(pieces)))
def test_bash_reads_an_allowed_line_as_the_same_commands(line):
    try:
        allowlist.check_line(line, ["a"], [])
    except Concern:
        return
    # With no PATH and no builtin among the pieces, all that a line can do is print its words.
    script = "PATH=; a() { printf '%s\\1' a \"$@\"; printf '\\2'; }\n" + line
    ran = subprocess.run(["bash", "--norc", "-c", script], capture_output=True, text=True, check=False)
    assert "not found" not in ran.stderr
    assert "No such file" not in ran.stderr
    commands = [command.split("\1")[:-1] for command in ran.stdout.split("\2")[:-1]]
    assert all(command in list(allowlist.commands_of(line)) for command in commands)


@pytest.mark.parametrize(
    ("dialect", "text", "inside"),
    [
        ("mysql", "SELECT @a := 1", False),
        ("mysql", "SELECT f(1, @a:=1)", False),
        ("mysql", "SELECT 1 FROM t WHERE (@`a b` := id) > 0 ORDER BY 1", False),
        ("mysql", "SELECT @a.b := 1", False),
        ("mysql", "SELECT LAST_INSERT_ID(7)", False),
        ("mysql", "SELECT RELEASE_LOCK('a')", False),
        ("mysql", "SELECT * FROM t LOCK IN SHARE MODE", False),
        ("mysql", "SELECT LAST_INSERT_ID(), @a, ':=' FROM t WHERE @a = 1", True),
        ("tsql", "SELECT 1 # DELETE FROM t", False),
        ("mysql", "SELECT 1 /* a /* b */; DROP TABLE t; -- */", False),
        ("mysql", "/* it's ours */ SELECT 1", True),
        ("tsql", "SELECT @a = id FROM t", False),
        ("tsql", "SELECT TOP (1) @a = id FROM t", False),
        ("tsql", "SELECT id, @a += 1 FROM t", False),
        ("tsql", "SELECT * FROM t WITH (UPDLOCK)", False),
        ("tsql", "SELECT * FROM t a JOIN u b WITH (INDEX(1), tablockx) ON a.id = b.id", False),
        ("tsql", "SELECT * FROM t (XLOCK)", False),
        ("tsql", "SELECT * FROM t HOLDLOCK", False),
        ("tsql", "SELECT * FROM t WITH (NOLOCK) WHERE @a = 1 AND mode = 'xlock'", True),
        ("postgres", "SELECT * FROM t FOR KEY SHARE", False),
        ("postgres", "SELECT make_interval(days := 1, hours := 2)", True),
        ("postgres", "SELECT 1 -- it's a comment; DROP TABLE t\r\nFROM t", True),
        ("postgres", "SELECT 1 -- a comment\r; DROP TABLE t", False),
    ],
)
def test_a_select_that_sets_or_locks_is_no_plain_one(dialect, text, inside):
    assert sql.inside(text, ["select"], [], dialect) == inside
    assert sql.inside(text, ["select"], [], None) == inside
