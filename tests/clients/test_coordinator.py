"""What clients and tools see when a broker stops."""

import signal

import pytest
from confluent_kafka import ConsumerGroupState

from harness.broker import unique
from harness.clients import Consumer, samples
from harness.clusters import NODE_IDS, Cluster
from harness.process import DEADLINE_SECONDS, until

pytestmark = pytest.mark.own_broker


def describe(broker, group):
    admin = broker.admin()
    return admin.describe_consumer_groups([group])[group].result()


@pytest.mark.parametrize("brokers", ["broker", "cluster"])
def test_a_consumer_that_waits_to_join_sees_no_error_when_its_coordinator_stops(request, brokers):
    broker = request.getfixturevalue(brokers)
    topic, group = broker.create_topic(), unique("group")
    # The first member is frozen, so that the second waits in JoinGroup. Its driver fails on any error.
    with Consumer("confluent-kafka", broker, topic, group, {"session.timeout.ms": "15000"}) as frozen:
        frozen.own(1)
        frozen.signal(signal.SIGSTOP)
        with Consumer("confluent-kafka", broker, topic, group) as waiting:
            until(lambda: len(describe(broker, group).members) == 2, "both are members")
            described = describe(broker, group)
            assert described.state == ConsumerGroupState.PREPARING_REBALANCING

            coordinator = broker.node(described.coordinator.id) if isinstance(broker, Cluster) else broker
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
        admin = cluster.node(leader).admin()
        return admin.list_topics(topic, timeout=DEADLINE_SECONDS).topics[topic].partitions[0]

    assert len(partition().isrs) == len(partition().replicas) == 2
    for other in set(NODE_IDS) - {leader}:
        cluster.node(other).kill()
    until(lambda: len(cluster.node(leader).admin().list_topics().brokers) == 1, "their leases have lapsed")
    assert (partition().isrs, len(partition().replicas)) == ([leader], 2)
