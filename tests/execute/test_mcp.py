import asyncio
import functools
import sys
from decimal import Decimal
from urllib.parse import urlsplit

import psutil
import pytest
from mcp import Client

from callmend.core.calls import Caller, Execution, McpServer
from tests.support.mcp_server import COMMAND, http_server

READ = Execution(mcp="desk", read_only=True)
WRITE = Execution(mcp="desk")


@pytest.fixture(scope="module")
def url():
    with http_server() as url:
        yield url


@pytest.fixture(params=["auto", "legacy"])
def era(request, monkeypatch):
    """Servers from before 2026 have a handshake and sessions."""
    monkeypatch.setattr("callmend.execute.mcp_link.Client", functools.partial(Client, mode=request.param))


@pytest.fixture
def run(executor):
    return lambda name, execution=READ, **arguments: executor.run(name, execution, arguments, Caller(), "key")


async def discover(executor, servers, executions):
    executor.adopt(servers)
    return servers and await executor.describe("desk", executions)


async def pid(run):
    return (await run("process")).data["pid"]


async def ended(process):
    async with asyncio.timeout(20):
        while psutil.pid_exists(process):  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@pytest.mark.usefixtures("era")
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_tools_are_described_and_run(executor, run, url, transport, caplog):
    server = McpServer(COMMAND) if transport == "stdio" else McpServer(url=url)
    tools = await discover(executor, {"desk": server}, {"add": READ, "ad": READ, "echo": Execution(http=url)})
    assert list(tools) == ["add"]
    assert (tools["add"].description, tools["add"].schema["required"]) == ("Add two numbers.", ["a", "b"])
    assert "has no tool ad;" in caplog.text

    assert (await run("add", a=2**70, b=1)).data == {"result": 2**70 + 1}
    assert (await run("echo", text="订单")).data == "订单"
    assert (await run("kind", value=Decimal("0.100000000000000000001"))).data == "float"
    refused = await run("refuse", WRITE)
    assert refused.code == "tool_error"
    assert "The desk is closed." in refused.message

    assert (await run("echo", text="x", times=2_000_000)).code == "too_large"
    assert "succeeded" in (await run("echo", WRITE, text="x", times=2_000_000)).data["note"]
    assert (await run("wait", Execution(mcp="desk", read_only=True, timeout=0.5), seconds=60)).code == "timeout"
    assert (await run("wait", Execution(mcp="desk", timeout=0.5), seconds=60)).code == "unknown"
    sums = await asyncio.gather(*(run("add", a=n, b=n) for n in range(10)))
    assert [result.data["result"] for result in sums] == list(range(0, 20, 2))


async def test_a_stdio_server_gets_only_the_variables_that_it_is_given(executor, run, monkeypatch, tmp_path):
    for name in ("OPENAI_API_KEY", "CALLMEND_ADMIN_TOKEN", "DESK_TOKEN"):
        monkeypatch.setenv(name, f"{name} value")
    await discover(executor, {"desk": McpServer(COMMAND, str(tmp_path), env=("DESK_TOKEN",))}, {})
    process = (await run("process")).data
    assert [value for value in process["environment"].values() if value.endswith(" value")] == ["DESK_TOKEN value"]
    assert process["folder"] == str(tmp_path)
    await executor.close()
    assert not psutil.pid_exists(process["pid"])


async def test_headers_come_from_the_environment(executor, run, url, monkeypatch):
    await discover(executor, {"desk": McpServer(url=url, headers_env={"Authorization": "DESK_TOKEN"})}, {})
    assert (await run("header", WRITE)).code == "unavailable"
    monkeypatch.setenv("DESK_TOKEN", "Bearer t0ken\n")
    result = await executor.run("header", READ, {"name": "authorization"}, Caller(), "key")
    assert result.data == {"result": "Bearer t0ken"}


@pytest.mark.usefixtures("era")
async def test_a_server_that_dies_is_restarted(executor, run, tmp_path):
    await discover(executor, {"desk": McpServer(COMMAND)}, {})
    assert (await run("die", WRITE)).code == "unknown"
    (idle,) = set(await asyncio.gather(*(pid(run) for _ in range(5))))
    psutil.Process(idle).kill()
    assert (await run("append", WRITE, path=str(tmp_path / "log"), line="once")).ok
    assert (tmp_path / "log").read_text() == "once\n"


async def test_a_server_that_is_stuck_is_restarted(executor, run):
    await discover(executor, {"desk": McpServer(COMMAND)}, {})
    first, hasty = await pid(run), Execution(mcp="desk", timeout=0.5)
    assert (await run("freeze", hasty)).code == "unknown"
    assert (await run("add", hasty, a=1, b=1)).code == "unavailable"
    assert await pid(run) != first
    await ended(first)


@pytest.mark.usefixtures("era")
async def test_an_http_server_that_comes_back_is_used_again(executor, run):
    with http_server() as url:
        await discover(executor, {"desk": McpServer(url=url)}, {})
        assert (await run("die", WRITE)).code == "unknown"
    assert (await run("add", WRITE, a=1, b=1)).code == "unavailable"
    for _ in range(2):  # the second time, the connection still holds the session of the first
        with http_server(urlsplit(url).port):
            assert (await run("add", WRITE, a=1, b=1)).ok


async def test_an_edit_keeps_unchanged_servers_and_lets_running_calls_finish(executor, run):
    await discover(executor, {"desk": McpServer(COMMAND)}, {})
    first = await pid(run)
    await discover(executor, {"desk": McpServer(COMMAND)}, {"add": READ})
    assert await pid(run) == first
    running = asyncio.create_task(run("wait", WRITE, seconds=2.5))
    await asyncio.sleep(0)
    await discover(executor, {}, {})
    assert (await run("add", a=1, b=1)).code == "unavailable"
    assert (await running).ok
    await ended(first)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (("no-such-program",), "No such file"),
        ((f"{sys.executable} {COMMAND[1]}",), "No such file"),  # a shell would run this
        ((sys.executable, "-c", "pass"), "Connection closed"),
        ((sys.executable, "-c", "import sys; sys.stdin.read()"), "TimeoutError"),
    ],
)
async def test_a_server_that_cannot_start_is_reported(executor, run, caplog, monkeypatch, command, cause):
    monkeypatch.setattr("callmend.execute.mcp_link.START_SECONDS", 1)
    assert await discover(executor, {"desk": McpServer(command)}, {"add": WRITE}) is None
    assert cause in caplog.text
    assert (await run("add", WRITE, a=1, b=1)).code == "unavailable"


async def test_closing_ends_a_server_that_is_still_starting(executor, run, monkeypatch):
    monkeypatch.setattr("callmend.execute.mcp_link.START_SECONDS", 600)
    await discover(executor, {"desk": McpServer((sys.executable, "-c", "import sys; sys.stdin.read()"))}, {})
    waiting = asyncio.create_task(run("add", WRITE, a=1, b=1))
    await asyncio.sleep(0.1)
    await executor.close()
    assert (await waiting).code == "unavailable"


async def test_a_server_that_is_stuck_is_restarted_under_steady_traffic(executor, run):
    await discover(executor, {"desk": McpServer(COMMAND)}, {})
    first, hasty = await pid(run), Execution(mcp="desk", read_only=True, timeout=1)
    psutil.Process(first).suspend()
    calls = []
    while not any(call.done() and call.result().ok for call in calls):
        calls.append(asyncio.create_task(run("add", hasty, a=1, b=1)))
        await asyncio.sleep(0.3)
        assert len(calls) < 200
    await asyncio.gather(*calls)
    await ended(first)


async def test_text_beside_structured_content_is_kept_unless_it_is_a_copy(executor, run):
    await discover(executor, {"desk": McpServer(COMMAND)}, {})
    assert (await run("annotated")).data == {"rows": 2, "_text": "Only the first page."}
    assert (await run("words", text="a b")).data == {"result": ["a", "b"]}


async def test_the_model_is_told_why_the_server_refuses_its_parameters(executor, run):
    await discover(executor, {"desk": McpServer(COMMAND)}, {})
    refused = await run("picky", WRITE)
    assert (refused.code, "The date must be in the future." in refused.message) == ("tool_error", True)


@pytest.mark.usefixtures("era")
async def test_a_change_of_the_servers_tools_is_noticed(executor, run):
    wanted = {"grown": READ}
    assert await discover(executor, {"desk": McpServer(COMMAND)}, wanted) == {}
    await asyncio.sleep(0.3)
    await executor.describe("desk", wanted)
    assert (await run("grow")).ok
    async with asyncio.timeout(20):
        while not executor.changed_servers:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    assert (list(await executor.describe("desk", wanted)), executor.changed_servers) == (["grown"], set())
