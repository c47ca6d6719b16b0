"""A copy reads as its source does, whatever befell the source, the mirror and the target on the way."""

import contextlib
import itertools
import json
import random
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.broker import unique
from harness.clients import READ_COMMITTED, Consumer
from harness.clusters import TierlogCluster
from harness.comparison import assert_same_batches, assert_same_records, stored_batches, whole_records
from harness.mirror import Mirror, copy, promote
from harness.process import until
from harness.tierlog import Tierlog
from history import COMPACTED, KINDS, PARTITIONS, TRANSACTIONAL, TRIMMED, History


@pytest.fixture(scope="module")
def history(kafka_cluster):
    kafka_cluster.revive()
    return History(kafka_cluster)


def kill_mirrors_during(work, history, target):
    """Runs one mirror after another, and kills each at a random moment, until the work is done."""
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        while not working.done():
            with Mirror(history.source, target, history.pattern) as mirror:
                time.sleep(random.uniform(0, 1))
                assert mirror.is_running(), mirror.errors()
        working.result()


@pytest.fixture(scope="module")
def battered(history, tmp_path_factory):
    """A tierlog that has a copy of the history, with a transaction open at its end."""
    source = history.source
    topics = history.topics.values()

    def write_chapters():
        for _ in range(3):
            history.write_chapter()

    with Tierlog(tmp_path_factory.mktemp("target")) as target:
        kill_mirrors_during(write_chapters, history, target)
        with Mirror(source, target, history.pattern) as one, Mirror(source, target, history.pattern) as other:
            one.catch_up(*topics)
            write_chapters()
            source.fail_over(history.topics["everything"])
            write_chapters()
            other.catch_up(*topics)
            one.stop()
            history.restore_leaders()
            history.open_transaction()
            other.catch_up(*topics)
            other.stop()
        yield target


@pytest.fixture(scope="module", params=["hot", "crashed", "restored", "restored-from-archives", "resumed"])
def copied(request, history, battered):
    """That tierlog at each stage of its life, in this order."""
    match request.param:
        case "crashed":
            battered.kill()
            battered.start()
        case "restored":
            battered.stop()
            battered.start_on_empty_disk()
        case "restored-from-archives":
            battered.offload()
            battered.kill()
            battered.start_on_empty_disk()
        case "resumed":
            history.commit_open_transaction()
            history.write_chapter()
            copy(history.source, battered, history.pattern)
    return battered


@pytest.mark.parametrize("kind", KINDS)
def test_the_source_has_what_the_copy_must_keep(history, kind):
    topic = history.topics[kind]
    firsts = history.source.first_offsets(topic)
    for partition, stored in stored_batches(history.source, topic).items():
        batches = [wire.describe(batch) for batch in stored]
        assert wire.CODECS[partition] in {batch.codec for batch in batches}
        if kind in TRIMMED:
            assert firsts[partition] > 0
            assert partition % 2 or firsts[partition] in batches[0].offsets[1:]
        if kind in COMPACTED:
            assert any(a.offsets.stop < b.offsets.start for a, b in itertools.pairwise(batches)), "a gap"
            assert any(0 < batch.records < len(batch.offsets) for batch in batches), "a sparse batch"
            assert any(batch.records == 0 for batch in batches), "an empty batch"
    if kind == "transactional":
        assert len(history.source.records(topic)) < len(history.source.records(topic, uncommitted=True))


@pytest.mark.parametrize("kind", KINDS)
def test_it_has_the_same_records(history, copied, kind):
    assert_same_records(history.source, copied, history.topics[kind])


@pytest.mark.parametrize("kind", KINDS)
def test_it_has_the_same_batches(history, copied, kind):
    assert_same_batches(history.source, copied, history.topics[kind])


def test_other_clients_read_the_same(history, copied):
    """Each has code of its own that steps over gaps, markers and aborted records."""
    with contextlib.ExitStack() as stack:
        consumers = [
            (kind, stack.enter_context(Consumer(client, copied, topic, unique(client), READ_COMMITTED)))
            for client in ("java", "sarama", "franz-go")
            for kind, topic in history.topics.items()
            if kind in TRANSACTIONAL
        ]
        for kind, consumer in consumers:
            due = [record[:3] for record in history.source.records(history.topics[kind])]
            consumer.until(lambda it=consumer, due=due: len(it.records()) >= len(due), "it has read all")
            consumer.finish()
            assert sorted(record[:3] for record in consumer.records()) == due, consumer.name


def printed(output):
    records = [json.loads(line) for line in output.splitlines()]
    return sorted((r["partition"], r["offset"], r["timestamp"], r["key"], r.get("value")) for r in records)


def as_printed(records):
    return [
        (r.partition, r.offset, r.timestamp, r.key.decode(), r.value and r.value.decode()) for r in records
    ]


@pytest.mark.parametrize("kind", KINDS)
def test_lookups_and_replay_find_its_records(history, copied, kind):
    topic = history.topics[kind]
    records = whole_records(history.source, topic)

    def found(*options):
        return printed(copied.ask("consume", topic, "--format", "jsonl", *options))

    def replayed(*options):
        bucket = copied.settings["bucket.url"]
        return printed(copied.command("replay", topic, "--bucket", bucket, "--format", "jsonl", *options))

    for key in "often", "deleted", "chapter0.a", "chapter1.b", "chapter5.aborted", "open":
        assert found("--key", key) == as_printed(r for r in records if r.key == key.encode()), key
    assert found("--tag", "place2") == as_printed(r for r in records if ("tag", b"place2") in r.headers)

    until(lambda: len(replayed()) >= len(records), "the bucket has the tail")
    assert replayed() == as_printed(records)
    assert replayed("--key", "often") == as_printed(r for r in records if r.key == b"often")
    assert replayed("--uncommitted") == as_printed(whole_records(history.source, topic, uncommitted=True))


@pytest.mark.parametrize("kind", KINDS)
def test_a_time_leads_to_the_same_records(history, copied, kind):
    """The offsets may differ: Kafka can answer with a marker's, which tierlog steps over."""
    topic = history.topics[kind]
    records = whole_records(history.source, topic, uncommitted=True)
    middle = statistics.median_low(record.timestamp for record in records)

    def found(broker):
        starts = broker.offsets_at(topic, middle, uncommitted=True)
        return [record for record in records if record.offset >= starts[record.partition]]

    assert found(copied) == found(history.source)


def test_its_bucket_verifies(copied):
    copied.command("verify", "--bucket", copied.settings["bucket.url"])


@pytest.mark.parametrize("killed", [2, 1], ids=["another-broker", "the-mirrors-broker"])
def test_a_cluster_takes_a_copy_through_a_move_and_a_failover(source, tmp_path, killed):
    """The mirror is given the address of broker 1 alone."""
    history = History(source)
    topics = history.topics.values()
    moved = history.topics["everything"]
    with TierlogCluster(tmp_path) as target:
        with Mirror(source, target, history.pattern) as mirror:
            mirror.catch_up(*topics)
            history.open_transaction()
            mirror.catch_up(*topics)
            target.move(moved)
            assert_same_records(source, target, moved)
            history.commit_open_transaction()
            history.write_chapter()
            with ThreadPoolExecutor() as pool:
                writing = pool.submit(history.write_chapter)
                target.kill_for_good(killed)
                writing.result()
            history.write_chapter()
            mirror.catch_up(*topics)
            mirror.stop()
        for topic in topics:
            assert_same_records(source, target, topic)
            assert_same_batches(source, target, topic)

        promote(source, target, history.pattern)
        target.write(moved, [f"new {partition}" for partition in PARTITIONS])
        new = {record.partition: record.offset for record in target.records(moved) if record.key == "new"}
        assert new == source.end_offsets(moved)
        target.offload()
        target.command("verify", "--bucket", str(tmp_path / "bucket"))
