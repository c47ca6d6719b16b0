"""Transactions, and a long poll with a fetch session."""

import os
import resource
import shutil
import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import servers
from harness.process import until
from harness.server import Server
from harness.tierlog import Tierlog
from loads import Result, medians, run, table
from peers import NO_TIERING, ROUNDS, WARM_ROUNDS
from tiering import RECORDS, Tiered

PARTITIONS = 4
# Transactions in a round, by the number of producers.
SMALL_TRANSACTIONS = {1: 500, 16: 3000}
# Kafka creates at most 10,000 partitions in one request.
POLLED_TOPICS = [f"polled-{number}" for number in range(4)]
POLLED_PARTITIONS = 20_000
KAFKAS_OTHER_FILES = 1000
TRICKLED_RECORDS = 200
RECORDS_IN_A_LARGE_TRANSACTION = 100
FEW_ABORTS = 1000

Rows = Iterator[list[str]]


@dataclass
class Options:
    with_kafka: bool
    many_aborts: int
    # What every count but those of aborts is multiplied by.
    scale: float

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))


def in_turns(brokers: list[Server], warm_rounds: int, mode: str, topic: str, **flags: object) -> list[Result]:
    """The medians of each broker."""

    def once(broker: Server) -> Result:
        os.sync()
        result = run(broker, mode, topic, pid=broker.process.pid, **flags)
        print(mode, type(broker).__name__, result, file=sys.stderr)
        return result

    rounds = [[once(broker) for broker in brokers] for _ in range(warm_rounds + ROUNDS)]
    return [medians(of_broker) for of_broker in zip(*rounds[warm_rounds:], strict=True)]


def small_transactions(brokers: list[Server], options: Options) -> Rows:
    for broker in brokers:
        run(broker, "create", "small", partitions=PARTITIONS)
    warm_rounds = 1 + WARM_ROUNDS
    # The most producers go first, since they do the most to warm the JVM.
    for writers, count in sorted(SMALL_TRANSACTIONS.items(), reverse=True):
        records = PARTITIONS * options.scaled(count)
        flags = {"partitions": PARTITIONS, "per-transaction": PARTITIONS, "size": 100, "writers": writers}
        results = in_turns(brokers, warm_rounds, "transact", "small", records=records, **flags)
        warm_rounds = 1
        yield [
            f"Transactions of 100 B to each of {PARTITIONS} partitions, {writers} at a time",
            *(
                f"{it['transactions_per_s']:,.0f}/s; p50 {it['p50_ms']:.2f} ms, p99 {it['p99_ms']:.2f} ms"
                for it in results
            ),
        ]


def long_poll(brokers: list[Server], options: Options) -> Rows:
    total = POLLED_PARTITIONS
    if options.with_kafka:
        # It keeps a file open for each partition.
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        total = min(total, most_files - KAFKAS_OTHER_FILES)
    partitions = options.scaled(total // len(POLLED_TOPICS))
    for broker in brokers:
        for topic in POLLED_TOPICS:
            run(broker, "create", topic, partitions=partitions)
    flags = {"partitions": partitions, "records": options.scaled(TRICKLED_RECORDS), "rate": 40, "size": 100}
    results = in_turns(brokers, 1, "trickle", ",".join(POLLED_TOPICS), **flags)
    yield [
        f"A long poll on {partitions * len(POLLED_TOPICS):,} partitions, for each record of 100 B",
        *(
            f"{it['cpu_ms_per_record']:.2f} ms of CPU; {it['fetch_bytes_per_record']:,.0f} B fetching"
            for it in results
        ),
    ]


def beside_kafka(binary: str, home: Path, options: Options) -> str:
    with ExitStack() as stack:
        brokers: list[Server] = [stack.enter_context(servers.tierlog(binary, home / "plain", NO_TIERING))]
        if options.with_kafka:
            brokers.append(stack.enter_context(servers.Kafka(home)))
        rows = [*reported(small_transactions(brokers, options)), *reported(long_poll(brokers, options))]
    return table(["Load", "tierlog", "Kafka"][: 1 + len(brokers)], rows)


def cold_replays(binary: str, home: Path, options: Options) -> Rows:
    """Both topics hold the same records, so the times are for the same bytes."""
    records = RECORDS_IN_A_LARGE_TRANSACTION * options.scaled(RECORDS // RECORDS_IN_A_LARGE_TRANSACTION)
    with servers.far_bucket(home) as settings, servers.tierlog(binary, home / "tiered", settings) as broker:
        tiered = Tiered(broker)
        for topic in ("plain", "mixed"):
            tiered.run("create", topic, partitions=PARTITIONS)
        tiered.run("produce", "plain", True, records=records)
        shape = {"per-transaction": RECORDS_IN_A_LARGE_TRANSACTION, "abort-every": 10, "writers": 4}
        written = tiered.run("transact", "mixed", True, records=records, partitions=PARTITIONS, **shape)
        committed = int(written["committed_records"])
        rounds = [
            {
                "Without transactions": tiered.evicted("consume", "plain", records=records),
                "10% aborted, `read_uncommitted`": tiered.evicted(
                    "consume", "mixed", records=records, isolation="uncommitted"
                ),
                "10% aborted, `read_committed`": tiered.evicted(
                    "consume", "mixed", records=committed, isolation="committed"
                ),
            }
            for _ in range(ROUNDS)
        ]
    results = {name: medians(one[name] for one in rounds) for name in rounds[0]}
    plain_seconds = results["Without transactions"]["seconds"]
    for name, it in results.items():
        share = it["seconds"] / plain_seconds
        yield [name, f"{it['seconds']:.2f}", f"{share:.2f}", f"{it['cpu']:.2f}", f"{it['requests']:.0f}"]


def start_ms(broker: Tierlog, wipes_disk: bool) -> float:
    broker.kill()
    if wipes_disk:
        shutil.rmtree(broker.settings["storage.data_dir"])
    began = time.monotonic()
    broker.launch()
    until(broker.is_ready, "it is ready", pause_seconds=0.002)
    return (time.monotonic() - began) * 1e3


def after_aborts(binary: str, home: Path, options: Options) -> Rows:
    """Each count has a new broker, whose bucket is a directory. Everything is archived first."""
    for number, aborts in enumerate((FEW_ABORTS, options.many_aborts)):
        with servers.tierlog(binary, home / f"aborts-{number}", {}) as broker:
            run(broker, "create", "aborts", partitions=PARTITIONS)
            shape = {"per-transaction": 1, "abort-every": 1, "writers": 32, "size": 100, "timeout": "1h"}
            run(broker, "transact", "aborts", records=aborts, partitions=PARTITIONS, **shape)
            servers.offload(broker)
            manifest = max(Path(broker.settings["bucket.url"]).glob("meta/*/manifests/*"))
            row = [f"{aborts:,}", f"{manifest.stat().st_size:,} B"]
            for wipes_disk in (False, True):
                row.append(f"{statistics.median(start_ms(broker, wipes_disk) for _ in range(5)):.0f} ms")
        yield row


def reported(rows: Rows) -> list[list[str]]:
    """Prints each row as it comes, with the time that it took."""
    done = []
    began = time.monotonic()
    for row in rows:
        print(f"after {time.monotonic() - began:.0f} s:", row, flush=True, file=sys.stderr)
        done.append(row)
    return done


def measure(binary: str, home: Path, options: Options) -> str:
    replay_heading = ["Cold replay", "Seconds", "Times the first", "CPU-s", "Requests"]
    aborts_heading = ["Aborts", "Manifest", "Ready after a kill", "Ready on an empty disk"]
    tables = [
        beside_kafka(binary, home, options),
        table(replay_heading, reported(cold_replays(binary, home, options))),
        table(aborts_heading, reported(after_aborts(binary, home, options))),
    ]
    return "\n".join(tables)
