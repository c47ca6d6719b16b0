"""Where tierlog has less than Kafka, clients work all the same or learn so at once."""

import pytest

from harness.broker import unique
from harness.clients import MAIN_CLIENTS, Consumer, Producer, samples


@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_a_read_committed_consumer_reads_everything(broker, client):
    topic = broker.create_topic(partitions=2)
    lines = samples("key", 20)
    broker.write(topic, lines[:10])
    with Consumer(client, broker, topic, unique("group"), {"isolation.level": "read_committed"}) as consumer:
        consumer.read(lines[:10])
        broker.write(topic, lines[10:])
        consumer.read(lines)
        consumer.finish()
    assert sorted(consumer.records()) == broker.records(topic)


# A client that retried instead would end with a timeout, or never, and not with these errors.


@pytest.mark.own_tierlog
@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_a_transactional_producer_is_refused(broker, client):
    # franz-go discards the broker's message and shows only the code.
    error = (
        "TRANSACTIONAL_ID_AUTHORIZATION_FAILED" if client == "franz-go" else "does not support transactions"
    )
    topic = broker.create_topic()
    with Producer(client, broker, topic, {"transactional.id": "payments"}) as producer:
        producer.send(samples("key", 1))
        assert error in producer.failure()
    assert broker.records(topic) == []


@pytest.mark.own_tierlog
@pytest.mark.parametrize(
    ("client", "error"),
    [
        ("java", "The cluster does not support the new CONSUMER group protocol"),
        ("confluent-kafka", "API version not supported"),
    ],
    ids=["java", "confluent-kafka"],
)
def test_the_newer_group_protocol_is_refused(broker, client, error):
    with Consumer(client, broker, broker.create_topic(), "group", {"group.protocol": "consumer"}) as consumer:
        assert error in consumer.failure()
