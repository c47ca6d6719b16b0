"""Transactions that end in other ways than those in history.py."""

import pytest

from harness.broker import EAGER_CLEANING, unique
from harness.clients import TransactionalProducer, as_lines
from harness.comparison import assert_same_batches, assert_same_records, stored_batches
from harness.mirror import copy
from harness.process import until
from harness.wire import describe

MARKER = 1


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_markers_in_a_later_epoch_than_their_records(source, target, client):
    """Java's epoch rises at every marker (KIP-890). Any producer's does when it is fenced."""
    topic, name = source.create_topic(), unique("writer")
    with TransactionalProducer(client, source, topic, name) as fenced:
        for ending in "commit", "abort":
            fenced.write([f"first {ending}"])
            copy(source, target, topic)
            fenced.end(ending)
        fenced.write(["second fenced"])
        copy(source, target, topic)
    with TransactionalProducer(client, source, topic, name) as successor:
        successor.write(["third commit"])
        successor.end("commit")
    source.await_markers(topic)

    copy(source, target, topic)
    assert as_lines(target.records(topic)) == ["first commit", "third commit"]
    assert_same_records(source, target, topic)
    assert_same_batches(source, target, topic)


def expire(source, topic):
    source.trim(topic, 0, MARKER + 1)


def clean(source, topic):
    def is_gone():
        source.write(topic, ["filler to roll the segment"])
        return describe(stored_batches(source, topic)[0][0]).offsets.start > MARKER

    source.configure(topic, {"cleanup.policy": "compact", "delete.retention.ms": "0"})
    until(is_gone, "the cleaner has removed the marker", pause_seconds=0.5)


@pytest.mark.parametrize("remove", [expire, clean])
def test_an_abort_that_the_source_removed_before_it_was_copied(source, target, remove):
    """The transaction must not stay open in the copy, nor be committed by its producer's next marker."""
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
