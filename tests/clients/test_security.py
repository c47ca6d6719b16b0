"""TLS and SASL as real clients speak them."""

import re

import pytest

from harness.broker import unique
from harness.clients import MAIN_CLIENTS, Consumer, Producer, as_lines, samples
from harness.delivery import assert_exactly_once
from harness.tierlog import SecureTierlog

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone]

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
LOGIN_FAILED = re.compile("SaslAuthenticationException|SASL authentication error|SASL_AUTHENTICATION_FAILED")
NOT_ALLOWED = re.compile("TopicAuthorizationException|TOPIC_AUTHORIZATION_FAILED")


@pytest.fixture
def broker(tmp_path):
    secure = SecureTierlog(tmp_path)
    secure.writer = secure.add_user("writer", "write")
    secure.reader = secure.add_user("reader", "read")
    secure.shop = secure.add_user("shop", "write", "--topics", "shop-")
    with secure:
        yield secure


def refusal(client, broker, topic, login):
    with Producer(client, broker, topic, login) as producer:
        producer.send(samples("key", 1))
        producer.end_input()
        errors = producer.failure()
    assert broker.records(topic) == []
    return errors


@pytest.mark.parametrize("client", ["java", "kcat", "confluent-kafka", "franz-go", "kafka-python"])
def test_writes_with_each_mechanism_and_reads(broker, client):
    topic = broker.create_topic()
    written = []
    for mechanism in MECHANISMS:
        lines = samples(mechanism, 5)
        with Producer(client, broker, topic, broker.writer | {"sasl.mechanism": mechanism}) as producer:
            producer.send(lines)
            producer.finish()
        written += lines
    with Consumer(client, broker, topic, unique("group"), broker.reader) as consumer:
        consumer.read(written)
        consumer.finish()
    assert_exactly_once(as_lines(consumer.records()), written)


@pytest.mark.parametrize("client", ["java", "kcat"])
@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_a_wrong_password_is_refused(broker, client, mechanism):
    login = broker.writer | {"sasl.mechanism": mechanism, "sasl.password": "wrong"}
    assert LOGIN_FAILED.search(refusal(client, broker, broker.create_topic(), login))


@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_roles_and_prefixes_limit_writes(broker, client):
    inside = broker.create_topic(name="shop-orders")
    outside = broker.create_topic(name="payroll")
    assert NOT_ALLOWED.search(refusal(client, broker, outside, broker.shop))
    assert re.search("(?i)authorization", refusal(client, broker, inside, broker.reader))
    with Producer(client, broker, inside, broker.shop) as producer:
        producer.write(samples("key", 1))


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_a_removed_user_loses_its_connection(broker, client):
    topic = broker.create_topic()
    lines = samples("key", 5)
    broker.write(topic, lines)
    with Consumer(client, broker, topic, "group", broker.reader) as consumer:
        consumer.read(lines)
        broker.command("user", "remove", "reader", "--file", broker.users)
        # Only a new connection logs in, so the old one must have been closed.
        assert LOGIN_FAILED.search(consumer.failure())
