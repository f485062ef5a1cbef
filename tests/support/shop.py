"""Replicas of a proxy that executes tools and holds calls, on one store."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.support import mcp_server
from tests.support.application import Application, tool
from tests.support.proxy import Proxy, eventually
from tests.support.redis import RedisServer
from tests.support.replies import new_id

POLICY = f"""
version: 1
default: allow
steps: 3
mcp:
  files: {{command: {json.dumps(mcp_server.COMMAND)}}}
tools:
  look_up:
    inject: {{user_id: caller.user}}
    execute: {{python: "shop_tools:look_up", read_only: true, show: true}}
    offer: true
  meet: {{execute: {{python: "shop_tools:meet", read_only: true}}, offer: true}}
  misbehave: {{execute: {{python: "shop_tools:misbehave", read_only: true, timeout: 1s}}, offer: true}}
  charge: {{action: allow, execute: {{python: "shop_tools:charge"}}, offer: true}}
  hasty_charge: {{action: allow, execute: {{python: "shop_tools:charge", timeout: 1s}}, offer: true}}
  refund: {{execute: {{python: "shop_tools:refund"}}, offer: true}}
  append: {{action: allow, execute: {{mcp: files}}, offer: true}}
  send_email: {{action: approve}}
  ping: {{limit: 2/hour}}
"""
WITHOUT_MCP = "\n".join(line for line in POLICY.splitlines() if "mcp" not in line and "files" not in line)
CLIENT_TOOLS = [tool("send_email", ["to"], to="string"), tool("ping"), tool("show", text="string")]


def shop_environment(folder):
    return {"SHOP_LEDGER": str(folder / "ledger"), "PYTHONPATH": str(Path(__file__).parent / "importable")}


class Shop(ExitStack):
    def __init__(
        self, folder, model, store="sqlite", replicas=1, policy=WITHOUT_MCP, approvals="{wait: 60s}", limits=""
    ):
        super().__init__()
        self.ledger = folder / "ledger"
        self.ledger.touch()
        self.redis = self.enter_context(RedisServer(folder)) if store == "redis" else None
        settings = {
            "policy": policy,
            "config": f"approvals: {approvals}\nlimits: {{keep_alive: 200ms, {limits}}}",
            "store": self.redis.url if self.redis else str(folder / "state.db"),
            "env": shop_environment(folder),
        }
        self.replicas = [self.enter_context(Proxy(folder / str(n), model.url, **settings)) for n in range(replicas)]
        self.proxy = self.replicas[0]
        if "mcp:" in policy:  # on a busy machine, the start does not wait long enough for it
            eventually(lambda: all("are known" in replica.log for replica in self.replicas))
        self.background = ThreadPoolExecutor(50)
        self.callback(self.background.shutdown, wait=False)

    def app(self, route, replica=0, user=None, **options):
        """For a user who has not been here before, unless one is named."""
        user = user or new_id("user-")
        app = Application(self.replicas[replica].url, route, CLIENT_TOOLS, user=user, **options)
        app.user = user
        return app

    def runs(self, ref):
        return self.ledger.read_text().split().count(ref)

    def counted(self, tool):
        return sum(replica.metric("callmend_tool_calls_total", tool=tool) for replica in self.replicas)

    def queue(self, user):
        return [approval for approval in self.proxy.admin("approvals").json()["data"] if approval["user"] == user]

    def awaited(self, user):
        return eventually(lambda: self.queue(user))[0]

    def decide(self, approval, decision="approve", **more):
        return self.replicas[-1].admin(f"approvals/{approval['id']}", {"decision": decision, **more})

    def entries(self, user):
        """Oldest first."""
        for replica in self.replicas:  # asking makes each one write what it has, so the last answer has it all
            found = replica.admin("calls").json()["data"]
        return sorted((entry for entry in found if entry["user"] == user), key=lambda entry: entry["at"])
