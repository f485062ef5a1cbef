"""A short fault run passes every check, and each check fails once the run's evidence is spoiled."""

import asyncio
import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from tests.faults import judge
from tests.faults.evidence import Answer, Evidence
from tests.faults.jobs import job
from tests.faults.model import body_of
from tests.faults.run import run
from tests.support.application import ROUTES
from tests.support.replies import WHOLE, Says


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    return asyncio.run(run(tmp_path_factory.mktemp("faults"), seed=1, rounds=1, clients=32))


@pytest.mark.parametrize("check", judge.CHECKS, ids=lambda check: check.__name__)
def test_under_faults(evidence, check):
    assert list(check(evidence)) == []


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda good: [("book", good | {"price": 1000})], "greater than the maximum"),
        (lambda good: [("book", good | {"price": str(good["price"])})], "not of type"),
        (lambda good: [("book", good | {"price": good["price"] // 10})], "meant another"),
        (lambda good: [("book", '{"price": 1, ' + json.dumps(good)[1:])], "comes twice"),
        (lambda good: [("book", json.dumps(good)[:-2])], "not JSON|not of type"),
        (lambda good: [("delete_account", {"ref": good["ref"]})], "no such call"),
        (lambda good: [("book", good)] * 2, "too many"),
    ],
)
@pytest.mark.parametrize("number", range(len(ROUTES)), ids=map(str, ROUTES))
def test_the_judge_sees_a_bad_call(number, spoil, why):
    asked = job(1, number)

    def findings(made):
        answer = Answer(asked, 200, body_of(asked.route, WHOLE[asked.route.api](Says(calls=made))), whole=True)
        return " ".join(judge.no_unchecked_call_was_delivered(Evidence(answers=[answer])))

    assert not findings(asked.due)
    assert re.search(why, findings(spoil(asked.booking)))


def _refused(evidence):
    return next(ref for ref, asked in evidence.jobs.items() if asked.script == "refused write")


@pytest.mark.parametrize(
    ("check", "spoil"),
    [
        (judge.no_write_ran_twice, lambda e: {"ledger": e.ledger + e.ledger[:1]}),
        (judge.no_refused_write_ran, lambda e: {"ledger": [*e.ledger, _refused(e)]}),
        (judge.every_write_is_in_the_record, lambda e: {"ledger": [*e.ledger, _refused(e)]}),
        (judge.every_write_is_in_the_record, lambda e: {"record": e.record * 2}),
        (judge.every_write_is_in_the_record, lambda e: {"ledger": [], "answers": []}),
        (judge.every_write_is_in_the_record, lambda e: {"ledger": [], "record": []}),
        (judge.every_fault_happened, lambda e: {"happened": e.happened - Counter({"worker killed": 1})}),
        (judge.enough_requests_succeeded, lambda e: {"answers": [a for a in e.answers if a.job.route != ROUTES[0]]}),
        (judge.all_is_well_afterwards, lambda e: {"answers": [a for a in e.answers if a.job != e.answers[-1].job]}),
    ],
)
def test_the_judge_sees_spoiled_evidence(evidence, check, spoil):
    assert list(check(replace(evidence, **spoil(evidence))))
