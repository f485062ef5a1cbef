"""Reads the expression of `find`, to learn which names reach each of its actions."""

from collections import deque
from collections.abc import Callable

from callmend.policy.shell.concern import EFFECTS, Concern
from callmend.policy.shell.format import Program, Role
from callmend.policy.shell.scanner import MAX_NESTING
from callmend.policy.shell.values import DEEP, FOUND, UNKNOWN, is_exact, name_pattern

Names = list[str]  # patterns, one of which a file's name matches

_ANY: Names = [FOUND]


class Find:
    """`check` checks a word in a role, and `run` a command."""

    def __init__(
        self, program: Program, check: Callable[[Role, str], None], run: Callable[[list[str]], object]
    ) -> None:
        self._roles = program.roles
        self._check = check
        self._run = run
        self._words: deque[str] = deque()
        self._starts: list[str] = []
        self._printed: list[str] = []
        self._acts = False

    def read(self, words: list[str]) -> str:
        """Checks the command, and returns what it prints."""
        if words.count("(") > MAX_NESTING:
            raise Concern("find", "has too many brackets")
        self._words = deque(words)
        while self._next_is("-H", "-L", "-P", "-E"):
            self._words.popleft()
        while self._words and not self._words[0].startswith(("-", "(", "!")):
            self._starts.append(self._words.popleft())
        self._starts = self._starts or ["."]
        for start in self._starts:
            self._check("list", start)
        names = self._alternatives(_ANY)
        if self._words:
            raise Concern(f"find {self._words[0]}")
        return "\n".join(self._printed if self._acts else self._paths(names)) + "\n"

    def _alternatives(self, names: Names) -> Names:
        found = self._conjunction(names)
        while self._next_is("-o", "-or"):
            self._words.popleft()
            found = found + self._conjunction(names)
        return list(dict.fromkeys(found))

    def _conjunction(self, names: Names) -> Names:
        while self._words and not self._next_is("-o", "-or", ")"):
            negated = False
            while self._next_is("!", "-not"):
                self._words.popleft()
                negated = True
            narrowed = self._primary(names)
            if not negated:
                names = narrowed
        return names

    def _primary(self, names: Names) -> Names:
        word = self._take()
        if word == "(":
            names = self._alternatives(names)
            self._take()
        elif word in ("-name", "-iname"):
            return [name_pattern(self._take())]
        elif word in ("-exec", "-execdir", "-delete", "-print", "-print0", "-printf", "-ls"):
            self._acts = True
            self._act(word, self._paths(names))
        elif (role := self._roles.get(word)) is None:
            raise Concern(f"find {word}", "is an option that callmend does not know")
        elif role != "flag":
            self._check(role, word if role in EFFECTS else self._take())
        return names

    def _act(self, action: str, paths: list[str]) -> None:
        self._printed += paths if action in ("-print", "-print0") else [UNKNOWN]
        if action == "-printf":
            self._take()
        elif action == "-delete":
            for path in paths:
                self._check("remove", path)
        elif action.startswith("-exec"):
            command = [self._take()]
            while (word := self._take()) != ";" and (word, command[-1]) != ("+", "{}"):
                command.append(word)
            if action == "-execdir" and any(".." in word or not is_exact(word) for word in command):
                raise Concern("find -execdir")
            for path in paths:
                for start in self._starts if action == "-execdir" else ():
                    self._check("use", start)
                self._run([word.replace("{}", path) for word in command])

    def _paths(self, names: Names) -> list[str]:
        return [f"{start}/{DEEP}/{name}" for start in self._starts for name in names]

    def _next_is(self, *words: str) -> bool:
        return bool(self._words) and self._words[0] in words

    def _take(self) -> str:
        if not self._words or self._words[0].startswith(UNKNOWN):
            raise Concern("find", "has an expression that callmend cannot work out")
        return self._words.popleft()
