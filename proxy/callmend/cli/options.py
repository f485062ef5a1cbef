"""What several commands share."""

import os
import re
from pathlib import Path
from typing import Annotated, NoReturn

import typer

READY_POLICIES = Path(__file__).parents[1] / "policies"
POLICY_HELP = "A YAML file, a folder of them, or the name of a ready policy, such as starter or coding-agent."


def text(value: str) -> str:
    """A shell makes "" of an unset variable. That would mean OpenAI as an upstream, and every interface as a host."""
    if not value.strip():
        raise typer.BadParameter("it is empty")
    return value.strip()


def path(value: str) -> Path:
    """A shell leaves the `~` of `--policy=~/policy.yaml` as it is."""
    return Path(os.path.expanduser(text(value)))


def ready_policies() -> dict[str, Path]:
    return {file.stem: file for file in sorted(READY_POLICIES.glob("*.yaml"))}


def policy_source(value: str) -> Path:
    """A file or folder, or else the ready policy of that name."""
    source = path(value)
    if source.exists() or not re.fullmatch(r"[\w-]+", text(value)):
        return source
    ready = ready_policies()
    name = text(value).lower()
    if name not in ready:
        raise typer.BadParameter(f"{source} is no file or folder. The ready policies are {', '.join(ready)}.")
    return ready[name]


StoreOption = Annotated[
    str | None,
    typer.Option(
        metavar="STORE",
        envvar="CALLMEND_STORE",
        parser=text,
        help="A SQLite file or a redis:// URL.",
        show_default="a file in your state folder",
    ),
]
PolicyOption = Annotated[
    Path | None, typer.Option(envvar="CALLMEND_POLICY", parser=policy_source, metavar="POLICY", help=POLICY_HELP)
]


def fail(message: object) -> NoReturn:
    typer.echo(str(message), err=True)
    raise typer.Exit(1)
