"""What several commands share."""

from pathlib import Path
from typing import Annotated, NoReturn

import typer

StoreOption = Annotated[
    str | None,
    typer.Option(
        envvar="CALLMEND_STORE", help="A SQLite file or a redis:// URL.", show_default="a file in your state folder"
    ),
]
PolicyOption = Annotated[Path | None, typer.Option(envvar="CALLMEND_POLICY", help="A YAML file, or a folder of them.")]


def fail(message: object) -> NoReturn:
    typer.echo(str(message), err=True)
    raise typer.Exit(1)
