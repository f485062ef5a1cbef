"""Puts twenty tasks to a real model, directly and through callmend, and compares the calls that arrive.

python -m tests.live --upstream http://127.0.0.1:8080/v1 --model NAME
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import contextmanager

import openai

from tests.live.judge import APIS, ENDINGS, ERROR, INVALID, RIGHT, WRONG, attempt, client_for
from tests.live.tasks import TASKS
from tests.support.proxy import CALLMEND, environment

COLUMNS = ("", "schema-valid", "right", *ENDINGS[1:], "repaired", "re-asked", "tokens in", "out", "seconds")


def read_options():
    parser = argparse.ArgumentParser(prog="python -m tests.live", description=__doc__.partition("\n")[0])
    add, env = parser.add_argument, os.environ.get
    add("--upstream", default=env("CALLMEND_UPSTREAM"), help="the server's base URL, or CALLMEND_UPSTREAM")
    add("--model", default=env("CALLMEND_LIVE_MODEL"), help="or CALLMEND_LIVE_MODEL; default: the only one listed")
    add("--key", default=env("CALLMEND_LIVE_KEY", "none"), help="or CALLMEND_LIVE_KEY")
    add("--api", nargs="+", choices=APIS, default=list(APIS), help="default: all three")
    add("--task", nargs="+", choices=TASKS, default=list(TASKS), metavar="NAME", help="default: all")
    add("--stream", action="store_true")
    add("--max-tokens", type=int, default=1024)
    add("--temperature", type=float, help="default: the server's")
    options = parser.parse_args()
    if not options.upstream:
        parser.error("name the server with --upstream or CALLMEND_UPSTREAM")
    options.model = options.model or only_model(options)
    return options


def only_model(options):
    try:
        names = [model.id for model in client_for("chat", options.upstream, options.key).models.list()]
    except openai.APIError as error:
        sys.exit(f"The server did not list its models: {error}")
    return names[0] if len(names) == 1 else sys.exit(f"Choose a model with --model: {', '.join(names[:20])}")


@contextmanager
def callmend_before(upstream):
    with tempfile.TemporaryDirectory() as folder:
        command = [CALLMEND, "serve", "--upstream", upstream, "--port", "0", "--store", f"{folder}/state.db"]
        with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, text=True) as process:
            try:
                address = re.search(r"http://\S+", process.stdout.readline()) or sys.exit("callmend did not start.")
                yield f"{address[0]}/v1"
            finally:
                process.terminate()


def run(urls, options):
    """Each task goes every way in turn, so that all meet the server in the same state and its prompt cache helps."""
    clients = {(api, way): client_for(api, url, options.key) for api in options.api for way, url in urls.items()}
    tallies = {f"{api} {way}": Counter() for api, way in clients}
    for name in options.task:
        for (api, way), client in clients.items():
            label = f"{api} {way}"
            made = attempt(client, api, TASKS[name], options)
            tallies[label].update([made.ending, f"outcome {made.outcome}"])
            tallies[label].update(input=made.input_tokens, output=made.output_tokens, seconds=made.seconds)
            print(f"{label:<19} {name:<16} {made.ending:<16} {made.outcome or '':<9} {made.detail!r:.160}", flush=True)
    return tallies


def share(part, whole):
    return f"{part}/{whole} ({part / whole:.0%})" if whole else "0/0"


def row(label, tally, answerable):
    valid = tally[RIGHT] + tally[WRONG]
    counts = [
        round(tally[key]) for key in (*ENDINGS[1:], "outcome repaired", "outcome reasked", "input", "output", "seconds")
    ]
    return label, share(valid, valid + tally[INVALID]), share(tally[RIGHT], answerable), *map(str, counts)


def main():
    options = read_options()
    with callmend_before(options.upstream) as proxy:
        tallies = run({"direct": options.upstream, "callmend": proxy}, options)
    answerable = sum(TASKS[name].right is not None for name in options.task)
    rows = [COLUMNS, *(row(label, tally, answerable) for label, tally in tallies.items())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print(f"\n{options.model}, {len(options.task)} tasks, {'streamed' if options.stream else 'plain'}")
    for cells in rows:
        print("  ".join(map(str.ljust, cells, widths)).rstrip())
    print("schema-valid: of the replies that held a call. right: of the tasks that have a right call.")
    if any(tally[INVALID] for label, tally in tallies.items() if label.endswith("callmend")):
        sys.exit("An invalid call came through callmend.")
    served = [api for api in options.api if tallies[f"{api} direct"][ERROR] < len(options.task)]
    if not served or any(tallies[f"{api} callmend"][ERROR] == len(options.task) for api in served):
        sys.exit("Every request failed, on the server itself or on one of callmend's routes.")


main()
