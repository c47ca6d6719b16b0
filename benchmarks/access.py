"""Prints the table "Access" of docs/performance.md.

acls     Two brokers with tiering off take turns at 30,000 records from 32 writers. Cells are medians of 32
         rounds, on four new pairs of brokers. The writers have no role, and one prefix lets them write.
         Half of the ACLs are prefixes, a tenth are for the writers' user, and 99 are on their topic.
quotas   Three users share the minute, each with one kind of quota and a librdkafka client that takes all it
         can. The third reads from the distant bucket, with an empty cache. Rates count values alone, and
         include the second's worth that an idle user has saved up. Each p99 is over 30 s.

The targets are under 3% more CPU with 10,000 ACLs, and rates within 10% of their quotas.

It needs Linux, Go, micromamba and 3 GB of disk.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import confluent_kafka as kafka

import programs
import servers
from compare import new_home
from harness.process import free_port
from harness.tierlog import Tierlog
from loads import Result, command, table
from peers import NO_TIERING

MIB = 1 << 20
RECORD_BYTES = 1024
PARTITIONS = 8
ACLS = 10_000
ACLS_IN_A_REQUEST = 500
PASSWORD = "the-same-for-all"
QUOTA = 4 * MIB
# Each is also the name of the user that it holds, and of that user's topic.
QUOTA_KINDS = ("produce", "fetch", "bucket")
LATENCY_RATE = 1000

Rows = Iterator[list[str]]


@dataclass
class Scale:
    broker_pairs: int
    rounds: int
    round_records: int
    quota_seconds: int


FULL = Scale(broker_pairs=4, rounds=8, round_records=30_000, quota_seconds=60)
SMALL = Scale(broker_pairs=1, rounds=2, round_records=2000, quota_seconds=6)


def load(broker: Tierlog, mode: str, topic: str, **flags: object) -> Result:
    result: Result = json.loads(subprocess.check_output(command(broker, mode, topic, **flags)))
    return result


def login_of(user: str) -> dict[str, str]:
    sasl = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    return sasl | {"sasl.username": user, "sasl.password": PASSWORD}


def acl(user: str, operation: str, topic: str, pattern: str = "Literal", permission: str = "Allow") -> object:
    resource = {"resource_type": "Topic", "name": topic, "pattern": pattern}
    return resource | {"principal": f"User:{user}", "operation": operation, "permission": permission}


def many_acls() -> list[object]:
    """Only the first lets the load write. Half are prefixes, and one in a hundred is on its topic."""
    acls = [acl("ANONYMOUS", "All", "team-0.", "Prefixed")]
    for number in range(1, ACLS):
        user = "ANONYMOUS" if number % 10 == 1 else f"user-{number}"
        permission = "Deny" if number % 7 == 0 else "Allow"
        if number % 100 == 0:
            acls.append(acl(user, "Write", "team-0.orders", "Literal", permission))
        elif number % 2 == 0:
            acls.append(acl(user, "Write", f"team-{number}.", "Prefixed", permission))
        else:
            acls.append(acl(user, "Write", f"team-{number}.orders", "Literal", permission))
    return acls


class Guarded(Tierlog):
    """The load has no login, so it is User:ANONYMOUS and has only its ACLs. Users have a second listener."""

    def __init__(
        self, binary: str, home: Path, settings: dict[str, str], admins: tuple[str, ...] = ()
    ) -> None:
        super().__init__(home, settings, binary=binary, segment_size=None)
        self.users_address = f"127.0.0.1:{free_port()}"
        users = str(home / "users")
        self.settings |= {
            "kafka.listen": f"{self.address},{self.users_address}",
            "kafka.security": "PLAINTEXT,SASL_PLAINTEXT",
            "auth.users_file": users,
            "auth.allow_anonymous": "true",
        }
        for name in "root", *admins:
            self.command(
                "user", "add", name, "--file", users, "--role=admin", "--password-stdin", stdin=PASSWORD
            )
        self.user, self.password = "root", PASSWORD

    def add_acls(self, acls: list[object]) -> None:
        for first in range(0, len(acls), ACLS_IN_A_REQUEST):
            self.post("acls", acls[first : first + ACLS_IN_A_REQUEST])
        assert len(self.get("acls")) == len(acls)

    def client_settings(self, user: str) -> dict[str, str]:
        return {"bootstrap.servers": self.users_address, **login_of(user)}


def microseconds_a_record(broker: Tierlog, records: int) -> float:
    before = broker.process.cpu_seconds()
    load(broker, "unbatched", "team-0.orders", records=records)
    return (broker.process.cpu_seconds() - before) / records * 1e6


def cost_of_acls(binary: str, home: Path, scale: Scale) -> Rows:
    rounds: list[tuple[float, float]] = []
    for _ in range(scale.broker_pairs):
        with (
            servers.tierlog(binary, home / "open", NO_TIERING) as open_,
            Guarded(binary, home / "guarded", NO_TIERING) as guarded,
        ):
            guarded.add_acls(many_acls())
            for broker in open_, guarded:
                load(broker, "create", "team-0.orders", partitions=PARTITIONS)
                microseconds_a_record(broker, scale.round_records // 4)
            for number in range(scale.rounds):
                in_turn = (open_, guarded) if number % 2 else (guarded, open_)
                cpu = {broker: microseconds_a_record(broker, scale.round_records) for broker in in_turn}
                rounds.append((cpu[open_], cpu[guarded]))
        for broker in open_, guarded:
            shutil.rmtree(broker.directory)
    without, with_acls = (statistics.median(column) for column in zip(*rounds, strict=True))
    low, middle, high = statistics.quantiles((guarded / open_ - 1 for open_, guarded in rounds), n=4)
    yield ["CPU for an unbatched record, with no logins or ACLs", f"{without:.1f} µs"]
    yield [f"The same with {ACLS:,} ACLs", f"{with_acls:.1f} µs"]
    yield ["The difference within a round; its quartiles", f"{middle:+.1%}; {low:+.1%} to {high:+.1%}"]


def write_greedily(broker: Guarded, user: str, seconds: int) -> int:
    """Gives the bytes that were acknowledged in that time."""
    producer = kafka.Producer(broker.client_settings(user) | {"enable.idempotence": True})
    producer.list_topics(user)
    value = os.urandom(RECORD_BYTES)
    errors: list[kafka.KafkaError | None] = []
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        # With a second's worth waiting, the client always has more than it may send.
        while len(producer) < QUOTA // RECORD_BYTES:
            producer.produce(user, value, on_delivery=lambda error, _: errors.append(error))
        producer.poll(0.05)
    assert not any(errors), set(map(str, errors))
    written = len(errors) * RECORD_BYTES
    producer.purge()
    producer.flush()
    return written


def read_greedily(broker: Guarded, user: str, seconds: int) -> int:
    """Gives the bytes that were read in that time."""
    read = 0
    with kafka.Consumer(
        broker.client_settings(user) | {"group.id": user, "enable.auto.commit": False}
    ) as consumer:
        consumer.assign([kafka.TopicPartition(user, p, kafka.OFFSET_BEGINNING) for p in range(PARTITIONS)])
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            for message in consumer.consume(1000, 0.05):
                assert not message.error(), message.error()
                read += len(message)
    return read


def p99_ms(broker: Tierlog, seconds: int) -> float:
    return load(broker, "latency", "live", rate=LATENCY_RATE, records=LATENCY_RATE * seconds)["p99_ms"]


def hold_of_quotas(binary: str, home: Path, scale: Scale) -> Rows:
    seconds = scale.quota_seconds
    # A reader that its quota did not hold would get half as much again.
    backlog = QUOTA * seconds * 3 // 2 // RECORD_BYTES
    with (
        servers.far_bucket(home) as bucket,
        Guarded(binary, home / "metered", bucket, QUOTA_KINDS) as broker,
        servers.tierlog(binary, home / "idle", NO_TIERING) as idle,
        ThreadPoolExecutor() as pool,
    ):
        broker.add_acls([acl("ANONYMOUS", "All", "*")])
        for topic in "live", *QUOTA_KINDS:
            load(broker, "create", topic, partitions=PARTITIONS)
        load(idle, "create", "live", partitions=PARTITIONS)
        load(broker, "produce", "bucket", records=backlog)
        servers.offload(broker, evict=True)
        load(broker, "produce", "fetch", records=backlog)
        servers.offload(broker)
        for kind in QUOTA_KINDS:
            broker.ask("quota", "set", f"--user={kind}", f"--{kind}={QUOTA}")
        os.sync()

        alone = p99_ms(broker, seconds // 2)
        greedy = [
            pool.submit(write_greedily if kind == "produce" else read_greedily, broker, kind, seconds)
            for kind in QUOTA_KINDS
        ]
        beside = p99_ms(broker, seconds // 2)
        # This shows how much of a rise is the clients' and the broker's share of the machine.
        elsewhere = p99_ms(idle, seconds // 2)
        for kind, moved in zip(QUOTA_KINDS, greedy, strict=True):
            rate = moved.result() / seconds
            yield [
                f"A {kind} quota of {QUOTA // MIB} MiB/s, over {seconds} s",
                f"{rate / MIB:.2f} MiB/s, {rate / QUOTA - 1:+.1%}",
            ]
        yield [f"Another user's p99, at {LATENCY_RATE:,} writes a second", f"{alone:.1f} ms"]
        yield ["The same beside those three", f"{beside:.1f} ms"]
        yield ["The same meanwhile on an idle broker, on the same cores", f"{elsewhere:.1f} ms"]


PARTS = {"acls": cost_of_acls, "quotas": hold_of_quotas}


def measure(binary: str, parts: list[str], scale: Scale) -> str:
    rows = []
    with new_home() as home:
        for part in parts:
            for row in PARTS[part](binary, home, scale):
                print(row, flush=True, file=sys.stderr)
                rows.append(row)
    return table(["Work", "Result"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=PARTS, action="append", help="one part; by default, both")
    parser.add_argument("--small", action="store_true", help="a short trial")
    programs.add_binary_option(parser)
    args = parser.parse_args()
    for binary in programs.in_turn(programs.binaries(args.binary)):
        print(measure(binary, args.only or list(PARTS), SMALL if args.small else FULL), flush=True)


if __name__ == "__main__":
    main()
