"""What ten times the records, partitions, groups and connections cost, each on a new broker."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import servers
from harness.tierlog import Tierlog
from loads import command, run, table

# For each size: the topic's partitions, and the load's mode and flags.
Work = Callable[[int], tuple[int, str, dict[str, object]]]
KEYED: dict[str, object] = {"size": 100, "keys": "true"}
WORK: list[tuple[str, int, Work]] = [
    ("records", 1_000_000, lambda size: (8, "produce", KEYED | {"records": size})),
    ("partitions", 2000, lambda size: (size, "produce", KEYED | {"records": 100 * size})),
    ("groups", 2000, lambda size: (8, "groups", {"records": size})),
    (
        "clients of three connections",
        300,
        lambda size: (8, "unbatched", {"records": 20 * size, "writers": size}),
    ),
]


def cost(broker: Tierlog, partitions: int, mode: str, flags: dict[str, object]) -> str:
    run(broker, "create", "t", partitions=partitions)
    heap = 0.0
    with subprocess.Popen(command(broker, mode, "t", **flags), stdout=subprocess.DEVNULL) as load:
        while load.returncode is None:
            heap = max(heap, broker.process.heap_mib())
            try:
                load.wait(0.02)
            except subprocess.TimeoutExpired:
                continue
    if load.returncode:
        raise subprocess.CalledProcessError(load.returncode, load.args)
    return f"{broker.process.cpu_seconds():.2f} CPU-s; {heap:.0f} MiB"


def measure(binary: str, home: Path) -> str:
    rows = []
    for name, size, work in WORK:
        rows.append([f"{size:,} {name}"])
        for times in (1, 10):
            with servers.tierlog(binary, home / f"{name}-{times}", {"bucket.offload": "false"}) as broker:
                rows[-1].append(cost(broker, *work(size * times)))
    return table(["Work", "As given", "Ten times as many"], rows)
