"""Prints a table of `tierlog mirror run` beside MirrorMaker 2.

One Apache Kafka is filled with records of 1 KiB. Each mirror in turn copies them into a new tierlog with
tiering off, and the copy is read back. Speed and CPU run from a mirror's first copied record to its last, so
they leave out its start-up, which has a column of its own. Bytes are those of the values, uncompressed.
MirrorMaker has its default tuning, so it runs one task, and writes uncompressed whatever it has read.

The targets are a fifth of MirrorMaker's CPU, twice its speed, and under 256 MiB.

It needs Linux, Go, Java, Maven and 5 GB of disk.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from itertools import product
from urllib.error import HTTPError

import programs
import servers
import usage
from compare import new_home
from harness.process import Process
from harness.tierlog import Tierlog
from loads import GIB, run, table
from peers import NO_TIERING
from transacting import reported

RECORD_BYTES = 1024
PARTITIONS = [8, 5000]
CODECS = ["none", "lz4"]
SHORTEST_PAUSE_SECONDS = 0.02
PATIENCE_SECONDS = 600

MIRROR_MAKER = [
    "org.apache.kafka:connect-mirror:4.3.2",
    "org.apache.kafka:connect-runtime:4.3.2",
    "org.slf4j:slf4j-simple:1.7.36",
]
# What it takes to keep the topic's name, and to write nothing to the source.
MIRROR_MAKER_PROPERTIES = """\
clusters = kafka, tierlog
kafka.bootstrap.servers = {source}
tierlog.bootstrap.servers = {target}
kafka->tierlog.enabled = true
kafka->tierlog.topics = {topic}
replication.policy.class = org.apache.kafka.connect.mirror.IdentityReplicationPolicy
offset-syncs.topic.location = target
emit.heartbeats.enabled = false
sync.topic.acls.enabled = false
"""
HEADING = ["Load", "Mirror", "MB/s", "Its CPU-s/GiB", "The target's CPU-s/GiB", "Peak MiB", "Start-up"]


@dataclass
class Job:
    source: servers.Kafka
    target: Tierlog
    topic: str
    records: int

    def copied(self) -> int:
        try:
            ends = self.target.get(f"topics/{self.topic}/offsets?at=latest")
        except HTTPError as error:
            if error.code != HTTPStatus.NOT_FOUND:
                raise
            return 0
        return sum(end["offset"] for end in ends)


@dataclass
class Moment:
    seconds: float
    mirror_cpu: float
    target_cpu: float


def tierlog_mirror(job: Job) -> list[str]:
    ends = ["--from", job.source.address, "--server", job.target.url]
    return [job.target.binary, "mirror", "run", "--topics", job.topic, *ends]


def mirror_maker(job: Job) -> list[str]:
    file = job.target.directory / "mirror.properties"
    ends = {"source": job.source.address, "target": job.target.address}
    file.write_text(MIRROR_MAKER_PROPERTIES.format(topic=job.topic, **ends))
    java = ["java", "-cp", programs.class_path("mirrormaker", MIRROR_MAKER)]
    # The heap and the collector that its own start script picks.
    java += ["-Xms256m", "-Xmx2g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]
    java += ["-XX:InitiatingHeapOccupancyPercent=35", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    return [*java, "org.apache.kafka.connect.mirror.MirrorMaker", str(file), "--clusters", "tierlog"]


MIRRORS: dict[str, Callable[[Job], list[str]]] = {"tierlog": tierlog_mirror, "mirrormaker": mirror_maker}


def watch(job: Job, mirror: Process) -> tuple[Moment, Moment]:
    """The last moment at which the target had no record, and the first at which it had all."""
    launched = time.monotonic()

    def now() -> Moment:
        assert mirror.is_running(), f"{mirror.name} ended: {mirror.errors()[-2000:]}"
        seconds = time.monotonic() - launched
        assert seconds < PATIENCE_SECONDS, f"{mirror.name} has copied {job.copied():,} records"
        return Moment(seconds, mirror.cpu_seconds(), job.target.process.cpu_seconds())

    began = now()
    while (copied := job.copied()) < job.records:
        pause = 0.0
        if copied == 0:
            began = now()
        else:
            # Asking costs the target CPU, so it is asked often only near the start and the end.
            spent = now().seconds - began.seconds
            left = spent * (job.records - copied) / copied
            pause = min(spent / 10, left / 4)
        time.sleep(max(pause, SHORTEST_PAUSE_SECONDS))
    return began, now()


def copy(job: Job, name: str) -> list[str]:
    command = MIRRORS[name](job)
    # The target's segments, and as much again for the mirror's own memory.
    usage.prepare_round(2 * job.records * RECORD_BYTES)
    with Process(name, command, job.target.directory) as mirror:
        began, ended = watch(job, mirror)
        peak = usage.peak_mib(mirror.pid)
        assert peak, f"{name} has ended, so its peak memory is unknown"
    assert job.copied() == job.records, f"{name} has copied some records twice"
    # It fails on a gap, a repeat or a wrong length.
    run(job.target, "consume", job.topic, records=job.records, size=RECORD_BYTES)
    size = job.records * RECORD_BYTES
    return [
        f"{size / 1e6 / (ended.seconds - began.seconds):,.0f}",
        f"{(ended.mirror_cpu - began.mirror_cpu) * GIB / size:.2f}",
        f"{(ended.target_cpu - began.target_cpu) * GIB / size:.2f}",
        f"{peak:,.0f}",
        f"{began.seconds:.1f} s, {began.mirror_cpu:.1f} CPU-s",
    ]


def fill(source: servers.Kafka, partitions: int, codec: str, records: int) -> str:
    topic = f"{codec}-{partitions}"
    print(f"filling {topic}", flush=True, file=sys.stderr)
    run(source, "create", topic, partitions=partitions)
    run(source, "produce", topic, records=records, size=RECORD_BYTES, codec=codec)
    # Otherwise the first mirror would warm up Kafka's reads for the second.
    run(source, "consume", topic, records=records, size=RECORD_BYTES)
    return topic


def rows(binary: str, args: argparse.Namespace) -> Iterator[list[str]]:
    with new_home() as home, servers.Kafka(home) as source:
        for partitions, codec in product(args.partitions or PARTITIONS, args.codec or CODECS):
            topic = fill(source, partitions, codec, args.records)
            load = f"{partitions:,} partitions, {'plain' if codec == 'none' else codec}"
            for name in args.mirror or MIRRORS:
                with new_home() as directory, servers.tierlog(binary, directory, NO_TIERING) as target:
                    yield [load, name, *copy(Job(source, target, topic, args.records), name)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="how many in each topic")
    parser.add_argument("--partitions", type=int, action="append", help="one count; by default, 8 and 5000")
    parser.add_argument("--codec", choices=CODECS, action="append", help="one codec; by default, both")
    parser.add_argument("--mirror", choices=MIRRORS, action="append", help="one mirror; by default, both")
    programs.add_binary_option(parser)
    args = parser.parse_args()
    programs.raise_open_files_limit()
    for binary in programs.in_turn(programs.binaries(args.binary)):
        print(table(HEADING, reported(rows(binary, args))), flush=True)


if __name__ == "__main__":
    main()
