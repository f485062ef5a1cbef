"""Two replicas on a Redis with a standby, and the ways in which they are disturbed. All of it blocks its thread."""

import json
import re
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import psutil

from tests.support.proxy import CALLMEND, Proxy
from tests.support.redis import RedisServer
from tests.support.relay import Relay

CLUSTER_FAULTS = (
    "Redis restarted",
    "Redis frozen",
    "Redis failed over",
    "check hung",
    "worker killed",
    "replica killed",
    "policy edited well",
    "policy edited badly",
)
CONFIG = """
approvals: {wait: 5s}
limits: {silence: 2s, request: 6s, reply: 4000000, keep_alive: 200ms}
"""
POLICY = """
version: 1
default: allow
check_timeout: 500ms
tools:
  export_data: {check: "till:hang"}
  charge: {action: allow, execute: {python: "till:write"}, offer: true}
  refund: {action: approve, execute: {python: "till:write"}, offer: true}
  delete_account: {action: deny, message: Edition 0}
"""
# If any of these loaded, the forbidden call would be delivered.
BAD_POLICIES = (
    POLICY + "  delete_account: {action: allow}\n",
    POLICY.replace("action: deny", "acton: deny"),
    POLICY.partition("action: deny")[0],
)
_REFUSED = "The edited policy was not loaded"


class Cluster(ExitStack):
    """The first replica has two workers, and replaces one that dies. The second has one, and is started again."""

    def __init__(self, folder, upstream, evidence, shared_store=True):
        super().__init__()
        self._evidence, self._ledger, self._policy = evidence, folder / "ledger", folder / "policy.yaml"
        self._editions, self._logs = 0, []
        self.stopping = threading.Event()
        self._loadable = threading.Lock()  # callmend does not start on a bad policy, so no kill is made during one
        self._ledger.touch()
        self._policy.write_text(POLICY)
        env = {"LEDGER": str(self._ledger), "PYTHONPATH": str(Path(__file__).parent)}
        with ExitStack() as stack:
            self._redis = stack.enter_context(RedisServer(folder / "redis-0"))
            self._standby = stack.enter_context(RedisServer(folder / "redis-1"))
            self._standby.follow(self._redis)
            self._address = stack.enter_context(Relay(self._redis.port))
            self.replicas = []
            for number, workers in enumerate("21"):
                flags = "--policy", self._policy, "--workers", workers
                store = f"redis://127.0.0.1:{self._address.port}/{0 if shared_store else number}"
                replica = Proxy(folder / str(number), upstream, *flags, config=CONFIG, store=store, env=env)
                self.replicas.append(stack.enter_context(replica))
            self.push(stack.pop_all())

    def disturb_redis(self, dice):
        self._next_write()
        self._redis.stop()
        time.sleep(dice.uniform(0, 1))
        self._redis.start()
        self._evidence.happened["Redis restarted"] += 1
        time.sleep(dice.uniform(1, 3))
        self._next_write()
        self._redis.freeze()
        time.sleep(dice.uniform(2, 3))  # callmend gives up after 2
        self._redis.thaw()
        self._evidence.happened["Redis frozen"] += 1
        self._fail_over()

    def disturb_replicas(self, _):
        """Each is killed in the middle of a write."""
        supervised, single = self.replicas
        with self._loadable:
            supervisor = psutil.Process(supervised.process.pid)
            before = set(supervisor.children())
            pid = self._next_write(among={child.pid for child in before})
            psutil.Process(pid).kill()
            self._await("the killed worker was not replaced", lambda: set(supervisor.children()) - before)
            self._evidence.happened["worker killed"] += 1
            self._next_write(among={single.process.pid})
            single.process.kill()
            single.process.wait()
            self._logs.append(single.log)
            single.start()
            self._evidence.happened["replica killed"] += 1
            self._next_write(among={child.pid for child in set(supervisor.children()) - before})

    def disturb_policy(self, dice):
        with self._loadable:
            refusals = [replica.log.count(_REFUSED) for replica in self.replicas]
            self._policy.write_text(dice.choice(BAD_POLICIES))
            for replica, before in zip(self.replicas, refusals, strict=True):
                self._await("a bad edit was not refused", lambda r=replica, n=before: r.log.count(_REFUSED) > n)
            self._evidence.happened["policy edited badly"] += 1
            time.sleep(dice.uniform(0.5, 1.5))
            self._editions += 1
            self._policy.write_text(POLICY.replace("Edition 0", f"Edition {self._editions}"))

    def decide_approvals(self, dice):
        """Through either replica, whichever holds the request."""
        with suppress(httpx2.TransportError):
            for approval in dice.choice(self.replicas).admin("approvals").json().get("data", ()):
                refused = self._evidence.jobs[approval["arguments"]["ref"]].script == "refused write"
                decision = {"decision": "deny" if refused else "approve"}
                dice.choice(self.replicas).admin(f"approvals/{approval['id']}", decision)

    def testify(self):
        """Stops the replicas, and adds the ledger, the record and what the logs show to the evidence."""
        evidence = self._evidence
        for replica in self.replicas:
            replica.stop()
        evidence.ledger = [ref for ref, _ in self._writes()]
        command = [CALLMEND, "log", "--json", "--limit", "1000000000", "--store", self._redis.url]
        lines = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
        evidence.record = [json.loads(line) for line in lines]
        editions = {found for entry in evidence.record for found in re.findall(r"Edition [1-9]\d*", entry["message"])}
        evidence.happened["policy edited well"] = len(editions)
        evidence.happened["check hung"] = sum(entry["reason"] == "check_timeout" for entry in evidence.record)
        for log in (*self._logs, *(replica.log for replica in self.replicas)):
            evidence.mishaps += re.findall(r"(?m)^.*\nTraceback .*\n(?: .*\n)*.*", log)

    def _fail_over(self):
        """The old primary stays up as a replica, with the connections that it has. New ones reach the new primary."""
        self._next_write()
        self._standby.follow(self._redis)  # it may not have caught up since the restart
        self._redis.hand_over_to(self._standby)
        self._redis, self._standby = self._standby, self._redis
        self._address.to = self._redis.port
        self._next_write()
        self._evidence.happened["Redis failed over"] += 1

    def _writes(self):
        return [(ref, int(pid)) for ref, pid in re.findall(r"(\S+) (\d+)\n", self._ledger.read_text())]

    def _next_write(self, among=None):
        """Returns the id of its process, as soon as one has begun."""
        earlier = len(self._writes())

        def begun():
            return [pid for _, pid in self._writes()[earlier:] if among is None or pid in among]

        return self._await("no write began", begun)[0]

    def _await(self, otherwise, look):
        give_up = time.monotonic() + 60
        while not (found := look()):
            if self.stopping.wait(0.02) or time.monotonic() > give_up:
                raise TimeoutError(otherwise)
        return found
