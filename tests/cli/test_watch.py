"""`callmend approvals watch`, on a real terminal."""

import os
import pty
import select
import subprocess
import termios

import pytest

from tests.support.admin import POLICY, waiting
from tests.support.proxy import CALLMEND, Proxy, environment, eventually


class Terminal:
    def __init__(self, store):
        self.ours, self.theirs = pty.openpty()
        command = [CALLMEND, "approvals", "watch", "--store", store, "--approver", "cy"]
        self.process = subprocess.Popen(command, stdin=self.theirs, stdout=self.theirs, env=environment())
        self._unread = b""
        self.until("Press q")

    def until(self, text):
        """What is shown up to `text`."""

        def has_come():
            if select.select([self.ours], [], [], 0)[0]:
                self._unread += os.read(self.ours, 65536)
            return text.encode() in self._unread

        eventually(has_come, 90)
        shown, _, self._unread = self._unread.partition(text.encode())
        return shown.decode()

    def press(self, keys):
        os.write(self.ours, keys.encode())


@pytest.fixture(scope="module")
def guarded(model_server, tmp_path_factory):
    with Proxy(tmp_path_factory.mktemp("guarded"), model_server.url, policy=POLICY) as running:
        yield running


@pytest.fixture
def terminal(guarded):
    terminal = Terminal(guarded.store)
    yield terminal
    terminal.process.kill()
    terminal.process.wait()
    os.close(terminal.ours)
    os.close(terminal.theirs)


def test_a_call_is_shown_line_by_line_and_one_key_approves_it(guarded, model, terminal):
    arguments = {"command": "git add .\ngit push\x1b[2J", "retries": 2}
    with waiting(guarded, model, arguments) as (_, seen):
        shown = terminal.until("[q] quit")
        terminal.press("y")
        assert seen.result().calls == [("send", arguments)]
    assert "│ git add .\r\n    │ git push\\x1b[2J\r\n" in shown
    assert "This call needs approval." in shown
    assert guarded.admin("calls").json()["data"][0]["approver"] == "cy"
    terminal.until("Approved.")
    terminal.press("q")
    assert terminal.process.wait() == 0
    assert termios.tcgetattr(terminal.theirs)[3] & termios.ECHO


def test_a_key_that_came_before_the_call_does_not_answer_it(guarded, model, terminal):
    terminal.press("y")
    with waiting(guarded, model, {"to": "all"}) as (_, seen):
        terminal.until("[q] quit")
        terminal.press("r")
        terminal.until("Reason")
        terminal.press("Ask Bo first\n")
        assert not seen.result().calls
    assert "Ask Bo first" in model.requests[-1].results[0]["error"]["message"]


def test_a_call_that_is_answered_elsewhere_goes(guarded, model, terminal):
    with waiting(guarded, model, {"to": "di"}):
        terminal.until("[q] quit")
    assert "expired" in terminal.until("answered elsewhere")
