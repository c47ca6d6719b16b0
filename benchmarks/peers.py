"""tierlog beside Kafka and RocketMQ."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import servers
from loads import Result, command, medians, run, table
from servers import Server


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
ROUNDS = 3
# Each load has one round to warm up, and the first has this many more, for the JVM's compiler.
WARM_ROUNDS = 4
SETTINGS = {
    "synced": {"durability": "sync"},
    "Kafka's synced": {"flush.messages": "1"},
    "Kafka's rolling": {"segment.bytes": str(2 << 20)},
}


def create(broker: Server, load: Load, is_kafka: bool, replicas: int = 1) -> float:
    settings = json.dumps(SETTINGS.get("Kafka's " * is_kafka + load.topic, {}))
    partitions = 5000 if load.topic == "wide" else 8
    return run(broker, "create", load.topic, partitions=partitions, replicas=replicas, settings=settings)[
        "seconds"
    ]


def measure(broker: Server, load: Load) -> Result:
    os.sync()
    before = broker.cpu_seconds()
    result = run(broker, load.mode, load.topic, records=load.records, **load.flags)
    if broker.others and broker.admin_port:
        # Archiving is part of the cost, and must not run into the other side's turn.
        servers.http_json(broker.admin_port, "/v1/offload", "POST")
        result["cpu"] = broker.cpu_seconds() - before
    print(load.name, broker.log.stem, result, file=sys.stderr)
    return result


def restart_seconds(broker: Server) -> float:
    broker.kill()
    began = time.monotonic()
    broker.start()
    every_partition_answers = command(broker, "create", "wide", partitions=5000)
    servers.until_it_works(lambda: subprocess.run(every_partition_answers, check=True, capture_output=True))
    return time.monotonic() - began


def micros(result: Result) -> float:
    return result["cpu"] / result["records"] * 1e6


def cells(result: Result) -> str:
    if "p99_ms" in result:
        return f"{micros(result):.3g} µs; p50 {result['p50_ms']:.2f} ms, p99 {result['p99_ms']:.2f} ms"
    speed = float(format(result["records_per_s"], ".3g"))
    return f"{micros(result):.3g} µs; {speed:,.0f}/s"


def in_turns(ours: Server, theirs: Server, load: Load) -> tuple[list[str], float]:
    """Gives a row, and how many times less CPU the load takes."""
    count = ROUNDS + 1 + WARM_ROUNDS * (load is LOADS[0])
    rounds = [(measure(ours, load), measure(theirs, load)) for _ in range(count)][-ROUNDS:]
    our, their = (medians(side) for side in zip(*rounds, strict=True))
    ratio = micros(their) / micros(our)
    return [load.name, cells(our), cells(their), f"{ratio:.1f}"], ratio


def against_kafka(home: Path) -> tuple[str, dict[str, float]]:
    """Gives a table, and how many times less CPU each load takes."""
    rows, ratios, local = [], {}, {"bucket.offload": "false"}
    with (
        servers.tierlog(home, local) as ours,
        servers.tierlog(home / "rolling", local | {"storage.segment_size": "16MiB"}) as rolling,
        servers.kafka(home) as theirs,
    ):
        for load in LOADS:
            pair = (rolling if load.topic == "rolling" else ours, theirs)
            creating = [create(broker, load, broker is theirs) for broker in pair]
            row, ratios[load.name] = in_turns(*pair, load)
            rows.append(row)
        rows.append(["Creating those partitions", *(f"{seconds:.2f} s" for seconds in creating), ""])
        rows.append(
            ["Heap after all that", *(f"{broker.heap_mib():,.0f} MiB" for broker in (ours, theirs)), ""]
        )
        rows.append(
            ["Ready after a kill", *(f"{restart_seconds(broker):.1f} s" for broker in (ours, theirs)), ""]
        )
    return table(["Load", "tierlog", "Kafka", "Times less CPU"], rows), ratios


def against_kafka_with_replicas(home: Path) -> str:
    """Two brokers on each side. A cluster cannot go without its bucket, so tiering is on."""
    controller, rows = servers.free_port(), []
    with servers.far_bucket(home) as (_, settings), servers.etcd(home) as etcd:
        settings |= {"cluster.etcd": f"127.0.0.1:{etcd.port}", "cluster.followers": "1"}
        with (
            servers.tierlog(home / "1", settings | {"cluster.node_id": "1"}) as ours,
            servers.tierlog(home / "2", settings | {"cluster.node_id": "2"}) as our_second,
            servers.kafka(home / "1", controller) as theirs,
            servers.kafka(home / "2", controller, 2) as their_second,
        ):
            ours.others, theirs.others = [our_second, etcd], [their_second]
            time.sleep(5)
            for load in LOADS:
                if load.name in ("Produce, 1 KiB", "Unbatched, 32 writers", "10,000 a second"):
                    for broker in (ours, theirs):
                        create(broker, load, broker is theirs, replicas=2)
                    rows.append(in_turns(ours, theirs, load)[0])
    return table(["Load", "tierlog", "Kafka", "Times less CPU"], rows)


def measure_rocketmq(broker: Server, home: Path, records: int, shape: tuple[int, int, int]) -> Result:
    before, arguments = broker.cpu_seconds(), map(str, (broker.admin_port, "load", records, *shape))
    speed = subprocess.check_output(
        [*servers.rocketmq_java(home), servers.HERE / "RocketLoad.java", *arguments]
    )
    # It builds its queues and its index after it answers.
    time.sleep(2)
    return {
        "records": records,
        "records_per_s": float(speed.split()[-1]),
        "cpu": broker.cpu_seconds() - before,
    }


def against_rocketmq(home: Path) -> str:
    rows = []
    with servers.tierlog(home, {"bucket.offload": "false"}) as ours, servers.rocketmq(home) as theirs:
        for load in LOADS:
            if shape := load.rocket:
                create(ours, load, False)
                rounds = [
                    (measure(ours, load), measure_rocketmq(theirs, home, load.records // 2, shape))
                    for _ in range(1 + ROUNDS)
                ]
                our, their = (medians(side) for side in zip(*rounds[1:], strict=True))
                rows.append([load.name, cells(our), cells(their), f"{micros(their) / micros(our):.1f}"])
    return table(["Load", "tierlog", "RocketMQ", "Times less CPU"], rows)


def chart(ratios: dict[str, float]) -> str:
    """Bars of tierlog's CPU time, as shares of Kafka's."""
    left, full, height = 230, 400, 26 * len(ratios) + 40
    parts = [
        f'<rect width="760" height="{height}" fill="white"/>',
        f'<text x="{left}" y="18">Broker CPU time: tierlog (dark) as a share of Kafka (light)</text>',
    ]
    for row, (name, ratio) in enumerate(ratios.items()):
        y, width = 32 + 26 * row, min(full / ratio, 480)
        parts.append(f'<text x="{left - 8}" y="{y + 14}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y}" width="{full}" height="18" fill="#d5dbe3"/>')
        parts.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="18" fill="#1f4e8c"/>')
        parts.append(f'<text x="{left + width + 6:.0f}" y="{y + 14}">{1 / ratio:.0%}</text>')
    style = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" {style}>'
    return "\n".join([opening, *parts, "</svg>\n"])
