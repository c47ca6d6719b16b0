"""Measures the resident memory that 5,000 idle Kafka connections add to a tierlog."""

import re
import resource
import socket
import struct
import tempfile
from pathlib import Path

from harness import wire
from harness.servers import SecureTierlog, Tierlog

CONNECTIONS = 5000
SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36
# Metadata for 320 absent topics: 64 KiB each way, so that a buffer that is kept afterwards counts.
LARGE_REQUEST = struct.pack(">i", 320) + b"".join(b"\0\310%0200d" % n for n in range(320)) + b"\0"


def resident_mib(broker: Tierlog) -> float:
    status = Path(f"/proc/{broker.process.pid}/status").read_text()
    (kib,) = re.findall(r"VmRSS:\s+(\d+)", status)
    return int(kib) / 1024


def greet(broker: Tierlog) -> socket.socket:
    """Opens a connection as a client does: versions, a login if one is needed, metadata."""
    connection = wire.connect(broker.address)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if broker.tls:
        connection = broker.tls.wrap_socket(connection, server_hostname="127.0.0.1")
    wire.call(connection, wire.API_VERSIONS, 0)
    if broker.login:
        secret = f"\0{broker.login['sasl.username']}\0{broker.login['sasl.password']}".encode()
        wire.call(connection, SASL_HANDSHAKE, 1, b"\0\5PLAIN")
        answer = wire.call(connection, SASL_AUTHENTICATE, 0, struct.pack(">i", len(secret)) + secret)
        assert answer.startswith(b"\0\0"), answer
    wire.call(connection, wire.METADATA, 4, LARGE_REQUEST)
    return connection


def measure(label: str, broker: Tierlog) -> None:
    with broker:
        before = resident_mib(broker)
        connections = [greet(broker) for _ in range(CONNECTIONS)]
        after = resident_mib(broker)
        for connection in connections:
            with connection:
                wire.call(connection, wire.API_VERSIONS, 0)  # None was dropped to save memory.
    print(f"{label}: {CONNECTIONS} connections add {after - before:.0f} MiB ({before:.0f} to {after:.0f})")


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as secure:
        measure("plain", Tierlog(Path(plain)))
        measure("TLS and a login", SecureTierlog(Path(secure)))
