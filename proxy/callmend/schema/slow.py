"""Keeps a slow match from holding up other requests.

Matching is linear in the string, but each character costs as many steps as the pattern has places to be in at once:
2,000 for `[ab]*a[ab]{2000}c`. The engine keeps Python's lock while it works, so a thread does not help. A long match
therefore runs in a process of its own, with the same engine and so the same result.
"""

import hashlib
import re
import subprocess
import sys
from collections.abc import Callable

from callmend.jsontext import dumps
from callmend.schema import Undecided

MAX_STEPS = 2_000_000  # of a match in this process, which is some 20 ms at worst
MAX_SECONDS = 10  # of a match in a process of its own
_REMEMBERED = 64  # results for each pattern, since one call's strings are checked several times
_LONG = 256  # atoms of a pattern, which are then as costly as a counted repeat

_ATOM = re.compile(r"\\[pPu]\{[^{}]*\}|\\.|\[\^?(?:\\.|[^\]\\])*+\]|(?<=\()\?", re.DOTALL)
_REPEAT = re.compile(r"(?P<group>\))?(?:[*+?]|\{(?P<least>\d+)(?P<range>,(?P<most>\d*))?\})")
_PROGRAM = f"""
import faulthandler, json, sys, jsonschema_rs
faulthandler.dump_traceback_later({MAX_SECONDS}, exit=True)  # ends this process, even if its parent has gone
pattern, text = json.load(sys.stdin.buffer)
print(jsonschema_rs.validator_for({{"pattern": pattern}}, pattern_options=jsonschema_rs.RegexOptions()).is_valid(text))
"""


def width(source: str) -> int:
    """About how many steps one character can cost. A repeat counts where the engine cannot know where it started."""
    shape = _ATOM.sub("x", source)
    adrift = not shape.startswith("^") or "|" in shape or re.search(r"\)[*+{]", shape) is not None
    steps = len(shape) if len(shape) > _LONG else 1
    for repeat in _REPEAT.finditer(shape):
        count = int(repeat["most"] or repeat["least"] or 1)
        if adrift and repeat["group"]:
            steps *= count
        elif adrift:
            steps += count
        if repeat["least"] is None or repeat["range"]:
            adrift = True
    return steps


def apart_when_long(source: str, steps: int, matches: Callable[[str], bool]) -> Callable[[str], bool]:
    """`matches`, for a pattern of this width. The result may raise Undecided."""
    results: dict[bytes, bool] = {}

    def matches_anywhere(text: str) -> bool:
        if len(text) * steps <= MAX_STEPS:
            return matches(text)
        job = dumps([source, text])
        key = hashlib.sha256(job).digest()
        result = results.get(key)
        if result is None:
            if len(results) >= _REMEMBERED:
                results.clear()
            result = results[key] = _match_apart(job)
        return result

    return matches_anywhere


def _match_apart(job: bytes) -> bool:
    try:
        done = subprocess.run([sys.executable, "-P", "-c", _PROGRAM], input=job, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise Undecided from None
    return done.stdout.strip() == b"True"
