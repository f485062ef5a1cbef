"""Several workers count as one, and one that dies is replaced."""

import httpx2
import psutil

from tests.support.chat import REQUEST, ROOM_1
from tests.support.proxy import Proxy, eventually
from tests.support.replies import calls

POLICY = "version: 1\ndefault: allow\ntools:\n  status: {action: deny}\n"


def workers(proxy):
    children = psutil.Process(proxy.process.pid).children()
    return [c for c in children if c.status() != psutil.STATUS_ZOMBIE and "spawn_main" in " ".join(c.cmdline())]


def served_by(proxy, worker):
    """One request, while every other worker is stopped. Returns the names of the calls that were delivered."""
    others = [other for other in workers(proxy) if other != worker]
    for other in others:
        other.suspend()
    try:
        answer = httpx2.post(f"{proxy.url}/v1/chat/completions", json=REQUEST, timeout=60, trust_env=False)
    finally:
        for other in others:
            other.resume()
    return [call["function"]["name"] for call in answer.json()["choices"][0]["message"].get("tool_calls", ())]


def counted(proxy, **labels):
    proxy.http.close()
    proxy.http = httpx2.Client(base_url=proxy.url, timeout=60, trust_env=False)  # its connection may have been killed
    return proxy.metric("callmend_tool_calls_total", **labels)


def test_workers_are_counted_together_and_replaced_and_never_serve_without_the_last_good_policy(model, tmp_path):
    model.play(otherwise=calls("book", ROOM_1))
    with Proxy(tmp_path, model.url, "--workers", "2", policy=POLICY, config="limits: {body: 9999}") as proxy:
        first, second = workers(proxy)
        assert [served_by(proxy, worker) for worker in (first, second, second)] == [["book"]] * 3
        eventually(lambda: counted(proxy, outcome="valid") == 3)

        (tmp_path / "config.yaml").write_text("limits: [")
        (tmp_path / "policy.yaml").write_text("default: alow")
        first.kill()
        eventually(lambda: "The others serve until the policy loads again" in proxy.log)
        model.play(calls("status", {}))
        assert (workers(proxy), served_by(proxy, second)) == ([second], [])

        (tmp_path / "policy.yaml").write_text(POLICY)
        [third] = eventually(lambda: [worker for worker in workers(proxy) if worker != second])
        model.play(calls("status", {}), calls("book", ROOM_1))
        assert served_by(proxy, third) == ["book"]
        eventually(lambda: counted(proxy, outcome="valid") == 4)

        (tmp_path / "policy.yaml").write_text("default: alow")
        for worker in (second, third):
            worker.kill()
        assert (proxy.process.wait(30), "Traceback" in proxy.log) == (1, False)
