"""The recipe in docs/analyst.md, with its commands taken from that page."""

import re
import shlex

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition
from confluent_kafka.admin import NewTopic

from harness.acls import TierlogWithAcls, login, password
from harness.broker import Broker
from harness.clients import Consumer, Producer, samples
from harness.process import ROOT

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone]

LINES = samples("key", 3)


def commands(heading):
    """The arguments of each `tierlog` command in a section."""
    section = (ROOT / "docs/analyst.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    lines = "".join(re.findall("```sh\n(.*?)```", section, re.DOTALL)).splitlines()
    assert lines
    return [shlex.split(line.removeprefix("tierlog ")) for line in lines]


@pytest.fixture
def broker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    broker = TierlogWithAcls(tmp_path)
    broker.command("user", "remove", "ana", "--file", "users.toml")
    add_user, *grants = commands("Granting it")
    broker.command(*add_user, "--password-stdin", stdin=password("ana"))
    with broker:
        for topic in "orders", "orders-pii":
            broker.write(broker.create_topic(name=topic), LINES)
        broker.commit("billing", "orders", 1)
        for grant in grants:
            broker.ask(*grant)
        yield broker


def assert_untouched(broker):
    assert broker.committed("billing", "orders") == {0: 1}
    assert broker.end_offsets("orders") == {0: len(LINES)}
    assert sorted(broker.admin().list_topics().topics) == ["orders", "orders-pii"]


def test_with_the_command(broker):
    (consume,) = commands("What she can do")
    assert broker.attempt_as("ana", *consume).stdout.split() == [line.split()[1] for line in LINES]
    assert broker.committed("ana.report", "orders") == {0: len(LINES)}
    assert "orders-pii" not in broker.attempt_as("ana", "topic", "list").stdout
    groups = broker.attempt_as("ana", "group", "list").stdout
    assert "ana.report" in groups
    assert "billing" not in groups

    for command in commands("What she cannot do"):
        refused = broker.attempt_as("ana", *command, stdin="a record\n")
        assert (refused.returncode != 0, refused.stdout) == (True, ""), command
        assert 'the user "ana" lacks' in refused.stderr, command
    assert_untouched(broker)


def test_with_a_kafka_client(broker):
    ana = Broker(broker.address, broker.directory)
    ana.login = login("ana")
    assert list(ana.admin().list_topics().topics) == ["orders"]

    with Consumer("confluent-kafka", broker, "orders-pii", "ana.curious", ana.login) as consumer:
        assert "TOPIC_AUTHORIZATION_FAILED" in consumer.failure()
    with Consumer("confluent-kafka", broker, "orders", "billing", ana.login) as consumer:
        assert "GROUP_AUTHORIZATION_FAILED" in consumer.failure()
    with Producer("confluent-kafka", broker, "orders", ana.login) as producer:
        producer.send(LINES)
        producer.end_input()
        assert "TOPIC_AUTHORIZATION_FAILED" in producer.failure()
    admin = ana.admin()
    with pytest.raises(KafkaException, match="TOPIC_AUTHORIZATION_FAILED"):
        admin.create_topics([NewTopic("scratch", 1)])["scratch"].result()
    move = ConsumerGroupTopicPartitions("billing", [TopicPartition("orders", 0, len(LINES))])
    with pytest.raises(KafkaException, match="GROUP_AUTHORIZATION_FAILED"):
        admin.alter_consumer_group_offsets([move])["billing"].result()
    assert_untouched(broker)

    with Consumer("java", broker, "orders", "ana.notebook", ana.login) as consumer:
        consumer.read(LINES)
        (take_back,) = commands("Taking it back")
        broker.ask(*take_back)
        assert "AuthorizationException" in consumer.failure()
