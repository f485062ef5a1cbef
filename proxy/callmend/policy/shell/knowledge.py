"""What is known of programs: programs.yaml, and what a policy adds to it."""

import re
from collections.abc import Mapping
from fnmatch import translate
from functools import cache, cached_property
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from callmend.policy.shell.concern import Effect
from callmend.policy.shell.format import Program
from callmend.policy.yamlfile import read_model

DATA = Path(__file__).with_name("programs.yaml")

_VERSION = re.compile(r"(?<=[A-Za-z+])-?[0-9]+(\.[0-9]+)*$")  # python3.12, gcc-13


class TextKind(BaseModel):
    """Text that a program interprets. It must be made of pieces that `accept` matches, with no match of `refuse`."""

    model_config = ConfigDict(extra="forbid")

    accept: re.Pattern[str] | None = None
    refuse: re.Pattern[str] | None = None
    paths: re.Pattern[str] | None = None  # finds what may be a path in it
    effect: Effect = "unknown"

    def offence(self, text: str) -> str | None:
        if self.refuse and (found := self.refuse.search(text)):
            return found[0]
        at = 0
        while self.accept and at < len(text):
            piece = self.accept.match(text, at)
            if not piece or not piece[0]:
                return text[at:]
            at = piece.end()
        return None


class Variables(BaseModel):
    model_config = ConfigDict(extra="forbid")

    plain: dict[str, str]
    guarded: str
    secret: re.Pattern[str]

    @cached_property
    def guarded_names(self) -> re.Pattern[str]:
        return re.compile("|".join(map(translate, self.guarded.split())))


class Data(BaseModel):
    model_config = ConfigDict(extra="forbid")

    installed: re.Pattern[str]
    own_modules: list[str]
    variables: Variables
    texts: dict[str, TextKind]
    programs: dict[str, Program]


@cache
def data() -> Data:
    return read_model(DATA, Data)


class Programs:
    """Programs by name. A subcommand is named with its program, as `git push`."""

    def __init__(self, added: Mapping[str, Program]) -> None:
        self._programs = _by_name(data().programs) | _by_name(added)
        self._parents = {name.rpartition(" ")[0] for name in self._programs}
        for parent in self._parents - {""}:
            self._programs.setdefault(parent, Program(effect="unknown"))

    def name_of(self, file: str) -> str | None:
        """The name that a program's file is known by."""
        if " " in file:
            return None
        return next((name for name in (file, _VERSION.sub("", file)) if name in self._programs), None)

    def get(self, name: str) -> Program | None:
        return self._programs.get(name)

    def has_subcommands(self, name: str) -> bool:
        return name in self._parents


def _by_name(programs: Mapping[str, Program]) -> dict[str, Program]:
    """A key lists names between commas. In `git log, show`, a later name belongs to the same program as the first."""
    named: dict[str, Program] = {}
    for key, program in programs.items():
        first, *others = (" ".join(name.split()) for name in key.split(","))
        parents, _, last = first.rpartition(" ")
        for parent in parents.split("|"):
            for name in (last, *others):
                named[f"{parent} {name}".strip()] = program
    return named
