"""A real redis-server on loopback."""

import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import redis

from tests.support.proxy import eventually


class RedisServer:
    """A context manager. Keeps its data in `folder`, with the settings that callmend asks for and then `options`."""

    def __init__(self, folder, *options):
        if not shutil.which("redis-server"):
            pytest.skip("redis-server is not on PATH")
        Path(folder).mkdir(exist_ok=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder)]
        self._command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always", *options]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def client(self):
        return redis.Redis.from_url(self.url)

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while not self._ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{self._command} did not start")
            time.sleep(0.01)

    def stop(self):
        """As a crash would."""
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        """Connections stay open and nothing answers, as when the network is cut."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def follow(self, primary):
        """Becomes its replica, and waits until it has all its data."""
        with self.client() as client, primary.client() as other:
            other.config_set("repl-diskless-sync-delay", 0)
            client.replicaof("127.0.0.1", primary.port)
            eventually(lambda: other.info("replication").get("slave0", {}).get("state") == "online")
            eventually(lambda: client.info("replication")["master_link_status"] == "up")

    def hand_over_to(self, replica):
        """A planned failover, which loses nothing. This server stays up as the other's replica."""
        with self.client() as client:
            client.execute_command("FAILOVER", "TO", "127.0.0.1", replica.port)
            eventually(lambda: client.info("replication")["master_failover_state"] == "no-failover")
            assert client.info("replication")["role"] == "slave"

    def _ready(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False


class SentinelServer(RedisServer):
    """Watches `primary` under the name `main`."""

    def __init__(self, folder, primary, *settings):
        super().__init__(folder)
        lines = [
            f"port {self.port}",
            "bind 127.0.0.1",
            f"sentinel monitor main 127.0.0.1 {primary.port} 1",
            "sentinel down-after-milliseconds main 1000",
            "sentinel failover-timeout main 3000",
            *settings,
        ]
        (folder / "sentinel.conf").write_text("\n".join(lines))
        self._command = ["redis-server", str(folder / "sentinel.conf"), "--sentinel"]
