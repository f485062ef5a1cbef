"""`callmend serve`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from callmend.cli.options import PolicyOption, StoreOption, fail, path, text


def serve(
    upstream: Annotated[
        str | None,
        typer.Option(
            envvar="CALLMEND_UPSTREAM",
            parser=text,
            help="The model server's base URL.",
            show_default="each API's maker",
        ),
    ] = None,
    policy: PolicyOption = None,
    config: Annotated[
        Path | None,
        typer.Option(envvar="CALLMEND_CONFIG", parser=path, help="A YAML file of upstreams, callers and limits."),
    ] = None,
    store: StoreOption = None,
    host: Annotated[
        str, typer.Option(envvar="CALLMEND_HOST", parser=text, help="The address to listen on.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(envvar="CALLMEND_PORT", min=0, max=65535, help="The port.")] = 8787,
    workers: Annotated[int, typer.Option(envvar="CALLMEND_WORKERS", min=1, help="How many processes serve.")] = 1,
    shadow: Annotated[
        bool, typer.Option("--shadow", envvar="CALLMEND_SHADOW", help="Record the policy's verdicts; enforce none.")
    ] = False,
    log_format: Annotated[
        Literal["text", "json"],
        typer.Option(envvar="CALLMEND_LOG_FORMAT", case_sensitive=False, help="With json, one object a line."),
    ] = "text",
) -> None:
    """Run the proxy."""
    from callmend.core.ports import StoreError
    from callmend.policy import PolicyError
    from callmend.server.config import Options, SettingsError
    from callmend.server.start import start

    options = Options(
        upstream=upstream,
        policy=policy,
        config=config,
        store=store,
        host=host,
        port=port,
        shadow=shadow,
        log_format=log_format,
    )
    try:
        start(options, workers)
    except (SettingsError, PolicyError, StoreError) as error:
        fail(error)
