"""Holds a path from a command to the folders and exceptions of a `within` boundary.

A path with wildcards is inside only if everything that it could match is inside.
"""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase, translate
from functools import lru_cache

from callmend.policy.boundaries import paths
from callmend.policy.shell.concern import Concern
from callmend.policy.shell.values import DEEP, FOUND, ONE, STAR, UNKNOWN, is_exact

HOME = "/~"  # the client's home folder, whose place is not known

_STARS = STAR + FOUND
_NO_WILDCARD = f"[!{STAR}{ONE}{FOUND}]"


def resolve(path: str, folder: str) -> str:
    """The absolute path that `path` means in `folder`."""
    if UNKNOWN in path or len(path) > paths.MAX_PATH:
        raise Concern(path, "is a path that callmend cannot work out")
    if re.match(r"~[^/]|[A-Za-z]:[/\\]", path):
        raise Concern(path, "is outside the project")
    if path.startswith("~"):
        path = f"/{path}"
    elif not path.startswith("/"):
        path = f"{folder}/{path}"
    parts: list[str] = []
    for part in path.split("/"):
        if _could_be_parent(part) or (part == ".." and parts and parts[-1] in (DEEP, "~")):
            raise Concern(path, "is a path that callmend cannot work out")
        if part == "..":
            del parts[-1:]
        elif part == STAR * 2:
            parts += [DEEP, STAR]
        elif part not in ("", "."):
            parts.append(part)
    return "/" + "/".join(parts)


def _could_be_parent(part: str) -> bool:
    return part.startswith(".") and not is_exact(part) and _overlap(part, "..")


def contains(folder: str, path: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def could_reach(path: str, folder: str) -> bool:
    """Whether something that `path` matches is `folder`, or lies above or below it."""
    fixed_depth = path.partition(f"/{DEEP}")[0].rstrip("/")
    return all(map(_overlap, fixed_depth.split("/"), folder.split("/")))


class Area:
    """Folders, less their exceptions."""

    def __init__(self, roots: Sequence[str], excepted: Sequence[str], base: str) -> None:
        self._base = base
        # A `?` in a folder stands for one character, so a wildcard does not satisfy it.
        self._roots = [[step.replace("?", _NO_WILDCARD) for step in paths.root_steps(root, base)] for root in roots]
        self._spared = paths.spared_names(excepted)
        excepted = [pattern for pattern in excepted if not pattern.startswith("!")]
        self._exceptions = [(pattern, paths.exception_steps(pattern)) for pattern in excepted]
        # Most paths are cleared at once: none of their parts is the last step of any exception.
        self._last_steps = re.compile("|".join(translate(steps[-1]) for _, steps in self._exceptions) or "(?!)")

    def covers(self, path: str, *, by_project_folders: bool = False) -> bool:
        roots = self._roots
        if by_project_folders:
            project = paths.root_steps(self._base, None)
            roots = [root for root in roots if root[: len(project)] == project]
        readings = {path.replace(f"/{DEEP}", ""), path.replace(DEEP, f"{STAR}/{STAR}")}
        return all(any(paths.under(reading.split("/"), root) for root in roots) for reading in readings)

    def exception(self, path: str) -> str | None:
        """An exception that `path` could match. What lies in the folders that a program walks is not known."""
        parts = [part for part in paths.loose(path).split("/") if part != DEEP]
        if parts[-1] in self._spared:
            parts.pop()
        if is_exact(path) and not any(map(self._last_steps.match, parts)):
            return None

        def could_be(index: int, step: str) -> bool:
            return _could_be(parts[index], step, is_folder=index + 1 < len(parts))

        return next((pattern for pattern, steps in self._exceptions if paths.under(parts, steps, could_be)), None)


def _could_be(part: str, step: str, is_folder: bool) -> bool:
    if is_exact(part):
        return fnmatchcase(part, step)
    if is_folder and step.startswith("*") and step != "*":
        return False  # `*.pem` names files, so `*/setup.py` does not match it
    if step.startswith(".") and not part.startswith("."):
        # The shell's wildcards pass over hidden names. Those of `find` do not, yet `*.py` does not seek `.env.py`.
        return part.startswith(FOUND) and _overlap(part, step.replace("*", ""))
    return _overlap(part, step)


@lru_cache(maxsize=4096)
def _overlap(part: str, step: str) -> bool:
    """Whether some name matches both `part`, a value, and `step`, a glob of the policy."""
    step = re.sub(r"\[.[^\]]*\]", "?", step)
    pending = [(0, 0)]
    seen = set(pending)
    while pending:
        i, j = pending.pop()
        if i == len(part) and j == len(step):
            return True
        ours = part[i : i + 1]
        theirs = step[j : j + 1]
        if (ours and ours in _STARS) or theirs == "*":
            moves = [(i + 1, j), (i, j + 1)]  # the star ends, or it takes one more character of the other side
        elif ours in (theirs, ONE) or theirs == "?":
            moves = [(i + 1, j + 1)]
        else:
            moves = []
        for move in moves:
            if move not in seen and move[0] <= len(part) and move[1] <= len(step):
                seen.add(move)
                pending.append(move)
    return False
