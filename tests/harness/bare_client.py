"""A Kafka client that does only what it is told: it neither renews a login nor heeds a throttle time."""

import io
import itertools
import ssl
import struct
from collections import deque
from typing import Any, NamedTuple, Self

from kafka.record.memory_records import MemoryRecordsBuilder

from . import wire

PRODUCE = 0
SASL_HANDSHAKE = 17
SASL_AUTHENTICATE = 36
ALTER_CLIENT_QUOTAS = 49
TOPIC_AUTHORIZATION_FAILED = 29


class LoginFailed(Exception):
    pass


class NotAuthorized(Exception):
    pass


class Written(NamedTuple):
    offset: int
    throttle_ms: int


class Fetched(NamedTuple):
    size: int
    throttle_ms: int


class Reply(io.BytesIO):
    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))

    def text(self) -> str:
        return self.read(max(self.take("h")[0], 0)).decode()

    def blob(self) -> bytes:
        return self.read(max(self.take("i")[0], 0))


def _blob(data: bytes) -> bytes:
    return struct.pack(">i", len(data)) + data


def _partition_0(topic: str) -> bytes:
    return struct.pack(">i", 1) + wire.string(topic) + struct.pack(">ii", 1, 0)


def _pass_partition_0(reply: Reply) -> None:
    reply.text()
    (error,) = reply.take("8xh")
    if error == TOPIC_AUTHORIZATION_FAILED:
        raise NotAuthorized
    assert error == 0, f"the partition has error {error}"


class BareClient:
    """One connection. Requests may be sent ahead, and their replies must come in order.

    Once the broker has closed it, reading a reply raises a ConnectionError.
    """

    def __init__(self, address: str, client_id: str = "bare", tls: ssl.SSLContext | None = None) -> None:
        connection = wire.connect(address)
        self._socket = tls.wrap_socket(connection, server_hostname="127.0.0.1") if tls else connection
        self._replies = self._socket.makefile("rb")
        self._client_id = client_id
        self._numbers = itertools.count()
        self._unanswered: deque[int] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._replies.close()
        self._socket.close()

    def send(self, api: int, version: int, body: bytes) -> None:
        self._unanswered.append(number := next(self._numbers))
        header = struct.pack(">hhi", api, version, number) + wire.string(self._client_id)
        self._socket.sendall(_blob(header + body))

    def receive(self) -> Reply:
        if not (size := self._replies.read(4)):
            raise ConnectionResetError("the broker has closed the connection")
        reply = Reply(self._replies.read(int.from_bytes(size)))
        assert reply.take("i") == (self._unanswered.popleft(),), "a reply is out of order"
        return reply

    def ask_for_brokers(self) -> None:
        """The least request that needs a login."""
        self.send(wire.METADATA, 1, bytes(4))
        self.receive()

    def mechanisms(self) -> set[str]:
        """Those on offer. The broker then closes the connection."""
        self.send(SASL_HANDSHAKE, 1, wire.string("UNKNOWN"))
        reply = self.receive()
        return {reply.text() for _ in range(*reply.take("2xi"))}

    def log_in_by_password(self, user: str, password: str) -> int:
        self.send_login("PLAIN", f"\0{user}\0{password}")
        return self.receive_login()

    def log_in(self, token: str, **extensions: str) -> int:
        self.send_token(token, **extensions)
        return self.receive_login()

    def send_token(self, token: str, **extensions: str) -> None:
        fields = "".join(f"{name}={value}\1" for name, value in extensions.items())
        self.send_login("OAUTHBEARER", f"n,,\1auth=Bearer {token}\1{fields}\1")

    def send_login(self, mechanism: str, message: str) -> None:
        self.send(SASL_HANDSHAKE, 1, wire.string(mechanism))
        self.send(SASL_AUTHENTICATE, 1, _blob(message.encode()))

    def receive_login(self) -> int:
        """Gives the session's life in milliseconds, where 0 is for ever."""
        (error,) = self.receive().take("h")
        if error:
            raise LoginFailed(f"the handshake has error {error}")
        return self._receive_verdict()

    def _receive_verdict(self) -> int:
        reply = self.receive()
        (error,), message, challenge, (life_ms,) = (
            reply.take("h"),
            reply.text(),
            reply.blob(),
            reply.take("q"),
        )
        if error:
            raise LoginFailed(message)
        if challenge:
            # Apache Kafka first says what is wrong with a token, and fails the login once that is answered.
            self.send(SASL_AUTHENTICATE, 1, _blob(b"\1"))
            return self._receive_verdict()
        return int(life_ms)

    def write(self, topic: str, value: bytes) -> Written:
        self.send_write(topic, value)
        return self.receive_write()

    def send_write(self, topic: str, value: bytes) -> None:
        batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=1 << 24)
        batch.append(None, None, value)
        batch.close()
        head = struct.pack(">hhi", -1, -1, 30_000)
        self.send(PRODUCE, 7, head + _partition_0(topic) + _blob(bytes(batch.buffer())))

    def receive_write(self) -> Written:
        reply = self.receive()
        assert reply.take("i") == (1,)
        _pass_partition_0(reply)
        return Written(*reply.take("q16xi"))

    def fetch(self, topic: str, offset: int) -> Fetched:
        self.send_fetch(topic, offset)
        return self.receive_fetch()

    def send_fetch(self, topic: str, offset: int, wait_ms: int = 0) -> None:
        limit = 1 << 20
        head = struct.pack(">iiiibii", -1, wait_ms, 1, limit, 0, 0, -1)
        self.send(
            wire.FETCH, 10, head + _partition_0(topic) + struct.pack(">iqqii", -1, offset, -1, limit, 0)
        )

    def receive_fetch(self) -> Fetched:
        reply = self.receive()
        throttle_ms, topics = reply.take("i6xi")
        # Apache Kafka answers a throttled fetch with nothing.
        if not topics:
            return Fetched(0, throttle_ms)
        _pass_partition_0(reply)
        reply.take("24xi")
        return Fetched(len(reply.blob()), throttle_ms)

    def limit_client_id(self, client_id: str, quota: str, rate: int) -> None:
        one = struct.pack(">i", 1)
        entity = one + wire.string("client-id") + wire.string(client_id)
        change = one + wire.string(quota) + struct.pack(">d?", rate, False)
        self.send(ALTER_CLIENT_QUOTAS, 0, one + entity + change + b"\0")
        assert self.receive().take("8xh") == (0,)
