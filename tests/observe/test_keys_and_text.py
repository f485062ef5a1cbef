"""No key appears in a log, metric, page or error, and text from models and users stays text."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from callmend.cli.main import app
from callmend.jsontext import loads
from tests.support.admin import BOOK, CHAT, POLICY, TRICKY
from tests.support.application import Application, request_for
from tests.support.metrics import samples
from tests.support.model import Raw, error, streamed
from tests.support.proxy import ADMIN_TOKEN, Proxy, eventually
from tests.support.replies import Says, calls

KEYS = {name: f"sk-{name.lower()}-7f3a9c1e5b" for name in ("PROVIDER", "CALLER", "QUERY", "HOOK", "STRANGER")}
CONFIG = """\
upstreams: [{url: "%s?key=%s", key_env: PROVIDER}]
callers: [{name: bot, key_env: CALLER}]
approvals: {wait: 0, webhook_env: HOOK}
"""
TOOLS = [BOOK, {"name": "send", "parameters": {"type": "object"}}]
HOSTILE = 'x\r\nx-forged: 1\n2031-01-01 ERROR forged\x1b[2J\x9b\u202e"} 1\n[bold]<b>'


@pytest.fixture(scope="module")
def keyed(model_server, tmp_path_factory):
    config = CONFIG % (model_server.url, KEYS["QUERY"])
    env = KEYS | {"HOOK": f"{model_server.url}/hooks/{KEYS['HOOK']}"}
    with Proxy(tmp_path_factory.mktemp("keyed"), None, policy=POLICY, config=config, env=env) as running:
        yield running


def post(proxy, route, key, name="scripted"):
    body = request_for(route.api, [{"role": "user", "content": "Go."}], TOOLS) | {"stream": route.stream, "model": name}
    return proxy.http.post(route.path, json=body, headers={"authorization": f"Bearer {key}"})


def command(proxy, *words):
    result = CliRunner().invoke(app, [*words, "--store", proxy.store])
    assert result.exit_code == 0, result.output
    return result.output


def everything_shown(proxy):
    shown = {path: proxy.admin(path).text for path in ("calls", "totals", "approvals")}
    shown |= {path: proxy.http.get(path).text for path in ("/metrics", "/readyz", "/admin")}
    shown |= {words: command(proxy, *words.split()) for words in ("log --json", "stats", "approvals list")}
    files = Path(proxy.store).parent.glob(f"{Path(proxy.store).name}*")
    return shown | {"log": proxy.log} | {file.name: file.read_bytes().decode("latin-1") for file in files}


def leaks(shown):
    return [(place, key) for place, text in shown.items() for key in (*KEYS.values(), ADMIN_TOKEN) if key in text]


def quoting(received):
    """As servers do that refuse a key, or that show the request on an error page."""
    return f"Bad key {received.headers.get('authorization') or received.headers['x-api-key']} at {received.path}"


FAULTS = {
    "refused": lambda received: error(401, quoting(received)),
    "page": lambda received: Raw(f"<html>{quoting(received)}".encode(), headers={"content-type": "text/html"}),
    "error page": lambda received: Raw(f"<html>{quoting(received)}".encode(), 502, {"content-type": "text/html"}),
    "in pieces": lambda received: Raw([bytes([byte]) for byte in quoting(received).encode()], 401),
    "error as success": lambda received: error(200, quoting(received)),
    "error event": lambda received: streamed([{"type": "error", "error": {"message": quoting(received)}}]),
    "redirect": lambda received: Raw(b"", 307, {"location": received.path}),
    "cut": lambda received: streamed([None]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_no_key_is_in_an_error_or_its_log_line(keyed, model, route, fault):
    model.play(otherwise=FAULTS[fault])
    start, answer = len(keyed.log), post(keyed, route, KEYS["CALLER"])
    assert KEYS["PROVIDER"] in quoting(model.requests[0])
    assert leaks({"body": answer.text, "headers": str(answer.headers.raw), "log": keyed.log[start:]}) == []


def test_no_key_is_shown_or_stored(keyed, model):
    replies = [calls("book", {"room": "a", "nights": "2"}), calls("book", {}), calls("send", {"to": "bo"})]
    model.play(*replies, otherwise=lambda received: Says("Wait.") if received.api else error(500, received.path))
    answers = [post(keyed, CHAT, KEYS[name]) for name in ("CALLER", "CALLER", "STRANGER")]
    assert [answer.status_code for answer in answers] == [200, 200, 401]
    eventually(lambda: "The webhook did not take" in keyed.log)
    shown = everything_shown(keyed) | {f"answer {n}": answer.text for n, answer in enumerate(answers)}
    assert all("book" in shown[place] for place in ("calls", "totals", "/metrics", "log", "stats"))
    assert leaks(shown) == []


def test_a_key_that_is_only_forwarded_is_not_shown_or_stored(proxy, model):
    model.play(calls("book", {"room": "a", "nights": "2"}), FAULTS["refused"], FAULTS["page"])
    assert [post(proxy, CHAT, KEYS["STRANGER"]).status_code for _ in range(3)] == [200, 401, 502]
    assert leaks(everything_shown(proxy)) == []


def test_hostile_text_forges_no_header_log_line_metric_or_escape(keyed, model, route):
    start = len(keyed.log)
    model.play(otherwise=Says(calls=[("book", {HOSTILE: HOSTILE})]))
    answer = post(keyed, route, KEYS["CALLER"], name=HOSTILE)
    assert "forged" in answer.text
    assert "forged" not in str(answer.headers.raw)
    (entry, *_) = keyed.admin("calls").json()["data"]
    assert (entry["model"], json.loads(entry["raw"])[HOSTILE]) == (HOSTILE, HOSTILE)
    lines = keyed.log[start:].split("\n")[:-1]
    assert [line.split()[3] for line in lines if line.isprintable()] == ["reasked", "reasked", "rejected"]
    for words in ("log", "log --json", "stats"):
        shown = command(keyed, *words.split())
        assert "forged" in shown
        assert all(line.isprintable() and not line.startswith(("x-forged", "2031")) for line in shown.split("\n"))
    exported = samples(keyed.http.get("/metrics").content)
    assert all(sample.name.startswith("callmend_") for sample in exported)
    assert any("forged" in sample.labels.get("model", "") for sample in exported)
    assert all(label.isprintable() for sample in exported for label in sample.labels.values())


def test_a_webhook_has_the_exact_arguments_as_text(keyed, model):
    model.play(calls("send", TRICKY), otherwise=lambda received: Says("Wait.") if received.api else Raw(b"ok"))
    Application(keyed.url, CHAT, TOOLS, key=KEYS["CALLER"], user="<!channel>").say()
    (hook,) = eventually(lambda: [request.json for request in model.requests if "/hooks/" in request.path])
    who, arguments, _ = blocks = [block["text"] for block in hook["blocks"]]
    assert {block["type"] for block in blocks} == {"plain_text"}
    assert "<!channel>" in who["text"]
    assert loads(arguments["text"].encode()) == loads(TRICKY.encode())
    assert hook["text"].isascii()
    assert not {"<", ">", "\x1b"} & set(hook["text"])
