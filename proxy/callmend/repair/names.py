"""Finds the one declared name that a written name means. Nearness never counts: only case and separators do."""

import re
from collections.abc import Iterable, Iterator

# A separator joins words. A sign (`-1`, `A-`) or a break between digits (`1.5`) is part of the meaning.
_SEPARATORS = re.compile(r"(?<=[^\W\d_])[\s_.-]++(?=[^\W_])|(?<=\d)[\s_.-]++(?=[^\W\d_])")
_TOKENS = re.compile(r"(?:<[|｜/]|\[ARGS\]).*", re.DOTALL)
_PREFIX = re.compile(r"\A(?:to=)?(?:functions?|tools?|default_api)[./:]", re.IGNORECASE)
_SUFFIX = re.compile(r"(?::\d{1,6}|\(\))\Z")


def fold(name: str) -> str:
    return _SEPARATORS.sub("", name.strip().strip("_")).casefold() or name


class Spellings:
    def __init__(self, names: Iterable[str]) -> None:
        self._names: dict[str, list[str]] = {}
        for name in dict.fromkeys(names):
            self._names.setdefault(fold(name), []).append(name)

    def find(self, written: str) -> str | None:
        """None when no name fits, or several do."""
        names = self._names.get(fold(written), [])
        return written if written in names else names[0] if len(names) == 1 else None


def tool_names(written: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """What `written` could stand for, from the least changed to the most, each with the rules that lead there."""
    yield written, ()
    name = written.strip()
    rules: tuple[str, ...] = ()
    if (tokens := _TOKENS.search(name)) and "{" not in tokens[0]:  # arguments among them would be lost
        name, rules = name[: tokens.start()].strip(), ("name_token",)
        yield name, rules
    if (bare := _SUFFIX.sub("", _PREFIX.sub("", name))) != name:
        yield bare, (*rules, "name_prefix")
