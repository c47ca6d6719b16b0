"""Apache Kafka's command-line tools, and Kafka Streams."""

import json
from collections import Counter

import pytest

from harness.broker import unique
from harness.clients import CONSUMER_PROTOCOL, Consumer, as_lines, samples
from harness.process import Process, java, until
from harness.tools import tool


def test_topics(broker):
    topic = unique("topic")
    tool(broker, f"topics --create --topic {topic} --partitions 2 --config retention.ms=86400000")
    tool(broker, f"topics --alter --topic {topic} --partitions 3")
    described = tool(broker, f"topics --describe --topic {topic}")
    assert "PartitionCount: 3" in described
    assert "retention.ms=86400000" in described
    assert topic in tool(broker, "topics --list").split()
    tool(broker, f"topics --delete --topic {topic}")
    until(lambda: not broker.partitions(topic), "the topic is gone")


def test_configs(broker):
    topic = broker.create_topic(config={"retention.ms": "86400000"})
    change = "--add-config max.message.bytes=4096 --delete-config retention.ms"
    tool(broker, f"configs --topic {topic} --alter {change}")
    described = tool(broker, f"configs --topic {topic} --describe")
    assert "max.message.bytes=4096" in described
    assert "retention.ms" not in described
    assert "num.partitions=" in tool(broker, "configs --entity-type brokers --describe --all")


def test_consumer_groups(broker):
    topic = broker.create_topic()
    group = unique("group")
    lines = samples("key", 10)
    broker.write(topic, lines)
    with Consumer("confluent-kafka", broker, topic, group) as consumer:
        consumer.until(lambda: broker.caught_up(group, topic), "it has committed")
        assert f"{group} Stable" in tool(broker, "consumer-groups --list --state")
        described = tool(broker, f"consumer-groups --describe --group {group}")
        assert f"{group} {topic} 0 10 10 0 rdkafka-" in described
        consumer.finish()
    tool(broker, f"consumer-groups --group {group} --topic {topic} --reset-offsets --to-offset 4 --execute")
    assert broker.committed(group, topic) == {0: 4}
    other = broker.create_topic()
    tool(broker, f"consumer-groups --group {group} --topic {other} --reset-offsets --to-earliest --execute")
    tool(broker, f"consumer-groups --group {group} --topic {topic} --delete-offsets")
    assert broker.committed(group, topic) == {0: 0}
    assert "was successful" in tool(broker, f"consumer-groups --group {group} --delete")
    assert group not in tool(broker, "consumer-groups --list")


def test_consumer_groups_and_configs_with_the_consumer_protocol(broker):
    topic = broker.create_topic()
    group = unique("group")
    settings = ["consumer.session.timeout.ms=50000", "consumer.heartbeat.interval.ms=6000"]
    tool(broker, f"configs --group {group} --alter --add-config {','.join(settings)}")
    broker.write(topic, samples("key", 10))
    with Consumer("confluent-kafka", broker, topic, group, CONSUMER_PROTOCOL) as consumer:
        assert set(settings) <= set(tool(broker, f"configs --group {group} --describe").split())
        consumer.until(lambda: broker.caught_up(group, topic), "it has committed")
        (member,) = broker.describe_group(group).members
        assert f"{group} Consumer Stable" in tool(broker, "consumer-groups --list --type --state")
        described = tool(broker, f"consumer-groups --describe --group {group}")
        assert f"{group} {topic} 0 10 10 0 {member.member_id} " in described


@pytest.mark.own_tierlog
def test_reassign_partitions_and_leader_election(cluster, tmp_path):
    topic = cluster.create_topic()
    lines = samples("key", 10)
    cluster.write(topic, lines)
    target = cluster.another(topic)
    plan = tmp_path / "plan.json"
    replicas = [target, cluster.leader(topic).id]
    plan.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "replicas": replicas}]}))
    started = tool(cluster, f"reassign-partitions --execute --reassignment-json-file {plan}")
    assert f"Successfully started partition reassignment for {topic}-0" in started
    until(lambda: cluster.leader(topic).id == target, "the first broker of the list leads")
    assert "No partition reassignments found" in tool(cluster, "reassign-partitions --list")
    elected = tool(cluster, f"leader-election --election-type preferred --topic {topic} --partition 0")
    assert f"Valid replica already elected for partitions {topic}-0" in elected
    assert cluster.leader(topic).id == target
    assert as_lines(cluster.records(topic)) == lines


def test_get_offsets_and_delete_records(broker, tmp_path):
    topic = broker.create_topic(config={"retention.ms": "-1"})
    lines = samples("key", 9)
    for start, time in (0, 1000), (3, 3000), (6, 2000):
        broker.write(topic, lines[start : start + 3], timestamp=time)
    request = tmp_path / "offsets.json"
    request.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "offset": 2}]}))
    assert "low_watermark: 2" in tool(broker, f"delete-records --offset-json-file {request}")
    assert as_lines(broker.records(topic)) == lines[2:]
    for time, offset in ("earliest", 2), ("latest", 9), ("1500", 3), ("max-timestamp", 3):
        assert tool(broker, f"get-offsets --topic {topic} --time {time}") == f"{topic}:0:{offset}"


def test_log_dirs(broker):
    topic = broker.create_topic(partitions=2)
    broker.write(topic, samples("key", 1))
    described = json.loads(tool(broker, f"log-dirs --describe --topic-list {topic}").split("\n")[-1])
    directories = [directory for node in described["brokers"] for directory in node["logDirs"]]
    sizes = {p["partition"]: p["size"] for directory in directories for p in directory["partitions"]}
    assert sizes[f"{topic}-0"] > 320
    assert sizes[f"{topic}-1"] == 0


def test_broker_api_versions(broker):
    assert "Produce(0): 0 to" in tool(broker, "broker-api-versions")


def test_console_producer_and_consumer(broker):
    topic = unique("made-on-first-use")
    text = "one\ntwo\nthree"
    tool(broker, f"console-producer --topic {topic}", stdin=text)
    assert tool(broker, f"console-consumer --topic {topic} --from-beginning --max-messages 3") == text


def test_streams_counts_words_and_restores_its_counts(broker, tmp_path):
    """The second run has no local state, so its counts come from the changelog topic."""
    sentences = broker.create_topic(partitions=2)
    counts = broker.create_topic()
    expected = Counter()

    def counted():
        return {record.key: int(record.value) for record in broker.records(counts)} == expected

    for run, text in enumerate([["to be or not to be", "that is the question"], ["be that as it may"]]):
        broker.write(sentences, [f"line {line}" for line in text])
        expected.update(" ".join(text).split())
        command = [*java("kafka", "WordCount"), broker.address, sentences, counts, tmp_path / f"state-{run}"]
        with Process("word-count", command, broker.directory) as streams:
            streams.until(counted, f"the counts are {expected}")
            streams.finish()
