"""Measures the resident memory that 5,000 idle Kafka connections add to a tierlog.

Each has first sent a Metadata request of 64 KiB.
"""

import argparse
import socket
import struct
import tempfile
from pathlib import Path

import programs
from harness import wire
from harness.tierlog import SecureTierlog, Tierlog

CONNECTIONS = 5000
SASL_HANDSHAKE = 17
SASL_AUTHENTICATE = 36
# Metadata for 320 absent topics: 64 KiB each way, so that a buffer that is kept afterwards counts.
LARGE_REQUEST = struct.pack(">i", 320) + b"".join(b"\0\310%0200d" % n for n in range(320)) + b"\0"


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
        before = broker.process.resident_mib()
        connections = [greet(broker) for _ in range(CONNECTIONS)]
        after = broker.process.resident_mib()
        for connection in connections:
            with connection:
                wire.call(connection, wire.API_VERSIONS, 0)  # None was dropped to save memory.
    print(f"{label}: {CONNECTIONS} connections add {after - before:.0f} MiB ({before:.0f} to {after:.0f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    programs.add_binary_option(parser)
    binaries = programs.binaries(parser.parse_args().binary)
    programs.raise_open_files_limit()
    for binary in programs.in_turn(binaries):
        with tempfile.TemporaryDirectory() as plain, tempfile.TemporaryDirectory() as secure:
            measure("plain", Tierlog(Path(plain), binary=binary))
            measure("TLS and a login", SecureTierlog(Path(secure), binary=binary))


if __name__ == "__main__":
    main()
