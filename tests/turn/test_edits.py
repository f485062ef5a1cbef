"""An edited policy holds at once, and a deferred call runs only where the policy has its executor."""

import threading

import pytest

from tests.support.application import ROUTES, Application
from tests.support.model import Raw
from tests.support.proxy import Proxy, eventually
from tests.support.replies import Says, calls, new_id
from tests.support.shop import Shop


@pytest.fixture
def ref():
    return new_id("ref-")


def edit(proxy, old, new):
    policy, reloads = proxy.folder / "policy.yaml", proxy.log.count("in force")
    policy.write_text(policy.read_text().replace(old, new))
    eventually(lambda: proxy.log.count("in force") > reloads)


def test_an_edit_holds_for_the_next_step_of_a_running_turn(model, tmp_path, ref):
    edited = threading.Event()

    def brain(asked):
        if len(asked.results) == 1:
            edited.wait(30)
        return Says("Done.") if len(asked.results) > 1 else calls("charge", {"ref": f"{ref}-{len(asked.results)}"})

    with Shop(tmp_path, model) as shop:
        model.play(otherwise=brain)
        asked = [shop.background.submit(shop.app(route).say) for route in ROUTES]
        eventually(lambda: shop.runs(f"{ref}-0") == len(ROUTES))
        edit(shop.proxy, "  charge: {action: allow", "  charge: {action: deny")
        edited.set()
        assert [each.result().report["reasks"][0]["reason"] for each in asked] == ["action"] * len(ROUTES)
        assert shop.runs(f"{ref}-1") == 0


def test_a_stricter_policy_ends_a_wait_and_a_looser_one_does_not(model, tmp_path, ref):
    with Shop(tmp_path, model) as shop:
        model.play(otherwise=lambda asked: Says("No.") if asked.results else calls("refund", {"ref": ref}))
        apps = [shop.app(route) for route in ROUTES]
        asked = [shop.background.submit(app.say) for app in apps]
        approvals = [shop.awaited(app.user) for app in apps]
        edit(shop.proxy, "refund: {", "refund: {action: allow, ")
        shop.decide(approvals[0])
        assert (asked[0].result().text, shop.runs(ref)) == ("No.", 1)
        edit(shop.proxy, "refund: {action: allow, ", "refund: {action: deny, ")
        assert [each.result().text for each in asked] == ["No."] * len(ROUTES)
        assert {shop.decide(approval).status_code for approval in approvals[1:]} == {404}
        ends = [(entry["outcome"], entry["approval"]) for app in apps[1:] for entry in shop.entries(app.user)]
        assert (ends, shop.runs(ref)) == ([("rejected", "withdrawn")] * (len(ROUTES) - 1), 1)


@pytest.mark.parametrize("other", ["buy", "sell"], ids=["the same name", "another tool"])
def test_a_deferred_call_runs_only_where_its_executor_is(model, tmp_path, other):
    def server(name, tool):
        entry = f'{tool}: {{schema: {{type: object}}, execute: {{http: "{model.url}/{name}"}}, offer: true}}'
        settings = {"config": "approvals: {wait: 0}", "store": str(tmp_path / "shared.db")}
        return Proxy(tmp_path / name, model.url, policy=f"version: 1\ndefault: allow\ntools: {{{entry}}}", **settings)

    def brain(asked):
        if asked.api is None:
            return Raw(b"{}")
        return Says("It is pending.") if asked.results else calls("buy", {})

    def ran():
        return [request.path for request in model.requests if request.api is None]

    def hold(proxy):
        return [Application(proxy.url, route, user=new_id("u")).say().report["pending"][0] for route in ROUTES]

    model.play(otherwise=brain)
    with server("staging", other) as staging:
        with server("live", "buy") as live:
            for approval in hold(live):
                staging.admin(f"approvals/{approval['id']}", {"decision": "approve"})
            eventually(lambda: len(ran()) == len(ROUTES))
            orphans = hold(live)
        for approval in orphans:
            staging.admin(f"approvals/{approval['id']}", {"decision": "approve"})
        eventually(lambda: staging.metric("callmend_rejections_total", reason="no_executor") == len(ROUTES))
        assert (ran(), "has its executor" in staging.log) == (["/v1/live"] * len(ROUTES), True)
