"""A real `callmend serve` on loopback, with a folder and a store of its own."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import httpx2

from tests.support.metrics import total

CALLMEND = str(Path(sys.executable).with_name("callmend"))
ADMIN_TOKEN = "test-admin-token-0123456789abcdef"


def eventually(look, seconds=30):
    """Returns the first true result of `look`."""
    give_up = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < give_up, "it did not happen in time"
        time.sleep(0.02)
    return found


def environment(**more):
    own = {name: value for name, value in os.environ.items() if not name.startswith("CALLMEND_")}
    if "PYTHONPATH" in more and "PYTHONPATH" in own:  # which may be how the code under test is found
        more["PYTHONPATH"] = f"{more['PYTHONPATH']}{os.pathsep}{own['PYTHONPATH']}"
    return own | {"CALLMEND_ADMIN_TOKEN": ADMIN_TOKEN} | more


class Proxy:
    """`policy` and `config` are YAML text. `upstream` may be None only where `config` lists loopback ones."""

    def __init__(self, folder, upstream, *flags, policy=None, config=None, store=None, env=None):
        assert "127.0.0.1" in (upstream or config)
        self.folder, self.store = Path(folder), store or str(Path(folder) / "state.db")
        self.folder.mkdir(parents=True, exist_ok=True)
        self._command = [CALLMEND, "serve", "--store", self.store, *flags, *(["--upstream", upstream] * bool(upstream))]
        for name, text in (("policy", policy), ("config", config)):
            if text is not None:
                (self.folder / f"{name}.yaml").write_text(text, encoding="utf-8")
                self._command += [f"--{name}", f"{name}.yaml"]
        self._env, self._log, self.port = environment(**env or {}), self.folder / "serve.log", 0
        self.start()

    def start(self):
        """Again after `stop` or `kill`, on the same port."""
        with self._log.open("w") as log:
            command = [*self._command, "--port", str(self.port)]
            self.process = subprocess.Popen(command, cwd=self.folder, env=self._env, stdout=log, stderr=log)
        eventually(lambda: self.process.poll() is not None or "listening on" in self.log, 90)
        assert self.process.poll() is None, self.log
        self.port = int(re.search(r"listening on http://\S+:(\d+)", self.log)[1])
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx2.Client(base_url=self.url, timeout=60, trust_env=False)
        self.http.get("/healthz").raise_for_status()

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8", errors="replace")

    def admin(self, path, body=None):
        headers = {"authorization": f"Bearer {ADMIN_TOKEN}"}
        return self.http.request("GET" if body is None else "POST", f"/admin/api/{path}", json=body, headers=headers)

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        return total(self.http.get("/metrics").content, name, **labels)

    def kill(self):
        self.http.close()
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(20)
        finally:
            self.process.kill()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
