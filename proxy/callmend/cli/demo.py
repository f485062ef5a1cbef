"""`callmend demo`."""

from typing import Annotated

import typer


def demo(
    serve: Annotated[bool, typer.Option("--serve", help="Stay up, with live traffic in the dashboard.")] = False,
) -> None:
    """Show the real proxy with a scripted model. It needs no key and no network."""
    from callmend.demo.run import run

    run(serve)
