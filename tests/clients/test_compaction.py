"""Every client reads a compacted topic, whole and from offsets that are gone."""

import contextlib
import time
from collections import Counter
from typing import NamedTuple

import confluent_kafka
import pytest

from harness import wire
from harness.broker import EAGER_CLEANING, Record, unique
from harness.clients import CLIENTS, Consumer, as_lines, samples
from harness.process import DEADLINE_SECONDS, Process, java, until
from harness.tierlog import TierlogCommands

pytestmark = [pytest.mark.own_broker, pytest.mark.xdist_group("compaction")]

COMPACT = {"cleanup.policy": "compact"}
CODECS_PARTITION, RUN_PARTITION, TRANSACTIONS_PARTITION = PARTITIONS = range(3)
# Compaction removes this offset from every partition.
REMOVED_OFFSET = 2
COMMITTED_BY_DEFAULT = ("confluent-kafka", "kcat", "kafkajs")


class History(NamedTuple):
    topic: str
    committed: list[Record]
    everything: list[Record]


def send(producer, topic, partition, lines):
    """Sends the lines as one batch. One with no value is a tombstone."""
    errors = []
    for line in lines:
        key, _, value = line.partition(" ")
        producer.produce(
            topic, value or None, key, partition, on_delivery=lambda error, _: errors.append(error)
        )
    producer.flush(DEADLINE_SECONDS)
    assert errors == [None] * len(lines)
    # Apache Kafka rolls a segment only for a batch whose time is over `segment.ms` later.
    time.sleep(0.003)


def batching_producer(broker, topic, settings=None):
    producer = broker.producer({"linger.ms": 10_000} | (settings or {}))
    # Or the first records may go alone, as soon as the topic has been looked up.
    producer.list_topics(topic)
    return producer


def write_in_each_codec(broker, topic, codecs):
    """Each codec's first batch loses its first, its last and every other record."""
    for codec in codecs:
        producer = batching_producer(broker, topic, {"compression.type": codec})
        lines = samples(codec, 21)
        send(producer, topic, CODECS_PARTITION, lines)
        send(producer, topic, CODECS_PARTITION, [f"{line}.new" for line in lines[::2]])


def write_a_long_run(broker, topic):
    """Of 30,000 offsets, in 60 batches and on tierlog in 12 archives, only the first and the last stay."""
    producer = batching_producer(broker, topic)
    send(producer, topic, RUN_PARTITION, ["first kept"])
    for batch in range(60):
        send(producer, topic, RUN_PARTITION, [f"counter {batch}.{number}" for number in range(500)])
        if batch % 5 == 4 and isinstance(broker, TierlogCommands):
            broker.post("offload", {})


def transact(producer, topic, lines, *, commits):
    producer.begin_transaction()
    send(producer, topic, TRANSACTIONS_PARTITION, lines)
    if commits:
        producer.commit_transaction()
    else:
        producer.abort_transaction()


def last_of_each_key(records):
    return sorted({(record.partition, record.key): record for record in records}.values())


def write_history(broker, codecs):
    topic = broker.create_topic(len(PARTITIONS), config=EAGER_CLEANING)
    write_in_each_codec(broker, topic, codecs)
    write_a_long_run(broker, topic)
    producer = batching_producer(broker, topic, {"transactional.id": unique("billing")})
    producer.init_transactions()
    transact(producer, topic, ["a 1", "b 1", "c 1", "d 1"], commits=True)
    transact(producer, topic, ["a aborted", "never aborted"], commits=False)
    # These leave markers with no records before them.
    for number in range(12):
        transact(producer, topic, [f"c 2.{number}"], commits=number % 3 > 0)
    transact(producer, topic, ["b 2", "d 2"], commits=True)
    transact(producer, topic, ["d aborted"], commits=False)
    broker.await_markers(topic)
    broker.write(topic, samples("uncompacted", len(PARTITIONS)))

    compacted = last_of_each_key(broker.records(topic))
    broker.configure(topic, COMPACT)
    broker.compact(topic)
    until(lambda: broker.records(topic, uncommitted=True) == compacted, "the topic is compacted")
    assert REMOVED_OFFSET not in {record.offset for record in compacted}

    # The same producer goes on after that, with records that are too young to be compacted.
    broker.configure(topic, {"min.compaction.lag.ms": "86400000"})
    transact(producer, topic, ["a young-and-aborted"], commits=False)
    transact(producer, topic, ["b young"], commits=True)
    broker.await_markers(topic)
    broker.write(topic, samples("last", len(PARTITIONS)))
    history = History(topic, broker.records(topic), broker.records(topic, uncommitted=True))
    assert set(as_lines(history.committed)) == {*as_lines(compacted), "b young", *samples("last", 3)}
    assert as_lines(list(set(history.everything) - set(history.committed))) == ["a young-and-aborted"]
    return history


@pytest.fixture(scope="module")
def broker(shared_broker):
    return shared_broker


@pytest.fixture(scope="module")
def histories(broker):
    """A topic for each set of codecs that some client has."""
    return {codecs: write_history(broker, codecs) for codecs in {it.codecs for it in CLIENTS.values()}}


@pytest.fixture(scope="module", params=["hot", pytest.param("restored", marks=pytest.mark.own_tierlog)])
def served(request, broker, histories):
    if request.param == "restored":
        broker.offload()
        broker.stop()
        broker.start_on_empty_disk()
    return histories


def assert_all_read(broker, histories, offset, isolations):
    """A client that `isolations` leaves out has its default."""
    with contextlib.ExitStack() as stack:
        consumers = {}
        for client in CLIENTS:
            topic = histories[CLIENTS[client].codecs].topic
            group = unique(client)
            if offset:
                broker.commit(group, topic, offset)
            settings = {"isolation.level": isolations[client]} if client in isolations else {}
            consumers[client] = stack.enter_context(Consumer(client, broker, topic, group, settings))
        for client, consumer in consumers.items():
            history = histories[CLIENTS[client].codecs]
            default = "read_committed" if client in COMMITTED_BY_DEFAULT else "read_uncommitted"
            is_committed = isolations.get(client, default) == "read_committed"
            due = [
                it
                for it in (history.committed if is_committed else history.everything)
                if it.offset >= offset
            ]
            consumer.read(samples("last", len(PARTITIONS)))
            assert sorted(consumer.records(), key=lambda record: record.partition) == due, client


def test_all_read_it_whole(broker, served):
    assert_all_read(broker, served, 0, {})


def test_all_read_it_from_a_removed_offset_at_their_other_isolation(broker, served):
    others = {it: "read_uncommitted" if it in COMMITTED_BY_DEFAULT else "read_committed" for it in CLIENTS}
    assert_all_read(broker, served, REMOVED_OFFSET, others)


def test_a_batch_that_has_lost_records_keeps_its_codec(broker, histories):
    topic = histories[wire.CODECS].topic
    address = broker.leader_address(topic, CODECS_PARTITION)
    sifted = {}
    offset = 0
    while offset < broker.end_offsets(topic)[CODECS_PARTITION]:
        for batch in wire.batches(address, topic, CODECS_PARTITION, offset):
            if 0 < batch.records < len(batch.offsets):
                sifted[batch.codec] = batch.records
            offset = batch.offsets.stop
    assert sifted == dict.fromkeys(wire.CODECS, 10)


def test_a_record_with_no_key_is_refused_with_its_batch(broker):
    topic = broker.create_topic(config=COMPACT)
    producer = batching_producer(broker, topic)
    errors = []
    for keys in [None], ["innocent", None], [""]:
        for key in keys:
            producer.produce(topic, "value", key, 0, on_delivery=lambda error, _: errors.append(error))
        producer.flush(DEADLINE_SECONDS)
    alone, beside, culprit, empty_key = errors
    assert {alone.code(), culprit.code()} == {confluent_kafka.KafkaError.INVALID_RECORD}
    assert beside
    assert not empty_key
    assert broker.records(topic) == [Record(0, 0, "", "value")]


def test_a_tombstone_stays_for_its_grace_and_then_goes(broker):
    patient = broker.create_topic(config=COMPACT | EAGER_CLEANING)
    hasty = broker.create_topic(config=COMPACT | EAGER_CLEANING | {"delete.retention.ms": "0"})
    producer = batching_producer(broker, patient)
    for topic in patient, hasty:
        send(producer, topic, 0, ["gone 1", "kept 1"])
        send(producer, topic, 0, ["gone"])

    def left_after_more(topic):
        """Apache Kafka goes over a tombstone again only when something is dirty."""
        send(producer, topic, 0, ["filler 1"])
        broker.compact(topic)
        return [(it.key(), it.value()) for it in broker.messages(topic) if it.key() != b"filler"]

    with_tombstone = [(b"kept", b"1"), (b"gone", None)]
    until(lambda: left_after_more(patient) == with_tombstone, "the value has gone")
    until(lambda: left_after_more(hasty) == with_tombstone[:1], "the tombstone has gone")
    assert left_after_more(patient) == with_tombstone


@pytest.mark.own_tierlog
@pytest.mark.parametrize("value", ["true", "false"])
def test_alter_configs_does_not_change_compaction(broker, value):
    topic = broker.create_topic(config=COMPACT | {"compaction": value, "delete.retention.ms": "5"})
    broker.replace_config(topic, COMPACT)
    until(lambda: broker.topic_config(topic)["delete.retention.ms"] == "86400000", "the others are reset")
    broker.write(topic, ["key old", "key new"])
    broker.compact(topic)
    assert as_lines(broker.records(topic)) == (["key new"] if value == "true" else ["key old", "key new"])


def test_streams_restores_its_store_from_a_compacted_changelog(broker, tmp_path):
    words = broker.create_topic(partitions=2)
    counts = broker.create_topic(partitions=2)
    totals = Counter()
    # Without a cache, each count goes to the changelog.
    settings = ["statestore.cache.max.bytes=0", *(f"topic.{k}={v}" for k, v in EAGER_CLEANING.items())]

    def start(state):
        command = [*java("kafka", "WordCount"), broker.address, words, counts, tmp_path / state, *settings]
        return Process("streams", command, broker.directory)

    def count(streams, lines):
        broker.write(words, [f"line {line}" for line in lines])
        totals.update(" ".join(lines).split())
        streams.until(lambda: len(broker.records(counts)) >= totals.total(), "it has counted them")
        assert {record.key: int(record.value) for record in broker.records(counts)} == totals

    with start("first") as streams:
        count(streams, ["once", *["to be or not"] * 100])
        count(streams, ["to be or not"])
        streams.finish()
    (changelog,) = (it for it in broker.admin().list_topics().topics if it.endswith("-changelog"))
    broker.compact(changelog)
    until(lambda: len(broker.records(changelog)) < 10, "the changelog is compacted")
    with start("empty") as streams:
        count(streams, ["to be or not once"])
