"""Administrative requests that Apache Kafka answers in the same way."""

import struct

import confluent_kafka as kafka
import pytest
from confluent_kafka.admin import AclOperation, AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic
from kafka.record.util import calc_crc32c

from harness import wire
from harness.broker import unique
from harness.process import DEADLINE_SECONDS, until
from harness.wire import string

PRODUCE = 0
CREATE_TOPICS = 19
DELETE_TOPICS = 20
CREATE_PARTITIONS = 37
Error = kafka.KafkaError


def refusal(futures):
    (future,) = futures.values()
    with pytest.raises(kafka.KafkaException) as raised:
        future.result()
    return raised.value.args[0].code()


def any_broker_id(broker):
    return min(broker.admin().list_topics(timeout=DEADLINE_SECONDS).brokers)


BAD_SETTINGS = {
    "compression.gzip.level": "0",
    "compression.type": "foo",
    "delete.retention.ms": "-1",
    "leader.replication.throttled.replicas": "all",
    "min.cleanable.dirty.ratio": "1.5",
    "min.insync.replicas": "two",
    "preallocate": "yes",
    "remote.copy.lag.ms": "-2",
    "segment.bytes": "-1",
    "segment.index.bytes": "2147483648",
}


def test_a_bad_setting_is_refused_in_a_new_topic_and_in_a_change(broker):
    admin = broker.admin()
    topic = broker.create_topic()
    before = broker.topic_config(topic)
    for name, value in BAD_SETTINGS.items():
        new = NewTopic(unique("topic"), 1, config={name: value})
        assert refusal(admin.create_topics([new])) == Error.INVALID_CONFIG, name
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        change = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=[entry])
        assert refusal(admin.incremental_alter_configs([change])) == Error.INVALID_CONFIG, name
    assert broker.topic_config(topic) == before


def test_a_topic_can_be_made_with_every_setting_that_another_shows(broker):
    shown = broker.topic_config(broker.create_topic())
    newest = {"max.decompressed.message.bytes": "1000000", "remote.copy.lag.bytes": "-1"}
    settings = shown | newest | {"remote.copy.lag.ms": "0", "segment.bytes": "1048576"}
    assert broker.topic_config(broker.create_topic(config=settings)) == settings


def test_authorized_operations_are_given_when_asked_for(broker):
    admin = broker.admin()
    topic = broker.create_topic()
    group = unique("group")
    offsets = kafka.ConsumerGroupTopicPartitions(group, [kafka.TopicPartition(topic, 0, 0)])
    admin.alter_consumer_group_offsets([offsets])[group].result()

    def names(described):
        return {AclOperation(operation).name for operation in described.result().authorized_operations}

    everywhere = {"DESCRIBE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS"}
    topics = admin.describe_topics(kafka.TopicCollection([topic]), include_authorized_operations=True)
    assert names(topics[topic]) == everywhere | {"READ", "WRITE", "CREATE", "DELETE", "ALTER"}
    groups = admin.describe_consumer_groups([group], include_authorized_operations=True)
    assert names(groups[group]) == everywhere | {"READ", "DELETE"}
    cluster = admin.describe_cluster(include_authorized_operations=True)
    assert names(cluster) == everywhere | {"CREATE", "ALTER", "CLUSTER_ACTION", "IDEMPOTENT_WRITE"}


def test_a_change_that_names_a_topic_twice_is_not_made(broker):
    """Clients refuse to send these, or drop the repeat."""
    old = broker.create_topic()
    new = unique("topic")
    timeout = struct.pack(">i", 10_000)
    requests = [
        (CREATE_TOPICS, 2, new, struct.pack(">ihii", 1, 1, 0, 0), timeout + b"\0"),
        (CREATE_PARTITIONS, 0, old, struct.pack(">ii", 2, -1), timeout + b"\0"),
        (DELETE_TOPICS, 1, old, b"", timeout),
    ]
    for api, version, topic, fields, end in requests:
        with wire.connect(broker.address) as connection:
            body = struct.pack(">i", 2) + 2 * (string(topic) + fields) + end
            response = wire.call(connection, api, version, body)
        answers, error = struct.unpack_from(f">4xi{len(string(topic))}xh", response)
        assert (answers, error) == (1, Error.INVALID_REQUEST), api
    assert (broker.partitions(old), broker.partitions(new)) == ([0], [])


def test_an_assignment_must_fit_the_partitions_and_the_brokers(broker):
    admin = broker.admin()
    here = any_broker_id(broker)
    topic = broker.create_topic()

    for assignment in ([[here]] * 3, [[999]] * 2, [[here, here]] * 2):
        with wire.connect(broker.address) as connection:
            lists = b"".join(struct.pack(f">i{len(ids)}i", len(ids), *ids) for ids in assignment)
            body = struct.pack(">i", 1) + string(topic) + struct.pack(">ii", 3, len(assignment)) + lists
            response = wire.call(connection, CREATE_PARTITIONS, 0, body + struct.pack(">i?", 10_000, False))
        (error,) = struct.unpack_from(f">8x{len(string(topic))}xh", response)
        assert error == Error.INVALID_REPLICA_ASSIGNMENT, assignment
    assert broker.partitions(topic) == [0]

    elsewhere = NewTopic(unique("topic"), 1, replica_assignment=[[999]])
    assert refusal(admin.create_topics([elsewhere])) == Error.INVALID_REPLICA_ASSIGNMENT

    admin.create_partitions([NewPartitions(topic, 3, replica_assignment=[[here]] * 2)])[topic].result()
    until(lambda: broker.partitions(topic) == [0, 1, 2], "the partitions are added")


def test_a_batch_whose_offset_deltas_are_all_zero_is_taken(broker):
    topic = broker.create_topic()
    # Each is its length, attributes, time and offset deltas, a null key, a value of one byte, and no headers.
    records = b"".join(b"\x0e\0\0\0\x01\x02" + value + b"\0" for value in (b"a", b"b", b"c"))
    checked = struct.pack(">hiqqqhii", 0, 2, 1000, 1000, -1, -1, -1, 3) + records
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked
    body = struct.pack(">hhii", -1, -1, 10_000, 1) + string(topic)
    body += struct.pack(">iii", 1, 0, len(batch)) + batch

    leader = broker.admin().list_topics(topic, timeout=DEADLINE_SECONDS)
    node = leader.brokers[leader.topics[topic].partitions[0].leader]
    with wire.connect(f"{node.host}:{node.port}") as connection:
        response = wire.call(connection, PRODUCE, 3, body)
    assert struct.unpack_from(f">4x{len(string(topic))}x8xhq", response) == (0, 0)
    assert broker.end_offsets(topic) == {0: 3}


@pytest.mark.own_tierlog
def test_a_record_over_the_limit_in_force_is_refused_at_once(broker):
    topic = broker.create_topic(config={"max.message.bytes": str(64 << 20)})
    assert broker.topic_config(topic)["max.message.bytes"] == str(32 << 20)
    producer = kafka.Producer({"bootstrap.servers": broker.address, "message.max.bytes": 64 << 20})
    errors = []
    producer.produce(topic, bytes(40 << 20), on_delivery=lambda error, _: errors.append(error.code()))
    producer.flush(DEADLINE_SECONDS)
    assert errors == [Error.MSG_SIZE_TOO_LARGE]
