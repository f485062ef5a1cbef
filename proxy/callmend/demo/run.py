"""Runs the demo, apart from the user's own settings."""

import asyncio
import logging
import os
import signal
from contextlib import suppress

from callmend.demo.screen import Screen
from callmend.demo.stage import set_up
from callmend.demo.tour import tour
from callmend.demo.traffic import traffic


def run(serve: bool) -> None:
    for name in [name for name in os.environ if name.startswith("CALLMEND_")]:
        del os.environ[name]
    logging.getLogger("callmend").setLevel(logging.ERROR)
    with suppress(asyncio.CancelledError):
        asyncio.run(_run(serve))


async def _run(serve: bool) -> None:
    screen = Screen()
    screen.say("callmend demo", "bold")
    screen.say("The proxy is real. The model is scripted, so this needs no key and no network.")
    async with set_up() as stage:
        show = asyncio.create_task((traffic if serve else tour)(stage, screen))
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: show.get_loop().call_soon_threadsafe(show.cancel))
        await show
