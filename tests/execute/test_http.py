import asyncio
import gzip
import socket

import pytest
from aiohttp import web

from callmend.core.calls import Caller, Execution


@pytest.fixture
async def post(executor):
    """Runs a call against a handler. `post.seen` has the headers and body of each request that arrived."""

    async def handle(request):
        post.seen.append((request.headers, await request.json()))
        response = post.handler(request)
        return await response if asyncio.iscoroutine(response) else response

    async def post(handler, **settings):
        post.handler = handler
        # By name, since aiohttp keeps no cookies for an address.
        execution = Execution(http=f"http://localhost:{runner.addresses[0][1]}/", **settings)
        return await executor.run("refund", execution, {"order": "订单", "cents": 2**70}, Caller(), "key-1")

    post.seen = []
    runner = web.ServerRunner(web.Server(handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield post
    await runner.cleanup()


def answer(status=200, body=b"", **headers):
    return lambda request: web.Response(status=status, body=body, headers=headers)


async def hang(request):
    await asyncio.sleep(60)


async def hang_up(request):
    request.transport.close()
    await asyncio.sleep(60)


async def cut_off(request):
    response = web.StreamResponse(headers={"Content-Length": "100"})
    await response.prepare(request)
    await response.write(b"12")
    await hang_up(request)


async def endless(request):
    response = web.StreamResponse()
    await response.prepare(request)
    while True:
        await response.write(b"1" * 65536)


async def test_the_request(post, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "Bearer t0ken\n")
    for _ in range(2):
        await post(answer(**{"Set-Cookie": "user=u1"}), headers_env={"Authorization": "DESK_TOKEN"})
    headers, body = post.seen[1]
    assert body == {"order": "订单", "cents": 2**70}
    assert (headers["Authorization"], headers["Idempotency-Key"]) == ("Bearer t0ken", "key-1")
    assert headers["Content-Type"] == "application/json"
    assert "Cookie" not in headers


@pytest.mark.parametrize(
    ("handler", "data"),
    [
        (answer(200, b'{"total": 1.5, "id": 12345678901234567890123}'), {"total": 1.5, "id": 12345678901234567890123}),
        (answer(200, b"\xef\xbb\xbf[1]"), [1]),
        (answer(201, "已退款".encode()), "已退款"),
        (answer(204), None),
    ],
)
async def test_the_answer_is_the_data(post, handler, data):
    assert (await post(handler)).envelope() == {"ok": True, "data": data}


@pytest.mark.parametrize(
    ("handler", "read", "write"),
    [
        (answer(404, b"Traceback: /srv/app.py"), "tool_error", "tool_error"),
        (answer(500, b'{"ok": false, "error": "Traceback: /srv/app.py"}'), "failed", "failed"),
        (answer(504), "failed", "unknown"),
        (answer(307, Location="/elsewhere"), "failed", "failed"),
        (hang, "timeout", "unknown"),
        (hang_up, "failed", "unknown"),
        (cut_off, "failed", "unknown"),
        (endless, "too_large", ""),
        (answer(200, gzip.compress(b"1" * 10_000_000), **{"Content-Encoding": "gzip"}), "too_large", ""),
        (answer(200, b"[NaN]"), "bad_result", ""),
    ],
)
async def test_faults_are_clean_and_nothing_is_sent_twice(post, handler, read, write):
    results = [await post(handler, read_only=flag, timeout=0.5 if handler is hang else 30) for flag in (True, False)]
    assert [result.code for result in results] == [read, write]
    assert "Traceback" not in str(results)
    assert "localhost" not in str(results)
    assert len(post.seen) == 2


@pytest.mark.parametrize("status", [200, 409])
@pytest.mark.parametrize("error", [b'"Already refunded."', b'{"message": "Already refunded."}'])
async def test_an_endpoint_can_address_the_model(post, status, error):
    result = await post(answer(status, b'{"ok": false, "error": %s}' % error))
    assert (result.code, result.message) == ("tool_error", "Already refunded.")


@pytest.mark.parametrize("value", ["", "t0ken\r\nX-Other: 1"])
async def test_a_bad_secret_sends_nothing(post, monkeypatch, caplog, value):
    monkeypatch.setenv("DESK_TOKEN", value)
    assert (await post(answer(), headers_env={"Authorization": "DESK_TOKEN"})).code == "unavailable"
    assert "$DESK_TOKEN" in caplog.text
    assert "t0ken" not in caplog.text
    assert not post.seen


async def test_a_write_that_never_left_is_not_in_doubt(executor):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        execution = Execution(http=f"http://127.0.0.1:{closed.getsockname()[1]}/")
        assert (await executor.run("refund", execution, {}, Caller(), "key")).code == "unavailable"
