"""A TCP proxy on loopback that a test can cut, stall and mend."""

import contextlib
import socket
import threading
from typing import Self

from .process import free_port


class Link:
    """Passes the connections that it gets on `port` to the port `target`."""

    def __init__(self, target: int) -> None:
        self.port = free_port()
        self._target = target
        self._sockets: list[socket.socket] = []
        self._is_stalled = False

    def __enter__(self) -> Self:
        self._listen()
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()

    def cut(self) -> None:
        """Ends its connections, and refuses new ones."""
        # Only a shutdown wakes the thread that is waiting on a socket.
        _shut_down(self._listener)
        self._acceptor.join()
        self._listener.close()
        while self._sockets:
            _shut_down(self._sockets.pop())

    def stall(self) -> None:
        """Drops all that is sent from now on, so that requests get no answer."""
        self._is_stalled = True

    def mend(self) -> None:
        self.cut()
        self._is_stalled = False
        self._listen()

    def _listen(self) -> None:
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self) -> None:
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            server = socket.create_connection(("127.0.0.1", self._target))
            self._sockets += [client, server]
            threading.Thread(target=self._carry, args=[client, server], daemon=True).start()

    def _carry(self, client: socket.socket, server: socket.socket) -> None:
        with client, server:
            answering = threading.Thread(target=self._copy, args=[server, client], daemon=True)
            answering.start()
            self._copy(client, server)
            answering.join()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        try:
            while data := source.recv(1 << 16):
                if not self._is_stalled:
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
        except OSError:
            _shut_down(sink)


def _shut_down(connection: socket.socket) -> None:
    # It may have ended already.
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
