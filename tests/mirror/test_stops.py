"""What cannot be copied stops its partition with a reason, and the others go on."""

import contextlib
import signal
import struct
import zlib

import pytest

from harness.apache_kafka import ApacheKafka
from harness.clients import as_lines, samples
from harness.comparison import assert_same_records
from harness.mirror import Mirror, copy, failed_copy, failed_promotion, states, status
from harness.process import DEADLINE_SECONDS, until

MIB = 1 << 20
KEPT, TAIL = samples("kept", 10), samples("tail", 10)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """One broker, so that what it loses is lost."""
    with ApacheKafka(tmp_path_factory.mktemp("kafka")) as started:
        yield started


def make_again(source, topic):
    source.delete_topic(topic)
    source.create_topic(name=topic)
    source.write(topic, samples("later", 30))


def truncate(source, topic):
    source.lose_tail(topic)
    until(lambda: source.leader(topic), "it has a leader")


def truncate_and_regrow(source, topic):
    """The mirror's next offset is then the start of a batch, as if nothing had happened."""
    truncate(source, topic)
    source.write(topic, samples("later", len(TAIL)))
    source.write(topic, samples("latest", 10))


def expire(source, topic):
    # A frozen mirror has a fetch under way, which the first write may answer.
    source.write(topic, samples("missed", 10))
    source.write(topic, samples("expired", 10))
    source.write(topic, samples("later", 10))
    source.trim(topic, 0, 40)


@contextlib.contextmanager
def frozen(mirror):
    mirror.signal(signal.SIGSTOP)
    yield
    mirror.signal(signal.SIGCONT)


@pytest.mark.parametrize("pause", ["frozen", "ended"])
@pytest.mark.parametrize(
    ("mishap", "reason"),
    [
        (make_again, "made again"),
        (truncate, "truncated"),
        (truncate_and_regrow, "truncated"),
        (expire, "expired"),
    ],
)
def test_a_source_that_changed_during_a_pause(source, target, pause, mishap, reason):
    topic, other = source.create_topic(), source.create_topic()
    both = f"{topic}|{other}"
    source.write(topic, KEPT)
    source.keep(topic)
    source.write(topic, TAIL)
    with contextlib.ExitStack() as stack:
        mirror = stack.enter_context(Mirror(source, target, both))
        mirror.catch_up(topic, other)
        if pause == "frozen":
            with frozen(mirror):
                mishap(source, topic)
        else:
            mirror.stop()
            mishap(source, topic)
            mirror = stack.enter_context(Mirror(source, target, both))
        mirror.until(lambda: states(target, topic) == ["stopped"], "the partition is stopped")
        assert reason in status(target, topic)[0]["problem"]
        assert reason in target.ask("mirror", "status")
        assert reason in mirror.errors()
        source.write(other, KEPT)
        mirror.catch_up(other)
        mirror.stop()

    assert reason in failed_copy(source, target, both)
    assert reason in failed_promotion(source, target, both)
    held = [line for line in as_lines(target.records(topic)) if not line.startswith("missed")]
    assert held == KEPT + TAIL
    assert_same_records(source, target, other)


def test_a_truncated_source_stays_stopped_when_it_grows_again(source, target):
    topic = source.create_topic()
    source.write(topic, KEPT)
    source.keep(topic)
    source.write(topic, TAIL)
    copy(source, target, topic)
    truncate(source, topic)
    assert "truncated" in failed_copy(source, target, topic)
    for prefix in "later", "latest":
        source.write(topic, samples(prefix, len(TAIL)))
    target.restart()
    assert "truncated" in failed_copy(source, target, topic, "--skip-expired")
    assert as_lines(target.records(topic)) == KEPT + TAIL


def test_skip_expired_leaves_a_gap(source, target):
    topic = source.create_topic()
    source.write(topic, KEPT + TAIL)
    copy(source, target, topic)
    before = target.records(topic)
    expire(source, topic)
    source.trim(topic, 0, 43)
    assert "expired" in failed_copy(source, target, topic)
    copy(source, target, topic, "--skip-expired")
    found = target.records(topic)
    # The batch in which the source now starts may come whole.
    assert [record for record in found if record.offset not in range(40, 43)] == before + source.records(
        topic
    )
    assert states(target, topic) != ["stopped"]


def test_a_deleted_source_is_not_made_by_the_mirror(source, target):
    topic, other = source.create_topic(), source.create_topic()
    source.write(topic, KEPT)
    with Mirror(source, target, f"{topic}|{other}.*") as mirror:
        mirror.catch_up(topic, other)
        source.delete_topic(topic)
        # To find this one, it has to look at the source's topics again.
        mirror.catch_up(source.create_topic(name=f"{other}-new"))
        mirror.stop()
    assert source.partitions(topic) == []
    assert as_lines(target.records(topic)) == KEPT


def test_a_batch_over_32_mib(source, target):
    target.settings["storage.segment_size"] = "64MiB"
    target.restart()
    topic = source.create_topic(partitions=2, config={"max.message.bytes": str(40 * MIB)})
    producer = source.producer({"message.max.bytes": 40 * MIB})
    source.write(topic, KEPT)
    for partition, size in (0, 33 * MIB), (1, 31 * MIB):
        producer.produce(topic, b"x" * size, "large", partition)
        assert producer.flush(DEADLINE_SECONDS) == 0
    source.write(topic, TAIL)
    assert source.end_offsets(topic) == {0: 11, 1: 11}

    assert "over the limit" in failed_copy(source, target, topic)
    stopped, other = status(target, topic)
    assert (stopped["state"], other["problem"]) == ("stopped", None)
    assert "over the limit" in stopped["problem"]
    due = [record for record in source.records(topic) if record.partition == 1 or record.offset < 5]
    # A failure must not print 31 MiB.
    is_as_due = target.records(topic) == due
    assert is_as_due


def test_a_format_before_v2(source, target):
    topic = source.create_topic(partitions=2)
    source.write(topic, KEPT)
    message = struct.pack(">bbqii", 1, 0, 1_800_000_000_000, -1, 3) + b"old"
    source.plant(topic, struct.pack(">qiI", 5, len(message) + 4, zlib.crc32(message)) + message)
    source.write(topic, TAIL)
    assert (0, 5, "", "old") in source.records(topic)

    assert "format" in failed_copy(source, target, topic)
    assert "format" in status(target, topic)[0]["problem"]
    due = [record for record in source.records(topic) if record.partition == 1 or record.offset < 5]
    assert target.records(topic) == due
