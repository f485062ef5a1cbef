"""The table of commands."""

from importlib.metadata import version
from typing import Annotated

import typer

from callmend.cli import approvals, check, explain, log, serve, stats

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"callmend {version('callmend')}")
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Validates, repairs and governs the tool calls of language models."""


app.command()(serve.serve)
app.add_typer(approvals.app, name="approvals")
app.command()(log.log)
app.command()(stats.stats)
app.command()(check.check)
app.command()(explain.explain)
