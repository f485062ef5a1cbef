"""What is known of the shell at one point of a command."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from callmend.policy.shell.values import UNKNOWN


@dataclass(frozen=True, slots=True)
class ShellState:
    folders: frozenset[str]  # where it may be: after `cd a; …` that is two places, since `cd` can fail
    variables: Mapping[str, str] = field(default_factory=dict)
    exported: frozenset[str] = frozenset()

    def setting(self, name: str, value: str, *, export: bool = False) -> "ShellState":
        exported = self.exported | {name} if export else self.exported
        return replace(self, variables={**self.variables, name: value}, exported=exported)

    def of_child(self, arguments: list[str]) -> "ShellState":
        """That of a new shell, with `arguments` as $0, $1 and so on."""
        variables = {name: value for name, value in self.variables.items() if name in self.exported}
        variables |= {str(number): value for number, value in enumerate(arguments)}
        variables["@"] = variables["*"] = " ".join(arguments[1:])
        return replace(self, variables=variables)

    def only_folder(self) -> str:
        return min(self.folders) if len(self.folders) == 1 else UNKNOWN


def either(one: ShellState | None, other: ShellState | None) -> ShellState | None:
    """What is known where two ways meet. None is a way that is never taken."""
    if one is None or other is None or one is other:
        return one or other
    variables = {
        name: value if value == other.variables[name] else UNKNOWN
        for name, value in one.variables.items()
        if name in other.variables
    }
    return ShellState(one.folders | other.folders, variables, one.exported & other.exported)


@dataclass(frozen=True, slots=True)
class CommandEnding:
    """The state after a command has succeeded, and after it has failed, and what it prints."""

    succeeded: ShellState | None
    failed: ShellState | None
    output: str = UNKNOWN

    @property
    def state(self) -> ShellState | None:
        return either(self.succeeded, self.failed)
