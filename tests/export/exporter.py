"""A topic, and runs of tierlog-export on it."""

import json
import random
import subprocess
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pytest

from harness.delivery import assert_exactly_once
from harness.process import DEADLINE_SECONDS, Process, attempt
from harness.tierlog import TIERLOG_EXPORT, Tierlog
from tables import Output, Totals

FIRST_DAY = datetime(2026, 3, 17, tzinfo=UTC)
FIRST_MS = int(FIRST_DAY.timestamp()) * 1000
DAY_MS = timedelta(days=1) // timedelta(milliseconds=1)
# The path of the request that commits: to a catalog, to a table with none, or to Parquet files.
COMMIT = r"/tables/[^/]+$|/v\d+(\.metadata)?\.json$"
# For the fixture `output`.
REFERENCE = pytest.param("reference directory", marks=pytest.mark.slow)


class Topic:
    """A new topic. What is written to it is in the bucket when the call returns."""

    def __init__(self, broker: Tierlog, partitions: int = 1, name: str = "") -> None:
        self.broker = broker
        self.name = broker.create_topic(partitions, name, {"retention.ms": "-1"})
        self.partitions = partitions
        self._chance = random.Random(1)

    def write(self, values: Sequence[bytes | str | None]) -> None:
        """To partition 0, on the first day."""
        self.write_records({"value": value, "partition": 0, "timestamp": FIRST_MS} for value in values)

    def write_events(self, count: int, days: int = 1, **more_fields: object) -> None:
        """JSON events, in random partitions and at random times."""
        pick = self._chance.randrange

        def event() -> dict[str, Any]:
            value = {"amount": pick(1, 10_000), "type": f"type-{pick(5)}", "user": {"id": pick(100)}}
            return {
                "key": f"key-{pick(20)}",
                "value": json.dumps(value | more_fields),
                "partition": pick(self.partitions),
                "timestamp": FIRST_MS + pick(days * DAY_MS),
            }

        self.write_records(event() for _ in range(count))

    def write_records(self, records: Iterable[dict[str, Any]]) -> None:
        """Each has the arguments of confluent-kafka's `produce`."""
        producer = self.broker.producer({"acks": "all", "message.max.bytes": 8 << 20})
        errors = []
        for record in records:
            producer.produce(self.name, **record, on_delivery=lambda error, _: errors.append(error))
        assert producer.flush(DEADLINE_SECONDS) == 0
        assert not any(errors)
        self.archive()

    def archive(self) -> None:
        self.broker.fetch("v1/offload", b"")

    def consume(self, *options: str) -> list[dict[str, Any]]:
        lines = self.broker.ask("consume", self.name, "--format=jsonl", *options).splitlines()
        return [json.loads(line) for line in lines]


class Exporter:
    """Exports a topic to an output, with `flags` in every run."""

    def __init__(self, topic: Topic, output: Output, *flags: str) -> None:
        self.topic = topic
        self.output = output
        self.flags = list(flags)

    def command(self, *flags: str) -> list[str]:
        source = [self.topic.name, "--bucket", self.topic.broker.settings["bucket.url"]]
        return [TIERLOG_EXPORT, *source, *self.output.flags, *self.flags, *flags]

    def run(self, *flags: str) -> subprocess.CompletedProcess[str]:
        done = attempt(*self.command(*flags))
        assert done.returncode == 0, done.stderr
        return done

    def refusal(self, *flags: str) -> str:
        """The errors of a run that must fail, and leave the output as it was."""
        before = self.output.listing()
        done = attempt(*self.command(*flags))
        assert done.returncode in (1, 2), done.stdout + done.stderr
        assert self.output.listing() == before
        return done.stderr

    def start(self, *flags: str) -> Process:
        return Process("export", self.command(*flags), self.topic.broker.directory)

    def assert_has(self, records: list[dict[str, Any]]) -> None:
        """The output has each of these records of `consume` once, and no other."""
        found = [f"{row['partition']}:{row['offset']}" for row in self.output.rows()]
        wanted = [f"{record['partition']}:{record['offset']}" for record in records]
        assert_exactly_once(found, wanted, in_order=False)

    def assert_equals_consume(self, *options: str) -> None:
        """Every engine's count and sums are those of `consume`. The values must have an `amount`."""
        records = self.topic.consume(*options)
        self.assert_has(records)
        totals = self.output.totals()
        assert totals == dict.fromkeys(totals, totals_of(records))


def totals_of(records: list[dict[str, Any]]) -> Totals:
    amounts = (json.loads(record["value"])["amount"] for record in records)
    return Totals(len(records), sum(record["offset"] for record in records), sum(amounts))
