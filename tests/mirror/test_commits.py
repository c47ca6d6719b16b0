"""Which of the groups' commits are copied, and as what."""

import signal

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from harness.broker import unique
from harness.clients import CONSUMER_PROTOCOL, Consumer, samples
from harness.mirror import Mirror, copy

LINES = samples("key", 10)


@pytest.fixture
def topic(source):
    topic = source.create_topic()
    source.write(topic, LINES)
    return topic


def offsets(broker, group, topic):
    return [commit.offset for commit in broker.commits(group, topic)]


@pytest.mark.parametrize(("committed", "copied"), [(0, 0), (4, 4), (10, 10), (1000, 10)])
def test_a_commit_is_held_to_the_end_of_the_copy(source, target, topic, committed, copied):
    group = unique("group")
    source.commit(group, topic, committed)
    copy(source, target, topic)
    assert offsets(target, group, topic) == [copied]
    assert offsets(source, group, topic) == [committed]


def test_a_commit_keeps_its_metadata(source, target, topic):
    group = unique("group")
    admin = source.admin()
    commit = ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, 4, "the application's")])
    admin.alter_consumer_group_offsets([commit])[group].result()
    copy(source, target, topic)
    assert [(it.offset, it.metadata) for it in target.commits(group, topic)] == [(4, "the application's")]


def test_a_group_that_runs_at_the_source_in_the_consumer_protocol(source, target, topic):
    group = unique("group")
    with Consumer("confluent-kafka", source, topic, group, CONSUMER_PROTOCOL) as consumer:
        consumer.until(lambda: source.caught_up(group, topic), "it has committed")
        copy(source, target, topic)
    assert offsets(target, group, topic) == [10]


def test_only_the_named_groups_and_topics_are_copied(source, target, topic):
    group = unique("group")
    other = source.create_topic()
    target.write(target.create_topic(name=other), LINES)
    source.commit(group, topic, 3)
    source.commit(group, other, 3)
    source.commit(f"{group}-2", topic, 3)
    copy(source, target, topic, "--groups", group)
    assert offsets(target, group, topic) == [3]
    assert offsets(target, group, other) == []
    assert offsets(target, f"{group}-2", topic) == []


def test_a_group_with_members_here_is_left_alone(source, target, topic):
    active, idle = unique("active"), unique("idle")
    copy(source, target, topic)
    with Consumer("confluent-kafka", target, topic, active) as consumer:
        consumer.until(lambda: target.caught_up(active, topic), "it has committed")
        # Frozen, it stays a member, and cannot commit over what the mirror might.
        consumer.signal(signal.SIGSTOP)
        source.write(topic, LINES)
        source.commit(active, topic, 15)
        source.commit(idle, topic, 15)
        copy(source, target, topic)
        assert offsets(target, idle, topic) == [15]
        assert offsets(target, active, topic) == [10]


def test_a_commit_goes_back_only_when_the_source_is_seen_to(source, target, topic):
    group = unique("group")
    source.commit(group, topic, 3)
    copy(source, target, topic)
    target.commit(group, topic, 8)
    copy(source, target, topic)
    assert offsets(target, group, topic) == [8]

    with Mirror(source, target, topic) as mirror:
        source.commit(group, topic, 9)
        mirror.until(lambda: offsets(target, group, topic) == [9], "the commit has gone on")
        source.commit(group, topic, 2)
        mirror.until(lambda: offsets(target, group, topic) == [2], "the commit has gone back")
