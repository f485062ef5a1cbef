"""Passes on what an MCP server writes to stderr, without the secrets that it was given."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

from callmend.execute.results import Scrub, log
from callmend.policy.secrets import MASK

_LATEST_CALLS = 256
_SHORTEST_SECRET = 8  # a shorter variable is a setting, and may be part of any word
_LONGEST_LINE = 1024 * 1024


class MaskedStderr:
    def __init__(self) -> None:
        self._scrubs: deque[Scrub] = deque(maxlen=_LATEST_CALLS)

    def also_mask(self, scrub: Scrub) -> None:
        """For a call that is about to be sent. `str` stands for a call with no secrets."""
        if scrub is not str:
            self._scrubs.append(scrub)

    @contextmanager
    def pipe(self, variables: Iterable[str]) -> Iterator[TextIO]:
        """`variables` are the values of those that the server is given."""
        secrets = [value for value in variables if len(value) >= _SHORTEST_SECRET]
        reading, writing = os.pipe()
        threading.Thread(target=self._pass_on, args=(reading, secrets), daemon=True).start()
        with open(writing, "w", encoding="utf-8") as stderr:
            yield stderr

    def _pass_on(self, reading: int, secrets: list[str]) -> None:
        with open(reading, encoding="utf-8", errors="replace") as lines:
            while line := lines.readline(_LONGEST_LINE):
                for secret in secrets:
                    line = line.replace(secret, MASK)
                for scrub in list(self._scrubs):
                    line = scrub(line)
                log.info("An MCP server says: %r", line.rstrip())
