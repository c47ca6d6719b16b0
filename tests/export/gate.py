"""An HTTP proxy that holds one chosen write, so that a test decides what happens before it, and to it."""

import http.client
import re
import threading
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler

from harness.process import DEADLINE_SECONDS
from loopback import LoopbackServer


class Fate(Enum):
    ANSWERED = auto()
    # The server acts on it, and the client's connection ends with no answer.
    REPLY_LOST = auto()
    # The server acts on it, and the client is told 504.
    TIMED_OUT = auto()
    REQUEST_LOST = auto()


class Hold:
    def __init__(self, path: str, skip: int) -> None:
        self.path = path
        self.skip = skip
        self.fate = Fate.ANSWERED
        self.arrived = threading.Event()
        self.released = threading.Event()
        self.settled = threading.Event()

    def release(self, fate: Fate) -> None:
        """Returns once the server has acted, if it is to."""
        self.fate = fate
        self.released.set()
        assert self.settled.wait(DEADLINE_SECONDS)


class Gate(LoopbackServer):
    """Passes requests to the port `target`. While `is_down`, it ends their connections instead."""

    def __init__(self, target: int) -> None:
        super().__init__()
        self.is_down = False
        self.turned_away = 0
        self._target = target
        self._hold: Hold | None = None
        self._lock = threading.Lock()

    def hold(self, path: str = "", skip: int = 0) -> Hold:
        """Holds the next PUT or POST whose path matches, after `skip` of them."""
        self._hold = Hold(path, skip)
        return self._hold

    def _hold_for(self, request: BaseHTTPRequestHandler) -> Hold | None:
        with self._lock:
            hold = self._hold
            if not hold or request.command not in ("PUT", "POST") or not re.search(hold.path, request.path):
                return None
            hold.skip -= 1
            if hold.skip >= 0:
                return None
            self._hold = None
            return hold

    def serve(self, request: BaseHTTPRequestHandler, body: bytes) -> None:
        if self.is_down:
            self.turned_away += 1
            request.close_connection = True
        elif hold := self._hold_for(request):
            hold.arrived.set()
            hold.released.wait()
            try:
                self._pass_on(request, body, hold.fate)
            finally:
                hold.settled.set()
        else:
            self._pass_on(request, body, Fate.ANSWERED)

    def _pass_on(self, request: BaseHTTPRequestHandler, body: bytes, fate: Fate) -> None:
        request.close_connection = fate != Fate.ANSWERED
        if fate == Fate.REQUEST_LOST:
            return
        server = http.client.HTTPConnection("127.0.0.1", self._target)
        # S3's signature covers the Host header, so that too is passed on.
        server.request(request.command, request.path, body or None, dict(request.headers))
        answer = server.getresponse()
        content = answer.read()
        server.close()
        if fate == Fate.TIMED_OUT:
            request.send_error(504)
        elif fate == Fate.ANSWERED:
            request.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    request.send_header(name, value)
            if answer.getheader("Content-Length") is None:
                request.send_header("Content-Length", str(len(content)))
            request.end_headers()
            request.wfile.write(content)
