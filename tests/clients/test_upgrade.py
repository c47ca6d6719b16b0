"""From the released binary to this one, and then from format 1 to format 2, under real clients."""

import contextlib
import json
import os
import threading
from pathlib import Path

import pytest

from harness.clients import IDEMPOTENT, MAIN_CLIENTS, Producer, as_lines, samples
from harness.clusters import TierlogCluster
from harness.delivery import assert_exactly_once
from harness.process import Process, until
from harness.tierlog import TIERLOG, Tierlog

pytestmark = pytest.mark.own_tierlog


@pytest.fixture
def released():
    """The binary that tests/released/build makes."""
    binary = os.environ.get("TIERLOG_RELEASED_BIN")
    if not binary:
        assert "released" not in os.environ.get("TIERLOG_TEST_REQUIRE", "").split(",")
        pytest.skip("needs TIERLOG_RELEASED_BIN")
    return binary


@contextlib.contextmanager
def writing(broker, topic):
    """Has each main client write all the while. The topic must then have each line once."""
    written = []
    failures = []
    done = threading.Event()

    def write(client):
        try:
            with Producer(client, broker, topic, IDEMPOTENT) as producer:
                for number in range(1_000_000):
                    lines = samples(f"{client}-{number}", 5)
                    producer.write(lines)
                    written.extend(lines)
                    if done.wait(0.1):
                        break
                producer.finish()
        except Exception as failure:
            failures.append(failure)

    def await_more():
        for client in MAIN_CLIENTS:
            had = len(written)
            until(
                lambda client=client, had=had: failures or any(it.startswith(client) for it in written[had:]),
                f"{client} has written",
            )

    threads = [threading.Thread(target=write, args=[client]) for client in MAIN_CLIENTS]
    for thread in threads:
        thread.start()
    try:
        await_more()
        yield await_more
        await_more()
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert failures == []
    assert_exactly_once(as_lines(broker.records(topic)), written, in_order=False)


def run_with(broker, binary):
    broker.binary = binary
    broker.restart()


def format_of(broker):
    return json.loads(broker.ask("status", "--json"))["tiers"]["bucket"]["format"]


def assert_refuses_the_bucket(binary, broker):
    """With its own disk or an empty one, and before it has claimed anything."""
    bucket = Path(broker.settings["bucket.url"])
    claims = sorted(bucket.glob("meta/*/epochs/*"))
    for disk in [broker.settings["storage.data_dir"], broker.directory / "empty-disk"]:
        settings = broker.settings | {"storage.data_dir": disk}
        command = [binary, "serve", *(f"--set={name}={value}" for name, value in settings.items())]
        with Process("released", command, broker.directory) as process:
            assert "format version 2, and this tierlog reads 1: upgrade" in process.failure()
    assert sorted(bucket.glob("meta/*/epochs/*")) == claims


def test_a_cluster_is_upgraded_a_broker_at_a_time(tmp_path, released):
    cluster = TierlogCluster(tmp_path)
    for broker in cluster.brokers:
        broker.binary = released
    first, second, third = cluster.brokers
    with cluster:
        topic = cluster.create_topic(partitions=3)
        with writing(cluster, topic) as await_more:
            assert "runs an earlier release" in cluster.refusal("upgrade", "--yes")
            for broker, binary in [(first, TIERLOG), (second, TIERLOG), (third, TIERLOG), (second, released)]:
                run_with(broker, binary)
                cluster.settle()
                await_more()
            # Old and new brokers agree on changes to the catalog.
            cluster.create_topic(partitions=3)
            cluster.move(topic)
            assert "cannot read format 2: 2;" in cluster.refusal("upgrade", "--yes")
            assert format_of(cluster) == 1

            run_with(second, TIERLOG)
            cluster.settle()
            cluster.ask("upgrade", "--yes")
            assert format_of(cluster) == 2
            cluster.offload()
            await_more()
            third.kill()
        assert first.is_running()
        until(lambda: len(first.admin().list_topics().brokers) == 2, "the third's lease has lapsed")
        assert_refuses_the_bucket(released, third)


def test_a_broker_alone_and_a_read_only_one_are_upgraded(tmp_path, released):
    broker = Tierlog(tmp_path, {"storage.durability": "bucket"})
    reader = Tierlog(tmp_path, {"storage.data_dir": str(tmp_path / "reader")})
    reader.flags = ["--read-only"]
    broker.binary = reader.binary = released
    with broker, reader:
        topic = broker.create_topic(partitions=2)
        with writing(broker, topic) as await_more:
            for binary in [TIERLOG, released, TIERLOG]:
                run_with(broker, binary)
                broker.offload()
                await_more()
            count = len(broker.records(topic))
            until(lambda: len(reader.records(topic)) >= count, "the released reader has followed")
            run_with(reader, TIERLOG)

            assert "There is no way back" in broker.ask("upgrade", "--dry-run")
            assert "add --yes" in broker.refusal("upgrade")
            assert format_of(broker) == 1
            broker.ask("upgrade", "--yes")
            broker.offload()
            await_more()
            broker.kill()
            assert_refuses_the_bucket(released, broker)
            broker.start_on_empty_disk()
        until(lambda: reader.records(topic) == broker.records(topic), "the reader has followed")
        assert format_of(reader) == 2


def test_a_topic_that_the_release_kept_whole_stays_whole_until_it_is_told(tmp_path, released):
    lines = [f"account {number}" for number in range(20)]
    with Tierlog(tmp_path, binary=released) as broker:
        broker.create_topic(name="plain")
        broker.create_topic(name="ledger", config={"cleanup.policy": "compact"})
        broker.write("ledger", lines)
        broker.offload()
        broker.cli = TIERLOG
        run_with(broker, TIERLOG)
        for command in ["compact"], ["compact", "ledger"], ["erase", "ledger", "--key=account"]:
            assert "tierlog upgrade" in broker.refusal(*command)

        told = broker.ask("upgrade", "--dry-run")
        assert "until they get compaction=true" in told
        assert {"ledger", "plain"} & set(told.split()) == {"ledger"}
        broker.ask("upgrade", "--yes")
        # It resets every setting that it does not name.
        broker.replace_config("ledger", {"cleanup.policy": "compact", "delete.retention.ms": "0"})
        broker.post_records("ledger", {"value": "keyless"})
        assert (
            "keeps every record until it gets compaction=true" in broker.attempt("compact", "ledger").stderr
        )
        broker.stop()
        broker.start_on_empty_disk()
        broker.compact("ledger")
        assert as_lines(broker.records("ledger")) == [*lines, " keyless"]

        broker.ask("topic", "alter", "ledger", "--set=compaction=true")
        broker.replace_config("ledger", {"cleanup.policy": "compact"})
        broker.compact("ledger")
        assert as_lines(broker.records("ledger")) == [lines[-1], " keyless"]


def test_the_release_refuses_a_new_bucket(tmp_path, released):
    with Tierlog(tmp_path) as broker:
        assert format_of(broker) == 2
    assert_refuses_the_bucket(released, broker)
