"""What several commands share."""

import os
from pathlib import Path
from typing import Annotated, NoReturn

import typer


def text(value: str) -> str:
    """A shell makes "" of an unset variable. That would mean OpenAI as an upstream, and every interface as a host."""
    if not value.strip():
        raise typer.BadParameter("it is empty")
    return value.strip()


def path(value: str) -> Path:
    """A shell leaves the `~` of `--policy=~/policy.yaml` as it is."""
    return Path(os.path.expanduser(text(value)))


StoreOption = Annotated[
    str | None,
    typer.Option(
        envvar="CALLMEND_STORE",
        parser=text,
        help="A SQLite file or a redis:// URL.",
        show_default="a file in your state folder",
    ),
]
PolicyOption = Annotated[
    Path | None, typer.Option(envvar="CALLMEND_POLICY", parser=path, help="A YAML file, or a folder of them.")
]


def fail(message: object) -> NoReturn:
    typer.echo(str(message), err=True)
    raise typer.Exit(1)
