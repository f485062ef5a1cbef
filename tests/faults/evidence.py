"""What a run leaves behind for the judge."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from tests.faults.jobs import Job
from tests.support.delivered import Delivered, delivered


@dataclass
class Answer:
    """The bytes that one request got. It is `whole` unless the connection ended first."""

    job: Job
    status: int = 0
    body: bytearray = field(default_factory=bytearray)
    whole: bool = False

    @cached_property
    def seen(self):
        if self.status != 200 or not (self.whole or self.job.route.stream):
            return Delivered()
        return delivered(self.job.route, bytes(self.body))

    @property
    def finished(self):
        """Whether a client would take it, and not try again."""
        try:
            return self.whole and self.seen.finished
        except ValueError:
            return False


@dataclass
class Evidence:
    jobs: dict = field(default_factory=dict)  # by ref
    answers: list = field(default_factory=list)
    ledger: list = field(default_factory=list)  # a ref for each run of a write
    record: list = field(default_factory=list)  # the audit entries
    happened: Counter = field(default_factory=Counter)  # faults, counted where they took effect
    mishaps: list = field(default_factory=list)
