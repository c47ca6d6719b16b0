"""What it means that a topic reads the same from two brokers."""

from typing import NamedTuple

from . import wire
from .broker import Broker


class WholeRecord(NamedTuple):
    partition: int
    offset: int
    timestamp_type: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: object


def whole_records(broker: Broker, topic: str, *, uncommitted: bool = False) -> list[WholeRecord]:
    found = [
        WholeRecord(m.partition() or 0, m.offset() or 0, *m.timestamp(), m.key(), m.value(), m.headers())
        for m in broker.messages(topic, uncommitted=uncommitted)
    ]
    # The sort is stable, so each partition stays in the order in which it was read.
    return sorted(found, key=lambda record: record.partition)


def stored_batches(broker: Broker, topic: str) -> dict[int, list[bytes]]:
    """Each partition's batches, markers included, with zeros for the leader epoch."""
    firsts = broker.first_offsets(topic)
    found: dict[int, list[bytes]] = {}
    for partition, end in broker.end_offsets(topic, uncommitted=True).items():
        leader = broker.leader_address(topic, partition)
        found[partition] = []
        offset = firsts[partition]
        while offset < end:
            fetched = list(wire.fetch(leader, topic, partition, offset))
            found[partition] += [batch[:12] + bytes(4) + batch[16:] for batch in fetched]
            offset = wire.describe(fetched[-1]).offsets.stop
    return found


def assert_same_records(source: Broker, copy: Broker, topic: str) -> None:
    """At both isolation levels, from the same first offset to the same end."""
    assert copy.first_offsets(topic) == source.first_offsets(topic)
    for uncommitted in False, True:
        ends = source.end_offsets(topic, uncommitted=uncommitted)
        assert copy.end_offsets(topic, uncommitted=uncommitted) == ends, f"{uncommitted=}"
        records = whole_records(source, topic, uncommitted=uncommitted)
        assert whole_records(copy, topic, uncommitted=uncommitted) == records, f"{uncommitted=}"


def assert_same_batches(source: Broker, copy: Broker, topic: str) -> None:
    """Those that have records or a marker have the same bytes."""

    def filled(batches: list[bytes]) -> dict[range, bytes]:
        return {wire.describe(it).offsets: it for it in batches if wire.describe(it).records}

    copied = stored_batches(copy, topic)
    for partition, batches in stored_batches(source, topic).items():
        assert filled(copied[partition]) == filled(batches), f"partition {partition}"
