"""What a write costs with the default settings, until it is archived in a distant bucket."""

import json
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import servers
from harness.process import until
from harness.tierlog import Tierlog
from loads import GIB, Result, java_producer, medians, run, table
from programs import conda_program
from usage import prepare_round

RECORDS = 2_000_000
RECORD_BYTES = 1024
WRITTEN_BYTES = RECORDS * RECORD_BYTES
ROUNDS = 3
JAVA_SECONDS = 6
LONG_TAIL_RECORDS = 900_000


@dataclass
class Load:
    name: str
    partitions: int = 8
    codec: str = "none"


LOADS = [
    Load("1 KiB, 8 partitions"),
    Load("The same, with the producer's lz4", codec="lz4"),
    Load("1 KiB, keyed, 1,000 partitions", partitions=1000),
]


class Bench:
    """Gives each measurement a new broker, on a prefix of its own."""

    def __init__(self, home: Path, bucket: dict[str, str]) -> None:
        self._home = home
        self._bucket = bucket
        self._numbers = count()

    @contextmanager
    def _broker(self, binary: str, settings: dict[str, str]) -> Iterator[tuple[Tierlog, Path]]:
        number = next(self._numbers)
        home = self._home / f"broker-{number}"
        own_prefix = {"bucket.url": f"s3://bench/{number}"}
        with servers.tierlog(binary, home, self._bucket | own_prefix | settings) as broker:
            yield broker, home
        shutil.rmtree(home)

    def until_archived(self, binary: str, load: Load) -> Result:
        with self._broker(binary, {}) as (broker, _):
            cpu_before, speed = write(broker, load)
            servers.offload(broker)
            bucket = broker.get("status")["tiers"]["bucket"]
            return {
                "cpu": broker.process.cpu_seconds() - cpu_before,
                "mb_per_s": speed,
                "uploaded": bucket["requests"]["uploaded_bytes"],
                "stored": bucket["stored_bytes"],
            }

    def floor(self, binary: str, load: Load) -> Result:
        """The same writes with no tiering, and one pass of zstd's level 1 over the segments."""
        with self._broker(binary, {"bucket.offload": "false"}) as (broker, home):
            cpu_before, _ = write(broker, load)
            writing = broker.process.cpu_seconds() - cpu_before
            # A clean stop truncates the last segment to its frames.
            broker.stop()
            return {"cpu": writing + compression_seconds(sorted(home.glob("**/commitlog/*")))}

    def waits(self, binary: str, settings: dict[str, str], **flags: object) -> Result:
        with self._broker(binary, settings) as (broker, _):
            run(broker, "create", "t", settings=json.dumps({"durability": "bucket"}))
            return run(broker, "latency", "t", **flags)

    def java_speed(self, binary: str, settings: dict[str, str]) -> float:
        """In MB/s, once the producer has warmed up."""
        with self._broker(binary, settings | {"storage.durability": "bucket"}) as (broker, _):
            run(broker, "create", "t", partitions=1)
            with subprocess.Popen(java_producer(broker), stdout=subprocess.DEVNULL) as producer:
                time.sleep(JAVA_SECONDS)
                before = broker.get("status")["tiers"]["written_bytes"]
                time.sleep(JAVA_SECONDS)
                after = broker.get("status")["tiers"]["written_bytes"]
                producer.kill()
            return float(after - before) / JAVA_SECONDS / 1e6

    def takeover_seconds(self, binary: str) -> float:
        """From a start on an empty disk, behind most of a segment in tail chunks, to a write's answer."""
        with self._broker(binary, {}) as (broker, _):
            run(broker, "create", "t")
            run(broker, "produce", "t", records=LONG_TAIL_RECORDS)
            until(lambda: not broker.get("status")["tiers"]["unshipped_bytes"], "the tail is uploaded")
            broker.kill()
            shutil.rmtree(broker.settings["storage.data_dir"])
            began = time.monotonic()
            broker.start()
            broker.post_records("t", [{"value": "first"}])
            return time.monotonic() - began


def write(broker: Tierlog, load: Load) -> tuple[float, float]:
    """Gives the broker's CPU time before the writes, and their speed."""
    run(broker, "create", "t", partitions=load.partitions)
    # The segments, and their archives in the bucket.
    prepare_round(2 * WRITTEN_BYTES)
    cpu_before = broker.process.cpu_seconds()
    result = run(broker, "produce", "t", records=RECORDS, codec=load.codec, keys=load.partitions > 8)
    return cpu_before, result["mb_per_s"]


def compression_seconds(files: list[Path]) -> float:
    """Reading the files is not counted."""
    zstd = [conda_program("zstd", "zstd"), "-1", "--single-thread", "--no-check", "--stdout"]
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    subprocess.run([*zstd, *files], stdout=subprocess.DEVNULL, check=True)
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def cost_cell(result: Result, floor: Result) -> str:
    cpu = result["cpu"] * GIB / WRITTEN_BYTES
    times_floor = result["cpu"] / floor["cpu"]
    uploaded = result["uploaded"] / WRITTEN_BYTES
    stored = result["stored"] / WRITTEN_BYTES
    return (
        f"{cpu:.2f} CPU-s a GiB, {times_floor:.2f} times the floor; {result['mb_per_s']:.0f} MB/s; "
        f"{uploaded:.3f} uploaded, {stored:.4f} stored"
    )


def cost_row(bench: Bench, binaries: list[str], load: Load) -> list[str]:
    rounds = [
        [*(bench.until_archived(binary, load) for binary in binaries), bench.floor(binaries[-1], load)]
        for _ in range(ROUNDS)
    ]
    *results, floor = (medians(of_one) for of_one in zip(*rounds, strict=True))
    return [load.name, *(cost_cell(result, floor) for result in results)]


def wait_row(
    bench: Bench, binaries: list[str], name: str, settings: dict[str, str], **flags: object
) -> list[str]:
    rounds = [[bench.waits(binary, settings, **flags) for binary in binaries] for _ in range(ROUNDS)]
    results = (medians(of_one) for of_one in zip(*rounds, strict=True))
    return [name, *(f"p50 {result['p50_ms']:.0f} ms, p99 {result['p99_ms']:.0f} ms" for result in results)]


def figure_row(name: str, binaries: list[str], measure_one: Callable[[str], float], unit: str) -> list[str]:
    rounds = [[measure_one(binary) for binary in binaries] for _ in range(ROUNDS)]
    return [name, *(f"{statistics.median(of_one):.2f} {unit}" for of_one in zip(*rounds, strict=True))]


def rows(bench: Bench, binaries: list[str]) -> Iterator[list[str]]:
    for load in LOADS:
        yield cost_row(bench, binaries, load)
    yield wait_row(bench, binaries, "At `bucket`, a lone write", {}, records=15, rate=5)
    steady = {"records": 5000, "rate": 1000}
    yield wait_row(bench, binaries, "At `bucket`, 1,000 writes a second", {}, **steady)
    chosen = {"bucket.commit_interval": "25ms"}
    yield wait_row(bench, binaries, "The same, with `bucket.commit_interval = 25ms`", chosen, **steady)
    yield figure_row(
        "Java's producer at that interval", binaries, lambda it: bench.java_speed(it, chosen), "MB/s"
    )
    yield figure_row("A takeover behind 900 MB of tail", binaries, bench.takeover_seconds, "s")


def measure(binaries: list[str], home: Path) -> str:
    measured = []
    with servers.far_bucket(home) as bucket:
        for row in rows(Bench(home, bucket), binaries):
            print(row, flush=True, file=sys.stderr)
            measured.append(row)
    return table(["Load", *(binaries if len(binaries) > 1 else ["tierlog"])], measured)
