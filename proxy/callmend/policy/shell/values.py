"""The value of a word: a string, in which a few control characters stand for what only the machine knows.

The parser refuses these characters in a command, so a command cannot forge them.
"""

import re

UNKNOWN = "\x00"  # any text at all
STAR = "\x01"  # the wildcard `*`
ONE = "\x02"  # the wildcard `?`
FOUND = "\x03"  # a `*` that also matches a leading dot, as in `find -name`
DEEP = "\x04"  # any number of folders

MARKS = re.compile("[\x00-\x04]")
_SHOWN = str.maketrans({UNKNOWN: "…", STAR: "*", ONE: "?", FOUND: "*", DEEP: "**"})


def shown(value: str) -> str:
    return value.translate(_SHOWN)


def is_exact(value: str) -> bool:
    return not MARKS.search(value)


def as_folder(path: str) -> str:
    """`src/*` as `src/`. It gives a program that takes whole folders no more than the folder would."""
    return re.sub(f"(?:^|(?<=/))(?:{STAR}|{DEEP}/{FOUND})$", "", path)


def name_pattern(pattern: str) -> str:
    """A pattern that the program matches by itself, such as that of `find -name`. It may cover more, but never less."""
    widened = re.sub(r"[\[{].*|\\.", "*", pattern)
    return re.sub(f"[*?{STAR}{ONE}]+", FOUND, widened)
