"""Topics with all that time does to them in Apache Kafka. Each has one partition for each codec."""

import itertools
import time
from collections.abc import Iterable

from confluent_kafka import KafkaError, Message, Producer

from harness import wire
from harness.broker import EAGER_CLEANING, unique
from harness.clusters import ApacheKafkaCluster
from harness.comparison import stored_batches
from harness.process import DEADLINE_SECONDS, until

# "everything" is trimmed, compacted and transactional. "stamped" has the broker's times for the producer's.
KINDS = ("trimmed", "compacted", "transactional", "everything", "stamped")
TRIMMED = ("trimmed", "everything")
COMPACTED = ("compacted", "everything")
TRANSACTIONAL = ("transactional", "everything")
PLAIN = ("trimmed", "compacted", "stamped")
PARTITIONS = range(len(wire.CODECS))
HOUR_MS = 3_600_000


class Writer:
    """A producer for each partition, in that partition's codec."""

    def __init__(self, source: ApacheKafkaCluster, topics: list[str], *, transactional: bool = False) -> None:
        self._topics = topics
        self._errors: list[KafkaError] = []
        self._producers = [self._producer(source, codec, transactional) for codec in wire.CODECS]

    def _producer(self, source: ApacheKafkaCluster, codec: str, transactional: bool) -> Producer:
        # It lingers until it is flushed, so that a write is one batch.
        settings = {"compression.type": codec, "enable.idempotence": True, "linger.ms": 60_000}
        if transactional:
            settings |= {"transactional.id": unique("writer"), "transaction.timeout.ms": 900_000}
        producer = source.producer(settings)
        for topic in self._topics:
            producer.list_topics(topic, DEADLINE_SECONDS)
        if transactional:
            producer.init_transactions(DEADLINE_SECONDS)
        return producer

    def write(self, *keys: str) -> None:
        """Writes one batch to each partition. The key "deleted" gets a tombstone."""
        for partition, producer in enumerate(self._producers):
            for topic, (place, key) in itertools.product(self._topics, enumerate(keys)):
                producer.produce(
                    topic,
                    None if key == "deleted" else f"{key}@{time.time_ns()};" * 20,
                    key,
                    partition,
                    on_delivery=self._note,
                    # The second record of a batch is late.
                    timestamp=time.time_ns() // 1_000_000 - (HOUR_MS if place == 1 else 0),
                    headers=[("tag", f"place{place}"), ("twice", b"\0\xff"), ("twice", ""), ("null", None)],
                )
            assert producer.flush(DEADLINE_SECONDS) == 0
        assert not self._errors

    def _note(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._errors.append(error)

    def begin(self) -> None:
        for producer in self._producers:
            producer.begin_transaction()

    def commit(self) -> None:
        for producer in self._producers:
            producer.commit_transaction(DEADLINE_SECONDS)

    def abort(self) -> None:
        for producer in self._producers:
            producer.abort_transaction(DEADLINE_SECONDS)


class History:
    """A new one has been cleaned and trimmed. From then on the source removes nothing from it."""

    def __init__(self, source: ApacheKafkaCluster) -> None:
        self.source = source
        name = unique("history")
        self.pattern = f"{name}-.*"
        self.topics = {kind: f"{name}-{kind}" for kind in KINDS}
        for kind, topic in self.topics.items():
            source.create_topic(len(PARTITIONS), topic, _settings(kind))
        self._leaders = {(t, p): source.leader(t, p).id for t in self.topics.values() for p in PARTITIONS}
        self._chapters = itertools.count()
        self._plain = Writer(source, self._of(PLAIN))
        self._first = Writer(source, self._of(TRANSACTIONAL), transactional=True)
        self._second = Writer(source, self._of(TRANSACTIONAL), transactional=True)
        self._age()

    def _of(self, kinds: Iterable[str]) -> list[str]:
        return [self.topics[kind] for kind in kinds]

    def _age(self) -> None:
        self.write_chapter()
        # The cleaner keeps a producer's last batch, even when it has emptied it.
        Writer(self.source, self._of(COMPACTED)).write("often", "again")
        # It takes more than one pass to remove tombstones and markers.
        for _ in range(3):
            self.write_chapter()
            self._await_cleaner()
        for topic in self._of(COMPACTED):
            self.source.configure(topic, {"min.compaction.lag.ms": str(HOUR_MS), "segment.ms": str(HOUR_MS)})
        for topic in self._of(TRIMMED):
            self._trim(topic)

    def write_chapter(self) -> None:
        """Some of its keys are its own, and the next chapter overwrites the others."""
        own = f"chapter{next(self._chapters)}"
        self._plain.write(f"{own}.a", "often", f"{own}.b", "deleted", f"{own}.c")
        self._plain.write("often", "again")
        self._plain.write(f"{own}.d")

        self._first.begin()
        self._second.begin()
        self._first.write(f"{own}.a", "often", f"{own}.b", "deleted", f"{own}.c")
        self._second.write(f"{own}.aborted", "often")
        self._first.write("often", "again")
        self._first.commit()
        self._first.begin()
        self._first.write(f"{own}.d")
        self._second.abort()
        self._first.commit()
        for topic in self._of(TRANSACTIONAL):
            self.source.await_markers(topic)

    def _await_cleaner(self) -> None:
        leaders = [(self.source.brokers[n - 1], t, p) for (t, p), n in self._leaders.items()]
        until(
            lambda: all(it.has_cleaned(t, p) for it, t, p in leaders if t in self._of(COMPACTED)),
            "the cleaner has finished",
        )

    def _trim(self, topic: str) -> None:
        """Even partitions then start in the middle of a batch, and odd ones after it."""
        for partition, batches in stored_batches(self.source, topic).items():
            batch = next(it for it in map(wire.describe, batches) if it.records > 1)
            self.source.trim(topic, partition, batch.offsets.stop if partition % 2 else batch.offsets[2])

    def open_transaction(self) -> None:
        """Leaves a transaction open, with a committed one behind it."""
        self._second.begin()
        self._second.write("open", "often")
        ends = {topic: self._ends(topic) for topic in self._of(TRANSACTIONAL)}
        self._first.begin()
        self._first.write("behind")
        self._first.commit()
        until(
            lambda: all(self._ends(t) == [end + 2 for end in before] for t, before in ends.items()),
            "the markers are written",
        )

    def _ends(self, topic: str) -> list[int]:
        return [end for _, end in sorted(self.source.end_offsets(topic, uncommitted=True).items())]

    def commit_open_transaction(self) -> None:
        self._second.commit()
        for topic in self._of(TRANSACTIONAL):
            self.source.await_markers(topic)

    def restore_leaders(self) -> None:
        """Each replica is cleaned by itself, so only the one that was copied is sure to match the copy."""
        self.source.revive()
        for (topic, partition), leader in self._leaders.items():
            self.source.elect(topic, partition, leader)


def _settings(kind: str) -> dict[str, str]:
    if kind in COMPACTED:
        policy = "compact,delete" if kind in TRIMMED else "compact"
        return {"cleanup.policy": policy, "delete.retention.ms": "0"} | EAGER_CLEANING
    return {"message.timestamp.type": "LogAppendTime"} if kind == "stamped" else {}
