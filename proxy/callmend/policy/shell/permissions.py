"""What one `effects` boundary lets a command do."""

import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Protocol
from urllib.parse import urlsplit

from callmend.policy.shell import folders
from callmend.policy.shell.concern import EFFECTS, Concern
from callmend.policy.shell.folders import Area
from callmend.policy.shell.format import Program
from callmend.policy.shell.knowledge import Programs
from callmend.policy.shell.values import UNKNOWN, as_folder, is_exact

_STREAM = re.compile(r"/dev/(null|zero|u?random|std(in|out|err)|fd/[0-9]+)")
_URL = re.compile(r"(?<![A-Za-z0-9+.-])(?!file:|sqlite:)[A-Za-z][A-Za-z0-9+.-]*+://[^\s,]*")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Within(Protocol):
    """A `within` boundary."""

    @property
    def within(self) -> Sequence[str]: ...

    @property
    def excepted(self) -> Sequence[str]: ...

    @property
    def base(self) -> str | None: ...


class Permissions:
    """Each check raises Concern for what is outside. It takes an absolute path, and the word that named it."""

    def __init__(
        self,
        reads: Within,
        writes: Within,
        removes: Within | None,
        allowed: Collection[str],
        programs: Mapping[str, Program],
    ) -> None:
        self.project = posixpath.normpath(writes.base or "/")
        self.reads = Area(reads.within, reads.excepted, self.project)
        self.writes = Area(writes.within, writes.excepted, self.project)
        self.removes = Area([], writes.excepted, self.project)
        if removes:
            self.removes = Area(removes.within, [*writes.excepted, *removes.excepted], self.project)
        self.allowed = allowed
        self.programs = Programs(programs)

    def effect(self, effect: str, word: str) -> None:
        if effect not in self.allowed:
            raise Concern(word, EFFECTS[effect])

    def list_names(self, path: str, word: str) -> None:
        """Names and sizes are no secret, so the exceptions do not apply."""
        if not (_STREAM.fullmatch(path) or self.reads.covers(path)):
            raise Concern(word, "is outside the folders that may be read")

    def read(self, path: str, word: str) -> None:
        self.list_names(path, word)
        _refuse_excepted(self.reads, path, word, "read")

    def write(self, path: str, word: str) -> None:
        if not (_STREAM.fullmatch(path) or self.writes.covers(path)):
            raise Concern(word, "is outside the folders that may be written")
        _refuse_excepted(self.writes, path, word, "written")

    def delete(self, path: str, word: str) -> None:
        """To delete a file by name is to edit it. A wildcard deletes what nobody has named."""
        if is_exact(path):
            self.write(path, word)
        else:
            self.remove(path, word)

    def remove(self, path: str, word: str) -> None:
        """A whole folder, or all that a wildcard matches."""
        if not self.writes.covers(path):
            raise Concern(word, "is outside the folders that may be written")
        # A project that lies in the temporary folder is not temporary.
        in_project = folders.contains(self.project, path)
        reaches_project = path == self.project or (not in_project and folders.could_reach(path, self.project))
        is_disposable = not reaches_project and self.removes.covers(path, by_project_folders=in_project)
        if not (is_disposable or "destroy" in self.allowed):
            raise Concern(word, "would be deleted, and may hold work")
        # What is disposable goes with all that it holds, so `build/*` is no worse than `build`.
        folder, _, name = path.rpartition("/")
        _refuse_excepted(self.removes, path if is_exact(name) else folder, word, "deleted")

    def possible_paths(self, word: str) -> list[str]:
        """What a program might take for a path in a word that it reads in its own way, such as `HEAD:a` or `x=a,b`."""
        if UNKNOWN in word:
            raise Concern(word, "is a word that callmend cannot work out")
        for url in _URL.findall(word):
            if _host(url) not in _LOOPBACK:
                self.effect("network", url)
        local = re.sub("(file|sqlite)://", "", _URL.sub("", word))
        pieces = re.split("[=:,]", local)
        return [as_folder(piece.removeprefix("@")) for piece in pieces]


def _host(url: str) -> str | None:
    try:
        return urlsplit(url).hostname
    except ValueError:
        return None


def _refuse_excepted(area: Area, path: str, word: str, verb: str) -> None:
    if pattern := area.exception(path):
        matches = "matches" if is_exact(path) else "could match"
        raise Concern(word, f"{matches} `{pattern}`, which may not be {verb}")
