"""Frameworks that promise exactly-once keep the promise, through their own death and the loss of a disk."""

import contextlib
import json
import signal
import urllib.request
from collections import Counter

import pytest

from harness.broker import EAGER_CLEANING, unique
from harness.clients import IDEMPOTENT, Producer, as_lines
from harness.delivery import assert_exactly_once
from harness.process import Process, fetch_jars, free_port, java, until
from harness.web import answers, fetch

pytestmark = pytest.mark.own_broker


class Words(Producer):
    """Writes a topic of a few words that come again and again. Each record has a key of its own."""

    def __init__(self, broker):
        self.topic = broker.create_topic(partitions=2)
        self.written = []
        super().__init__("confluent-kafka", broker, self.topic, IDEMPOTENT)

    def write_more(self):
        numbers = range(len(self.written), len(self.written) + 50)
        lines = [f"{number} word{number % 7}" for number in numbers]
        self.write(lines)
        self.written += lines

    def running_counts(self):
        """A line "WORD COUNT" for each count that each word has had."""
        totals = Counter(line.split()[1] for line in self.written)
        return [f"{word} {count + 1}" for word, total in totals.items() for count in range(total)]


@pytest.fixture
def broker(durable_broker):
    return durable_broker


@pytest.fixture
def words(broker):
    with Words(broker) as writing:
        yield writing


def run_through_kills(broker, words, output, start):
    """Kills the application, then the broker with its disk, each with a transaction open in `output`."""

    def freeze_in_a_transaction(application):
        def has_committed_more():
            words.write_more()
            return len(broker.records(output)) > committed

        def is_caught():
            words.write_more()
            application.signal(signal.SIGSTOP)
            if broker.has_open_transaction(output):
                return True
            application.signal(signal.SIGCONT)
            return False

        committed = len(broker.records(output))
        application.until(has_committed_more, "it has committed")
        application.until(is_caught, "it has a transaction open")

    with start() as application:
        freeze_in_a_transaction(application)
    with start() as application:
        freeze_in_a_transaction(application)
        broker.lose_disk(output)
        application.signal(signal.SIGCONT)
        words.write_more()
        # A surplus from either kill would come before the last of these.
        application.until(lambda: len(broker.records(output)) >= len(words.written), "it has caught up")
    return broker.records(output)


def test_streams_counts_each_word_once(broker, words, tmp_path):
    counts = broker.create_topic(partitions=2)
    command = [*java("kafka", "WordCount"), broker.address, words.topic, counts, tmp_path / "state"]
    # Without a cache it writes every count, and at once.
    command += [
        "processing.guarantee=exactly_once_v2",
        "statestore.cache.max.bytes=0",
        "commit.interval.ms=500",
    ]
    found = run_through_kills(broker, words, counts, lambda: Process("streams", command, broker.directory))
    assert_exactly_once([f"{it.key} {it.value}" for it in found], words.running_counts(), in_order=False)


@pytest.mark.frameworks
def test_flink_counts_each_word_once(broker, words, tmp_path):
    fetch_jars("flink")
    counts = broker.create_topic(partitions=2)
    command = [*java("flink", "FlinkCount"), broker.address, words.topic, counts, tmp_path]
    found = run_through_kills(broker, words, counts, lambda: Process("flink", command, broker.directory))
    assert_exactly_once([record.value for record in found], words.running_counts(), in_order=False)


class Connect:
    """A worker with MirrorMaker's source, which here copies from one topic of the broker to another."""

    def __init__(self, broker, topic):
        fetch_jars("mirror")
        self.broker = broker
        self.copies = broker.create_topic(partitions=2, name=f"source.{topic}")
        self.url = f"http://127.0.0.1:{free_port()}"
        self.stores = {store: unique(store) for store in ("config", "offset", "status")}
        as_bytes = "org.apache.kafka.connect.converters.ByteArrayConverter"
        worker = {
            "bootstrap.servers": broker.address,
            "group.id": unique("connect"),
            "listeners": self.url,
            "exactly.once.source.support": "enabled",
            "key.converter": as_bytes,
            "value.converter": as_bytes,
            "plugin.discovery": "service_load",
            # By default it waits five minutes for a worker that has gone.
            "scheduled.rebalance.max.delay.ms": 0,
        }
        for store, name in self.stores.items():
            settings = {"topic": name, "replication.factor": -1} | EAGER_CLEANING
            worker |= {f"{store}.storage.{setting}": value for setting, value in settings.items()}
        self.connector = {
            "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
            "exactly.once.support": "required",
            "transaction.boundary": "interval",
            "transaction.boundary.interval.ms": "500",
            "topics": topic,
            "source.cluster.alias": "source",
            "source.cluster.bootstrap.servers": broker.address,
            "target.cluster.bootstrap.servers": broker.address,
            "source.consumer.isolation.level": "read_committed",
            "emit.offset-syncs.enabled": "false",
            "sync.topic.acls.enabled": "false",
            "sync.topic.configs.enabled": "false",
        }
        self.file = broker.directory / "worker.properties"
        self.file.write_text("".join(f"{name}={value}\n" for name, value in worker.items()))

    def start(self):
        command = [*java("mirror", "org.apache.kafka.connect.cli.ConnectDistributed"), self.file]
        return Process("connect", command, self.broker.directory)

    @contextlib.contextmanager
    def running(self):
        with self.start() as worker:
            worker.until(lambda: answers(f"{self.url}/health"), "it is ready")
            yield worker
            worker.signal(signal.SIGTERM)
            worker.wait()

    def configure(self, more=None):
        """Creates the connector, or changes it. During a rebalance the worker refuses."""
        body = json.dumps(self.connector | (more or {})).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/connectors/copy/config", body, headers, method="PUT")
        until(lambda: fetch(request), "the connector is configured", despite=(OSError,))


@pytest.mark.frameworks
@pytest.mark.xdist_group("mirrormaker")
def test_a_connect_source_copies_each_record_once(broker, words):
    connect = Connect(broker, words.topic)
    with connect.running():
        connect.configure()
    found = run_through_kills(broker, words, connect.copies, connect.start)
    assert_exactly_once([f"{it.key} {it.value}" for it in found], words.written, in_order=False)


@pytest.mark.frameworks
@pytest.mark.xdist_group("mirrormaker")
def test_connect_resumes_from_its_compacted_topics(broker, words):
    connect = Connect(broker, words.topic)

    def copy_more(worker):
        words.write_more()
        worker.until(lambda: len(broker.records(connect.copies)) >= len(words.written), "it has caught up")

    def has_lost_records(topic):
        """Each partition's first offset held a record."""
        firsts = {record.partition: record.offset for record in reversed(broker.records(topic))}
        return any(firsts.values())

    with connect.running() as worker:
        for seconds in "601", "602", "603":
            connect.configure({"refresh.topics.interval.seconds": seconds})
            copy_more(worker)
    for topic in connect.stores.values():
        broker.compact(topic)
    for topic in connect.stores["offset"], connect.stores["status"]:
        until(lambda topic=topic: has_lost_records(topic), f"{topic} is compacted")
    until(
        lambda: [it.key for it in broker.records(connect.stores["config"])].count("connector-copy") == 1,
        "the connector has one configuration",
    )
    broker.lose_disk(connect.stores["offset"])

    with connect.running() as worker:
        copy_more(worker)
        restored = json.loads(fetch(f"{connect.url}/connectors/copy/config"))
        assert restored["refresh.topics.interval.seconds"] == "603"
    assert_exactly_once(as_lines(broker.records(connect.copies)), words.written, in_order=False)
