"""Any Kafka-protocol broker, seen from outside: tests set up and check through this."""

import time
import uuid
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import confluent_kafka as kafka
from confluent_kafka.admin import (
    AdminClient,
    AlterConfigOpType,
    BrokerMetadata,
    ConfigEntry,
    ConfigResource,
    ConsumerGroupDescription,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from .process import DEADLINE_SECONDS, until

# With these, Apache Kafka soon compacts all but a partition's last batch.
EAGER_CLEANING = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0"}


class Record(NamedTuple):
    partition: int
    offset: int
    key: str
    value: str


def unique(prefix: str) -> str:
    """A name for a topic or a group that an outside broker hasn't seen."""
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


class Broker:
    """`address` is a HOST:PORT, or several with commas between."""

    def __init__(self, address: str, directory: Path) -> None:
        self.address = address
        self.directory = directory
        self.login: dict[str, str] = {}

    def _settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, **self.login}

    def _consumer(self, group: str = "unused", *, uncommitted: bool = False) -> kafka.Consumer:
        settings = {"group.id": group, "enable.auto.commit": False, "enable.partition.eof": True}
        settings["isolation.level"] = "read_uncommitted" if uncommitted else "read_committed"
        return kafka.Consumer(self._settings() | settings | {"fetch.wait.max.ms": 10})

    def admin(self) -> AdminClient:
        return AdminClient(self._settings())

    def create_topic(self, partitions: int = 1, name: str = "", config: dict[str, str] | None = None) -> str:
        name = name or unique("topic")
        admin = self.admin()
        admin.create_topics([NewTopic(name, partitions, config=config or {})])[name].result()
        until(lambda: len(self.partitions(name)) == partitions, f"{name} is listed")
        until(lambda: self._serves(name), f"{name} is served")
        return name

    def add_partitions(self, topic: str, total: int) -> None:
        admin = self.admin()
        admin.create_partitions([NewPartitions(topic, total)])[topic].result()
        until(lambda: len(self.partitions(topic)) == total, f"{topic} has {total} partitions")
        until(lambda: self._serves(topic), f"{topic} is served")

    def delete_topic(self, topic: str) -> None:
        admin = self.admin()
        admin.delete_topics([topic])[topic].result()
        until(lambda: not self.partitions(topic), f"{topic} is no longer listed")

    def trim(self, topic: str, partition: int, before: int) -> None:
        admin = self.admin()
        (trimmed,) = admin.delete_records([kafka.TopicPartition(topic, partition, before)]).values()
        assert trimmed.result().low_watermark == before

    def _serves(self, topic: str) -> bool:
        """Apache Kafka lists a partition a moment before it serves it."""
        try:
            self.end_offsets(topic)
        except kafka.KafkaException as error:
            if error.args[0].code() != kafka.KafkaError.NOT_LEADER_FOR_PARTITION:
                raise
            return False
        return True

    def partitions(self, topic: str) -> list[int]:
        listed = self.admin().list_topics(timeout=DEADLINE_SECONDS).topics
        return sorted(listed[topic].partitions) if topic in listed else []

    def leader(self, topic: str, partition: int = 0) -> BrokerMetadata:
        """Waits until a partition has a leader, and gives it."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while True:
            listed = self.admin().list_topics(timeout=DEADLINE_SECONDS)
            if leader := listed.brokers.get(listed.topics[topic].partitions[partition].leader):
                return leader
            assert time.monotonic() < deadline, f"gave up waiting for a leader of {topic}"
            time.sleep(0.1)

    def leader_address(self, topic: str, partition: int) -> str:
        leader = self.leader(topic, partition)
        return f"{leader.host}:{leader.port}"

    def topic_config(self, topic: str) -> dict[str, str]:
        admin = self.admin()
        (described,) = admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]).values()
        return {name: entry.value for name, entry in described.result().items()}

    def configure(self, topic: str, config: dict[str, str]) -> None:
        """Changes these settings, and leaves the others."""
        admin = self.admin()
        entries = [
            ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
            for name, value in config.items()
        ]
        change = ConfigResource(ResourceType.TOPIC, topic, incremental_configs=entries)
        admin.incremental_alter_configs([change])[change].result()
        until(lambda: config.items() <= self.topic_config(topic).items(), f"{topic} has its new settings")

    def replace_config(self, topic: str, config: dict[str, str]) -> None:
        """Sends the old AlterConfigs, which resets the settings that it does not name."""
        admin = self.admin()
        whole = ConfigResource(ResourceType.TOPIC, topic, set_config=config)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            admin.alter_configs([whole])[whole].result()

    def producer(self, settings: dict[str, Any] | None = None) -> kafka.Producer:
        return kafka.Producer(self._settings() | (settings or {}))

    def write(self, topic: str, lines: list[str], timestamp: int = 0) -> None:
        """Writes a record for each "KEY VALUE", to the partitions in turn."""
        partitions = self.partitions(topic)
        producer = self.producer({"enable.idempotence": True})
        errors: list[kafka.KafkaError | None] = []
        for number, line in enumerate(lines):
            key, value = line.split(" ", 1)
            producer.produce(
                topic,
                value,
                key,
                partitions[number % len(partitions)],
                on_delivery=lambda error, _: errors.append(error),
                timestamp=timestamp,
            )
        producer.flush(DEADLINE_SECONDS)
        assert errors == [None] * len(lines)

    def messages(self, topic: str, *, uncommitted: bool = False) -> list[kafka.Message]:
        """All that is committed in the topic, or all that it holds, in order within each partition."""
        unread = self.partitions(topic)
        found = []
        deadline = time.monotonic() + DEADLINE_SECONDS
        with self._consumer(uncommitted=uncommitted) as consumer:
            consumer.assign([kafka.TopicPartition(topic, p, kafka.OFFSET_BEGINNING) for p in unread])
            while unread:
                assert time.monotonic() < deadline, f"gave up reading {topic}"
                if (message := consumer.poll(1)) is None:
                    continue
                if error := message.error():
                    assert error.code() == kafka.KafkaError._PARTITION_EOF, error
                    unread = [p for p in unread if p != message.partition()]
                else:
                    found.append(message)
        return found

    def records(self, topic: str, *, uncommitted: bool = False) -> list[Record]:
        """The same, by partition and offset."""
        return sorted(
            Record(m.partition() or 0, m.offset() or 0, _text(m.key()), _text(m.value()))
            for m in self.messages(topic, uncommitted=uncommitted)
        )

    def offsets_at(self, topic: str, timestamp: int, *, uncommitted: bool = False) -> dict[int, int]:
        """Each partition's first offset at or after the time, or -1."""
        wanted = [kafka.TopicPartition(topic, p, timestamp) for p in self.partitions(topic)]
        with self._consumer(uncommitted=uncommitted) as consumer:
            return {p.partition: p.offset for p in consumer.offsets_for_times(wanted, DEADLINE_SECONDS)}

    def first_offsets(self, topic: str) -> dict[int, int]:
        return self.offsets_at(topic, kafka.OFFSET_BEGINNING)

    def end_offsets(self, topic: str, *, uncommitted: bool = False) -> dict[int, int]:
        """Where each partition ends, which for committed reads is at its oldest open transaction."""
        return self.offsets_at(topic, kafka.OFFSET_END, uncommitted=uncommitted)

    def has_open_transaction(self, topic: str) -> bool:
        """It is only sure while nobody writes."""
        return self.end_offsets(topic, uncommitted=True) != self.end_offsets(topic)

    def await_markers(self, topic: str) -> None:
        """A broker may answer a commit or an abort before it has marked the partitions."""
        until(lambda: not self.has_open_transaction(topic), f"every transaction in {topic} has ended")

    def describe_group(self, group: str) -> ConsumerGroupDescription:
        admin = self.admin()
        described: ConsumerGroupDescription = admin.describe_consumer_groups([group])[group].result()
        return described

    def committed(self, group: str, topic: str) -> dict[int, int]:
        """The group's offset in each partition, or 0."""
        wanted = [kafka.TopicPartition(topic, p) for p in self.partitions(topic)]
        with self._consumer(group) as consumer:
            return {p.partition: max(p.offset, 0) for p in consumer.committed(wanted, DEADLINE_SECONDS)}

    def commits(self, group: str, topic: str) -> list[kafka.TopicPartition]:
        """The group's commits with their epochs and metadata, in the partitions where it has one."""
        wanted = [kafka.TopicPartition(topic, p) for p in self.partitions(topic)]
        with self._consumer(group) as consumer:
            return [p for p in consumer.committed(wanted, DEADLINE_SECONDS) if p.offset >= 0]

    def commit(self, group: str, topic: str, offset: int) -> None:
        """Commits one offset in every partition, for a group that has no members."""
        offsets = [kafka.TopicPartition(topic, p, offset) for p in self.partitions(topic)]
        with self._consumer(group) as consumer:
            until(
                lambda: consumer.commit(offsets=offsets, asynchronous=False),
                "the group has a coordinator",
                despite=(kafka.KafkaException,),
            )

    def caught_up(self, group: str, topic: str) -> bool:
        time.sleep(0.3)  # Asking costs three connections, and commits come seconds apart.
        return self.committed(group, topic) == self.end_offsets(topic)


def _text(data: bytes | None) -> str:
    return (data or b"").decode()
