"""What clients and tools see when a broker stops."""

import signal
import struct

import pytest
from confluent_kafka import ConsumerGroupState, KafkaError

from harness import wire
from harness.broker import unique
from harness.clients import Consumer, samples
from harness.clusters import Cluster
from harness.process import DEADLINE_SECONDS, until

pytestmark = pytest.mark.own_broker

OFFSET_COMMIT = 8
JOIN_GROUP = 11
LEAVE_GROUP = 13
SYNC_GROUP = 14


@pytest.mark.parametrize("brokers", ["broker", "cluster"])
def test_a_consumer_that_waits_to_join_sees_no_error_when_its_coordinator_stops(request, brokers):
    broker = request.getfixturevalue(brokers)
    topic = broker.create_topic()
    group = unique("group")
    # The first member is frozen, so that the second waits in JoinGroup. Its driver fails on any error.
    with Consumer("confluent-kafka", broker, topic, group, {"session.timeout.ms": "15000"}) as frozen:
        frozen.own(1)
        frozen.signal(signal.SIGSTOP)
        with Consumer("confluent-kafka", broker, topic, group) as waiting:
            until(lambda: len(broker.describe_group(group).members) == 2, "both are members")
            described = broker.describe_group(group)
            assert described.state == ConsumerGroupState.PREPARING_REBALANCING

            coordinator = broker.broker(described.coordinator.id) if isinstance(broker, Cluster) else broker
            coordinator.restart()
            lines = samples("after", 5)
            broker.write(topic, lines)
            waiting.read(lines)
            waiting.finish()


@pytest.mark.own_tierlog
def test_a_partition_whose_followers_are_lost_shows_as_under_replicated(cluster):
    """Both other brokers go, or one would take the follower's place. Kafka would lose its controllers."""
    topic = cluster.create_topic()
    leader = cluster.leader(topic).id

    def partition():
        admin = cluster.broker(leader).admin()
        return admin.list_topics(topic, timeout=DEADLINE_SECONDS).topics[topic].partitions[0]

    assert len(partition().isrs) == len(partition().replicas) == 2
    for other in set(cluster.ids()) - {leader}:
        cluster.broker(other).kill()
    until(lambda: len(cluster.broker(leader).admin().list_topics().brokers) == 1, "their leases have lapsed")
    assert (partition().isrs, len(partition().replicas)) == ([leader], 2)


class Member:
    """The only member of a group. No client goes on committing once it has left."""

    def __init__(self, broker, group):
        self.broker = broker
        self.group = wire.string(group)
        protocols = struct.pack(">i", 1) + wire.string("only") + bytes(4)
        join = struct.pack(">i", 60_000) + wire.string("") + wire.string("custom") + protocols
        error, generation, leader_bytes = struct.unpack_from(
            ">hi6xh", joined := self.call(JOIN_GROUP, 0, join)
        )
        assert error == 0
        self.id = joined[12 : 14 + leader_bytes]
        self.identity = struct.pack(">i", generation) + self.id
        assert self.call(SYNC_GROUP, 0, self.identity + struct.pack(">i", 1) + self.id + bytes(4))[
            :2
        ] == bytes(2)

    def call(self, api, version, body):
        with wire.connect(self.broker.address) as connection:
            return wire.call(connection, api, version, self.group + body)

    def commit(self, topic, offset):
        topics = struct.pack(">i", 1) + wire.string(topic) + struct.pack(">iiqh", 1, 0, offset, 0)
        return int.from_bytes(
            self.call(OFFSET_COMMIT, 2, self.identity + struct.pack(">q", -1) + topics)[-2:]
        )


@pytest.mark.alone
def test_a_member_that_left_before_a_restart_cannot_move_a_commit_back(broker):
    topic = broker.create_topic()
    group = unique("group")
    # Apache Kafka finds its coordinator now.
    assert broker.committed(group, topic) == {0: 0}
    former = Member(broker, group)
    assert former.call(LEAVE_GROUP, 0, former.id) == bytes(2)
    assert Member(broker, group).commit(topic, 50) == 0
    broker.restart()
    assert broker.committed(group, topic) == {0: 50}
    assert former.commit(topic, 10) == KafkaError.UNKNOWN_MEMBER_ID
    assert broker.committed(group, topic) == {0: 50}
