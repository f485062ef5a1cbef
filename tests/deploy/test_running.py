"""Redis and callmend, each with the command, variables and files of its container, moved to loopback."""

import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx2
import pytest
import redis

from callmend.store.redis_link import SETTINGS
from tests.deploy import containers
from tests.deploy.containers import PODS, SECRETS
from tests.support.application import ROUTES, Application, tool
from tests.support.proxy import eventually
from tests.support.replies import calls

TOOLS = [tool("count", ["to"], to="integer")]


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


class Deployment(ExitStack):
    def __init__(self, folder, describe):
        super().__init__()
        self._folder, self._describe, self.redis_port, self.port = folder, describe, _free_port(), _free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, name, flags=(), check_flags=(), **more):
        """Returns once the container's own check passes."""
        container, moved = self._describe(name), {"@redis:6379": f"@127.0.0.1:{self.redis_port}"}
        for inside, file in container.files.items():
            moved[inside] = str(self._folder / file.name)
            Path(moved[inside]).write_text(file.read_text().replace("dir /data", f"dir {self._folder}"))

        def here(text):
            for old, new in moved.items():
                text = text.replace(old, new)
            return text

        env = {key: here(value) for key, value in container.env.items()} | more
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        check = [container.check[0], *check_flags, *container.check[1:]]

        def is_well():
            return subprocess.run(check, env=env, capture_output=True).returncode == 0

        assert not is_well()
        process = subprocess.Popen([*map(here, container.command), *flags], env=env, cwd=self._folder)
        self.callback(process.wait)
        self.callback(process.kill)
        eventually(lambda: process.poll() is not None or is_well(), 90)
        assert process.poll() is None
        return process

    def probes(self):
        (container,) = PODS["callmend"]["spec"]["containers"]
        found = [container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
        return {self.get(path).status_code for path in found}

    def get(self, path, **options):
        return httpx2.get(self.url + path, trust_env=False, timeout=60, **options)

    def refuses_connections(self):
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
            return False
        return True


@pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not on PATH")
@pytest.mark.parametrize("describe", [containers.compose, containers.kubernetes])
def test_it_serves_outlives_redis_and_drains(describe, model, tmp_path):
    with Deployment(tmp_path, describe) as deployed:
        address = deployed.redis_port
        store = deployed.start("redis", ["--bind", "127.0.0.1", "--port", address], ["-p", address])
        with redis.Redis("127.0.0.1", address, password=SECRETS["REDIS_PASSWORD"]) as client:
            assert client.config_get(*SETTINGS) == {name: value for name, (value, _) in SETTINGS.items()}
        assert subprocess.run(["redis-cli", "-p", address, "ping"], capture_output=True).stdout.startswith(b"NOAUTH")

        settings = {"CALLMEND_HOST": "127.0.0.1", "CALLMEND_PORT": deployed.port, "CALLMEND_UPSTREAM": model.url}
        callmend = deployed.start("callmend", **settings)
        assert (deployed.probes(), deployed.get("/readyz").json()["store"]) == ({200}, "ok")
        model.play(otherwise=calls("count", {"to": "3"}))
        assert Application(deployed.url, ROUTES[0], TOOLS).say().calls == [("count", {"to": 3})]
        token = {"authorization": f"Bearer {SECRETS['CALLMEND_ADMIN_TOKEN']}"}
        assert eventually(lambda: deployed.get("/admin/api/calls", headers=token).json()["data"])[0]["tool"] == "count"

        store.kill()
        store.wait()
        assert deployed.probes() == {200}  # or one outage would take every replica out

        go_on = threading.Event()
        model.play(lambda _: go_on.wait(60) and calls("count", {"to": "4"}))
        with ThreadPoolExecutor() as background:
            in_flight = background.submit(Application(deployed.url, ROUTES[1], TOOLS).say)
            eventually(lambda: model.requests)
            callmend.terminate()
            eventually(deployed.refuses_connections)
            go_on.set()
            assert in_flight.result().calls == [("count", {"to": 4})]
        assert callmend.wait(60) == 0
