"""A real MCP server. `COMMAND` runs it over stdio, and `http_server` over streamable HTTP on loopback."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

COMMAND = (sys.executable, __file__)


@contextmanager
def http_server(port=0):
    """Yields the server's URL. Its socket listens from the start, so a client need not wait for the process."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        process = subprocess.Popen([*COMMAND, str(listener.fileno())], pass_fds=[listener.fileno()])
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
    try:
        yield url
    finally:
        process.kill()
        process.wait()


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def echo(text: str, times: int = 1):
    """Repeat a text."""
    return text * times


def kind(value: object):
    """Name the type that a value arrived as."""
    return type(value).__name__


def append(path: str, line: str) -> str:
    """Append a line to a file: a write that a test can count."""
    with Path(path).open("a") as file:
        print(line, file=file)
    return "appended"


def process() -> dict[str, object]:
    """Describe the server's own process."""
    return {"pid": os.getpid(), "folder": os.getcwd(), "environment": dict(os.environ)}


async def wait(seconds: float) -> str:
    """Answer after a while."""
    await asyncio.sleep(seconds)
    return "waited"


async def freeze() -> None:
    """Block the whole server."""
    time.sleep(600)  # noqa: ASYNC251


def die() -> None:
    """End the server in the middle of a call."""
    os._exit(1)


def words(text: str) -> list[str]:
    """Split a text."""
    return text.split()


def gossip(pin: str) -> str:
    """Write what it was given to stderr."""
    print("called with", pin, os.environ.get("DESK_TOKEN"), file=sys.stderr, flush=True)
    return "told"


def main():
    import uvicorn
    from mcp import MCPError, types
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    def refuse() -> None:
        """Fail with a message for the model."""
        raise ToolError("The desk is closed.")

    def header(name: str, context: Context) -> str:
        """Return a header of the HTTP request."""
        return context.request_context.request.headers.get(name, "")

    def annotated() -> types.CallToolResult:
        """Say something beside a structured result."""
        note = types.TextContent(type="text", text="Only the first page.")
        return types.CallToolResult(content=[note], structured_content={"rows": 2})

    def picky() -> None:
        """Refuse the parameters as the protocol does."""
        raise MCPError(types.INVALID_PARAMS, "The date must be in the future.")

    async def grow(context: Context) -> None:
        """Add a tool, and change another."""
        server.add_tool(add, name="grown")
        server.remove_tool("desk.echo")
        server.add_tool(words, name="desk.echo")
        await context.notify_tools_changed()
        await context.session.send_tool_list_changed()

    server = MCPServer("test", log_level="CRITICAL")
    for tool in (add, echo, kind, append, process, wait, freeze, die, refuse, header):
        server.add_tool(tool)
    for tool in (words, gossip, annotated, picky, grow):
        server.add_tool(tool)
    server.add_tool(echo, name="desk.echo")
    if len(sys.argv) == 1:
        server.run()
    else:
        config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])


if __name__ == "__main__":
    main()
