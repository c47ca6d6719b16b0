"""A group's members and assignments outlive its coordinator."""

import contextlib
import signal

import pytest

from harness.broker import unique
from harness.clients import CONSUMER_PROTOCOL, COOPERATIVE, MAIN_CLIENTS, Consumer, as_lines, samples
from harness.clusters import Cluster
from harness.delivery import assert_exactly_once
from harness.groups import assert_protocol, share
from harness.process import until

pytestmark = pytest.mark.own_broker


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_restart_or_a_failover_revokes_nothing(broker, protocol):
    topic = broker.create_topic(partitions=3)
    group = unique("group")
    written = []

    def pass_through(stage):
        """Only a member that the coordinator knows can commit."""
        written.extend(lines := samples(stage, 6))
        share(broker, topic, members, lines)
        until(lambda: broker.caught_up(group, topic), "all have committed")

    def membership():
        ids = {member.member_id for member in broker.describe_group(group).members}
        return ids, [member.events("assigned", "revoked") for member in members]

    with contextlib.ExitStack() as stack:
        members = []
        for client in MAIN_CLIENTS:
            settings = CONSUMER_PROTOCOL if protocol == "consumer" else COOPERATIVE.get(client)
            members.append(stack.enter_context(Consumer(client, broker, topic, group, settings)))
        pass_through("before")
        before = membership()
        # In a classic group, franz-go gives its partitions up by itself if a heartbeat finds no broker.
        franz_go = members[MAIN_CLIENTS.index("franz-go")]
        franz_go.signal(signal.SIGSTOP)
        broker.restart()
        franz_go.signal(signal.SIGCONT)
        pass_through("restarted")
        assert membership() == before
        if isinstance(broker, Cluster):
            broker.kill_for_good(broker.describe_group(group).coordinator.id)
            pass_through("failed-over")
            assert membership() == before
        assert_protocol(broker, group, protocol)
    read = [line for member in members for line in as_lines(member.records())]
    assert_exactly_once(read, written, in_order=False)
