"""`tierlog backup` of a running broker, from one prefix of the distant bucket to another."""

from pathlib import Path

import servers
import usage
from loads import table
from tiering import Tiered

RECORDS = 6_000_000


def back_up(tiered: Tiered, label: str) -> list[str]:
    broker = tiered.broker
    settings = [f"--set={name}={value}" for name, value in broker.settings.items()]
    command = [broker.binary, "backup", "--to=s3://bench/backup", f"--server={broker.url}", *settings]
    before = tiered.traffic()
    used = usage.of_command(command, broker.directory)
    traffic = tiered.traffic_since(before)
    return [
        label,
        f"{traffic['down'] / 1e6:,.1f}",
        f"{traffic['requests']:.0f}",
        f"{used.seconds:.1f}",
        f"{used.cpu_seconds:.1f}",
        f"{used.peak_mib:.0f}",
    ]


def measure(binary: str, home: Path) -> str:
    with (
        servers.far_bucket(home) as settings,
        servers.tierlog(binary, home, settings | {"bucket.url": "s3://bench/main"}) as broker,
    ):
        tiered = Tiered(broker)
        tiered.run("create", "events", partitions=8)
        tiered.run("produce", "events", then_offload=True, records=RECORDS)
        rows = [back_up(tiered, f"The first, of {RECORDS:,} records")]
        rows.append(back_up(tiered, "With nothing new"))
        tiered.run("produce", "events", records=RECORDS // 100)
        rows.append(back_up(tiered, "With 1% more"))
    return table(["Backup", "MB downloaded", "Requests", "Seconds", "CPU-s", "Peak MiB"], rows)
