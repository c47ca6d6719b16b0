"""Every client that has transactions commits, aborts, is fenced, and reads what the others committed."""

import contextlib
from typing import NamedTuple

import pytest

from harness.broker import unique
from harness.clients import (
    MAIN_CLIENTS,
    READ_COMMITTED,
    TRANSACTIONAL_CLIENTS,
    Consumer,
    Driver,
    TransactionalProducer,
    as_lines,
    samples,
)
from harness.delivery import assert_exactly_once
from harness.groups import assert_protocol
from harness.tierlog import TierlogCommands

pytestmark = pytest.mark.xdist_group("transactions")

FENCED = {
    "java": "ProducerFencedException",
    "confluent-kafka": "fenced by a newer instance",
    "franz-go": "PRODUCER_FENCED",
    "sarama": "newer producer with the same transactionalId",
    "kafkajs": "old epoch",
    "aiokafka": "ProducerFenced",
}


class History(NamedTuple):
    topic: str
    committed: list[str]
    aborted: list[str]


@pytest.fixture(scope="module")
def broker(shared_broker):
    return shared_broker


@pytest.fixture(scope="module")
def history(broker):
    """All write one topic at once. On tierlog their transactions nest: the first to begin is the last to end.

    Apache Kafka lists aborts in the order of their ends, and KafkaJS then shows nested ones' records.
    """
    history = History(broker.create_topic(partitions=3), [], [])
    with contextlib.ExitStack() as stack:
        producers = {
            client: stack.enter_context(TransactionalProducer(client, broker, history.topic, unique(client)))
            for client in TRANSACTIONAL_CLIENTS
        }
        for turn in range(4):
            endings = []
            for place, (client, producer) in enumerate(producers.items()):
                lines = samples(f"{client}.{turn}", 6)
                producer.write(lines)
                # Each aborts twice, and in each turn some commit while others abort.
                commits = (turn + place) % 4 < 2
                (history.committed if commits else history.aborted).extend(lines)
                endings.append((producer, "commit" if commits else "abort"))
            for producer, ending in reversed(endings) if isinstance(broker, TierlogCommands) else endings:
                producer.end(ending)
        for producer in producers.values():
            producer.finish()
    # A reader that has these has passed every transaction.
    last = samples("last", 3)
    broker.write(history.topic, last)
    history.committed.extend(last)
    broker.await_markers(history.topic)
    return history


def assert_all_read_what_was_committed(broker, history):
    with contextlib.ExitStack() as stack:
        consumers = {
            client: stack.enter_context(
                Consumer(client, broker, history.topic, unique(client), READ_COMMITTED)
            )
            for client in TRANSACTIONAL_CLIENTS
        }
        for client, consumer in consumers.items():
            consumer.read(history.committed[-3:])
            assert_exactly_once(as_lines(consumer.records()), history.committed, in_order=False, by=client)
    everything = as_lines(broker.records(history.topic, uncommitted=True))
    assert_exactly_once(everything, history.committed + history.aborted, in_order=False)


def test_all_read_what_was_committed_and_nothing_that_was_aborted(broker, history):
    assert_all_read_what_was_committed(broker, history)


@pytest.mark.own_tierlog
def test_all_read_the_same_after_a_restore_from_the_bucket(broker, history):
    broker.offload()
    broker.stop()
    broker.start_on_empty_disk()
    assert_all_read_what_was_committed(broker, history)


@pytest.mark.parametrize("client", TRANSACTIONAL_CLIENTS)
def test_a_successor_fences_a_producer_and_aborts_its_transaction(broker, client):
    topic = broker.create_topic(partitions=2)
    transactional_id = unique(client)
    kept = samples("successor", 4)
    with TransactionalProducer(client, broker, topic, transactional_id) as zombie:
        zombie.write(samples("zombie", 4))
        assert broker.has_open_transaction(topic)
        with TransactionalProducer(client, broker, topic, transactional_id) as successor:
            successor.write(kept)
            zombie.send(["commit"])
            assert FENCED[client] in zombie.failure()
            successor.end("commit")
    broker.await_markers(topic)
    assert_exactly_once(as_lines(broker.records(topic)), kept, in_order=False)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_offsets_are_committed_and_aborted_with_their_records(broker, protocol):
    """Each client goes on where the one before it committed, with the record that that one aborted."""
    source = broker.create_topic()
    target = broker.create_topic()
    group = unique("group")
    lines = samples("key", 10)
    broker.write(source, lines)
    settings = {"to": target, "group.id": group, "group.protocol": protocol, "transactional.id": group}
    for runs, client in enumerate(MAIN_CLIENTS, start=1):
        with Driver(client, "copy", broker, source, settings) as copier:
            copier.send(["commit", "commit", "abort"])
            copier.finish()
        broker.await_markers(target)
        assert broker.committed(group, source) == {0: 2 * runs}, client
        assert_protocol(broker, group, protocol)
        assert_exactly_once(as_lines(broker.records(target)), lines[: 2 * runs])
        assert len(broker.records(target, uncommitted=True)) == 3 * runs
