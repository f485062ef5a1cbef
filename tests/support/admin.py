"""A policy with a call that needs approval, a request that waits for one, and a browser for the dashboard."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from tests.support.application import Application, Route, tool
from tests.support.proxy import eventually
from tests.support.replies import calls, new_id

POLICY = """\
version: 1
default: allow
tools:
  "send*": {action: approve}
  wipe: {action: deny}
"""
BOOK = tool("book", ["room"], room="string", nights="integer")
CHAT = Route("chat", stream=False)

# Arguments that a careless display would show as something else.
TRICKY = (
    '{"to": "<img src=x onerror=alert(1)>\\u001b[2J\\u202egpj.exe\\u200b\\u3164\\udb40\\udd00",'
    ' "account": 9007199254740993, "amount": 0.12345678901234567890123}'
)


@contextmanager
def waiting(proxy, model, arguments, name="send", user="ann"):
    """Gives the pending approval, and the future of what the application sees."""
    model.play(calls(name, arguments))
    app = Application(proxy.url, CHAT, [{"name": name, "parameters": {"type": "object"}}], user=user)
    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(app.say, new_id("Question "))
        (approval,) = eventually(lambda: proxy.admin("approvals").json()["data"])
        try:
            yield approval, seen
        finally:
            proxy.admin(f"approvals/{approval['id']}", {"decision": "deny"})


@contextmanager
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


def poll(page):
    """Spares the test the wait for the page's next look."""
    page.clock.fast_forward(5000)
