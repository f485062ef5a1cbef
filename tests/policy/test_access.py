"""Which tools are kept from the model: those that the caller can never use, and no others."""

import itertools
import json

import pytest

import callmend
from callmend.core.calls import Call, Caller, Tool
from callmend.policy import PolicyError
from callmend.policy.judging.access import AccessCache
from callmend.policy.judging.rulebook import Rulebook
from tests.support.policy import load

ADMIN = 'caller.role == "admin"'
GUEST = 'caller.role == "guest"'


def rule(when, action, **more):
    return {"when": when, "action": action, **more}


def rulebook_of(tmp_path, entry, caller, shadow=False):
    policy = load(tmp_path, f"tools:\n  t: {json.dumps(entry)}", shadow=shadow)
    return Rulebook(policy, [Tool("t")], AccessCache(policy).of(caller))


@pytest.mark.parametrize(
    ("entry", "usable_by"),
    [
        ({}, {"admin", "guest", None}),
        ({"action": "approve"}, {"admin", "guest", None}),
        ({"action": "deny"}, set()),
        ({"action": "deny", "shadow": True}, {"admin", "guest", None}),
        ({"offer": ADMIN}, {"admin"}),
        ({"rules": [rule(GUEST, "deny")]}, {"admin"}),
        ({"rules": [rule(GUEST, "deny", shadow=True)]}, {"admin", "guest", None}),
        ({"rules": [rule(f"has(caller.role) && {GUEST} && args.n > 5", "deny")]}, {"admin", "guest", None}),
        ({"rules": [rule(f"!has(caller.role) || {GUEST} || args.n > 5", "deny")]}, {"admin"}),
        ({"action": "deny", "rules": [rule(ADMIN, "allow")]}, {"admin"}),
        ({"action": "deny", "rules": [rule(f"has(caller.role) && {ADMIN} && args.n > 5", "approve")]}, {"admin"}),
        ({"action": "deny", "rules": [rule("args.n < 5", "allow")]}, {"admin", "guest", None}),
        ({"action": "deny", "rules": [rule('model == "large"', "allow")]}, {"admin", "guest", None}),
    ],
    ids=lambda value: str(sorted(map(str, value)) if isinstance(value, set) else value),
)
@pytest.mark.parametrize("role", ["admin", "guest", None])
def test_a_tool_is_barred_exactly_where_every_call_is_denied(tmp_path, entry, usable_by, role):
    caller = Caller(attributes={"role": role} if role else {})
    rulebook = rulebook_of(tmp_path, entry, caller)
    assert rulebook.barred == ({} if role in usable_by else {"t": "policy.yaml:2"})
    tries = itertools.product(('{"n": 1}', '{"n": 9}'), ("small", "large"))
    actions = {rulebook.judge([Call("t", text)], caller, model)[0].action for text, model in tries}
    assert (actions != {"deny"}) == (role in usable_by)
    assert rulebook_of(tmp_path, entry, caller, shadow=True).barred == {}


def test_users_with_the_same_rights_share_their_access(tmp_path):
    cache = AccessCache(load(tmp_path, f"tools: {{t: {{offer: '{ADMIN}'}}}}"))
    ann, bob, cy = (Caller(user=user, attributes={"role": role}) for user, role in ("1x", "2x", ("3", "admin")))
    assert cache.of(ann) == cache.of(bob) != cache.of(cy)


def test_an_offer_cannot_read_the_call(tmp_path):
    with pytest.raises(PolicyError, match="can read only caller"):
        load(tmp_path, "tools: {t: {offer: args.n > 1}}")


def test_the_library_hides_them_too():
    registry = callmend.Registry({"default": "deny", "tools": {"read": {}, "purge": {"offer": ADMIN}}})
    for name in ("read", "purge", "unlisted"):
        registry.tool(lambda: None, name=name)

    def names(caller):
        return [tool["name"] for tool in registry.definitions("messages", caller)]

    assert names(None) == names({"role": "admin"}) == ["read", "purge"]
    assert names({"role": "guest"}) == ["read"]
    assert registry.call("purge", {}, {"role": "guest"})["error"]["code"] == "denied"
    assert "purge" not in str(registry.call("made_up", {}, {"role": "guest"}))


def test_the_model_is_not_asked_to_correct_a_call_to_a_barred_tool(tmp_path):
    [verdict] = rulebook_of(tmp_path, {"action": "deny"}, Caller()).judge([Call("t", "{broken")], Caller(), "")
    assert (verdict.action, verdict.rule) == ("deny", "policy.yaml:2")


def test_an_unlisted_wrapper_stays_in_view(tmp_path):
    rulebook = Rulebook(load(tmp_path, "default: deny\ntools: {read: {}}"), [Tool("exec", kind="text"), Tool("other")])
    assert rulebook.barred.keys() == {"other"}
    assert rulebook.judge([Call("exec", "await tools.read({})", free_text=True)], Caller(), "")[0].action == "allow"
