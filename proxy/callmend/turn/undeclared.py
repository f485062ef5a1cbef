"""A key that an open schema does not declare is most often a slip, so it is sent back once. But it is valid.

If the model sends it again, the call passes as written, as it would without callmend.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from callmend.core.calls import Verdict
from callmend.core.progress import Progress
from callmend.policy.judging.rulebook import Rulebook


def sent_back(verdicts: Sequence[Verdict]) -> Iterator[tuple[str, str]]:
    """Each undeclared key, with its tool."""
    for verdict in verdicts:
        for problem in verdict.problems:
            if problem.code == "unknown_argument":
                yield verdict.name, problem.path


def lenient_rulebook(verdicts: Sequence[Verdict], rulebook: Rulebook, progress: Progress) -> Rulebook | None:
    """The rulebook under which to judge the reply anew, if it fails only by keys that the model insists on."""
    policy = rulebook.policy
    invalid = [verdict for verdict in verdicts if verdict.problems]
    if not invalid or not all(policy.tolerates_undeclared(verdict.name) for verdict in invalid):
        return None
    if any(problem.code != "unknown_argument" for verdict in invalid for problem in verdict.problems):
        return None
    attempts_are_spent = 0 < policy.attempts <= progress.reasks
    if not attempts_are_spent and not set(sent_back(invalid)) <= set(progress.undeclared):
        return None
    return Rulebook(replace(policy, unknown="keep"), list(rulebook.offered.values()))
