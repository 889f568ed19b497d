"""A TCP relay on loopback that counts bytes, and can delay them or cut its connections."""

import contextlib
import queue
import socket
import threading
import time
from typing import Self


class Relay:
    def __init__(self, target: str = "", delay: float = 0) -> None:
        """`target` may be set later. `delay` is in seconds, each way."""
        self.target, self.delay = target, delay
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self._sockets: list[socket.socket] = []
        self._counts: list[list[int]] = []  # each has one writer
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def traffic(self) -> int:
        """In both directions."""
        return sum(count[0] for count in self._counts)

    def cut(self) -> None:
        """Ends the connections that it has now."""
        for connection in list(self._sockets):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                host, _, port = self.target.rpartition(":")
                try:
                    far = socket.create_connection((host, int(port)))
                except (OSError, ValueError):
                    near.close()
                    continue
                for source, sink in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    self._sockets.append(source)
                    on_the_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                    threading.Thread(target=self._receive, args=(source, on_the_way), daemon=True).start()
                    threading.Thread(target=self._send, args=(sink, on_the_way), daemon=True).start()

    def _receive(self, source: socket.socket, on_the_way: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        self._counts.append(count := [0])
        with contextlib.suppress(OSError):
            while data := source.recv(2**20):
                count[0] += len(data)
                on_the_way.put((time.monotonic() + self.delay, data))
        on_the_way.put((0, b""))

    @staticmethod
    def _send(sink: socket.socket, on_the_way: queue.SimpleQueue[tuple[float, bytes]]) -> None:
        with contextlib.suppress(OSError):
            for due, data in iter(on_the_way.get, (0, b"")):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for connection in (self._listener, *self._sockets):
            connection.close()
