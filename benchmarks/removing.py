"""Prints the tables "Removing records" of docs/performance.md and, from the part `bill`, of cost.md.

heap      values have 10 B, and 1% of the keys are written again; it is the peak over that of a new broker
cpu       2 million records draw their keys from a million; Kafka's cleaner first warms up on 0.5 GB
erase     an archive has 68,000 distinct keys; requests count from an empty cache to the last deletion
history   the same archives are compacted, and then 6,800 records supersede some in the first
latency   writes go to another topic in rounds of 2 s, before and during `cpu`; each row has its worst round
bill      272,000 records of 1 KiB; the idle minute's LISTs look for orphans, which is daily by default

It needs Linux, Go, Java, Maven, micromamba and 15 GB of disk.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import programs
import servers
from compare import new_home
from harness.server import Server
from harness.tierlog import Tierlog
from loads import Result, command, run, table

MIB = 1 << 20
PARTITIONS = 8
ERASED_KEY = "customer-17"
# At 1 KiB each, they make an archive that is too large to be merged with others.
ARCHIVE_RECORDS = 68_000
# The broker then looks for work every second, and deletes what it has replaced.
PROMPT = {"bucket.delete_grace": "1s"}
QUIET_SECONDS = 4
LATENCY_RATE = 10_000
LATENCY_ROUND_SECONDS = 2
# A broker compacts such a topic only once the benchmark says so.
HELD_BACK = {"cleanup.policy": "compact", "compaction": "false"}

Rows = Iterator[list[str]]


@dataclass
class Scale:
    keys: int
    records: int
    archive_records: int
    archives: int


FULL = Scale(keys=20_000_000, records=2_000_000, archive_records=ARCHIVE_RECORDS, archives=4)
SMALL = Scale(keys=100_000, records=40_000, archive_records=500, archives=3)


class Kafka(servers.Kafka):
    def tuning(self) -> dict[str, int]:
        """By default its cleaner sleeps for 15 s, in which the broker's other threads would count."""
        return {"log.cleaner.backoff.ms": 100}

    def clean(self, topic: str) -> float:
        """Has the cleaner go over all that the topic has, and gives the CPU time that it took."""
        ends = self.end_offsets(topic)
        # It leaves the active segments alone.
        self.configure(topic, {"segment.ms": "1"})
        self.write(topic, ["roll 1"] * len(ends))
        os.sync()
        before = self.process.cpu_seconds()
        self.configure(topic, {"cleanup.policy": "compact"})
        due = {f"{topic} {partition} {end}" for partition, end in ends.items()}
        checkpoint = self.log_dir / "cleaner-offset-checkpoint"
        self.process.until(lambda: due <= set(checkpoint.read_text().splitlines()), "it has cleaned")
        return self.process.cpu_seconds() - before

    def stored_bytes(self, topic: str) -> int:
        return sum(file.stat().st_size for file in self.log_dir.glob(f"{topic}-*/*.log"))


def create(broker: Server, topic: str, settings: dict[str, str]) -> None:
    run(broker, "create", topic, partitions=PARTITIONS, settings=json.dumps(settings))


def write(
    broker: Server, topic: str, records: int, first_key: int = 0, key_space: int = 0, size: int = 1024
) -> None:
    """The keys are distinct, or are drawn at random from `key_space`."""
    flags = {"records": records, "size": size, "first-key": first_key, "key-space": key_space}
    subprocess.run(
        command(broker, "produce", topic, keys=True, **flags), check=True, stdout=subprocess.DEVNULL
    )


def compact(broker: Tierlog) -> Result:
    """Compacts the topic `t`, and gives the broker's own figures."""
    broker.ask("topic", "alter", "t", "--set=compaction=true")
    result: Result = json.loads(broker.fetch("v1/compact", b'{"topic": "t"}', timeout=None))
    return result


def erase(broker: Tierlog) -> None:
    broker.post("topics/t/erase", {"keys": [ERASED_KEY]})
    broker.process.until(lambda: not broker.get("erasures"), "the bytes are gone")


def requests(broker: Tierlog) -> Result:
    counts: Result = broker.get("status")["tiers"]["bucket"]["requests"]
    return counts


def settle(broker: Tierlog) -> Result:
    """Waits until the broker has stopped changing the bucket, and gives its counts of requests."""
    while True:
        before = requests(broker)
        time.sleep(QUIET_SECONDS)
        after = requests(broker)
        if all(before[kind] == after[kind] for kind in ("put", "delete")):
            return after


@contextmanager
def counting(broker: Tierlog) -> Iterator[Result]:
    """Empties the cache, and gives what will hold the requests that were made meanwhile."""
    servers.offload(broker, evict=True)
    before = settle(broker)
    counts: Result = {}
    yield counts
    counts |= {name: after - before[name] for name, after in requests(broker).items()}


def request_cells(counts: Result) -> list[str]:
    kinds = ", ".join(f"{counts[kind]:.0f}" for kind in ("put", "list", "get"))
    return [kinds, *(f"{counts[f'{way}loaded_bytes'] / MIB:.1f} MiB" for way in ("down", "up"))]


def request_text(counts: Result) -> str:
    return "{} PUT, LIST and GET; {} down, {} up".format(*request_cells(counts))


class Bench:
    """Gives each measurement a new broker, on a prefix of its own."""

    def __init__(self, binary: str, home: Path, bucket: dict[str, str], scale: Scale) -> None:
        self._binary = binary
        self._home = home
        self._bucket = bucket
        self._scale = scale
        self._numbers = count()

    @contextmanager
    def _broker(self, topic: dict[str, str], settings: dict[str, str] | None = None) -> Iterator[Tierlog]:
        """It has the topic `t`, with the first settings."""
        number = next(self._numbers)
        home = self._home / f"broker-{number}"
        own_prefix = {"bucket.url": f"s3://bench/{number}"}
        with servers.tierlog(self._binary, home, self._bucket | own_prefix | (settings or {})) as broker:
            create(broker, "t", topic)
            yield broker
        shutil.rmtree(home)

    def _write_changelog(self, broker: Server, topic: str, share: float = 1) -> None:
        """With half as many keys as records, 43% of the records stay."""
        records = int(self._scale.records * share)
        write(broker, topic, records, key_space=records // 2)

    @staticmethod
    def _write_archives(broker: Tierlog, archives: int, records: int) -> None:
        """Their keys are distinct, but the first, the middle and the last archive have `ERASED_KEY`."""
        for number in range(archives):
            write(broker, "t", records, first_key=number * records)
            if number in (0, archives // 2, archives - 1):
                broker.post_records("t", {"key": ERASED_KEY, "value": "private"})
            servers.offload(broker)

    def heap(self) -> Rows:
        for keys in self._scale.keys, 2 * self._scale.keys:
            with self._broker(HELD_BACK) as broker, ThreadPoolExecutor() as pool:
                write(broker, "t", keys, size=10)
                write(broker, "t", keys // 100, key_space=keys, size=10)
                servers.offload(broker)
                # Or the compaction could reuse what the writes have freed.
                broker.restart()
                before = peak = broker.process.heap_mib()
                began = time.monotonic()
                compaction = pool.submit(compact, broker)
                while not compaction.done():
                    peak = max(peak, broker.process.heap_mib())
                    time.sleep(0.01)
                assert compaction.result()["records"] == keys // 100, compaction.result()
                took = time.monotonic() - began
                yield [
                    f"Heap added by compacting {keys:,} distinct keys",
                    f"{peak - before:.0f} MiB, in {took:.0f} s",
                ]

    def cpu(self) -> Rows:
        name = f"CPU to compact {self._scale.records * 1024 / 1e9:.2g} GB"
        with self._broker(HELD_BACK) as broker:
            self._write_changelog(broker, "t")
            servers.offload(broker)
            os.sync()
            before = broker.process.cpu_seconds()
            compact(broker)
            seconds = broker.process.cpu_seconds() - before
            (left,) = (topic["bytes"] for topic in broker.get("topics"))
            yield [name, f"{seconds:.1f} CPU-s, leaving {left / MIB:,.0f} MiB"]
        with Kafka(self._home / "kafka") as kafka:
            for topic, share in ("warm-up", 0.25), ("t", 1):
                create(kafka, topic, {})
                self._write_changelog(kafka, topic, share)
                seconds = kafka.clean(topic)
            left = kafka.stored_bytes("t")
            yield ["The same by Kafka's log cleaner", f"{seconds:.1f} CPU-s, leaving {left / MIB:,.0f} MiB"]
        shutil.rmtree(kafka.directory)

    def erase(self) -> Rows:
        for archives in self._scale.archives, 10 * self._scale.archives:
            with self._broker({}, PROMPT) as broker:
                self._write_archives(broker, archives, self._scale.archive_records)
                with counting(broker) as counts:
                    erase(broker)
                yield [f"Erasing a key that is in 3 of {archives} archives", request_text(counts)]

    def history(self) -> Rows:
        """The dirty part supersedes records in the first archive alone."""
        records = self._scale.archive_records
        for archives in self._scale.archives, 10 * self._scale.archives:
            with self._broker(HELD_BACK) as broker:
                self._write_archives(broker, archives, records)
                compact(broker)
                write(broker, "t", records // 10)
                with counting(broker) as counts:
                    result = compact(broker)
                rewritten = f"{result['archives']} rewritten, of {result['rewritten_bytes'] / MIB:.1f} MiB"
                yield [
                    f"Compacting the same dirty part, behind {archives} archives",
                    f"{rewritten}; {request_text(counts)}",
                ]

    def latency(self) -> Rows:
        def p99_ms(broker: Tierlog) -> float:
            flags = {"rate": LATENCY_RATE, "records": LATENCY_RATE * LATENCY_ROUND_SECONDS}
            return float(
                json.loads(subprocess.check_output(command(broker, "latency", "live", **flags)))["p99_ms"]
            )

        with self._broker(HELD_BACK) as broker, ThreadPoolExecutor() as pool:
            create(broker, "live", {})
            self._write_changelog(broker, "t")
            servers.offload(broker)
            os.sync()
            alone = max(p99_ms(broker) for _ in range(3))
            compaction = pool.submit(compact, broker)
            rounds = [p99_ms(broker)]
            while not compaction.done():
                rounds.append(p99_ms(broker))
            compaction.result()
            yield [f"p99 of {LATENCY_RATE:,} writes a second", f"{alone:.1f} ms"]
            yield [
                "The same during a compaction",
                f"{max(rounds):.1f} ms, in the worst of {len(rounds)} rounds",
            ]

    def bill(self) -> Rows:
        """It is small at either scale."""
        with self._broker(HELD_BACK, PROMPT) as broker:

            def row(name: str, action: Callable[[], object]) -> list[str]:
                with counting(broker) as counts:
                    action()
                return [name, *request_cells(counts)]

            def trim_and_purge() -> None:
                broker.ask("topic", "trim", "t", "--before=100")
                compact(broker)

            self._write_archives(broker, 4, ARCHIVE_RECORDS)
            stored = broker.get("status")["tiers"]["bucket"]["stored_bytes"]
            print(f"4 archives take {stored / MIB:.1f} MiB", file=sys.stderr)
            yield row(
                "Counting a key that is in 3 archives",
                lambda: broker.ask("erase", "t", "--key", ERASED_KEY, "--dry-run"),
            )
            yield row("Erasing it", lambda: erase(broker))
            yield row("A pass over all 4 that removes nothing", lambda: compact(broker))
            yield row("A minute with nothing to compact", lambda: time.sleep(60))
            write(broker, "t", 1000, key_space=4 * ARCHIVE_RECORDS)
            yield row("A pass that takes 1,000 records out of all 4", lambda: compact(broker))
            yield row("Purging 800 records from one", trim_and_purge)


PARTS = {
    "heap": Bench.heap,
    "cpu": Bench.cpu,
    "erase": Bench.erase,
    "history": Bench.history,
    "latency": Bench.latency,
    "bill": Bench.bill,
}


def measure(binary: str, parts: list[str], scale: Scale) -> str:
    figures: list[list[str]] = []
    bill: list[list[str]] = []
    with new_home() as home, servers.far_bucket(home) as bucket:
        bench = Bench(binary, home, bucket, scale)
        for part in parts:
            for row in PARTS[part](bench):
                print(row, flush=True, file=sys.stderr)
                (bill if part == "bill" else figures).append(row)
    tables = [(["Work", "Result"], figures), (["Work", "PUT, LIST and GET", "Downloaded", "Uploaded"], bill)]
    return "\n".join(table(heading, rows) for heading, rows in tables if rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=PARTS, action="append", help="one part; by default, all but `bill`")
    parser.add_argument("--small", action="store_true", help="a trial with little data")
    programs.add_binary_option(parser)
    args = parser.parse_args()
    parts = args.only or [part for part in PARTS if part != "bill"]
    for binary in programs.in_turn(programs.binaries(args.binary)):
        print(measure(binary, parts, SMALL if args.small else FULL), flush=True)


if __name__ == "__main__":
    main()
