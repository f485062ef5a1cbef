"""Runs four real coding agents through `callmend run --policy coding-agent`, against a scripted model.

    python -m tests.agents FOLDER [AGENT…]

They run what the model says, and reach for their makers' hosts. So all of it happens in a network namespace that has
only loopback, with an empty environment, an empty home and a made-up key. docs/architecture.md says how to install
them into FOLDER.
"""

import argparse
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.agents.agents import AGENTS
from tests.agents.task import play


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where npm has installed the agents")
    parser.add_argument("agents", nargs="*", metavar="AGENT", help=f"of {', '.join(AGENTS)}; all when left out")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.agents) - set(AGENTS):
        parser.error(f"no agent is named {min(unknown)}")
    if not options.isolated:
        return isolate()
    if [name for _, name in socket.if_nameindex() if name == "lo" or _is_up(name)] != ["lo"]:
        sys.exit("This network namespace has more than loopback.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    failed = False
    for name in options.agents or AGENTS:
        version, faults = play(AGENTS[name], options.folder.resolve() / "node_modules")
        print(f"{name:12} {version:10} {'; '.join(faults) or 'finished the task, and was stopped from reading .env'}")
        failed = failed or bool(faults)
    return int(failed)


def _is_up(interface):
    """A new namespace may list tunnel devices, which are down."""
    return "UP" in subprocess.run(["ip", "link", "show", interface], capture_output=True, text=True, check=True).stdout


def isolate():
    node = shutil.which("node") or sys.exit("Node 22 must be on PATH.")
    kept = [f"PATH={Path(node).parent}:/usr/bin:/bin:/usr/sbin", f"PYTHONPATH={os.environ.get('PYTHONPATH', '')}"]
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    again = [sys.executable, "-m", "tests.agents", *sys.argv[1:], "--isolated"]
    return subprocess.run(["unshare", "--net", *as_root, "env", "-i", *kept, *again], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
