import os
import subprocess
import sys

import pytest

from callmend.core.calls import Problem
from callmend.observe.metrics import MAX_LABEL_LENGTH, MAX_MODELS, MAX_PAIRS, MAX_TOOLS, Metrics
from tests.support.entries import entry
from tests.support.metrics import samples, total

CALLS = "callmend_tool_calls_total"


@pytest.mark.parametrize(
    ("name", "labels", "value"),
    [
        (CALLS, {"tool": "search", "model": "small", "outcome": "repaired"}, 1),
        ("callmend_repairs_total", {"tool": "search", "rule": "number"}, 1),
        ("callmend_rejections_total", {"tool": "search", "reason": "limit"}, 1),
        ("callmend_reasks_total", {"model": "small", "result": "failed"}, 1),
        ("callmend_reask_tokens_total", {"model": "small", "kind": "input"}, 70),
        ("callmend_executions_total", {"tool": "search", "result": "ok"}, 1),
        ("callmend_approvals_total", {"tool": "search", "result": "approved"}, 1),
        ("callmend_shadow_verdicts_total", {"tool": "search", "action": "deny"}, 1),
        ("callmend_requests_total", {"api": "chat", "status": "200"}, 1),
        ("callmend_added_seconds_sum", {"api": "chat"}, 0.002),
        ("callmend_policy_reloads_total", {"result": "error"}, 1),
        ("callmend_audit_lost_total", {}, 3),
    ],
)
def test_public_names(exported, name, labels, value):
    assert [s.value for s in samples(exported) if (s.name, s.labels) == (name, labels)] == [value]


def test_only_a_rejected_call_is_a_rejection():
    metrics = Metrics()
    for outcome in ("reasked", "withheld", "rejected"):
        metrics.call(entry(outcome=outcome, problems=(Problem("required", "", "", ""),)))
    body = metrics.render()[0]
    assert total(body, "callmend_rejections_total") == total(body, "callmend_rejections_total", reason="required") == 1


def test_labels_are_capped_and_no_call_goes_uncounted():
    metrics = Metrics()
    for n in range(20_000):
        metrics.call(entry(tool=f'{n % 401}"\n\ud800' + "x" * 200, model=str(n % 101)))
    series = [sample for sample in samples(metrics.render()[0]) if sample.name == CALLS]
    assert len({s.labels["tool"] for s in series}) == MAX_TOOLS + 1
    assert len({s.labels["model"] for s in series}) == MAX_MODELS + 1
    assert len(series) <= MAX_PAIRS + MAX_TOOLS + 1
    assert max(len(s.labels["tool"]) for s in series) == MAX_LABEL_LENGTH
    assert sum(s.value for s in series) == 20_000


def test_made_up_names_share_a_label_and_crowd_out_no_tool():
    metrics = Metrics()
    for n in range(2 * MAX_TOOLS):
        metrics.call(entry(tool=str(n), offered=False))
    metrics.call(entry())
    counts = {s.labels["tool"]: s.value for s in samples(metrics.render()[0]) if s.name == CALLS}
    assert counts == {"(not offered)": 2 * MAX_TOOLS, "search": 1}


def test_counts_are_summed_over_workers(tmp_path, pytestconfig):
    worker = """
from callmend.observe.metrics import Metrics
from tests.support.entries import entry
metrics = Metrics()
metrics.call(entry())
metrics.request("chat", 200, 0.001)
print(metrics.render()[0].decode())
"""
    env = {**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    for workers in (1, 2):
        body = subprocess.check_output([sys.executable, "-c", worker], env=env, cwd=pytestconfig.rootpath)
        assert total(body, CALLS) == total(body, "callmend_added_seconds_count") == workers
