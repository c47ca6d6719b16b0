"""Prints the tables of docs/performance.md and cost.md.

archiving      each cell is the median of three new brokers, and the first three rows write 2 GB
kafka          the brokers take turns: one round to warm up, or five for the first load, and then three
floor          the least that a broker could do: it reads a socket, copies into a mapping and answers
rocketmq       8 writers send 128 random records of 1 KiB or 1,024 of 100 B at a time, or 32 send one
tiering        replays are medians of three, the first cold record of five, and the rest single runs
key            the median of five lookups, each with an empty cache
replicas       tierlog at `replica` with one follower, and Kafka with two replicas
scaling        a partition gets 100 keyed records of 100 B, a group one commit, and a client 20 writes
transactions   the long poll gets 40 records a second; replays are of 1 GB from the distant bucket, in
               transactions of 100 records; starts are medians of five, with all archived in a directory
backup         single runs, beside an idle broker; the last copies records that are not archived yet
cost           requests to the distant bucket, under each steady load

All take about 55 minutes. `cargo bench -p tierlog-engine --bench hot` times the hot functions, and
`cargo test -p tierlog --test e2e its_heap -- --ignored --nocapture` measures a read-only broker's heap.

It needs Linux, Go, Java, Maven, micromamba and 40 GB of disk, and 20 GB more for each further --binary.
In the tables `archiving` and `kafka` the builds take turns. The others are made for one after another.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import archiving
import backups
import cost
import peers
import programs
import scaling
import tiering
import transacting

PARTS = [
    "archiving",
    "kafka",
    "rocketmq",
    "tiering",
    "key",
    "replicas",
    "scaling",
    "transactions",
    "backup",
    "floor",
    "cost",
]


def floor(home: Path) -> str:
    command = ["cargo", "bench", "-q", "-p", "tierlog-local", "--bench", "floor"]
    return subprocess.check_output(
        command, cwd=programs.HERE, text=True, env=os.environ | {"TMPDIR": str(home)}
    )


def of_one_build(part: str, binary: str, home: Path, args: argparse.Namespace) -> str:
    match part:
        case "rocketmq":
            return peers.against_rocketmq(binary, home)
        case "replicas":
            return peers.against_kafka_with_replicas(binary, home)
        case "scaling":
            return scaling.measure(binary, home)
        case "key":
            return tiering.measure_key(binary, home, args.archives)
        case "backup":
            return backups.measure(binary, home)
        case "cost":
            return cost.measure(binary, home)
        case "transactions":
            options = transacting.Options(not args.without_kafka, args.aborts, args.scale)
            return transacting.measure(binary, home, options)
        case _:
            return tiering.measure(binary, home, args.steady_seconds)


@contextmanager
def new_home() -> Iterator[Path]:
    programs.TOOLS.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=programs.TOOLS) as home:
        yield Path(home)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=PARTS, action="append", help="one table; by default, all")
    parser.add_argument("--chart", type=Path, help="where to write the chart beside Kafka, as SVG")
    parser.add_argument("--steady-seconds", type=int, default=300, help="how long to write at 50 MB/s")
    parser.add_argument("--archives", type=int, default=100, help="how many hold the key, in the part `key`")
    transactions = parser.add_argument_group("the part `transactions`")
    transactions.add_argument("--without-kafka", action="store_true", help="measure only tierlog")
    transactions.add_argument("--aborts", type=int, default=1_000_000, help="how many to set beside 1,000")
    transactions.add_argument(
        "--scale", type=float, default=1, help="multiplies its other counts, for a trial"
    )
    programs.add_binary_option(parser)
    args = parser.parse_args()
    binaries = programs.binaries(args.binary)
    programs.raise_open_files_limit()
    for part in args.only or PARTS:
        if part == "kafka":
            with new_home() as home:
                text, ratios = peers.against_kafka(binaries, home)
            print(text, flush=True)
            if args.chart:
                args.chart.write_text(peers.chart(ratios))
        elif part == "archiving":
            with new_home() as home:
                print(archiving.measure(binaries, home), flush=True)
        elif part == "floor":
            with new_home() as home:
                print(floor(home), flush=True)
        else:
            for binary in programs.in_turn(binaries):
                with new_home() as home:
                    print(of_one_build(part, binary, home, args), flush=True)


if __name__ == "__main__":
    main()
