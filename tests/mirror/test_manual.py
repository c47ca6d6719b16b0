"""docs/mirror.md, with its shell blocks run as they stand, but for the addresses."""

import os
import re
import signal
import time

import pytest

from harness.apache_kafka import ApacheKafka
from harness.clients import as_lines, samples
from harness.comparison import assert_same_records
from harness.mirror import status
from harness.process import ROOT, Process, require
from harness.tierlog import TIERLOG, Tierlog

LINES = samples("key", 10)
TOPICS = ("orders", "events-latest")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A Kafka of its own, since the page names its topics."""
    with ApacheKafka(tmp_path_factory.mktemp("kafka")) as kafka:
        kafka.create_topic(partitions=2, name="orders")
        kafka.create_topic(name="events-latest", config={"cleanup.policy": "compact"})
        for topic in TOPICS:
            kafka.write(topic, LINES, timestamp=int(time.time() - 600) * 1000)
        kafka.commit("billing", "orders", 3)
        yield kafka


@pytest.fixture
def standby(tmp_path):
    with Tierlog(tmp_path / "standby") as started:
        yield started


@pytest.fixture
def start(source, target, standby, tmp_path, monkeypatch):
    """Starts a section's shell block."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tierlog").symlink_to(TIERLOG)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TIERLOG_SERVER": target.url}
    addresses = {
        "kafka.example.com:9092": source.address,
        "tierlog.example.com:9092": target.address,
        "http://standby.example.com:9640": standby.url,
    }

    def started(heading, number=0):
        section = (ROOT / "docs/mirror.md").read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
        script = re.findall("```sh\n(.*?)```", section, re.DOTALL)[number]
        for example, address in addresses.items():
            script = script.replace(example, address)
        assert "example.com" not in script
        return Process("shell", ["bash", "-e", "-o", "pipefail", "-c", script], tmp_path, variables)

    return started


def await_copies(mirror, target):
    def has_all(topic):
        return sum(partition["end"] for partition in status(target, topic)) == len(LINES)

    mirror.until(lambda: all(map(has_all, TOPICS)), "the topics are copied")


def test_from_kafka_to_tierlog(source, target, start):
    require("kcat")
    with start("Run it") as mirror:
        await_copies(mirror, target)
        assert "orders" in "".join(start("Watch it").finish())
        assert start("Check the copy").finish() == []
        start("Cut over").finish()
    start("Cut over", 1).finish()

    assert_same_records(source, target, "orders")
    assert target.committed("billing", "orders") == {0: 3, 1: 3}
    assert target.topic_config("events-latest")["compaction"] == "true"
    target.write("orders", ["new here"])

    target.trim("orders", 0, 1)
    with start("Check the copy") as check:
        check.failure()
        assert "differ" in "".join(check.lines)


def test_turning_back_and_copying_again(source, target, start):
    with start("Run it") as mirror:
        await_copies(mirror, target)
    start("Turn back").finish()
    assert target.partitions("orders") == []
    with start("Run it") as mirror:
        await_copies(mirror, target)
    assert_same_records(source, target, "orders")


def test_a_standby(target, standby, start):
    for topic in TOPICS:
        target.write(target.create_topic(name=topic), LINES)
    target.commit("billing", "orders", 3)
    with start("A standby in another region") as mirror:
        await_copies(mirror, standby)
        mirror.until(lambda: standby.committed("billing", "orders") == {0: 3}, "the commit is copied")
        assert_same_records(target, standby, "orders")
        target.kill()
        mirror.signal(signal.SIGTERM)
        mirror.wait()
    start("A standby in another region", 1).finish()
    standby.write("orders", ["new here"])
    assert as_lines(standby.records("orders")) == [*LINES, "new here"]


def test_ageing(target, start):
    with start("Ageing by the records' own time") as mirror:
        await_copies(mirror, target)
    ageing = {"retention.ms": str(365 * 86_400_000), "retention.timestamp.type": "CreateTime"}
    assert ageing.items() <= target.topic_config("orders").items()
