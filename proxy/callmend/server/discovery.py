"""Learns the schemas of a policy's MCP tools, and follows their changes. Until one is known, its tool is denied."""

import asyncio
import logging
import time
from collections.abc import Callable

from callmend.core.calls import McpServer, Tool
from callmend.execute import Executor
from callmend.policy import PolicyError
from callmend.policy.policy import Policy

log = logging.getLogger("callmend")

_AGAIN_SECONDS = 5.0


class Discovery:
    """Each server is asked by a task of its own, so that a slow one holds up nothing else."""

    def __init__(self, executor: Executor, learnt: Callable[[], None]) -> None:
        self._executor = executor
        self._learnt = learnt  # is called when `described` would give another policy
        self._policy = Policy()
        self._tools: dict[str, tuple[McpServer, dict[str, Tool]]] = {}
        self._asking: dict[str, asyncio.Task[PolicyError | None]] = {}
        self._next_try: dict[str, float] = {}

    def described(self, policy: Policy) -> Policy:
        """`policy` with what is known of the servers that it names in the same way. Raises PolicyError."""
        known = {
            name: tool
            for server, (settings, tools) in self._tools.items()
            if policy.servers.get(server) == settings
            for name, tool in tools.items()
            if name in policy.executions and policy.executions[name].mcp == server
        }
        if not known:
            return policy
        from callmend.policy.loading.load import with_mcp_tools

        return with_mcp_tools(policy, known)

    def follow(self, policy: Policy) -> None:
        self._policy = policy
        self._executor.adopt(policy.servers)
        self.close()
        for server in policy.servers:
            self._ask(server)

    async def first_answers(self, seconds: float) -> None:
        """Raises PolicyError if a server answers in that time, and its tools do not fit the policy."""
        if self._asking:
            answered, _ = await asyncio.wait(self._asking.values(), timeout=seconds)
            for task in answered:
                if misfit := task.result():
                    raise misfit

    def ask_again(self) -> None:
        """Where a server says that its tools have changed, or lacks one that the policy needs."""
        changed = self._executor.changed_servers
        for server, task in list(self._asking.items()):
            is_due = time.monotonic() > self._next_try.get(server, 0)
            if task.done() and is_due and (server in changed or self._lacks_tools(server)):
                self._ask(server)

    def close(self) -> None:
        for task in self._asking.values():
            task.cancel()
        self._asking = {}

    def _ask(self, server: str) -> None:
        self._asking[server] = asyncio.create_task(self._describe(server))

    async def _describe(self, server: str) -> PolicyError | None:
        policy = self._policy
        tools = await self._executor.describe(server, policy.executions)
        before = self._tools.get(server)
        misfit = None
        if tools is not None:
            self._tools[server] = (policy.servers[server], tools)
            try:
                self.described(policy)
            except PolicyError as error:
                log.error("The policy does not fit the MCP server %s, whose tools are denied:\n%s", server, error)
                del self._tools[server]
                misfit = error
        if tools is None or self._lacks_tools(server):
            self._next_try[server] = time.monotonic() + _AGAIN_SECONDS
        if _contents(self._tools.get(server)) != _contents(before):
            self._learnt()
            log.info("The tools of the MCP server %s are known.", server)
        return misfit

    def _lacks_tools(self, server: str) -> bool:
        _, known = self._tools.get(server, (None, {}))
        return any(each.mcp == server and name not in known for name, each in self._policy.executions.items())


def _contents(known: tuple[McpServer, dict[str, Tool]] | None) -> object:
    return known and (known[0], [(tool.name, tool.schema, tool.description) for tool in known[1].values()])
