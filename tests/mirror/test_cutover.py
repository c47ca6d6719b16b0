"""Applications stop on Kafka and start on tierlog, with nothing changed but `bootstrap.servers`."""

import shutil
from collections import Counter

import pytest

from harness.broker import unique
from harness.clients import Consumer, as_lines, samples
from harness.delivery import assert_exactly_once
from harness.groups import Groups, keys
from harness.mirror import Mirror, copy, promote
from harness.process import Process, java


def test_consumers_go_on_from_their_commits(source, target):
    topic = source.create_topic()
    source.write(topic, samples("expired", 1000))
    source.trim(topic, 0, 1000)
    read, unread, new = samples("read", 30), samples("unread", 30), samples("new", 30)
    groups = Groups(source, topic, ["java", "confluent-kafka", "sarama"])
    with Mirror(source, target, topic) as mirror:
        source.write(topic, read)
        groups.expect_run(read)
        source.write(topic, unread)
        promote(source, target, topic)
        target.write(topic, new)
        mirror.stop()

    groups.broker = target
    groups.expect_run(unread + new)
    assert groups.committed() == dict.fromkeys(groups.names, 1090)


def test_java_resumes_from_a_commit_at_a_high_leader_epoch(source, target):
    """Java ignores metadata whose leader epoch is below that of its commit."""
    topic = source.create_topic()
    group = unique("group")
    while source.leader_epoch(topic) < 50:
        source.elect(topic, 0, source.another(topic))
    read, unread = samples("read", 10), samples("unread", 10)
    source.write(topic, read)
    with Consumer("java", source, topic, group) as consumer:
        consumer.read(read)
        consumer.finish()
    (commit,) = source.commits(group, topic)
    assert commit.leader_epoch >= 50
    source.write(topic, unread)

    copy(source, target, topic)
    with Consumer("java", target, topic, group) as consumer:
        consumer.read(unread)
        consumer.finish()
    assert_exactly_once(keys(as_lines(consumer.records())), keys(unread))


@pytest.mark.parametrize("state", ["kept", "restored"])
def test_an_exactly_once_streams_application_counts_on(source, target, tmp_path, state):
    # The application has its input's name, and so do its own topics.
    words = source.create_topic(partitions=2)
    counts = source.create_topic(partitions=2, name=f"{words}-counts")
    written = []

    def write(broker):
        lines = [f"{number} word{number % 7}" for number in range(len(written), len(written) + 50)]
        broker.write(words, lines)
        written.extend(lines)

    def count(broker):
        command = [*java("kafka", "WordCount"), broker.address, words, counts, tmp_path / "state"]
        # Without a cache it writes every count.
        command += ["processing.guarantee=exactly_once_v2", "statestore.cache.max.bytes=0"]
        with Process("streams", command, tmp_path) as application:
            application.until(lambda: len(broker.records(counts)) >= len(written), "it has caught up")
            application.finish()

    with Mirror(source, target, f"{words}.*") as mirror:
        write(source)
        count(source)
        mirror.catch_up(*(topic for topic in source.admin().list_topics().topics if topic.startswith(words)))
        mirror.stop()
    write(source)
    promote(source, target, f"{words}.*")
    if state == "restored":
        shutil.rmtree(tmp_path / "state")
    write(target)
    count(target)

    totals = Counter(line.split()[1] for line in written)
    due = [f"{word} {count + 1}" for word, total in totals.items() for count in range(total)]
    assert_exactly_once(as_lines(target.records(counts)), due, in_order=False)
