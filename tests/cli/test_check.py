import pytest
from typer.testing import CliRunner

from callmend.cli.main import app

REFUND = "default: deny\ntools:\n  refund: {rules: [{when: args.amount > 500, action: approve}]}\ntests:\n"


@pytest.fixture
def check(tmp_path, monkeypatch):
    def run(text):
        (tmp_path / "p.yaml").write_text(text)
        return CliRunner().invoke(app, ["check", "p.yaml"], catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    "test",
    [
        "call: {name: refund, arguments: {amount: '900'}}, expect: approve",
        "call: {name: refund, arguments: {amount: many}}, expect: reask",
        "call: {name: refund, arguments: '{amount: 5,}'}, expect: allow, delivered: {amount: 5}",
        "call: {name: refund, arguments: {amount: 5, b: 1}}, schema: {properties: {amount: {}}}, expect: reask",
        "call: {name: refund, arguments: {amount: x}}, schema: {properties: {amount: {type: int64}}}, expect: reask",
        "call: {name: other}, expect: deny",
    ],
)
def test_a_passing_test(check, test):
    result = check(f"{REFUND}  - {{{test}}}")
    assert (result.exit_code, result.output) == (0, "p.yaml: ok, 1 tool entry, 1 test passed\n")


@pytest.mark.parametrize(
    ("test", "said"),
    [
        ("expect: allow", "expected allow, got approve by p.yaml:3: This call needs approval, since `args.amount"),
        ("expect: approve, shadow: deny", "expected deny in shadow, got nothing"),
        ("expect: approve, delivered: {amount: 9}", 'expected {"amount":9} to be delivered, got {"amount":900}'),
    ],
)
def test_a_failing_test(check, test, said):
    result = check(f"{REFUND}  - {{call: {{name: refund, arguments: {{amount: 900}}}}, {test}}}")
    assert result.exit_code == 1
    assert result.stderr.startswith(f"p.yaml:5: refund: {said}")
    assert result.stderr.endswith("1 of 1 test failed\n")


@pytest.mark.parametrize(
    ("keywords", "exit_code", "start"),
    [
        ("{examples: 5}", 1, "p.yaml:5: tools.t.schema.properties.a.examples: is not standard JSON Schema"),
        ("{type: int}", 0, "warning: p.yaml:5: tools.t.schema.properties.a.type: is not standard JSON Schema"),
        ("{type: int64}", 1, "p.yaml:5: tools.t.schema.properties.a.type:"),
    ],
)
def test_a_registered_schema_is_held_against_its_metaschema(check, keywords, exit_code, start):
    result = check(f"tools:\n  t:\n    schema:\n      properties:\n        a: {keywords}\ndefault: allow\n")
    assert result.exit_code == exit_code
    assert result.stderr.startswith(start)


def test_a_bad_policy(check):
    result = check("default: denny")
    assert result.exit_code == 1
    assert result.stderr.startswith('p.yaml:1: default: unknown value "denny"\n  did you mean "deny"?\n1 mistake')


@pytest.mark.parametrize(
    ("when", "warns"),
    [("args.b > 1", True), ("has(args.b) && args.b > 1", False), ("args.a > 1", False), ("args.c > 1", False)],
)
def test_a_rule_on_an_optional_argument_is_warned_of(check, when, warns):
    schema = "schema: {properties: {a: {}, b: {}, c: {}}, required: [a]}, args: {c: {default: 1}}"
    result = check(f"default: deny\ntools: {{t: {{{schema}, rules: [{{when: {when}, action: deny}}]}}}}")
    assert result.exit_code == 0
    assert ("has(args.b)" in result.stderr) == warns


def test_several_policies_are_checked_each_by_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, default in (("a", "allow"), ("b", "deny"), ("bad", "denny")):
        (tmp_path / name).write_text(f"default: {default}")
    for names, status in ((["a", "b"], 0), (["bad", "a", "b"], 1)):
        result = CliRunner().invoke(app, ["check", *names])
        assert (result.exit_code, result.stdout.count(": ok")) == (status, 2)
