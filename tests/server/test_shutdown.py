"""SIGTERM finishes the requests in flight, and a client that leaves cancels its upstream request."""

import http.client
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.application import ROUTES, Application
from tests.support.chat import BAD, REQUEST, ROOM_1, TOOLS
from tests.support.model import Raw
from tests.support.proxy import Proxy, eventually
from tests.support.replies import Says, calls


def is_closed(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_the_requests_in_flight_with_their_re_asks(model, tmp_path, workers):
    gate = threading.Event()
    model.play(
        otherwise=lambda received: calls("book", ROOM_1) if received.results else gate.wait(60) and calls("book", BAD)
    )
    with Proxy(tmp_path, model.url, "--workers", workers) as proxy, ThreadPoolExecutor(len(ROUTES)) as pool:
        try:
            answers = [pool.submit(Application(proxy.url, route, TOOLS).say) for route in ROUTES]
            eventually(lambda: len(model.requests) == len(ROUTES))
            proxy.process.terminate()
            eventually(lambda: is_closed(proxy.port))
        finally:
            gate.set()
        assert [answer.result().calls for answer in answers] == [[("book", {"room": "1"})]] * len(ROUTES)
        assert (proxy.process.wait(30), "Traceback" in proxy.log) == (0, False)


@pytest.mark.parametrize(
    ("path", "stream"), [("/v1/chat/completions", False), ("/v1/chat/completions", True), ("/v1/completions", True)]
)
def test_a_client_that_leaves_cancels_its_upstream_request(proxy, model, path, stream):
    def never_done():
        while not cut_off.wait(0.02):
            yield b": working\n\n" if stream else b" "

    model.play(Raw(never_done(), headers={"content-type": "text/event-stream" if stream else "application/json"}))
    cut_off = model.cut_off
    connection = http.client.HTTPConnection("127.0.0.1", proxy.port)
    connection.request("POST", path, json.dumps(REQUEST | {"stream": stream}), {"content-type": "application/json"})
    eventually(lambda: model.requests)
    connection.close()
    assert cut_off.wait(30)
    assert len(model.requests) == 1


def test_a_client_that_stops_reading_does_not_hold_up_sigterm(model, tmp_path):
    model.play(Says("x" * 16_000_000))
    with Proxy(tmp_path, model.url) as proxy, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", proxy.port))
        body = json.dumps(REQUEST).encode()
        stalled.sendall(b"POST /v1/chat/completions HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
        assert stalled.recv(12) == b"HTTP/1.1 200"
        proxy.process.terminate()
        assert proxy.process.wait(60) == 0
