"""The functions that the policy names. Each write leaves a line in a ledger, of which callmend knows nothing."""

import asyncio
import os
import threading


async def write(ref: str, note: str) -> str:
    ledger = os.open(os.environ["LEDGER"], os.O_WRONLY | os.O_APPEND)
    os.write(ledger, f"{ref} {os.getpid()}\n".encode())
    os.close(ledger)
    await asyncio.sleep(0.2)  # time to be killed in
    return note


def hang(args, caller):
    """A check that never returns, as when its database is silent."""
    threading.Event().wait()
