"""The server in a process of its own, for as long as another program runs."""

import logging
import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

from callmend.core.ports import StoreError
from callmend.policy import PolicyError
from callmend.server.config import Options, SettingsError

_STOP_SECONDS = 10
_LOG_LINES = 10


@dataclass(frozen=True)
class Serving:
    address: str
    dashboard: str


@contextmanager
def in_background(options: Options, workers: int) -> Iterator[Serving]:
    """Raises SettingsError if it cannot start. Its warnings are printed at the end, once the terminal is free."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory(prefix="callmend-") as folder:
        log = Path(folder, "log")
        log.touch()
        process = context.Process(target=_serve, args=(options, workers, theirs, log))
        process.start()
        theirs.close()
        try:
            yield _started(ours)
        finally:
            process.terminate()
            process.join(_STOP_SECONDS)
            process.kill()
            process.join()
            sys.stderr.writelines(log.read_text("utf-8", "replace").splitlines(keepends=True)[-_LOG_LINES:])


def _started(pipe: Connection) -> Serving:
    try:
        answer: Serving | str = pipe.recv()
    except EOFError:
        raise SettingsError("The proxy stopped before it was ready.") from None
    if isinstance(answer, str):
        raise SettingsError(answer)
    return answer


def _serve(options: Options, workers: int, pipe: Connection, log: Path) -> None:
    from callmend.server.start import start
    from callmend.server.supervisor import stop_with_parent

    if sys.platform != "win32":
        os.setsid()  # Ctrl-C is for the other program
    with log.open("a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    logging.disable(logging.INFO)
    threading.Thread(target=stop_with_parent, daemon=True).start()
    try:
        start(options, workers, tell=lambda address, dashboard: pipe.send(Serving(address, dashboard)))
    except (SettingsError, PolicyError, StoreError) as error:
        pipe.send(str(error))
