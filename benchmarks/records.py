"""Measures finding cold records and moving a large file. docs/lookups.md has the figures.

Lookups are of 100-byte values, on a broker that has started on an empty disk. Its bucket is a directory,
unless --distant or a setting says otherwise.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import programs
import servers
import usage
from harness.process import until
from harness.tierlog import Tierlog

FIRST_MS = 1_700_000_000_000
TRIES = 5
FILE_BYTES = 10**9


def values(size: int) -> Iterator[str]:
    """Random hexadecimal text, which compresses only 2 to 1."""
    chance = random.Random(1)
    while True:
        yield chance.randbytes(size // 2).hex()


def orders(count: int, size: int) -> Iterator[str]:
    for n, value in zip(range(count), values(size), strict=False):
        yield f'{{"key":"order-{n}","tag":"order","timestamp":{FIRST_MS + n},"value":"{value}"}}\n'


def bucket(broker: Tierlog) -> Any:
    return json.loads(broker.ask("status", "--json"))["tiers"]["bucket"]


def cold_cost(broker: Tierlog, expected: int, filters: str) -> tuple[int, float, float]:
    """The requests, megabytes and seconds of one `consume` with nothing cached."""
    broker.offload("--evict")
    before = bucket(broker)["requests"]
    start = time.monotonic()
    found = broker.ask("consume", "orders", *filters.split()).splitlines()
    seconds = time.monotonic() - start
    after = bucket(broker)["requests"]
    assert len(found) == expected, (filters, len(found))
    requests = sum(after[kind] - before[kind] for kind in ("get", "list"))
    return requests, (after["downloaded_bytes"] - before["downloaded_bytes"]) / 1e6, seconds


def lookups(binary: str, directory: Path, count: int, settings: dict[str, str]) -> None:
    with Tierlog(
        directory, {"topics.partitions": "8"} | settings, binary=binary, segment_size="1MiB"
    ) as broker:
        produce = [binary, "produce", "orders", "--format", "jsonl", "--server", broker.url]
        with subprocess.Popen(produce, stdin=subprocess.PIPE, text=True) as producer:
            assert producer.stdin
            producer.stdin.writelines(orders(count, 100))
        # A thousand segments take a distant bucket longer than the tests' deadline.
        subprocess.run([binary, "offload", "--server", broker.url], check=True)
        segments = len(os.listdir(directory / "disk/commitlog"))
        until(lambda: is_settled(broker), "merging has ended")
        broker.stop()
        broker.start_on_empty_disk()
        print(f"{count} records, {segments} segments, {bucket(broker)['index_runs']} index runs")
        places = random.Random(1).sample(range(count - 100), TRIES)
        for label, expected, filters in [
            ("a key", 1, "--key order-{n}"),
            ("a missing key", 0, "--key absent-{n}"),
            ("100 ms", 100, "--from @{start} --until @{end}"),
            ("100 of a tag on all", 100, "--tag order --limit 100"),
        ]:
            tries = [filters.format(n=n, start=FIRST_MS + n, end=FIRST_MS + n + 100) for n in places]
            requests, mb, seconds = zip(*(cold_cost(broker, expected, typed) for typed in tries), strict=True)
            print(f"{label}: {max(requests)} requests, {max(mb):.2f} MB, {statistics.median(seconds):.2f} s")


def is_settled(broker: Tierlog) -> bool:
    before = bucket(broker)["index_runs"]
    time.sleep(5)
    return bool(bucket(broker)["index_runs"] == before)


def timed(label: str, megabytes: float, *command: str) -> None:
    start = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0.0
    # The child's own count, since the one that `wait` gives starts at this process's size.
    while child.poll() is None:
        peak = max(peak, usage.peak_mib(child.pid))
        time.sleep(0.02)
    assert child.returncode == 0
    print(f"{label}: {megabytes / (time.monotonic() - start):.0f} MB/s, {peak:.0f} MiB", flush=True)


def files(binary: str, directory: Path) -> None:
    file = directory / "input"
    for form, size in [("lines", 1000), ("lines", 100), ("jsonl", 1000), ("jsonl", 200)]:
        lines = orders(10**9, size) if form == "jsonl" else (f"{value}\n" for value in values(size))
        with file.open("w") as output:
            written = 0
            while written < FILE_BYTES:
                written += output.write(next(lines))
            os.fsync(output)
        with (
            tempfile.TemporaryDirectory() as own,
            Tierlog(Path(own), binary=binary, segment_size="1GiB") as broker,
        ):
            options = ["t", "--format", form, "--server", broker.url]
            timed(f"produce {form}, values of {size}", written / 1e6, binary, "produce", *options, str(file))
            timed(f"consume {form}, values of {size}", written / 1e6, binary, "consume", *options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(dest="kind", required=True)
    finding = kinds.add_parser("lookups", help="finds cold records by key, time and tag")
    finding.add_argument("records", type=int)
    finding.add_argument(
        "settings", nargs="*", metavar="KEY=VALUE", help="the broker's, which can name a bucket"
    )
    finding.add_argument("--distant", action="store_true", help="use MinIO behind a proxy that adds 30 ms")
    programs.add_binary_option(finding)
    programs.add_binary_option(kinds.add_parser("files", help="produces and consumes a file of 1 GB"))
    args = parser.parse_args()
    binaries = programs.binaries(args.binary)
    for number, binary in enumerate(programs.in_turn(binaries)):
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as running:
            if args.kind == "files":
                files(binary, Path(scratch))
                continue
            settings = dict(pair.split("=", 1) for pair in args.settings)
            if len(binaries) > 1 and "bucket.url" in settings:
                # Or a build would find the records of the one before it.
                settings["bucket.url"] += f"/{number}"
            if args.distant:
                settings = running.enter_context(servers.far_bucket(Path(scratch))) | settings
            lookups(binary, Path(scratch), args.records, settings)


if __name__ == "__main__":
    main()
