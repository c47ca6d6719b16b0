"""tierlog beside Kafka and RocketMQ."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import servers
from harness.process import attempt, free_port, is_listening, until
from harness.server import Server
from harness.services import Service
from harness.tierlog import Tierlog
from loads import GIB, Result, command, medians, run, table
from usage import prepare_round


@dataclass
class Load:
    name: str
    mode: str
    topic: str
    records: int
    flags: dict[str, object] = field(default_factory=dict)
    # RocketMQ's record size, batch and writers for the same work.
    rocket: tuple[int, int, int] | None = None


LOADS = [
    Load("Produce, 1 KiB", "produce", "large", 1_000_000, rocket=(1024, 128, 8)),
    Load("Produce, 100 B", "produce", "small", 4_000_000, {"size": 100}, (100, 1024, 8)),
    Load("Produce, 100 B, keyed", "produce", "keyed", 4_000_000, {"size": 100, "keys": "true"}),
    Load("Unbatched, 32 writers", "unbatched", "single", 100_000, rocket=(1024, 1, 32)),
    Load("Unbatched, each synced", "unbatched", "synced", 20_000),
    Load("Consume, 1 KiB", "consume", "large", 1_000_000),
    Load("10,000 a second", "latency", "paced", 50_000, {"rate": 10_000}),
    Load("The same, with a roll every 16 MiB", "latency", "rolling", 50_000, {"rate": 10_000}),
    Load("Produce, keyed, 5,000 partitions", "produce", "wide", 300_000, {"keys": "true"}),
]
WIDE_PARTITIONS = 5000
ROUNDS = 3
# Each load has one round to warm up, and the first has this many more, for the JVM's compiler.
WARM_ROUNDS = 4
# More than any round adds to the page cache, for one replica.
ROUND_MEMORY = 3 * GIB // 2
# By topic.
OUR_SETTINGS = {"synced": {"durability": "sync"}}
KAFKAS_SETTINGS = {"synced": {"flush.messages": "1"}, "rolling": {"segment.bytes": str(2 << 20)}}
NO_TIERING = {"bucket.offload": "false"}


@dataclass
class Side:
    """The broker that a load connects to, and the other servers whose CPU time counts with its own."""

    broker: Server
    others: Sequence[Service] = ()

    def cpu_seconds(self) -> float:
        return sum(server.process.cpu_seconds() for server in [self.broker, *self.others])

    def create(self, load: Load, replicas: int = 1) -> float:
        """Gives the seconds that it took."""
        by_topic = OUR_SETTINGS if isinstance(self.broker, Tierlog) else KAFKAS_SETTINGS
        settings = json.dumps(by_topic.get(load.topic, {}))
        partitions = WIDE_PARTITIONS if load.topic == "wide" else 8
        result = run(
            self.broker, "create", load.topic, partitions=partitions, replicas=replicas, settings=settings
        )
        return result["seconds"]

    def measure(self, load: Load) -> Result:
        replicas = 2 if self.others else 1
        prepare_round(replicas * ROUND_MEMORY)
        before = self.cpu_seconds()
        result = run(self.broker, load.mode, load.topic, records=load.records, **load.flags)
        if self.others and isinstance(self.broker, Tierlog):
            # Archiving is part of a cluster's cost, and must not run into the other side's turn.
            servers.offload(self.broker)
        result["cpu"] = self.cpu_seconds() - before
        name = self.broker.binary if isinstance(self.broker, Tierlog) else "Kafka"
        print(load.name, name, result, file=sys.stderr)
        return result


def restart_seconds(broker: Server) -> float:
    broker.kill()
    began = time.monotonic()
    broker.launch()
    until(lambda: is_listening(broker.port), "it listens", pause_seconds=0.02)
    probe = command(broker, "create", "wide", partitions=WIDE_PARTITIONS)
    until(lambda: attempt(*probe).returncode == 0, "every partition answers", pause_seconds=0.02)
    return time.monotonic() - began


def micros(result: Result) -> float:
    return result["cpu"] / result["records"] * 1e6


def cells(result: Result) -> str:
    if "p99_ms" in result:
        return f"{micros(result):.3g} µs; p50 {result['p50_ms']:.2f} ms, p99 {result['p99_ms']:.2f} ms"
    speed = float(format(result["records_per_s"], ".3g"))
    return f"{micros(result):.3g} µs; {speed:,.0f}/s"


def in_turns(sides: list[Side], load: Load) -> list[Result]:
    """The medians of each side."""
    warm_rounds = 1 + WARM_ROUNDS if load is LOADS[0] else 1
    rounds = [[side.measure(load) for side in sides] for _ in range(warm_rounds + ROUNDS)]
    return [medians(of_side) for of_side in zip(*rounds[warm_rounds:], strict=True)]


def times_less_cpu(results: list[Result]) -> list[float]:
    """For each build of tierlog. The peer's result is the last."""
    *ours, theirs = results
    return [micros(theirs) / micros(our) for our in ours]


def row(load: Load, results: list[Result]) -> list[str]:
    return [load.name, *map(cells, results), ", ".join(f"{ratio:.1f}" for ratio in times_less_cpu(results))]


def against_kafka(binaries: list[str], home: Path) -> tuple[str, dict[str, float]]:
    """Gives a table with a column for each build, and how many times less CPU each load takes in the last."""
    rows = []
    ratios = {}
    with ExitStack() as stack:

        def start_builds(name: str, settings: dict[str, str]) -> list[Side]:
            brokers = [servers.tierlog(it, home / f"{name}-{n}", settings) for n, it in enumerate(binaries)]
            return [Side(stack.enter_context(broker)) for broker in brokers]

        ours = start_builds("plain", NO_TIERING)
        rolling = start_builds("rolling", NO_TIERING | {"storage.segment_size": "16MiB"})
        theirs = Side(stack.enter_context(servers.Kafka(home)))
        for load in LOADS:
            sides = [*(rolling if load.topic == "rolling" else ours), theirs]
            creating = [side.create(load) for side in sides]
            results = in_turns(sides, load)
            rows.append(row(load, results))
            ratios[load.name] = times_less_cpu(results)[-1]
        brokers = [side.broker for side in [*ours, theirs]]
        rows.append(["Creating those partitions", *(f"{seconds:.2f} s" for seconds in creating), ""])
        rows.append(["Heap after all that", *(f"{it.process.heap_mib():,.0f} MiB" for it in brokers), ""])
        rows.append(["Ready after a kill", *(f"{restart_seconds(it):.1f} s" for it in brokers), ""])
    names = binaries if len(binaries) > 1 else ["tierlog"]
    return table(["Load", *names, "Kafka", "Times less CPU"], rows), ratios


def against_kafka_with_replicas(binary: str, home: Path) -> str:
    """Two brokers on each side. A cluster cannot go without its bucket, so tiering is on."""
    controllers = {1: f"127.0.0.1:{free_port()}"}
    rows = []
    with servers.far_bucket(home) as settings, servers.etcd(home) as etcd:
        settings |= {"cluster.etcd": etcd.url, "cluster.followers": "1"}
        with (
            servers.tierlog(binary, home / "1", settings | {"cluster.node_id": "1"}) as ours,
            servers.tierlog(binary, home / "2", settings | {"cluster.node_id": "2"}) as our_second,
            servers.Kafka(home, 1, controllers) as theirs,
            servers.Kafka(home, 2, controllers) as their_second,
        ):
            sides = [Side(ours, [our_second, etcd]), Side(theirs, [their_second])]
            time.sleep(5)
            for load in LOADS:
                if load.name in ("Produce, 1 KiB", "Unbatched, 32 writers", "10,000 a second"):
                    for side in sides:
                        side.create(load, replicas=2)
                    rows.append(row(load, in_turns(sides, load)))
    return table(["Load", "tierlog", "Kafka", "Times less CPU"], rows)


def measure_rocketmq(broker: servers.RocketMq, records: int, shape: tuple[int, int, int]) -> Result:
    prepare_round(ROUND_MEMORY)
    before = broker.process.cpu_seconds()
    speed = broker.produce(records, *shape)
    # It builds its queues and its index after it answers.
    time.sleep(2)
    return {"records": records, "records_per_s": speed, "cpu": broker.process.cpu_seconds() - before}


def against_rocketmq(binary: str, home: Path) -> str:
    rows = []
    with servers.tierlog(binary, home, NO_TIERING) as broker, servers.RocketMq(home) as theirs:
        ours = Side(broker)
        for load in LOADS:
            if shape := load.rocket:
                ours.create(load)
                rounds = [
                    (ours.measure(load), measure_rocketmq(theirs, load.records // 2, shape))
                    for _ in range(1 + ROUNDS)
                ]
                rows.append(row(load, [medians(side) for side in zip(*rounds[1:], strict=True)]))
    return table(["Load", "tierlog", "RocketMQ", "Times less CPU"], rows)


def chart(ratios: dict[str, float]) -> str:
    """Bars of tierlog's CPU time, as shares of Kafka's."""
    left = 230
    full = 400
    height = 26 * len(ratios) + 40
    parts = [
        f'<rect width="760" height="{height}" fill="white"/>',
        f'<text x="{left}" y="18">Broker CPU time: tierlog (dark) as a share of Kafka (light)</text>',
    ]
    for line, (name, ratio) in enumerate(ratios.items()):
        y = 32 + 26 * line
        width = min(full / ratio, 480)
        parts.append(f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{full}" height="18" fill="#d5dbe3"/>')
        parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="18" fill="#1f4e8c"/>')
        parts.append(f'<text x="{left + width + 6:.0f}" y="{y + 14}">{1 / ratio:.0%}</text>')
    style = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])
