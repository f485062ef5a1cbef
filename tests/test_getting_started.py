"""Follows docs/getting-started.md as a reader would, and holds every output that it shows."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.admin import chromium
from tests.support.proxy import CALLMEND, environment, eventually

PAGE = (Path(__file__).parents[1] / "docs/getting-started.md").read_text("utf-8")
SERVE = "callmend serve --upstream http://127.0.0.1:8000/v1"
CURL = "curl -s http://127.0.0.1:8787/v1/chat/completions -d @request.json"
# Times, ids and the dashboard's token differ from run to run.
VARYING = re.compile(r"\d{4}-\d\d-\d\d [\d:,]*\d|req_\w+|token=\S+|\b[0-9a-f]{12}\b|in \d+ min")

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on PATH")


def block(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", PAGE)[1]


def shown(command):
    return re.search(rf"(?s)```console\n\$ {re.escape(command)}\n(.*?)```", PAGE)[1]


def steady(text):
    return VARYING.sub("…", text)


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Terminals:
    """Runs the page's commands in one folder, with free ports in place of the page's."""

    def __init__(self, folder):
        self.folder = folder
        self.model_port, self.port = free_ports()
        self.started = []
        self.env = environment(CALLMEND_STORE=str(folder / "state.db"), CALLMEND_PORT=str(self.port))
        del self.env["CALLMEND_ADMIN_TOKEN"]
        self.env |= {"no_proxy": "127.0.0.1"}

    def local(self, text):
        ports = {"8000": self.model_port, "8787": self.port}
        return re.sub(r"\b(8000|8787)\b", lambda port: str(ports[port[0]]), text)

    def save(self, name, text):
        (self.folder / name).write_text(self.local(text), "utf-8")

    def start(self, command, output=subprocess.PIPE):
        program, *words = shlex.split(self.local(command))
        program = {"python": sys.executable, "callmend": CALLMEND}.get(program, program)
        process = subprocess.Popen(
            [program, *words], cwd=self.folder, env=self.env, stdout=output, stderr=subprocess.STDOUT, text=True
        )
        self.started.append(process)
        return process

    def run(self, command):
        return self.start(command).communicate(timeout=60)[0]

    def serve(self, command):
        with (self.folder / "serve.log").open("w") as log:
            self.start(command, log)
        eventually(lambda: "Clients" in self.log, 90)

    @property
    def log(self):
        return (self.folder / "serve.log").read_text("utf-8")


@pytest.fixture
def terminals(tmp_path):
    terminals = Terminals(tmp_path)
    terminals.save("model.py", block("python"))
    terminals.save("request.json", block("json"))
    terminals.save("policy.yaml", block("yaml"))
    try:
        terminals.start("python model.py")
        eventually(lambda: is_listening(terminals.model_port))
        yield terminals
    finally:
        for process in terminals.started:
            process.terminate()
            process.communicate(timeout=30)


def test_one_request_from_start_to_end(terminals):
    terminals.serve(SERVE)
    response = terminals.run(CURL)
    assert json.loads(steady(response)) == json.loads(steady(shown(CURL)))

    eventually(lambda: "repaired" in terminals.log)
    assert steady(terminals.log) == steady(terminals.local(shown(SERVE)) + block("text"))
    eventually(lambda: "refund" in terminals.run("callmend log"))
    assert steady(terminals.run("callmend log")) == steady(shown("callmend log"))


def test_the_printed_link_leads_to_the_call(terminals):
    terminals.serve(SERVE)
    terminals.run(CURL)
    with chromium() as browser:
        page = browser.new_page()
        page.goto(re.search(r"Dashboard +(\S+)", terminals.log)[1])
        page.locator("#list li").first.click()
        for text in ("The model wrote", "'amount': '900'", "single_quotes", "number_from_string"):
            expect(page.get_by_role("dialog")).to_contain_text(text, timeout=30_000)


def test_a_large_refund_waits_for_approval(terminals):
    terminals.serve(f"{SERVE} --policy policy.yaml")
    curl = terminals.start(CURL)
    eventually(lambda: "waits for approval" in terminals.log)
    listed = terminals.run("callmend approvals list")
    assert steady(listed) == steady(shown("callmend approvals list"))
    assert curl.poll() is None

    terminals.run(f"callmend approvals approve {listed.split()[0]}")
    response = json.loads(curl.communicate(timeout=60)[0])
    assert response["choices"] == json.loads(shown(CURL))["choices"]
