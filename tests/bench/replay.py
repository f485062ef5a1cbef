"""Time and peak memory of `replay` and `init` as the record grows. `python -m tests.bench.replay [--entries N]`"""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
from pathlib import Path

from callmend.store import open_store
from tests.support.entries import add, entry
from tests.support.policy import takes
from tests.support.proxy import CALLMEND

POLICY = "default: deny\ntools: {'tool_*': {rules: [{when: args.rows >= 50, action: approve}]}}"
SCHEMA = takes("text", text="string", rows="integer")
BATCH = 1000


def call(number):
    """One of 40 tools. The policy changes half of the verdicts."""
    raw = f'{{"text": "orders that shipped late, page {number}", "rows": {number % 100}}}'
    return entry(id=f"{number:024x}", request=f"req_{number:09}", tool=f"tool_{number % 40}", schema=SCHEMA, raw=raw)


async def grow(location, start, end):
    store = await open_store(location)
    for first in range(start, end, BATCH):
        await add(store, *map(call, range(first, min(first + BATCH, end))))
    await store.close()


def measure(entries, *words):
    start = time.perf_counter()
    process = subprocess.Popen([CALLMEND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    print(f"{words[0]:8}{entries:>10,} entries{seconds:8.1f} s{cpu:8.1f} s of CPU{usage.ru_maxrss / 1024:6.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    most = parser.parse_args().entries
    with tempfile.TemporaryDirectory() as folder:
        location, policy = f"{folder}/store.db", Path(folder, "policy.yaml")
        policy.write_text(POLICY)
        for start, end in ((0, most // 100), (most // 100, most)):
            asyncio.run(grow(location, start, end))
            measure(end, "replay", "--store", location, "--policy", policy)
            measure(end, "init", "-", "--store", location)


if __name__ == "__main__":
    main()
