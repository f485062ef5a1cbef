"""One loopback address in front of a server, as a DNS name or a Kubernetes Service is."""

import socket
import threading
import time
from contextlib import suppress


class Relay:
    """A context manager. New connections go to the port `to`; open ones stay where they are."""

    def __init__(self, to):
        self.to = to
        self.delay = 0  # seconds before each piece of an answer
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.to)) as server:
            asking = threading.Thread(target=self._pump, args=[client, server, False], daemon=True)
            asking.start()
            self._pump(server, client, True)
            asking.join()

    def _pump(self, source, sink, is_answer):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if is_answer and self.delay:
                    time.sleep(self.delay)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
