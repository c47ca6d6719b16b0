"""MirrorMaker 2 copies a topic out of Apache Kafka, configured by the recipe in the manual."""

import re

import confluent_kafka
import pytest

from harness.apache_kafka import ApacheKafka
from harness.clients import Consumer, Producer, samples
from harness.process import ROOT, Process, fetch_jars, java

pytestmark = [pytest.mark.slow, pytest.mark.own_tierlog, pytest.mark.xdist_group("mirrormaker")]

SHORT_LIVED = {"retention.ms": "3600000", "retention.bytes": "1048576", "cleanup.policy": "compact,delete"}
SYNC_GROUPS = """
sync.group.offsets.enabled = true
sync.group.offsets.interval.seconds = 1
emit.checkpoints.interval.seconds = 1
offset.flush.interval.ms = 1000
"""


@pytest.fixture
def source(tmp_path):
    with ApacheKafka(tmp_path) as kafka:
        kafka.create_topic(
            2, "orders", SHORT_LIVED | {"max.message.bytes": "2000000", "min.insync.replicas": "1"}
        )
        yield kafka


@pytest.fixture
def recipe(source, broker):
    (text,) = re.findall("```properties\n(.*?)```", (ROOT / "docs/mirrormaker.md").read_text(), re.DOTALL)
    return text.replace("kafka.example.com:9092", source.address).replace(
        "tierlog.example.com:9092", broker.address
    )


def mirror_maker(recipe, directory):
    file = directory / "mirror.properties"
    file.write_text(recipe)
    fetch_jars("mirror")
    command = java("mirror", "org.apache.kafka.connect.mirror.MirrorMaker")
    return Process("mirror-maker", [*command, file, "--clusters", "tierlog"], directory)


def contents(broker):
    messages = sorted(broker.messages("orders"), key=lambda message: message.partition())
    return [(m.partition(), m.timestamp(), m.key(), m.value(), m.headers()) for m in messages]


def test_the_recipe_copies_records_but_not_retention(source, broker, recipe):
    with Producer("confluent-kafka", source, "orders") as producer:
        producer.write(samples("order", 100))
    admin = source.admin()
    for deleted in admin.delete_records([confluent_kafka.TopicPartition("orders", 0, 10)]).values():
        deleted.result()
    with Consumer("confluent-kafka", source, "orders", "billing") as consumer:
        consumer.until(lambda: source.caught_up("billing", "orders"), "it has committed")
        consumer.finish()
    read_by_group = source.end_offsets("orders")

    with mirror_maker(recipe + SYNC_GROUPS, broker.directory) as mirror:
        mirror.until(lambda: contents(broker) == contents(source), "the backlog is copied")
        source.write("orders", samples("later", 10))
        mirror.until(lambda: contents(broker) == contents(source), "new records are copied")
        mirror.until(lambda: all(broker.committed("billing", "orders").values()), "the group is copied")

    # The copy is numbered from 0, whatever the source had already deleted.
    ends = source.end_offsets("orders")
    assert broker.end_offsets("orders") == {0: ends[0] - 10, 1: ends[1]}
    assert broker.committed("billing", "orders")[0] <= read_by_group[0] - 10
    copied = broker.topic_config("orders")
    assert copied["max.message.bytes"] == "2000000"
    assert [copied[name] for name in SHORT_LIVED] == ["-1", "-1", "delete"]
    assert set(admin.list_topics().topics) == {"orders", "__consumer_offsets"}


def test_by_default_it_copies_retention_and_renames(source, broker, recipe):
    careless, removed = re.subn(r"(config.properties.exclude|replication.policy.class) =.*", "", recipe)
    assert removed == 2
    with mirror_maker(careless, broker.directory) as mirror:
        mirror.until(lambda: broker.partitions("kafka.orders"), "the topic is created")
    assert SHORT_LIVED.items() <= broker.topic_config("kafka.orders").items()
