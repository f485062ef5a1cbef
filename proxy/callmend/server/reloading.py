"""Keeps the policy in force up to date with its files."""

import asyncio
import logging
import time
from collections.abc import Hashable
from dataclasses import dataclass

from callmend.exchange.binding import InForce
from callmend.execute import Executor
from callmend.observe.metrics import Metrics
from callmend.policy import PolicyError
from callmend.policy.policy import Policy
from callmend.server.config import Config, Options, SettingsError

log = logging.getLogger("callmend")

_SECONDS = 0.3
_REDISCOVER_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class Loaded:
    policy: Policy
    fingerprint: Hashable = None


def load(options: Options, config: Config) -> Loaded:
    """Raises PolicyError or SettingsError."""
    if options.policy is None:
        return Loaded(Policy())
    from callmend.policy.loading.load import fingerprint, load_policy

    before = fingerprint(options.policy)
    policy = load_policy(options.policy, shadow=options.shadow)
    if policy.executions:
        options.guard(config, "tools that it executes")
    return Loaded(policy, before)


class Reloader:
    def __init__(self, options: Options, config: Config, loaded: Loaded, executor: Executor, metrics: Metrics) -> None:
        self.current = InForce(loaded.policy)
        self._options, self._config, self._executor, self._metrics = options, config, executor, metrics
        self._loaded = loaded

    async def discover(self) -> None:
        """Learns the schemas of MCP tools. Until it has, they are denied."""
        before = self.current
        tools = await self._executor.discover(before.policy.servers, before.policy.executions)
        if tools and self.current is before:
            from callmend.policy.loading.load import with_mcp_tools

            self.current = InForce(with_mcp_tools(before.policy, tools))

    async def run(self) -> None:
        if (path := self._options.policy) is None:
            return
        from callmend.policy.loading.load import fingerprint

        applied = seen = self._loaded.fingerprint
        discovery, discovered = None, time.monotonic()
        try:
            while True:
                await asyncio.sleep(_SECONDS)
                before, seen = seen, await asyncio.to_thread(fingerprint, path)
                # Only what has stood still since the last look: half a saved file can be a valid, laxer policy.
                edited = seen == before and seen != applied
                if edited:
                    applied, edited = seen, await self._reload()
                due = self._lacks_schemas() and time.monotonic() > discovered + _REDISCOVER_SECONDS
                if edited or (due and (discovery is None or discovery.done())):
                    # Apart, so that a slow server does not hold up the next edit.
                    discovery, discovered = asyncio.create_task(self._rediscover()), time.monotonic()
        finally:
            if discovery:
                discovery.cancel()

    async def _reload(self) -> bool:
        try:
            policy = (await asyncio.to_thread(load, self._options, self._config)).policy
            old = self.current.policy
            known = {
                name: tool
                for name, tool in old.own.items()
                if (server := old.executions[name].mcp) and old.servers[server] == policy.servers.get(server)
            }
            from callmend.policy.loading.load import with_mcp_tools

            self.current = InForce(with_mcp_tools(policy, known) if known else policy)
        except Exception as error:
            expected = isinstance(error, PolicyError | SettingsError)
            log.error(
                "The edited policy was not loaded, and the last good one stays:\n%s", error, exc_info=not expected
            )
            self._metrics.policy_reloaded(False)
            return False
        log.info("The edited policy is in force.")
        self._metrics.policy_reloaded(True)
        return True

    async def _rediscover(self) -> None:
        try:
            await self.discover()
        except PolicyError as error:
            log.error("The policy does not fit its MCP servers, whose tools stay denied:\n%s", error)

    def _lacks_schemas(self) -> bool:
        policy = self.current.policy
        return any(execution.mcp and name not in policy.own for name, execution in policy.executions.items())
