"""Breaks the model, the clients, Redis, the workers and the policy around two replicas under load, on all six routes.

The seed fixes each request's script and faults, but not how they fall in time. The exit status is 1 if a check fails.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.faults import judge
from tests.faults.run import SABOTAGE, run

_SHOWN = 5


def options():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=10, help="of about ten seconds each")
    parser.add_argument("--clients", type=int, default=32, help="how many at once")
    ways = "; ".join(f"{name}: {what}" for name, what in SABOTAGE.items())
    parser.add_argument("--sabotage", choices=SABOTAGE, help=f"to see the checks fail ({ways})")
    given = parser.parse_args()
    if given.rounds < 1 or given.clients < 1:
        parser.error("--rounds and --clients must be above 0")
    return given


def report(evidence):
    """Returns whether every check passed."""
    writes = Counter(entry["execution"] for entry in evidence.record)
    print(f"{len(evidence.jobs):,} jobs in {len(evidence.answers):,} requests; ", end="")
    print(f"{len(judge.succeeded(evidence)):,} got their right answer.")
    print(f"{sum(len(answer.seen.calls) for answer in evidence.answers if answer.finished):,} calls were delivered.")
    print(
        f"{len(evidence.ledger):,} writes ran; the record has {writes['ok']:,} done and {writes['unknown']} unknown.\n"
    )
    for fault in judge.FAULTS:
        print(f"{evidence.happened[fault]:>6,}  {fault}")
    print()
    findings = {check.__name__.replace("_", " "): list(check(evidence)) for check in judge.CHECKS}
    for name, found in findings.items():
        print(f"FAILED  {name} ({len(found):,})" if found else f"passed  {name}", *found[:_SHOWN], sep="\n          ")
    return not any(findings.values())


def main():
    given = options()
    if not shutil.which("redis-server"):
        sys.exit("The fault run needs redis-server on PATH.")
    folder = Path(tempfile.mkdtemp(prefix="callmend-faults-"))
    print(f"Seed {given.seed}, {given.rounds} rounds, {given.clients} clients ...", flush=True)
    if not report(asyncio.run(run(folder, given.seed, given.rounds, given.clients, given.sabotage))):
        sys.exit(f"\nThe logs, the ledger and Redis's data are in {folder}.")
    shutil.rmtree(folder)


main()
