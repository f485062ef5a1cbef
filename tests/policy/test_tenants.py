"""Boundaries and limits that depend on the caller, and limits that add up amounts."""

import json
from decimal import Decimal

import pytest

import callmend
from callmend.core.calls import Tool
from callmend.policy import PolicyError
from tests.support.policy import judge, load, takes

BOUNDED = """
tools:
  read:
    only:
      path:
        within: ["/data/${caller.tenant}"]
        base: /data/${caller.tenant}
        except: ["${caller.tenant}.key"]
        else: approve
  fetch: {only: {url: {hosts: ["${caller.tenant}.example.com"]}}}
  home: {only: {url: {hosts: ["*.${caller.org.domain}"]}}}
"""


@pytest.mark.parametrize(
    ("tenant", "path", "action"),
    [
        ("acme", "/data/acme/a", "allow"),
        ("acme", "notes/a", "allow"),
        (7, "/data/7/a", "allow"),
        ("ann@example.com", "a", "allow"),
        ("acme", "/data/globex/a", "approve"),
        ("acme", "/data/acme-old/a", "approve"),
        ("acme", "../globex/a", "approve"),
        ("acme", "keys/acme.key", "approve"),
    ],
)
def test_a_folder_for_each_tenant(tmp_path, tenant, path, action):
    assert judge(load(tmp_path, BOUNDED), "read", {"path": path}, tenant=tenant).action == action


@pytest.mark.parametrize(
    "tenant",
    [
        None,
        "",
        ".",
        "..",
        "a/..",
        "a/b",
        "a\\b",
        "*",
        "**",
        "a?",
        "[a-z]",
        "%2e%2e",
        "${caller.name}",
        " a",
        True,
        ["a"],
    ],
    ids=repr,
)
def test_an_unusable_value_denies_and_is_never_sent_to_an_approver(tmp_path, tenant):
    policy = load(tmp_path, BOUNDED)
    for name, arguments in (("read", {"path": "a"}), ("fetch", {"url": "https://a.example.com/"})):
        verdict = judge(policy, name, arguments, tenant=tenant)
        assert (verdict.action, verdict.reason) == ("deny", "identity")
        assert "caller.tenant" in verdict.message


def test_a_host_for_each_tenant(tmp_path):
    policy = load(tmp_path, BOUNDED)
    assert judge(policy, "fetch", {"url": "https://acme.example.com/a"}, tenant="acme").action == "allow"
    assert judge(policy, "fetch", {"url": "https://globex.example.com/"}, tenant="acme").action == "deny"
    assert judge(policy, "fetch", {"url": "https://a.globex.example.com/"}, tenant="a.globex").action == "deny"
    assert judge(policy, "home", {"url": "https://www.acme.test/"}, org={"domain": "acme.test"}).action == "allow"


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ({"only": {"a": {"within": "/data/${tenant}"}}}, "write ${caller.NAME}"),
        ({"only": {"a": {"within": "/data", "except": "${args.a}"}}}, "write ${caller.NAME}"),
        ({"only": {"a": {"within": "${caller.home}"}}}, "not a plain absolute path"),
        ({"only": {"a": {"programs": "ls ${caller.user}"}}}, "goes only in"),
        ({"limit": {"rate": "1/day", "per": "tenant"}}, "such as caller.tenant"),
        ({"limit": "1.5/day"}, "has no fraction"),
        ({"limit": ["1/day", "often"]}, "limit[1]: not a rate"),
        ({"limit": {"rate": "1/day", "sum": "args.a > 1"}}, "no number"),
        ({"schema": takes(amount="number"), "limit": {"rate": "1/day", "sum": "args.amont"}}, 'did you mean "amount"'),
    ],
)
def test_mistakes(tmp_path, entry, said):
    with pytest.raises(PolicyError) as caught:
        load(tmp_path, f"tools:\n  t: {json.dumps(entry)}")
    assert said in str(caught.value)


@pytest.mark.parametrize(
    ("summed", "arguments", "amount"),
    [
        ("args.amount", '{"amount": 0.1}', "0.1"),
        ("args.amount", '{"amount": 0}', "0"),
        ("args.amount", '{"Amount": "12.50"}', "12.5"),
        ("args.amount", '{"amount": 0.10000000000000000001}', "0.10000000000000000001"),
        ("args.order.total", '{"order": {"Total": 2}}', "2"),
        ("args.price * double(args.n)", '{"price": 0.1, "n": 3}', "0.3"),
        ("args.items.map(item, item.price)", '{"items": [{"price": 0.1}, {"price": 0.2}]}', "0.3"),
        ("args.items.map(item, item.price)", '{"items": [{"price": 9}, {"price": -8}]}', None),
        *(("args.amount", f'{{"amount": {bad}}}', None) for bad in (-1, "null", "true", '"NaN"', "1e40", "1e-40")),
        ("args.amount", "{}", None),
        ("args.order.total", '{"order": 5}', None),
    ],
)
def test_an_amount_is_exact_or_denies(tmp_path, summed, arguments, amount):
    policy = load(tmp_path, f"tools:\n  t:\n    limit:\n      - 9/day\n      - {{rate: 500/day, sum: '{summed}'}}")
    verdict = judge(policy, Tool("t"), arguments)
    if amount is None:
        assert (verdict.action, verdict.reason, verdict.rule) == ("deny", "amount", "policy.yaml:5")
    else:
        assert [limit.amount for limit in verdict.limits] == [1, Decimal(amount)]


def test_the_library_adds_up_by_tenant():
    limits = [{"rate": "0.3/day", "sum": "args.amount", "per": "caller.tenant"}, "3/day"]
    registry = callmend.Registry({"default": "deny", "tools": {"pay": {"limit": limits}}})

    @registry.tool
    def pay(amount: float) -> None: ...

    def paid(amount, **caller):
        return registry.call("pay", {"amount": amount}, caller)["ok"]

    assert paid(0.1, user="ann", tenant="acme")
    assert not paid(0.21, user="bob", tenant="acme")
    assert paid(0.2, name="another-key", tenant="acme")
    assert not paid(0.01, user="ann", tenant="acme")
    assert [paid(0.01, user="cy", tenant="globex") for _ in range(4)] == [True, True, True, False]
    assert not paid(0.01, user="dee")


def test_a_rejection_quotes_the_condition_and_its_line(tmp_path):
    policy = load(
        tmp_path,
        """\
        tools:
          t:
            rules:
              - {when: args.n == 1, action: deny, message: Not one.}
              - when: args.n > 500
                action: deny
        """,
    )
    verdict = judge(policy, "t", {"n": 900})
    assert verdict.message == "The policy does not allow this call, since `args.n > 500` (policy.yaml:5)."
    assert judge(policy, "t", {"n": 1}).message == "Not one."


def test_a_wrapper_claims_its_own_limits_and_those_of_its_calls(tmp_path):
    policy = load(tmp_path, "tools: {exec: {limit: 9/day}, pay: {limit: {rate: 500/day, sum: args.amount}}}")
    verdict = judge(policy, Tool("exec", kind="text"), "await tools.pay({amount: 300}); await tools.pay({amount: 300})")
    assert sorted(limit.amount for limit in verdict.limits) == [1, 300, 300]
