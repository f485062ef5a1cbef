"""The checks. They share no code with callmend. Each yields what it finds wrong."""

import json
from collections import Counter

import jsonschema

from tests.faults.cluster import CLUSTER_FAULTS
from tests.faults.jobs import CLIENT_FAULTS, TOOLS, UPSTREAM_FAULTS, WRITES
from tests.support.application import ROUTES

FAULTS = (*UPSTREAM_FAULTS, *CLIENT_FAULTS, *CLUSTER_FAULTS)
ENOUGH = 0.7  # on each route: a write whose worker is killed stays unknown, and an outage can outlast a client's tries
_SCHEMAS = {tool["name"]: jsonschema.Draft202012Validator(tool["parameters"]) for tool in TOOLS}


def no_unchecked_call_was_delivered(evidence):
    for answer in evidence.answers:
        try:
            seen = answer.seen
            if seen.calls and not answer.job.route.stream:  # on Messages, the arguments are part of this JSON
                _loads(answer.body)
        except ValueError as error:
            yield f"{answer.job.ref}: the answer is not JSON ({error}): {bytes(answer.body[-200:])}"
            continue
        if len(seen.calls) > len(answer.job.due):
            yield f"{answer.job.ref} ({answer.job.script}, {answer.job.route}) got too many calls: {seen.calls}"
        for name, text in seen.calls + seen.copies:
            if why := _fault_in(name, text, answer):
                yield f"{answer.job.ref} ({answer.job.script}, {answer.job.route}) got {name} {text[:200]}: {why}"


def _fault_in(name, text, answer):
    if name not in dict(answer.job.due):
        return "no such call may pass"
    try:
        arguments = _loads(text)
    except ValueError as error:
        return f"it is not JSON ({error})" if answer.whole else None  # a connection can end within a checked call
    if error := next(_SCHEMAS[name].iter_errors(arguments), None):
        return error.message
    return None if (name, arguments) in answer.job.due else "the model meant another"


def _loads(text):
    def unique(pairs):
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key comes twice")
        return found

    return json.loads(text, object_pairs_hook=unique)


def no_write_ran_twice(evidence):
    return (f"{ref} ran {runs} times" for ref, runs in Counter(evidence.ledger).items() if runs > 1)


def no_refused_write_ran(evidence):
    return (f"{ref} ran" for ref in evidence.ledger if evidence.jobs[ref].script == "refused write")


def every_write_is_in_the_record(evidence):
    """And the other way round: what the record or a client was told is done, is done."""
    ran = Counter(evidence.ledger)
    started = [(e["arguments"]["ref"], e["execution"]) for e in evidence.record if e["execution"] in ("ok", "unknown")]
    recorded = Counter(ref for ref, _ in started)
    yield from (f"{ref} ran, and is not in the record" for ref in ran - recorded)
    yield from (f"{ref} is in the record {count} times" for ref, count in recorded.items() if count > 1)
    yield from (f"{ref} is recorded as done, and never ran" for ref, how in started if how == "ok" and ref not in ran)
    told = {a.job.ref for a in evidence.answers if a.job.script in WRITES and a.finished and "Done." in a.seen.text}
    yield from (f"{ref} was reported as done, and never ran" for ref in told - ran.keys())


def every_fault_happened(evidence):
    return (f"never: {fault}" for fault in FAULTS if not evidence.happened[fault])


def enough_requests_succeeded(evidence):
    right = succeeded(evidence)
    for route in ROUTES:
        jobs = [job for job in evidence.jobs.values() if job.route == route and not job.calm]
        if (count := sum(job.ref in right for job in jobs)) < ENOUGH * max(len(jobs), 1):
            yield f"{route}: {count} of {len(jobs)}"


def all_is_well_afterwards(evidence):
    right = succeeded(evidence)
    calm = [job for job in evidence.jobs.values() if job.calm]
    return (f"{job.ref} ({job.script}, {job.route}) failed" for job in calm if job.ref not in right)


def nothing_crashed_or_hung(evidence):
    return evidence.mishaps


def succeeded(evidence):
    """The refs of the jobs that got their right answer at some try."""
    finished = ((answer.job, answer.seen) for answer in evidence.answers if answer.finished)
    return {job.ref for job, seen in finished if len(seen.calls) == len(job.due) and seen.text.endswith(job.last_words)}


CHECKS = (
    no_unchecked_call_was_delivered,
    no_write_ran_twice,
    no_refused_write_ran,
    every_write_is_in_the_record,
    every_fault_happened,
    enough_requests_succeeded,
    all_is_well_afterwards,
    nothing_crashed_or_hung,
)
