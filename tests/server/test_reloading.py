"""Promise 9: a bad policy never loads, and on reload the last good one stays."""

import subprocess

from tests.support.application import ROUTES, Application, tool
from tests.support.proxy import CALLMEND, Proxy, environment, eventually
from tests.support.replies import calls

ALLOW = "version: 1\ndefault: allow\n"
DENY = ALLOW + "tools:\n  wipe: {action: deny}\n"
BAD = DENY + "  wipe: {action: allow}\n"


def passes(proxy, model, route):
    model.play(calls("wipe", {}))
    return bool(Application(proxy.url, route, [tool("wipe")]).say().calls)


def test_promise_9_an_edit_applies_and_a_bad_one_leaves_the_last_good_policy(model, tmp_path):
    with Proxy(tmp_path, model.url, policy=ALLOW) as proxy:
        file = tmp_path / "policy.yaml"
        assert all(passes(proxy, model, route) for route in ROUTES)
        file.write_text(DENY)
        eventually(lambda: proxy.metric("callmend_policy_reloads_total", result="ok"))
        assert not any(passes(proxy, model, route) for route in ROUTES)
        for number, spoil in enumerate((lambda: file.write_text(BAD), lambda: file.write_text(""), file.unlink), 1):
            spoil()
            eventually(lambda n=number: proxy.metric("callmend_policy_reloads_total") == n + 1)
            assert not any(passes(proxy, model, route) for route in ROUTES)
        assert "policy.yaml:5" in proxy.log
        file.write_text(ALLOW)
        eventually(lambda: passes(proxy, model, ROUTES[0]))


def test_promise_9_the_server_does_not_start_on_a_bad_policy(model, tmp_path):
    (tmp_path / "policy.yaml").write_text(BAD)
    command = [CALLMEND, "serve", "--upstream", model.url, "--port", "0", "--policy", "policy.yaml", "--store", "s.db"]
    ended = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=60)
    assert (ended.returncode, "policy.yaml:5" in ended.stderr, "Traceback" in ended.stderr) == (1, True, False)


def test_shadow_enforces_nothing_and_still_repairs(model, tmp_path):
    with Proxy(tmp_path, model.url, "--shadow", policy=DENY) as proxy:
        model.play(calls("Wipe", ""))
        assert Application(proxy.url, ROUTES[0], [tool("wipe")]).say().calls == [("wipe", {})]
