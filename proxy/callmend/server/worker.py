"""One process that serves."""

import asyncio
import gc
import signal
import socket
from collections.abc import Awaitable, Callable

import uvicorn

from callmend.server.app import Application
from callmend.server.config import Config, Options
from callmend.server.reloading import Loaded
from callmend.server.runtime import Runtime, running

Ready = Callable[[Runtime], Awaitable[None]]


def work(options: Options, config: Config, loaded: Loaded, listener: socket.socket, ready: Ready | None = None) -> None:
    """Serves until SIGTERM or SIGINT, and then finishes the requests in flight."""

    async def serve() -> None:
        async with running(options, config, loaded) as runtime:
            server = uvicorn.Server(_settings(Application(runtime)))
            # uvicorn raises the signal again when it has stopped, and there is still the store to close.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, server.handle_exit)
            if ready:
                await ready(runtime)
            gc.freeze()  # what start-up made stays, and need not be searched for cycles again and again
            await server.serve([listener])

    with asyncio.Runner(loop_factory=_settings(Application).get_loop_factory()) as runner:
        runner.run(serve())


def _settings(application: Callable[..., object]) -> uvicorn.Config:
    return uvicorn.Config(
        application,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients and load balancers keep a connection, so that they close it first
        backlog=4096,
    )
