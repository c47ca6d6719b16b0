"""A transaction is open in the copy, and the source removes its marker before the mirror has seen it."""

import pytest

from harness.broker import EAGER_CLEANING, unique
from harness.clients import TransactionalProducer, as_lines
from harness.comparison import stored_batches
from harness.mirror import copy
from harness.process import until
from harness.wire import describe

MARKER = 1


def expire(source, topic):
    source.trim(topic, 0, MARKER + 1)


def clean(source, topic):
    def is_gone():
        source.write(topic, ["filler to roll the segment"])
        return describe(stored_batches(source, topic)[0][0]).offsets.start > MARKER

    source.configure(topic, {"cleanup.policy": "compact", "delete.retention.ms": "0"})
    until(is_gone, "the cleaner has removed the marker", pause_seconds=0.5)


@pytest.mark.parametrize("remove", [expire, clean])
def test_the_producers_next_commit_does_not_commit_it(source, target, remove):
    topic = source.create_topic(config=EAGER_CLEANING)
    with TransactionalProducer("confluent-kafka", source, topic, unique("writer")) as producer:
        producer.write(["first aborted"])
        copy(source, target, topic)
        producer.end("abort")
        producer.write(["second committed"])
        producer.end("commit")
    source.await_markers(topic)
    remove(source, topic)

    copy(source, target, topic, "--skip-expired")
    assert not target.has_open_transaction(topic)
    assert [line for line in as_lines(target.records(topic)) if "filler" not in line] == ["second committed"]
