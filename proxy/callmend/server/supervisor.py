"""Several workers on one socket. One that dies is replaced."""

import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from callmend.server.config import Options
from callmend.server.reloading import load
from callmend.server.worker import configure_logging, work

log = logging.getLogger("callmend")

_RESTART_SECONDS = 1.0


def supervise(options: Options, listener: socket.socket, count: int) -> None:
    """Returns when SIGTERM or SIGINT has stopped every worker."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())

    def start() -> BaseProcess:
        worker = multiprocessing.get_context("spawn").Process(target=_work, args=(options, listener))
        worker.start()
        return worker

    with tempfile.TemporaryDirectory(prefix="callmend-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        workers = [start() for _ in range(count)]
        while not stopping.is_set():
            if wait([worker.sentinel for worker in workers], 0.2) and not stopping.wait(_RESTART_SECONDS):
                log.error("A worker has died, and is being replaced.")
                workers = [worker if worker.is_alive() else start() for worker in workers]
        listener.close()
        for worker in workers:
            worker.terminate()
        for worker in workers:
            worker.join()


def _work(options: Options, listener: socket.socket) -> None:
    configure_logging()
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    config = options.load()
    work(options, config, load(options, config), listener)


def _stop_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
