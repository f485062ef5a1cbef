"""`within`: paths, compared part by part. The file system is the client's, so it is never consulted."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import unquote

MAX_PATH = 4096

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
# What a client may expand, trim or take for something other than a local path.
_UNCLEAR = re.compile(r"""^[~$%"'\s]|\s$|[\x00-\x1f\x7f\\]|^[A-Za-z]:|^[A-Za-z][\w+.-]*:/|^file:""", re.IGNORECASE)
# Streams, short names and trailing dots give a Windows file a second name.
_WINDOWS_ALIAS = re.compile(r":|~\d|[^./][. ]+(/|$)|^//")
_HEADER = re.compile(r"\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.*)", re.IGNORECASE)
_MARKS = ("*** Begin Patch", "*** End Patch", "*** End of File")
_DIFF_HEADER = re.compile(r"(?:\+\+\+|\*\*\*|Index:|(?:rename|copy) (?:from|to|old|new))\s+([^\t]*)")
_GIT_HEADER = re.compile(r"diff --git (\S.*?) (\"?b/.*|\S+)")
_PATCH_START = re.compile(r"\s*(?:\*\*\*|---|diff|Index:|From)\s")
_CLIMB = re.compile(r"[\\/]\.\.(?:[\\/]|\s*\Z)")


def is_absolute(path: str) -> bool:
    return path.startswith("/") or bool(_DRIVE.match(path))


def inside(path: str, roots: Sequence[str], excepted: Sequence[str], base: str | None) -> bool:
    if len(path) > MAX_PATH:
        return False
    for reading in {path, unquote(path)}:
        parts = _resolved(reading, base)
        if parts is None or not any(under(parts, root_steps(root, base)) for root in roots):
            return False
        # Many file systems ignore case and normal form, so an exception does too.
        loose_parts = [loose(part) for part in parts]
        if loose_parts[-1] in spared_names(excepted):
            loose_parts.pop()
        if any(under(loose_parts, exception_steps(pattern)) for pattern in excepted):
            return False
    return True


def spared_names(excepted: Sequence[str]) -> list[str]:
    """`!.env.example` spares files of that very name from the other exceptions, but not from those on their folder."""
    return [loose(pattern[1:]) for pattern in excepted if pattern.startswith("!")]


def only_a_patch(text: str) -> bool:
    """Whether `text` looks like a patch, and would lead nowhere if a tool took it for a path all the same."""
    return bool(_PATCH_START.match(text)) and not _CLIMB.search(unquote(text))


def in_headers(patch: str) -> list[str]:
    """The paths that a patch in the `*** Update File:` format names."""
    return [found[1].strip() for line in patch.splitlines() if (found := _HEADER.match(line.strip()))]


def in_patch(patch: str) -> list[str]:
    """Every path that a patch could touch; none if it is no patch, or makes a symbolic link."""
    lines = [line.strip() for line in patch.splitlines()]
    named: list[str] = []
    for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
        if re.fullmatch(r"new (file )?mode 120000", line):
            return []
        if found := _DIFF_HEADER.match(line) or _GIT_HEADER.fullmatch(line):
            named += () if _HEADER.match(line) or line in _MARKS else found.groups()
        elif line.startswith(("--- ", "---\t")) and (after.startswith("+++") or before.startswith("***")):
            named.append(line[4:].strip().partition("\t")[0])
    # `patch -p1` drops a path's first part. Unless that is git's `a/` or `b/`, it may also stay.
    whole = [path for path in named if not path.startswith(("a/", "b/")) and path != "/dev/null"]
    return in_headers(patch) + whole + [path.partition("/")[2] for path in named if path.find("/") > 0]


def _resolved(path: str, base: str | None) -> list[str] | None:
    """The parts of the absolute path that `path` means, or None if it is not certain."""
    if not is_absolute(path):
        if base is None or path.startswith("\\") or _UNCLEAR.search(path.replace("\\", "/")):
            return None
        path = f"{base}/{path}"
    parts = [""]
    if _DRIVE.match(path):
        parts = [path[:2].casefold()]
        path = path[2:].replace("\\", "/").casefold()
        if _WINDOWS_ALIAS.search(path):
            return None
    if _UNCLEAR.search(path):
        return None
    for part in path.split("/"):
        if part == "..":
            parts = parts[:-1] or parts
        elif part not in ("", "."):
            parts.append(part)
    return parts


def root_steps(root: str, base: str | None) -> list[str]:
    return [part.replace("[", "[[]") for part in _resolved(root, base) or ["/"]]


def exception_steps(pattern: str) -> list[str]:
    """A relative pattern applies at any depth."""
    first, *rest = loose(pattern).replace("\\", "/").split("/")
    steps = [first, *rest] if is_absolute(pattern) else ["**", first, *rest]
    return [steps[0], *(step for step in steps[1:] if step not in ("", "."))]


def loose(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold()


def under(parts: list[str], pattern: list[str], matches: Callable[[int, str], bool] | None = None) -> bool:
    """Whether `pattern` matches the path or one of the folders above it.

    `matches` says whether the part at an index fits a step of the pattern. By default the step is a glob.
    """
    matches = matches or (lambda index, step: fnmatchcase(parts[index], step))
    ends = [0]
    for step in pattern:
        if step == "**":
            ends = list(range(ends[0], len(parts) + 1))
        else:
            ends = [end + 1 for end in ends if end < len(parts) and matches(end, step)]
        if not ends:
            return False
    return True
