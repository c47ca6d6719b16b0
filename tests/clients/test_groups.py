"""Consumer groups: members come and go, and each partition keeps exactly one owner."""

import pytest

from harness.broker import unique
from harness.clients import CLIENTS, COOPERATIVE, Consumer, as_lines, samples
from harness.delivery import assert_exactly_once
from harness.groups import share
from harness.tierlog import TierlogCommands

PARTITIONS = {0, 1, 2, 3}


@pytest.fixture
def topic(broker):
    return broker.create_topic(len(PARTITIONS))


@pytest.fixture
def group():
    return unique("group")


@pytest.mark.parametrize(
    ("client", "settings"),
    [pytest.param(client, {}, id=client) for client in CLIENTS]
    + [pytest.param(client, s, id=f"{client}-cooperative") for client, s in COOPERATIVE.items()],
)
def test_rebalances_when_a_member_joins_and_leaves(broker, topic, group, client, settings):
    with Consumer(client, broker, topic, group, settings) as first:
        first.own(4)
        with Consumer(client, broker, topic, group, settings) as second:
            share(broker, topic, [first, second], samples("both", 20))
            cooperative = settings or client == "franz-go"
            assert first.revoked() == (second.owned() if cooperative else PARTITIONS)
            second.finish()
        share(broker, topic, [first], samples("alone", 20))
        first.finish()


def test_different_clients_share_a_group(broker, topic, group):
    with (
        Consumer("java", broker, topic, group) as java,
        Consumer("confluent-kafka", broker, topic, group) as confluent,
        Consumer("sarama", broker, topic, group) as sarama,
        Consumer("kafka-python", broker, topic, group) as python,
    ):
        share(broker, topic, [java, confluent, sarama, python], samples("all", 20))


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_a_static_member_returns_without_a_rebalance(broker, topic, group, client):
    def member(name):
        return Consumer(client, broker, topic, group, {"group.instance.id": name})

    with member("stays") as stays:
        stays.own(4)
        with member("restarts") as before:
            share(broker, topic, [stays, before], samples("before", 20))
            moves = stays.events("assigned", "revoked")
            before.finish()
        with member("restarts") as after:
            share(broker, topic, [stays, after], samples("after", 20))
            assert stays.events("assigned", "revoked") == moves


def test_a_dead_members_partitions_move_when_its_session_ends(broker, topic, group):
    with Consumer("confluent-kafka", broker, topic, group) as survivor:
        with Consumer("confluent-kafka", broker, topic, group, {"session.timeout.ms": "10000"}) as killed:
            share(broker, topic, [survivor, killed], samples("both", 20))
        share(broker, topic, [survivor], samples("alone", 20))


@pytest.mark.parametrize("client", CLIENTS)
def test_resumes_from_its_commit(broker, topic, group, client):
    """A tierlog that the suite started is replaced in between; with --broker it is a plain resume."""
    old = samples("old", 40)
    new = samples("new", 40)
    broker.write(topic, old)
    with Consumer(client, broker, topic, group) as consumer:
        consumer.read(old)
        consumer.until(lambda: broker.caught_up(group, topic), "it has committed")
        consumer.finish()
    if isinstance(broker, TierlogCommands):
        broker.stop()
        broker.start_on_empty_disk()
    broker.write(topic, new)
    with Consumer(client, broker, topic, group) as consumer:
        consumer.read(new)
        consumer.finish()
    assert_exactly_once(as_lines(consumer.records()), new, in_order=False)
    assert_exactly_once(as_lines(broker.records(topic)), old + new, in_order=False)
