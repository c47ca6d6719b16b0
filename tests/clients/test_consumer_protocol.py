"""Groups with KIP-848's protocol, `group.protocol=consumer`, in which the broker assigns partitions."""

import contextlib

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType

from harness.broker import unique
from harness.clients import CONSUMER_PROTOCOL, COOPERATIVE, MAIN_CLIENTS, Consumer, as_lines, samples
from harness.delivery import assert_exactly_once
from harness.groups import assert_protocol, share

# Apache Kafka allows such quick heartbeats only if it is told to.
pytestmark = [pytest.mark.own_broker, pytest.mark.xdist_group("consumer-protocol")]


@pytest.fixture(scope="module")
def broker(shared_broker):
    return shared_broker


@pytest.fixture
def topic(broker):
    return broker.create_topic(partitions=6)


@pytest.fixture
def group(broker):
    """A partition takes two heartbeats to move, by default five seconds each."""
    name = unique("group")
    quick = ConfigEntry("consumer.heartbeat.interval.ms", "200", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.GROUP, name, incremental_configs=[quick])
    admin = broker.admin()
    admin.incremental_alter_configs([resource])[resource].result()
    return name


@pytest.fixture
def join(broker, topic, group):
    """Starts a member."""
    with contextlib.ExitStack() as stack:
        yield lambda client, settings, topic=topic: stack.enter_context(
            Consumer(client, broker, topic, group, settings)
        )


def test_members_share_partitions_and_give_up_only_those_that_move(broker, topic, group, join):
    members = []
    written = []
    for client in MAIN_CLIENTS:
        before = [(member, member.owned(), member.revoked()) for member in members]
        members.append(join(client, CONSUMER_PROTOCOL))
        written += (lines := samples(f"with-{client}", 12))
        share(broker, topic, members, lines)
        for member, owned, revoked in before:
            assert member.revoked() - revoked == owned - member.owned()
    assert_protocol(broker, group, "consumer")
    assert broker.describe_group(group).partition_assignor == "uniform"
    for leaving in 1, 2:
        members[leaving - 1].finish()
        written += (lines := samples(f"without-{leaving}", 12))
        share(broker, topic, members[leaving:], lines)
    # Each committed what it had read before it gave a partition up.
    read = [line for member in members for line in as_lines(member.records())]
    assert_exactly_once(read, written, in_order=False)


def test_the_range_assignor_gives_each_member_neighbouring_partitions(broker, topic, group, join):
    members = [
        join(client, CONSUMER_PROTOCOL | {"group.remote.assignor": "range"}) for client in MAIN_CLIENTS
    ]
    share(broker, topic, members, samples("key", 12))
    assert sorted(sorted(member.owned()) for member in members) == [[0, 1], [2, 3], [4, 5]]
    assert_protocol(broker, group, "consumer")
    assert broker.describe_group(group).partition_assignor == "range"


@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_a_pattern_takes_in_a_topic_that_is_made_later(broker, group, join, client):
    prefix = unique("topic")
    early, other, late = (samples(name, 3) for name in ("early", "other", "late"))
    broker.write(broker.create_topic(name=f"{prefix}-1"), early)
    broker.write(broker.create_topic(name=f"{prefix}-other"), other)
    member = join(client, CONSUMER_PROTOCOL, f"^{prefix}-[0-9]+$")
    member.read(early)
    broker.write(broker.create_topic(name=f"{prefix}-2"), late)
    member.read(late)
    assert_exactly_once(as_lines(member.records()), early + late)
    assert_protocol(broker, group, "consumer")
    (described,) = broker.describe_group(group).members
    assert {it.topic for it in described.assignment.topic_partitions} == {f"{prefix}-1", f"{prefix}-2"}


def test_static_members_return_without_a_rebalance_and_a_duplicate_is_refused(broker, topic, group, join):
    def static(client):
        return join(client, CONSUMER_PROTOCOL | {"group.instance.id": client})

    members = [static(client) for client in MAIN_CLIENTS]
    share(broker, topic, members, samples("before", 12))
    for place, client in enumerate(MAIN_CLIENTS):
        gone = members.pop(place)
        owned = gone.owned()
        moves = [member.events("assigned", "revoked") for member in members]
        gone.finish()
        back = static(client)
        share(broker, topic, [*members, back], samples(f"after-{client}", 12))
        assert back.owned() == owned
        assert [member.events("assigned", "revoked") for member in members] == moves
        members.insert(place, back)
    assert_protocol(broker, group, "consumer")
    assert "UnreleasedInstanceIdException" in static("java").failure()


def test_a_live_group_changes_its_protocol_a_member_at_a_time_and_back(broker, topic, group, join):
    def start(client):
        classic = COOPERATIVE.get(client, {}) | {"heartbeat.interval.ms": "200"}
        return join(client, classic if protocols[client] == "classic" else CONSUMER_PROTOCOL)

    protocols = dict.fromkeys(MAIN_CLIENTS, "classic")
    members = {client: start(client) for client in MAIN_CLIENTS}
    share(broker, topic, list(members.values()), samples("classic", 12))
    for protocol in "consumer", "classic":
        for client in MAIN_CLIENTS:
            members[client].finish()
            protocols[client] = protocol
            members[client] = start(client)
            share(broker, topic, list(members.values()), samples(f"{client}-{protocol}", 12))
            assert_protocol(broker, group, "consumer" if "consumer" in protocols.values() else "classic")
