"""Runs the tools of an MCP server, over a connection that is made again whenever it is lost."""

import asyncio
import json
import math
import os
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from callmend.core.calls import McpServer, Tool, ToolError
from callmend.core.functions import Unavailable
from callmend.execute.results import Lost, headers_from, log
from callmend.jsontext import Json, JsonObject, dumps

START_SECONDS = 30.0
MAX_EVENT_BYTES = 64 * 1024 * 1024

_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class Server:
    """One server of the policy. It is started when first needed, and its calls share the connection."""

    def __init__(self, settings: McpServer) -> None:
        self.settings = settings
        self._links: list[_Link] = []  # the last is in use; the others are finishing their calls
        self._retired = False

    async def tools(self) -> dict[str, Tool]:
        async with self._client(START_SECONDS) as client, asyncio.timeout(START_SECONDS):
            page = await client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await client.list_tools(cursor=page.next_cursor)
                tools += page.tools
        return {tool.name: Tool(tool.name, tool.input_schema, tool.description or "") for tool in tools}

    async def call(self, name: str, arguments: JsonObject, seconds: float) -> Json:
        arguments = json.loads(dumps(arguments))  # the SDK would write a Decimal as a string
        async with self._client(seconds) as client, asyncio.timeout(seconds):
            try:
                result = await client.call_tool(name, arguments)
            except Exception as error:
                if isinstance(error, MCPError) and error.code in _REFUSALS:
                    raise ToolError(f"The server of {name} does not accept this call.") from error
                raise Lost("no result from the MCP server") from error
        return _content(result)

    async def retire(self) -> None:
        """Stops the server once its calls have ended."""
        self._retired = True
        for link in self._links:
            link.drop()
        await asyncio.gather(*(asyncio.shield(link.holder) for link in self._links))

    async def close(self) -> None:
        for link in self._links:
            link.scope.cancel()
        await self.retire()

    @asynccontextmanager
    async def _client(self, seconds: float) -> AsyncIterator[Client]:
        """A client whose server has just answered. Else one that died while idle would leave a write in doubt."""
        link = self._link()
        fresh = link.client is None
        async with link.use() as client:
            if fresh or await link.answers(client, seconds):
                yield client
                return
        async with self._link().use() as client:
            yield client

    def _link(self) -> "_Link":
        if self._retired:
            raise Unavailable("the MCP server is no longer in the policy")
        if not self._links or self._links[-1].dropped:
            self._links = [*(link for link in self._links if not link.holder.done()), _Link(self.settings)]
        return self._links[-1]


class _Link:
    """One connection. The SDK must open and close it in the same task, so a task of its own holds it."""

    def __init__(self, settings: McpServer) -> None:
        self.client: Client | None = None
        self.dropped = False
        self.scope = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        self._users = 0
        self._settled = asyncio.Event()
        self._error: Exception = TimeoutError(f"no answer within {START_SECONDS:g} seconds")
        self.holder = asyncio.create_task(self._hold(settings))

    @asynccontextmanager
    async def use(self) -> AsyncIterator[Client]:
        self._users += 1
        try:
            await self._settled.wait()
            if self.client is None:
                raise Unavailable("the MCP server could not be started or reached") from self._error
            yield self.client
        finally:
            self._users -= 1
            if self.dropped:
                self.drop()

    async def answers(self, client: Client, seconds: float) -> bool:
        try:
            async with asyncio.timeout(seconds):
                await _probe(client)
        except TimeoutError:
            if self._users == 1:  # it is stuck, and not merely busy with another call
                self.drop()
            raise Unavailable("the MCP server does not answer") from None
        except Exception as error:
            log.warning("an MCP server was lost (%s); connecting again", type(error).__name__)
            self.drop()
            return False
        return True

    def drop(self) -> None:
        """Takes no more calls, and closes after the last one."""
        self.dropped = True
        if not self._users:
            self.scope.cancel()

    async def _hold(self, settings: McpServer) -> None:
        try:
            with self.scope:
                async with AsyncExitStack() as stack:
                    self.client = await _connect(settings, stack)
                    self.scope.deadline = math.inf
                    self._settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            self._error = error
        finally:
            self.dropped = True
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
