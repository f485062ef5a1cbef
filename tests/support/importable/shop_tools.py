"""The tools of tests.support.shop. Each run leaves a line in a ledger, which every replica shares."""

import asyncio
import os
import time
from pathlib import Path

from callmend import ToolError

LEDGER = Path(os.environ.get("SHOP_LEDGER", "ledger"))
_together = asyncio.Barrier(2)


def _note(line):
    with LEDGER.open("a") as ledger:
        print(line, file=ledger)


def look_up(order: str, user_id: str):
    return {"order": order, "owner": user_id, "status": "shipped"}


async def meet(name: str):
    """Returns only when another call is running at the same time."""
    await _together.wait()
    return name


def misbehave(how: str):
    if how == "hang":
        time.sleep(30)
    if how == "raise":
        raise RuntimeError("the password is hunter2")
    return "x" * 1_000_000 if how == "huge" else object()


def charge(ref: str, memo: str = "", fail: bool = False, until: str = ""):
    """With `until`, it goes on when that file exists."""
    _note(ref)
    if fail:
        raise ToolError("The card was declined.")
    while until and not Path(until).exists():
        time.sleep(0.02)
    return f"charged {ref}"


def refund(ref: str):
    _note(ref)
    return f"refunded {ref}"


def first_time(args, caller):
    """A `check` whose answer is changed by the write that it guards."""
    if args["ref"] in LEDGER.read_text().split():
        raise ToolError("That has been done already.")


def stamped(value, *_):
    """An argument's `check` that never gives the same value twice."""
    return f"{value} at {time.time_ns()}"
