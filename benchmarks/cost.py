"""Counts the requests that steady loads send to a distant bucket, for docs/cost.md."""

import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import servers
from harness.tierlog import Tierlog
from loads import command, java_producer, table

# The sweep that follows a start comes at 20 s.
WARM_UP_SECONDS = 25
SECONDS = 20
KINDS = ("put", "list", "get")


class Load(NamedTuple):
    name: str
    durability: str
    records_a_second: int = 0
    # Without one, the broker has its default budget.
    commit_interval: str | None = None
    # With this, Kafka's Java producer sends as fast as it can.
    java_batch_bytes: int = 0


LOADS = [
    Load("Idle", "async"),
    Load("100 KB/s", "async", 100),
    Load("100 KB/s at `bucket`", "bucket", 100),
    Load("The same, with `bucket.commit_interval = 25ms`", "bucket", 100, "25ms"),
    Load("20 MB/s", "async", 20_000),
    Load("20 MB/s at `bucket`", "bucket", 20_000),
    Load("Java's producer at `bucket`, as it comes", "bucket", java_batch_bytes=16_384),
    Load("The same, with `bucket.commit_interval = 25ms`", "bucket", 0, "25ms", java_batch_bytes=16_384),
    Load("Java's producer with `batch.size=1000000`", "bucket", java_batch_bytes=1_000_000),
]


def writer(broker: Tierlog, load: Load) -> list[str]:
    if load.java_batch_bytes:
        return java_producer(broker, f"batch.size={load.java_batch_bytes}")
    if rate := load.records_a_second:
        return command(broker, "latency", "t", size=1000, rate=rate, records=10 * SECONDS * rate)
    return ["sleep", "1h"]


def counts(broker: Tierlog) -> dict[str, float]:
    tiers = broker.get("status")["tiers"]
    return dict(tiers["bucket"]["requests"], written=tiers["written_bytes"], at=time.monotonic())


def since(before: dict[str, float], broker: Tierlog) -> dict[str, float]:
    return {name: count - before[name] for name, count in counts(broker).items()}


def row(broker: Tierlog, load: Load) -> list[str]:
    subprocess.run(command(broker, "create", "t", partitions=1), check=True, stdout=subprocess.DEVNULL)
    with subprocess.Popen(writer(broker, load), stdout=subprocess.DEVNULL) as writing:
        time.sleep(WARM_UP_SECONDS)
        before = counts(broker)
        time.sleep(SECONDS)
        steady = since(before, broker)
        if writing.poll() is not None:
            raise subprocess.CalledProcessError(writing.returncode, writing.args)
        writing.kill()
    time.sleep(2)
    before = counts(broker)
    servers.offload(broker)
    archiving = since(before, broker)
    return [
        load.name,
        f"{steady['written'] / steady['at'] / 1e6:.2f}",
        ", ".join(f"{steady[kind] / steady['at']:.2f}" for kind in KINDS),
        f"{before['written'] / 2**20:.0f} MiB: " + ", ".join(f"{archiving[kind]:.0f}" for kind in KINDS),
    ]


def measure(binary: str, home: Path) -> str:
    rows = []
    with servers.far_bucket(home) as bucket:
        for number, load in enumerate(LOADS):
            settings = bucket | {"bucket.url": f"s3://bench/{number}", "storage.durability": load.durability}
            # No segment is sealed while the tail's requests are counted.
            settings["storage.segment_size"] = "2GiB"
            if load.commit_interval:
                settings["bucket.commit_interval"] = load.commit_interval
            with servers.tierlog(binary, home / str(number), settings) as broker:
                rows.append(row(broker, load))
    return table(["Load", "MB/s", "PUT, LIST and GET a second", "And to archive it"], rows)
