"""What is read from an expression's syntax tree does not depend on how the expression is written."""

import pytest

from callmend.policy import PolicyError
from callmend.policy.expressions import Expression
from tests.support.policy import judge, load


@pytest.mark.parametrize(
    "when",
    [
        "has(.args.amount) && .args.amount > 500",
        "has((args).amount) && ((args)).amount > 500",
        "has(args // the call\n.amount) && args\n. amount > 500",
        r"'\x61mount' in args && args['\141mount'] > 500",
        "('amount') in (args) && args[(r'''amount''')] > 500",
        "('amo' + 'unt') in args && args['amo' + 'unt'] > 500",
        "[args].exists(call, has(call.amount) && call.amount > 500)",
        "{'a': args}.a.exists(key, args[key] > 500)",
        "[1].exists(args, has(.args.amount) && .args.amount > 500)",
        "has(.caller.role) && has(args.amount) && args.amount > 500 && .model != ''",
    ],
)
def test_a_rule_holds_however_it_is_written(tmp_path, when):
    indented = when.replace("\n", "\n          ")
    policy = load(tmp_path, f"tools:\n  pay:\n    rules:\n      - action: deny\n        when: |-\n          {indented}")
    assert judge(policy, "pay", {"amount": 900}, role="guest").reason == "rule"
    assert judge(policy, "pay", {"amount": 9}, role="guest").action == "allow"


def test_what_an_expression_reads():
    expression = Expression('has(args.a) && -1.5 < args.order["total"] && args.b == true && "args.c" != caller.args')
    assert expression.reads == {"a", "order", "b"}
    assert expression.guarded == {"a"}
    assert expression.numbers == {("order", "total")}
    assert expression.flags == {("b",)}
    assert not expression.reads_all


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("inject: {user: .args.other}", "cannot come from args"),
        ("""rules: [{when: 'matches(args.a.substring(0, 1), ("(?=a)"))', action: deny}]""", "broken regex"),
    ],
)
def test_a_mistake_is_found_however_it_is_written(tmp_path, entry, said):
    with pytest.raises(PolicyError, match=said):
        load(tmp_path, f"tools:\n  t:\n    {entry}")
