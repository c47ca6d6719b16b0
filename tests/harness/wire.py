"""The few raw requests that show what no client does: how a batch is stored."""

import socket
import struct
import time
from collections.abc import Iterator
from typing import NamedTuple

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
FETCH = 1
METADATA = 3
API_VERSIONS = 18


class Batch(NamedTuple):
    offsets: range
    codec: str
    records: int


def string(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def batch(transaction: tuple[int, int] | None = None) -> bytes:
    """A batch of one empty record. In a transaction, it is the first of that producer id and epoch."""
    attributes, producer = (0x10, (*transaction, 0)) if transaction else (0, (-1, -1, -1))
    now = int(time.time() * 1000)
    record = bytes([12, 0, 0, 0, 1, 0, 0])
    checked = struct.pack(">hiqqqhii", attributes, 0, now, now, *producer, 1) + record
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, _crc32c(checked)) + checked


def _crc32c(data: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc ^ 0xFFFFFFFF


def connect(address: str) -> socket.socket:
    """Connects to a HOST:PORT, or to the first of several."""
    host, port = address.split(",")[0].rsplit(":", 1)
    return socket.create_connection((host, int(port)), timeout=60)


def call(connection: socket.socket, api: int, version: int, body: bytes = b"") -> bytes:
    """Sends a request of a version without tagged fields, and returns the response's body."""
    request = struct.pack(">hhih", api, version, 0, -1) + body
    connection.sendall(struct.pack(">i", len(request)) + request)
    with connection.makefile("rb") as response:
        (size,) = struct.unpack(">i", response.read(4))
        return response.read(size)[4:]


def batches(address: str, topic: str, partition: int, offset: int) -> Iterator[Batch]:
    """The batches that one Fetch finds from an offset on."""
    return map(describe, fetch(address, topic, partition, offset))


def describe(data: bytes) -> Batch:
    base, attributes, last_delta, records = struct.unpack_from(">q13xhi30xi", data)
    return Batch(range(base, base + last_delta + 1), CODECS[attributes & 7], records)


def fetch(address: str, topic: str, partition: int, offset: int) -> Iterator[bytes]:
    """The bytes of each batch that one Fetch (version 10, the first with zstd) finds from an offset on."""
    name = string(topic)
    limit = 1 << 24
    request = struct.pack(">iiiibiii", -1, 0, 0, limit, 0, 0, -1, 1) + name
    request += struct.pack(">iiiqqii", 1, partition, -1, offset, -1, limit, 0)
    with connect(address) as connection:
        response = call(connection, FETCH, 10, request)
    after_name = response[14 + len(name) :]
    error, aborted = struct.unpack_from(">8xh24xi", after_name)
    assert error == 0, f"Fetch failed with error {error}"
    rest = after_name[42 + 16 * max(aborted, 0) :]
    while rest:
        (size,) = struct.unpack_from(">8xi", rest)
        yield rest[: 12 + size]
        rest = rest[12 + size :]
