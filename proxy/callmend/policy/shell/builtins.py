"""The shell's own commands that change its state."""

import re

from callmend.policy.shell.concern import Concern
from callmend.policy.shell.invocation import Invocation
from callmend.policy.shell.parser import NAME
from callmend.policy.shell.state import CommandEnding
from callmend.policy.shell.values import UNKNOWN

BUILTINS = ("cd", "pushd", "exit", "export", "read", "unset", "set")

_DECLARATION = re.compile(rf"({NAME})(?:=(?!\()(.*))?", re.DOTALL)
_SAFE_SETTINGS = re.compile(r"[-+][euxvE]*o?|pipefail|errexit|nounset|xtrace")


def run_builtin(words: list[str], invocation: Invocation) -> CommandEnding:
    name, *rest = words
    before = invocation.state
    if name == "exit":
        return CommandEnding(None, None, "")
    if name in ("cd", "pushd"):
        _change_folder(name, rest, invocation)
        failed = None if invocation.folder_exists() else before
        return CommandEnding(invocation.state, failed, "" if name == "cd" else UNKNOWN)
    if name != "read" and not rest:
        raise Concern(name, "prints every variable, and so can reveal a secret")
    for word in rest:
        if name == "set":
            if not _SAFE_SETTINGS.fullmatch(word):
                raise Concern(f"set {word}")
        elif (name, word) not in (("read", "-r"), ("unset", "-v")):
            _declare(name, word, invocation)
    return CommandEnding(invocation.state, invocation.state, "")


def _change_folder(name: str, words: list[str], invocation: Invocation) -> None:
    words = [word for word in words if word not in ("--", "-L", "-P")]
    if len(words) > 1 or (words and words[0].startswith(("-", "+"))):
        raise Concern(" ".join([name, *words]), "goes to a folder that callmend cannot work out")
    invocation.enter(words[0] if words else "~")


def _declare(builtin: str, word: str, invocation: Invocation) -> None:
    found = _DECLARATION.fullmatch(word)
    if not found:
        raise Concern(f"{builtin} {word}")
    name, value = found.groups()
    if builtin == "read":
        invocation.assign(name, UNKNOWN)
    elif builtin == "unset":
        invocation.assign(name, "")
    elif value is not None:
        invocation.export(name, value)
    elif name in invocation.state.variables:
        invocation.export(name, invocation.state.variables[name])
