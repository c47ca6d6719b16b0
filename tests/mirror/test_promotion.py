"""A planned promotion drains a quiet source. A forced one says what may be missing."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.apache_kafka import ApacheKafka
from harness.broker import unique
from harness.clients import TransactionalProducer, as_lines, samples
from harness.comparison import assert_same_records
from harness.delivery import assert_exactly_once
from harness.mirror import copy, failed_promotion, force_promotion, promote, status
from harness.process import DEADLINE_SECONDS
from harness.tierlog import Tierlog

LINES = samples("key", 10)


@pytest.fixture
def topic(source, target):
    topic = source.create_topic()
    source.write(topic, LINES)
    copy(source, target, topic)
    return topic


def is_mirrored(target, topic):
    return target.topic_config(topic).get("mirror") == "true"


def test_it_copies_what_is_left_and_opens_the_topic(source, target, topic):
    group = unique("group")
    source.write(topic, LINES)
    source.commit(group, topic, 15)
    promote(source, target, topic)
    assert_same_records(source, target, topic)
    assert target.committed(group, topic) == {0: 15}

    target.write(topic, ["new here"])
    target.commit(group, topic, 16)
    source.write(topic, ["stray there", "stray too"])
    source.commit(group, topic, 22)
    target.attempt("mirror", "run", "--from", source.address, "--topics", topic, "--until-caught-up")
    assert as_lines(target.records(topic)) == [*LINES, *LINES, "new here"]
    assert target.committed(group, topic) == {0: 16}


@contextlib.contextmanager
def repeating(step):
    """Calls the step with 0, 1 and so on, until the block ends."""
    done = threading.Event()

    def repeat():
        for number in itertools.count():
            step(number)
            if done.wait(0.1):
                return

    with ThreadPoolExecutor() as pool:
        repeated = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        repeated.result()


def test_it_refuses_while_a_producer_writes(source, target, topic):
    producer = source.producer()
    with repeating(lambda number: producer.produce(topic, str(number))):
        assert topic in failed_promotion(source, target, topic)
    assert is_mirrored(target, topic)
    assert producer.flush(DEADLINE_SECONDS) == 0
    promote(source, target, topic)
    assert_same_records(source, target, topic)


def test_it_refuses_while_a_group_commits(source, target, topic):
    group = unique("group")
    source.commit(group, topic, 0)
    with repeating(lambda number: source.commit(group, topic, number)):
        assert group in failed_promotion(source, target, topic)
        assert is_mirrored(target, topic)
        promote(source, target, topic, "--groups", "another")
    assert not is_mirrored(target, topic)


def test_it_refuses_while_a_transaction_is_open(source, target, topic):
    with TransactionalProducer("confluent-kafka", source, topic, unique("writer")) as producer:
        producer.write(LINES)
        assert "transaction" in failed_promotion(source, target, topic)
        assert is_mirrored(target, topic)
        producer.end("commit")
    source.await_markers(topic)
    promote(source, target, topic)
    assert as_lines(target.records(topic)) == LINES + LINES


def begin(broker, *topics):
    """A producer that has written one record to each topic, in a transaction that is still open."""
    producer = broker.producer({"transactional.id": unique("writer")})
    producer.init_transactions(DEADLINE_SECONDS)
    producer.begin_transaction()
    for topic in topics:
        producer.produce(topic, "transaction", "in")
    assert producer.flush(DEADLINE_SECONDS) == 0
    return producer


def test_a_forced_one_aborts_what_is_open_and_reports_what_is_torn(source, target):
    undecided, marked, unmarked = topics = [source.create_topic() for _ in range(3)]
    still_open, torn = begin(source, undecided), begin(source, marked, unmarked)
    for topic in topics:
        source.write(topic, LINES)
    copy(source, target, "|".join(topics))
    torn.commit_transaction(DEADLINE_SECONDS)
    source.await_markers(marked)
    copy(source, target, marked)
    assert [len(status(target, topic)[0]["open_transactions"]) for topic in topics] == [1, 0, 1]
    assert target.records(undecided) == []

    report = force_promotion(target, "|".join(topics)).splitlines()
    for topic in undecided, unmarked:
        assert any(topic in line and "aborted" in line for line in report), report
    doubts = "\n".join(line for line in report if "may have been committed" in line)
    assert unmarked in doubts, report
    assert undecided not in doubts, report

    for topic in topics:
        target.write(topic, ["new here"])
    target.stop()
    target.start_on_empty_disk()
    assert as_lines(target.records(marked)) == ["in transaction", *LINES, "new here"]
    for topic in undecided, unmarked:
        assert as_lines(target.records(topic)) == [*LINES, "new here"]
    still_open.abort_transaction(DEADLINE_SECONDS)


@pytest.mark.parametrize("kind", [ApacheKafka, Tierlog])
def test_new_producers_are_not_taken_for_the_sources(kind, target, tmp_path):
    """Both brokers are new, so they give out the same producer ids, whose batches have the same sequences."""

    def write(broker, where):
        for number in range(4):
            broker.write(topic, samples(f"{where}{number}", 5))
        begin(broker, topic).abort_transaction(DEADLINE_SECONDS)
        begin(broker, topic).commit_transaction(DEADLINE_SECONDS)
        broker.await_markers(topic)
        return [*(line for number in range(4) for line in samples(f"{where}{number}", 5)), "in transaction"]

    with kind(tmp_path / "source") as source:
        topic = source.create_topic()
        written = write(source, "there")
        copy(source, target, topic)
        promote(source, target, topic)
    written += write(target, "here")
    assert_exactly_once(as_lines(target.records(topic)), written)
    target.stop()
    target.start_on_empty_disk()
    assert_exactly_once(as_lines(target.records(topic)), written)
