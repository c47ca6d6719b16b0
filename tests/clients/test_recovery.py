"""Clients keep running while the broker under them is killed, emptied or replaced."""

import signal

import pytest

from harness.clients import CLIENTS, IDEMPOTENT, MAIN_CLIENTS, Consumer, Producer, as_lines, samples
from harness.delivery import assert_exactly_once, without_repeats

pytestmark = pytest.mark.own_tierlog

GROUP = "readers"


def commit(broker, topic, consumer):
    consumer.until(lambda: broker.caught_up(GROUP, topic), "it has committed all that it read")


@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_an_idempotent_producer_leaves_each_record_once_through_three_kills(broker, client):
    topic = broker.create_topic()
    lines = samples("key", 20_000)
    rounds = [lines[start : start + 5000] for start in range(0, len(lines), 5000)]
    # Small batches, so that several are in flight at any moment.
    with Producer(client, broker, topic, IDEMPOTENT | {"batch.size": "8192"}) as producer:
        for part in rounds[:3]:
            producer.write(part[:100])
            answered = len(producer.lines)
            producer.send(part[100:])
            producer.until(lambda answered=answered: len(producer.lines) > answered, "it is under way")
            broker.crash_and_restart(topic)
        producer.send(rounds[3])
        producer.finish()
    assert_exactly_once(as_lines(broker.records(topic)), lines)
    assert sorted(producer.acked()) == [(0, offset) for offset in range(len(lines))]


@pytest.mark.parametrize("client", [client for client in CLIENTS if client != "kcat"])
def test_clients_carry_on_through_eviction_and_restore(broker, client):
    """kcat is left out because it holds back input that it has read until more comes."""
    topic = broker.create_topic(partitions=2)
    local, evicted, restored = (samples(stage, 50) for stage in ("local", "evicted", "restored"))
    with Producer(client, broker, topic) as producer, Consumer(client, broker, topic, GROUP) as consumer:
        producer.write(local)
        consumer.read(local)

        consumer.signal(signal.SIGSTOP)
        producer.write(evicted)
        broker.offload("--evict")
        consumer.signal(signal.SIGCONT)
        consumer.read(evicted)
        commit(broker, topic, consumer)
        assert sorted(consumer.records()) == broker.records(topic)

        broker.stop()
        broker.start_on_empty_disk()
        producer.write(restored)
        consumer.read(restored)
        commit(broker, topic, consumer)
        producer.finish()
        consumer.finish()
    assert_exactly_once(as_lines(broker.records(topic)), local + evicted + restored, in_order=False)
    # What it read between the restore and rejoining its group, uncommitted, may come twice.
    committed_earlier = [line for line in as_lines(consumer.records()) if line not in restored]
    assert_exactly_once(committed_earlier, local + evicted, in_order=False)


@pytest.mark.parametrize("client", MAIN_CLIENTS)
@pytest.mark.parametrize("log_then", ["shorter", "longer"])
def test_clients_carry_on_after_a_lost_tail(lossy_broker, client, log_then):
    """The consumer comes back to a log that ends before its position, or has grown past it again."""
    broker = lossy_broker
    topic = broker.create_topic()
    kept = samples("kept", 50)
    lost = samples("lost", 50)
    later = samples("later", 20 if log_then == "shorter" else 80)
    with (
        Producer(client, broker, topic, IDEMPOTENT) as producer,
        Consumer(client, broker, topic, GROUP) as consumer,
    ):
        producer.write(kept)
        commit(broker, topic, consumer)
        broker.keep(topic)
        producer.write(lost)
        consumer.read(lost)

        consumer.signal(signal.SIGSTOP)
        broker.lose_tail(topic)
        producer.write(later)
        consumer.signal(signal.SIGCONT)
        consumer.read(later)
        commit(broker, topic, consumer)
        producer.finish()
        consumer.finish()
    assert_exactly_once(as_lines(broker.records(topic)), kept + later)
    read = as_lines(consumer.records())
    assert_exactly_once(read[:100], kept + lost)
    # It may start on the later records again when it rejoins its group, but it skips none.
    assert_exactly_once(without_repeats(read[100:]), later)
