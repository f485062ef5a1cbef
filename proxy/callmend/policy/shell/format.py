"""How a program is described: in programs.yaml, and under `programs` in a policy."""

from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from callmend.policy.shell.concern import Effect

PathRole = Literal[
    "list", "read", "write", "folder", "delete", "remove", "move", "into", "glob", "mention", "use", "cd"
]
CodeRole = Literal["command", "module", "shell", "script", "patch"]
# Each of these is a kind of text under `texts` in programs.yaml.
TextRole = Literal[
    "awk",
    "branch",
    "build",
    "debugger",
    "javascript",
    "job",
    "jq",
    "make",
    "mode",
    "perl",
    "python",
    "search",
    "sed",
    "setting",
    "task",
    "test",
    "variable",
]
Role = Literal["flag", "suffix", "text", PathRole, CodeRole, TextRole, Effect]
Prints = Literal["arguments", "input", "folder", "project", "names", "number", "word", "temporary", "option"]
Names = Annotated[str, Field(pattern=r"\S")]  # separated by spaces


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Variant(_Strict):
    """What an option changes about a program."""

    operands: list[Role] = Field(default=[], description="The role of each operand. The last role repeats.")
    last: Role | None = Field(default=None, description="The role of the final operand, if there are two or more.")
    effect: Effect | None = Field(default=None, description="An effect that the program always has.")
    takes_all: bool = Field(default=False, description="It copies or prints all that a folder holds, secrets too.")
    sought: Role | None = Field(
        default=None, description="A further role of the first operand, where the program searches the whole project."
    )
    prints: Prints | None = Field(default=None, description="What it prints, for a pipe or a substitution.")


class Program(Variant):
    """What a program, or one of its subcommands, does with its words."""

    options: dict[Role, Names] = Field(
        default={}, description="Options, by the role of their value. A `flag` takes none."
    )
    others: Role = Field(
        default="use", description="The role of a value that is attached to an option that is not listed."
    )
    instead: str = Field(default="", description="Options that take the place of the first operand.")
    variants: dict[Names, Variant] = Field(default={}, alias="with", description="What holds when an option is given.")
    bare: Effect | None = Field(default=None, description="Its effect when it has no operand.")
    input: Role | None = Field(default=None, description="The role of its standard input, when that is what it runs.")
    style: Literal["letters", "words", "none"] = Field(
        default="letters",
        description="With `letters`, -ab is -a -b. With `words` it is one option.",
    )

    @model_validator(mode="after")
    def _options_are_options(self) -> Self:
        for names in (*self.options.values(), *self.variants, self.instead):
            for name in names.split():
                if "," in name or "=" in name:
                    raise ValueError(f'"{name}" is not an option\nwrite only their names, between spaces')
        return self

    @cached_property
    def roles(self) -> dict[str, Role]:
        """The role of each listed option."""
        flags: dict[str, Role] = dict.fromkeys(" ".join([*self.variants, self.instead]).split(), "flag")
        return flags | {name: role for role, names in self.options.items() for name in names.split()}
