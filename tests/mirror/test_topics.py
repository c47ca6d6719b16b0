"""Which topics are copied, with which settings, and who may write to them."""

import time

import pytest

from harness.broker import unique
from harness.clients import Producer, as_lines, samples
from harness.comparison import assert_same_records
from harness.mirror import Mirror, copy, failed_copy, status
from harness.process import until

LINES = samples("key", 12)
DAY_MS = 86_400_000


def test_new_topics_and_partitions_appear(source, target):
    name = unique("orders")
    first = source.create_topic(name=f"{name}-1")
    for near_miss in f"{name}-1x", f"x{name}-1":
        source.create_topic(name=near_miss)
    source.commit(unique("group"), first, 0)
    with Mirror(source, target, rf"{name}-\d|__.*") as mirror:
        mirror.catch_up(first)
        second = source.create_topic(partitions=2, name=f"{name}-2")
        source.add_partitions(first, 3)
        for topic in first, second:
            source.write(topic, LINES)
        mirror.catch_up(first, second)
        mirror.stop()
    assert sorted(target.admin().list_topics().topics) == [first, second]
    for topic in first, second:
        assert_same_records(source, target, topic)


def test_no_setting_that_removes_records_takes_effect(source, target):
    target.settings["topics.retention"] = "1d"
    target.restart()
    kept = {"cleanup.policy": "compact,delete", "max.message.bytes": "2000000"}
    topic = source.create_topic(config=kept | {"retention.ms": "3600000", "retention.bytes": "100000"})
    for value in "first", "second":
        source.write(topic, [f"key {value}"])
    copy(source, target, topic)
    expected = kept | {"retention.ms": "-1", "retention.bytes": "-1", "compaction": "false", "mirror": "true"}
    assert expected.items() <= target.topic_config(topic).items()

    target.attempt("compact", topic)
    assert as_lines(target.records(topic)) == ["key first", "key second"]
    target.configure(topic, {"compaction": "true"})
    target.compact(topic)
    assert as_lines(target.records(topic)) == ["key second"]
    source.write(topic, ["key third"])
    copy(source, target, topic)
    assert target.records(topic) == source.records(topic)[1:]


def test_the_copy_outlives_what_the_source_deletes(source, target):
    topic = source.create_topic()
    source.write(topic, LINES)
    copy(source, target, topic)
    source.trim(topic, 0, len(LINES))
    source.write(topic, LINES)
    copy(source, target, topic)
    assert as_lines(target.records(topic)) == LINES + LINES


def test_a_source_that_has_expired_wholly_keeps_its_offsets(source, target):
    topic = source.create_topic()
    source.write(topic, LINES)
    source.trim(topic, 0, len(LINES))
    copy(source, target, topic)
    assert_same_records(source, target, topic)


def test_records_age_from_the_import_or_by_their_own_time(source, target):
    by_import, by_own_time = (source.create_topic(config={"retention.ms": "-1"}) for _ in range(2))
    for topic in by_import, by_own_time:
        source.write(topic, LINES, timestamp=int(time.time() * 1000) - 10 * DAY_MS)
    week = ("--topic-config", "retention.ms=7d")
    copy(source, target, by_import, *week)
    copy(source, target, by_own_time, *week, "--topic-config", "retention.timestamp.type=CreateTime")
    target.offload()
    until(lambda: target.first_offsets(by_own_time) == {0: len(LINES)}, "the old records have expired")
    assert as_lines(target.records(by_import)) == LINES


def test_a_topic_with_records_of_its_own_is_refused(source, target):
    taken, empty = (source.create_topic(partitions=2) for _ in range(2))
    for topic in taken, empty:
        source.write(topic, LINES)
        target.create_topic(partitions=2, name=topic)
    target.write(taken, ["own record"])

    assert taken in failed_copy(source, target, f"{taken}|{empty}")
    assert_same_records(source, target, empty)
    assert status(target, taken) == []
    target.write(taken, ["still writable"])
    assert as_lines(target.records(taken)) == ["own record", "still writable"]


def test_other_writers_are_refused(source, target):
    topic = source.create_topic()
    source.write(topic, LINES)
    copy(source, target, topic)
    target.stop()
    target.start_on_empty_disk()

    for client, error in ("java", "PolicyViolationException"), ("confluent-kafka", "POLICY_VIOLATION"):
        with Producer(client, target, topic) as producer:
            producer.send(LINES)
            producer.end_input()
            assert error in producer.failure()
    with pytest.raises(OSError, match=r"unsupported.*mirrored|mirrored.*unsupported"):
        target.post_records(topic, [{"value": "stray"}])
    assert_same_records(source, target, topic)
