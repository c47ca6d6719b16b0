"""tierlog with its default settings, on a distant bucket."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import servers
from harness.tierlog import Tierlog
from harness.web import fetch
from loads import GIB, Result, command, medians, run, table

RECORDS = 1_000_000
# Archives of under 64 MiB would be merged.
RECORDS_IN_AN_ARCHIVE = 66_000


class Tiered:
    def __init__(self, broker: Tierlog) -> None:
        self.broker = broker

    def tiers(self) -> Any:
        return self.broker.get("status")["tiers"]

    def traffic(self) -> Result:
        proxy = self.broker.settings["bucket.endpoint"]
        stats = json.loads(fetch(f"{proxy}/_stats"))
        requests = sum(count for name, count in stats.items() if name.isupper())
        return {"requests": requests, "down": stats.get("bytes_down", 0)}

    def traffic_since(self, before: dict[str, float]) -> dict[str, float]:
        return {name: count - before[name] for name, count in self.traffic().items()}

    def run(self, mode: str, topic: str, then_offload: bool = False, **flags: object) -> Result:
        before = self.traffic()
        cpu = self.broker.process.cpu_seconds()
        result = run(self.broker, mode, topic, **flags)
        if then_offload:
            servers.offload(self.broker)
        traffic = self.traffic_since(before)
        return result | traffic | {"cpu": self.broker.process.cpu_seconds() - cpu}

    def replay(self, name: str, topic: str, partitions: int) -> Iterator[list[str]]:
        self.run("create", topic, partitions=partitions)
        stored = -self.tiers()["bucket"]["stored_bytes"]
        written = self.run("produce", topic, True, records=RECORDS, keys=partitions > 1)
        stored += self.tiers()["bucket"]["stored_bytes"]
        cpu = written["cpu"] * GIB / RECORDS / 1024
        yield [f"Writing {name}", f"{written['mb_per_s']:.0f} MB/s; {cpu:.1f} CPU-s a GiB until archived"]
        os.sync()
        hot = medians(self.run("consume", topic, records=RECORDS) for _ in range(3))
        cold = medians(self.evicted("consume", topic, records=RECORDS) for _ in range(3))
        share = cold["mb_per_s"] / hot["mb_per_s"]
        speeds = f"{cold['mb_per_s']:.0f} MB/s cold, {hot['mb_per_s']:.0f} hot: {share:.2f}"
        traffic = f"{cold['down'] / stored:.2f} times its stored bytes, in {cold['requests']:.0f} requests"
        yield [f"Replaying {name}", f"{speeds}; {traffic}"]

    def evicted(self, mode: str, topic: str, **flags: object) -> Result:
        servers.offload(self.broker, evict=True)
        return self.run(mode, topic, False, **flags)

    def first_record(self) -> Iterator[list[str]]:
        waits = []
        for offset in random.Random(1).sample(range(RECORDS), 5):
            servers.offload(self.broker, evict=True)
            began = time.monotonic()
            self.broker.get(f"topics/one/records?partition=0&from={offset}&limit=1")
            waits.append((time.monotonic() - began) * 1e3)
        yield ["The first cold record at a random offset", f"{statistics.median(waits):.0f} ms"]

    def key_in_many_archives(self, archives: int) -> Iterator[list[str]]:
        self.run("create", "keyed")
        for _ in range(archives):
            load = command(self.broker, "produce", "keyed", records=RECORDS_IN_AN_ARCHIVE, keys=True)
            subprocess.run(load, stdout=subprocess.DEVNULL, check=True)
            servers.offload(self.broker)
        lookups = []
        for number in random.Random(1).sample(range(RECORDS_IN_AN_ARCHIVE), 5):
            servers.offload(self.broker, evict=True)
            before = self.traffic()
            began = time.monotonic()
            found = self.broker.ask("consume", "keyed", f"--key=key-{number}", "--format=jsonl")
            seconds = time.monotonic() - began
            assert len(found.splitlines()) == archives
            lookups.append(self.traffic_since(before) | {"s": seconds})
        lookup = medians(lookups)
        yield [
            f"`consume --key`, of a key in each of {self.tiers()['bucket']['archives']} cold archives",
            f"{lookup['s']:.2f} s, {lookup['requests']:.0f} requests, {lookup['down'] / 1e6:.1f} MB",
        ]

    def requests(self) -> Iterator[list[str]]:
        counts = []
        for partitions in (8, 5000):
            self.run("create", f"of-{partitions}", partitions=partitions)
            result = self.run(
                "latency", f"of-{partitions}", True, records=RECORDS // 2, keys=True, rate=25_000
            )
            counts.append(
                f"{result['requests'] * GIB / result['records'] / 1024:.0f} at {partitions:,} partitions"
            )
        yield ["Requests for a GiB, written at 25 MB/s", ", ".join(counts)]

    def latencies(self) -> Iterator[list[str]]:
        self.run("create", "paced")
        servers.offload(self.broker, evict=True)
        self.run("produce", "paced", records=RECORDS // 2)
        upload = [self.broker.binary, "offload", f"--server={self.broker.url}"]
        replay = command(self.broker, "consume", "one", records=RECORDS)
        with (
            subprocess.Popen(replay, stdout=subprocess.DEVNULL),
            subprocess.Popen(upload, stdout=subprocess.DEVNULL),
        ):
            result = self.run("latency", "paced", records=50_000, rate=10_000)
        yield [
            "10,000 writes a second, beside a cold replay and an upload",
            f"p50 {result['p50_ms']:.1f} ms, p99 {result['p99_ms']:.1f} ms",
        ]

    def steady(self, seconds: int) -> Iterator[list[str]]:
        self.run("create", "steady")
        heap = 0.0
        unarchived = 0.0
        load = command(self.broker, "latency", "steady", records=50_000 * seconds, rate=50_000, timeout="1h")
        with subprocess.Popen(load, stdout=subprocess.PIPE) as writer:
            while writer.poll() is None:
                heap = max(heap, self.broker.process.heap_mib())
                unarchived = max(unarchived, self.tiers()["unarchived_bytes"])
                time.sleep(0.5)
            speed = json.loads(writer.communicate()[0])["mb_per_s"]
        yield [
            f"{speed:.0f} MB/s for {seconds} s",
            f"at most {unarchived / GIB:.2f} GiB not archived, and {heap:.0f} MiB of heap",
        ]


def measure(binary: str, home: Path, steady_seconds: int) -> str:
    with servers.far_bucket(home) as settings, servers.tierlog(binary, home, settings) as broker:
        time.sleep(1)
        cpu = broker.process.cpu_seconds()
        time.sleep(10)
        idle = broker.process.cpu_seconds() - cpu
        rows = [["Idle for 10 s", f"{broker.process.heap_mib():.0f} MiB of heap; {idle:.2f} CPU-s"]]
        tiered = Tiered(broker)
        parts = [tiered.replay("one partition", "one", 1), tiered.replay("1,000 partitions", "many", 1000)]
        for part in [
            *parts,
            tiered.first_record(),
            tiered.latencies(),
            tiered.requests(),
            tiered.steady(steady_seconds),
        ]:
            for row in part:
                print(row, flush=True, file=sys.stderr)
                rows.append(row)
    return table(["Load", "tierlog"], rows)


def measure_key(binary: str, home: Path, archives: int) -> str:
    with servers.far_bucket(home) as settings, servers.tierlog(binary, home, settings) as broker:
        return table(["Load", "tierlog"], list(Tiered(broker).key_in_many_archives(archives)))
