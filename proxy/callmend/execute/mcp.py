"""Runs the tools of an MCP server, over a connection that is made again whenever it is lost."""

import asyncio
import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from callmend.calls import McpServer, Tool, ToolError
from callmend.execute.results import Lost, Unavailable, headers_from, log
from callmend.jsontext import Json, JsonObject, dumps

START_SECONDS = 30.0
MAX_EVENT_BYTES = 64 * 1024 * 1024

_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class Server:
    """One server of the policy. It is started when first needed, and its calls share the connection."""

    def __init__(self, settings: McpServer) -> None:
        self.settings = settings
        self._link: _Link | None = None
        self._holders: set[asyncio.Task[None]] = set()
        self._calls = 0
        self._idle = asyncio.Event()
        self._idle.set()

    async def tools(self) -> dict[str, Tool]:
        async with self._client(START_SECONDS) as client, asyncio.timeout(START_SECONDS):
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
        return {tool.name: Tool(tool.name, tool.input_schema, tool.description or "") for tool in tools}

    async def call(self, name: str, arguments: JsonObject, seconds: float) -> Json:
        plain = json.loads(dumps(arguments))  # the SDK would write a Decimal as a string
        async with self._client(seconds) as client, asyncio.timeout(seconds):
            try:
                result = await client.call_tool(name, plain)
            except Exception as error:
                if isinstance(error, MCPError) and error.code in _REFUSALS:
                    raise ToolError(f"The server of {name} does not accept this call.") from error
                raise Lost("no result from the MCP server") from error
        return _content(result)

    async def retire(self) -> None:
        """Stops the server once its calls have ended."""
        await self._idle.wait()
        await self.close()

    async def close(self) -> None:
        if self._link:
            self._link.drop()
        if self._holders:
            await asyncio.wait(self._holders)

    @asynccontextmanager
    async def _client(self, seconds: float) -> AsyncIterator[Client]:
        self._calls += 1
        self._idle.clear()
        try:
            yield await self._ready(seconds)
        finally:
            self._calls -= 1
            if not self._calls:
                self._idle.set()

    async def _ready(self, seconds: float) -> Client:
        """A client whose server has just answered. Else one that died while idle would leave a write in doubt."""
        if (link := self._link) and link.client and not link.dropped.is_set():
            try:
                async with asyncio.timeout(seconds):
                    await _probe(link.client)
                return link.client
            except TimeoutError:
                if self._calls == 1:  # it is stuck, and not merely busy with another call
                    link.drop()
                raise Unavailable("the MCP server does not answer") from None
            except Exception as error:
                log.warning("an MCP server was lost (%s); connecting again", type(error).__name__)
                link.drop()
        if self._link is None or self._link.dropped.is_set():
            self._link = _Link(self.settings)
            self._holders.add(self._link.holder)
            self._link.holder.add_done_callback(self._holders.discard)
        return await self._link.opened()


class _Link:
    """One connection. The SDK must open and close it in the same task, so a task of its own holds it."""

    def __init__(self, settings: McpServer) -> None:
        self.client: Client | None = None
        self.dropped = asyncio.Event()
        self._settled = asyncio.Event()
        self._error: Exception | None = None
        self.holder = asyncio.create_task(self._hold(settings))

    async def opened(self) -> Client:
        await self._settled.wait()
        if self.client is None:
            raise Unavailable("the MCP server could not be started or reached") from self._error
        return self.client

    def drop(self) -> None:
        self.dropped.set()

    async def _hold(self, settings: McpServer) -> None:
        try:
            async with AsyncExitStack() as stack:
                async with asyncio.timeout(START_SECONDS):
                    self.client = await _connect(settings, stack)
                self._settled.set()
                await self.dropped.wait()
        except Exception as error:
            self._error = error
        finally:
            self.dropped.set()
            self._settled.set()


async def _connect(settings: McpServer, stack: AsyncExitStack) -> Client:
    if settings.url:
        # The call's own timeout is the only one.
        http = httpx2.AsyncClient(headers=headers_from(settings.headers_env), timeout=None, trust_env=False)
        transport = streamable_http_client(
            settings.url,
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=MAX_EVENT_BYTES,
            keep_open_on_network_error=True,
        )
    else:
        # The SDK adds PATH, HOME and the like, and nothing else of this process's environment.
        env = {name: os.environ[name] for name in settings.env if name in os.environ}
        command, *args = settings.command
        launch = StdioServerParameters(command=command, args=args, env=env, cwd=settings.folder)
        transport = stdio_client(launch, errlog=sys.__stderr__ or sys.stderr)
    # Checking a result against its schema would report a write that ran as one that failed.
    return await stack.enter_async_context(Client(transport, cache=None, validate_tool_results=False))


async def _probe(client: Client) -> None:
    if client.session.discover_result:  # since 2026 the protocol has no ping
        await client.session.send_discover(client.protocol_version)
        return
    try:
        await client.session.send_ping()
    except MCPError as error:
        if error.code != types.METHOD_NOT_FOUND:
            raise


def _content(result: types.CallToolResult) -> Json:
    text = "\n".join(_text(block) for block in result.content)
    if result.is_error:  # the protocol means this text for the model
        raise ToolError(text)
    return text if result.structured_content is None else result.structured_content


def _text(block: types.ContentBlock) -> str:
    match block:
        case types.TextContent(text=text) | types.EmbeddedResource(resource=types.TextResourceContents(text=text)):
            return text
        case types.ResourceLink(uri=uri):
            return str(uri)
    return f"[{block.type} left out]"
