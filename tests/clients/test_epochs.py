"""What clients do with leader epochs: groups keep their place through resets, restarts and lost tails."""

import signal

import pytest

from harness.clients import CLIENTS, samples
from harness.groups import Groups

pytestmark = pytest.mark.own_broker


def test_a_group_reset_before_a_restart_reads_what_follows_once(broker):
    """sarama sends the reset's epoch with each commit, though it reads records of later ones."""
    topic = broker.create_topic()
    groups = Groups(broker, topic)
    broker.write(topic, samples("skipped", 10))
    broker.reset(groups.names.values(), topic, "latest")
    broker.crash_and_restart(topic)
    for lines in samples("first", 90), samples("second", 1):
        broker.write(topic, lines)
        groups.expect_run(lines)


def test_a_group_reset_to_records_from_before_a_restart_can_commit(broker):
    """librdkafka commits nothing whose epoch is below that of the commit that it started from."""
    topic = broker.create_topic()
    groups = Groups(broker, topic)
    lines = samples("old", 100)
    broker.write(topic, lines)
    broker.restart()
    for point, start in ("earliest", 0), ("40", 40):
        broker.reset(groups.names.values(), topic, point)
        groups.expect_run(lines[start:])


@pytest.mark.own_tierlog
def test_a_group_goes_on_from_where_the_consume_command_stopped(broker):
    topic = broker.create_topic()
    groups = Groups(broker, topic, ["confluent-kafka", "sarama"])
    lines = samples("old", 100)
    broker.write(topic, lines)
    broker.restart()
    for group in groups.names.values():
        assert len(broker.ask("consume", topic, "--group", group, "--limit", "40").splitlines()) == 40
    groups.expect_run(lines[40:])


def test_running_groups_commit_through_a_restart(broker):
    """kcat is left out because it exits when no broker answers."""
    topic = broker.create_topic()
    groups = Groups(broker, topic, [client for client in CLIENTS if client != "kcat"])
    groups.expect_to_commit_through(broker.restart)


def test_running_groups_skip_nothing_after_a_lost_tail(lossy_broker):
    """The log has grown past their positions again, so only an epoch can tell them of the loss.

    These are the clients that keep one. kafka-python keeps it only because it has a fetch session.
    """
    broker = lossy_broker
    topic = broker.create_topic()
    groups = Groups(broker, topic, ["java", "java-2.8", "confluent-kafka", "franz-go", "kafka-python"])
    kept = samples("kept", 50)
    lost = samples("lost", 50)
    later = samples("later", 80)
    broker.write(topic, kept)
    broker.keep(topic)
    with groups.running():
        broker.write(topic, lost)
        groups.read(lost)
        groups.signal(signal.SIGSTOP)
        broker.lose_tail(topic)
        broker.write(topic, later)
        groups.signal(signal.SIGCONT)
        groups.read(later)
        groups.commit()


@pytest.mark.own_tierlog
def test_stopped_groups_skip_nothing_after_a_lost_tail(lossy_broker):
    """On Kafka a commit into a lost tail stays, and a client that tracks no epochs skips records."""
    broker = lossy_broker
    topic = broker.create_topic()
    groups = Groups(broker, topic)
    lost = samples("lost", 50)
    later = samples("later", 80)
    broker.write(topic, samples("kept", 50))
    broker.reset(groups.names.values(), topic, "latest")
    broker.keep(topic)
    broker.write(topic, lost)
    groups.expect_run(lost)
    broker.lose_tail(topic)
    broker.write(topic, later)
    groups.expect_run(later)
