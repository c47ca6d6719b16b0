"""Prints a table of `tierlog-export` beside Spark, each making an Iceberg table of one topic of JSON events.

The exporter reads the bucket, which is a directory, and infers the columns. Spark reads from the broker,
which has the topic on its disk, and is told the columns. Both write zstd Parquet to a directory, partitioned
by day, and their tables must have the same count and sum.

The exporter's figures are those of its whole process. Spark's leave out the start of its JVM and the broker's
CPU, which have rows of their own. It writes with no shuffle, which is its cheapest way, and runs twice, so
that the second run finds the JVM warm.

The targets are a third of Spark's CPU, and under 1 GiB.

It needs Linux, Java, Maven and 6 GB of disk.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import programs
import servers
import usage
from compare import new_home
from harness.process import ROOT
from harness.spark import catalog_settings, spark_session
from harness.tierlog import Tierlog
from loads import table
from transacting import reported


class Case(NamedTuple):
    partitions: int
    days: int
    with_spark: bool = False


CASES = {"spark": Case(8, 30, with_spark=True), "partitions": Case(1000, 30), "days": Case(8, 300)}
HEADING = ["Topic", "Writer", "CPU-s", "Seconds", "Peak MiB", "Files", "MB in all", "Median file, MB"]
TOPIC = "events"
FIRST_MS = 1_735_689_600_000
DAY_MS = 86_400_000

KINDS = ["view", "search", "add_to_cart", "checkout", "refund", "login"]
AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 Chrome/131.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0",
]

SPARK_KAFKA = ["org.apache.spark:spark-sql-kafka-0-10_2.13:4.1.4"]
# Of the jars that the connector needs, those that PySpark lacks.
SPARK_KAFKA_JARS = ("spark-sql-kafka", "spark-token-provider-kafka", "kafka-clients", "commons-pool2")
VALUE_TYPE = """struct<
    id: bigint, event: string, user: bigint, visitor: string, path: string, status: bigint, amount: double,
    currency: string, is_member: boolean, device: struct<agent: string, width: bigint, address: string>,
    items: array<struct<sku: string, quantity: bigint>>>"""
COLUMNS = [
    "partition",
    "offset",
    "timestamp",
    "key",
    "headers",
    f"from_json(cast(value AS string), '{VALUE_TYPE}') AS value",
    "cast(NULL AS binary) AS raw_value",
]


def event(number: int, chance: random.Random) -> str:
    """About 400 bytes of `VALUE_TYPE`."""
    pick = chance.getrandbits
    items = ",".join(f'{{"sku":"sku-{pick(14)}","quantity":{pick(2) + 1}}}' for _ in range(pick(2)))
    return (
        f'{{"id":{number},"event":"{chance.choice(KINDS)}","user":{pick(20)},"visitor":"{pick(64):016x}",'
        f'"path":"/products/{pick(12)}","status":200,"amount":{pick(14) / 100:.2f},"currency":"EUR",'
        f'"is_member":{"true" if pick(1) else "false"},"device":{{"agent":"{chance.choice(AGENTS)}",'
        f'"width":{320 * (pick(3) + 1)},"address":"10.{pick(8)}.{pick(8)}.{pick(8)}"}},"items":[{items}]}}'
    )


def fill(broker: Tierlog, case: Case, size: int) -> int:
    """Writes `size` bytes of values, evenly over the days, and archives them. Gives the count."""
    print(f"filling {case.partitions:,} partitions", flush=True, file=sys.stderr)
    broker.create_topic(case.partitions, TOPIC, {"retention.ms": "-1"})
    producer = broker.producer({"enable.idempotence": True, "linger.ms": 100})
    chance = random.Random(1)
    records = 0
    written = 0
    while written < size:
        value = event(records, chance)
        timestamp = FIRST_MS + case.days * DAY_MS * written // size
        try:
            producer.produce(TOPIC, value, f"user-{chance.getrandbits(20)}", timestamp=timestamp)
        except BufferError:
            producer.poll(0.01)
            continue
        records += 1
        written += len(value)
    producer.flush()
    assert sum(broker.end_offsets(TOPIC).values()) == records
    servers.offload(broker)
    return records


def figures(used: usage.Usage, root: Path, records: int) -> list[str]:
    version = (root / "metadata/version-hint.text").read_text()
    metadata = json.loads((root / f"metadata/v{version}.metadata.json").read_text())
    (current,) = (s for s in metadata["snapshots"] if s["snapshot-id"] == metadata["current-snapshot-id"])
    assert int(current["summary"]["total-records"]) == records, current["summary"]
    sizes = sorted(file.stat().st_size / 1e6 for file in root.rglob("*.parquet"))
    files = [f"{len(sizes):,}", f"{sum(sizes):,.0f}", f"{sizes[len(sizes) // 2]:.1f}"]
    return [f"{used.cpu_seconds:.1f}", f"{used.seconds:.1f}", f"{used.peak_mib:,.0f}", *files]


def export(exporter: str, broker: Tierlog, root: Path, records: int) -> list[str]:
    command = [exporter, TOPIC, "--bucket", broker.settings["bucket.url"], "--to", str(root)]
    return figures(usage.of_command(command, broker.directory), root, records)


def write_with_spark(spark: Any, broker: Tierlog, name: str) -> None:
    from pyspark.sql.functions import partitioning

    options = {"kafka.bootstrap.servers": broker.address, "subscribe": TOPIC, "includeHeaders": "true"}
    # Fewer and larger fetches than by default, and only committed records, as the exporter reads.
    options |= {"kafka.max.poll.records": "10000", "kafka.max.partition.fetch.bytes": str(8 << 20)}
    options |= {"kafka.isolation.level": "read_committed"}
    rows = spark.read.format("kafka").options(**options).load().selectExpr(*COLUMNS)
    writer = rows.writeTo(name).partitionedBy(partitioning.days("timestamp"))
    writer.options(**{"distribution-mode": "none", "fanout-enabled": "true"}).create()


def spark_rows(broker: Tierlog, tables: Path, records: int) -> Iterator[list[str]]:
    connector = Path(programs.class_path("spark-kafka", SPARK_KAFKA)).parent
    jars = [str(jar) for jar in connector.iterdir() if jar.name.startswith(SPARK_KAFKA_JARS)]
    settings = catalog_settings("lake", type="hadoop", warehouse=str(tables.parent))
    # The collector that takes the least CPU, with room enough that it seldom runs.
    settings |= {"spark.driver.memory": "2g", "spark.driver.extraJavaOptions": "-XX:+UseParallelGC"}
    with spark_session(broker.directory, settings, jars) as spark:
        pid = spark._jvm.ProcessHandle.current().pid()
        clock = ~pid << 3 | 2
        yield ["Spark, starting", f"{time.clock_gettime(clock):.1f}", *[""] * 5]
        for run in "first", "second":
            os.sync()
            cpu = time.clock_gettime(clock)
            broker_cpu = broker.process.cpu_seconds()
            began = time.monotonic()
            write_with_spark(spark, broker, f"lake.{tables.name}.{run}")
            used = usage.Usage(time.clock_gettime(clock) - cpu, time.monotonic() - began, usage.peak_mib(pid))
            yield [f"Spark, {run} run", *figures(used, tables / run, records)]
            yield ["The broker, serving it", f"{broker.process.cpu_seconds() - broker_cpu:.1f}", *[""] * 5]
        query = "SELECT count(value.id), sum(value.user), sum(size(value.items)) FROM lake.{}.{}"
        ours, theirs = (spark.sql(query.format(tables.name, name)).collect() for name in ("ours", "second"))
        assert ours == theirs, f"the tables differ: {ours} and {theirs}"


def rows(binary: str, exporter: str, args: argparse.Namespace) -> Iterator[list[str]]:
    for case in (CASES[name] for name in args.case or CASES):
        with new_home() as home, servers.tierlog(binary, home, {}) as broker:
            records = fill(broker, case, int(args.gigabytes * 1e9))
            topic = f"{records:,} records, {case.partitions:,} partitions, {case.days} days"
            tables = home / "lake/tables"
            yield [topic, "tierlog-export", *export(exporter, broker, tables / "ours", records)]
            if case.with_spark and not args.without_spark:
                yield from (["", *row] for row in spark_rows(broker, tables, records))


def built_exporter() -> str:
    if exporter := os.environ.get("TIERLOG_EXPORT_BIN"):
        return exporter
    subprocess.run(["cargo", "build", "--release"], cwd=ROOT / "export", check=True)
    return str(ROOT / "export/target/release/tierlog-export")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="TIERLOG_EXPORT_BIN names the exporter (default: a release build)."
    )
    parser.add_argument("--gigabytes", type=float, default=2, help="of values in each topic")
    parser.add_argument("--case", choices=CASES, action="append", help="one topic; by default, all")
    parser.add_argument("--without-spark", action="store_true", help="measure only the exporter")
    programs.add_binary_option(parser)
    args = parser.parse_args()
    programs.raise_open_files_limit()
    exporter = built_exporter()
    for binary in programs.in_turn(programs.binaries(args.binary)):
        print(table(HEADING, reported(rows(binary, exporter, args))), flush=True)


if __name__ == "__main__":
    main()
