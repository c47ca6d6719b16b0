"""Apache Kafka, to compare tierlog with."""

import os
import signal
from pathlib import Path

from . import wire
from .process import Process, free_port, java
from .server import Server


class ApacheKafka(Server):
    """One KRaft broker. It is its own controller, unless it is given the address of each in a cluster."""

    def __init__(self, directory: Path, node_id: int = 1, controllers: dict[int, str] | None = None) -> None:
        super().__init__(directory)
        controllers = controllers or {node_id: f"127.0.0.1:{free_port()}"}
        self.log_dir = directory / f"kafka-{node_id}"
        self.kept_bytes = 0
        roles = "broker"
        listeners = f"PLAINTEXT://{self.address}"
        if node_id in controllers:
            roles += ",controller"
            listeners += f",CONTROLLER://{controllers[node_id]}"
        self.settings = {
            "process.roles": roles,
            "node.id": node_id,
            "log.dirs": self.log_dir,
            "listeners": listeners,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{n}@{address}" for n, address in controllers.items()),
            "default.replication.factor": len(controllers),
            "offsets.topic.replication.factor": len(controllers),
            "transaction.state.log.replication.factor": len(controllers),
            "transaction.state.log.min.isr": len(controllers) // 2 + 1,
        } | self.tuning()

    def tuning(self) -> dict[str, int]:
        """Settings for a quick start in little memory, and for groups that ask for quick heartbeats."""
        return {
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.num.partitions": 1,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
            "log.cleaner.backoff.ms": 200,
            "group.consumer.min.heartbeat.interval.ms": 100,
        }

    def java(self, main_class: str) -> list[str]:
        return java("kafka", main_class)

    def launch(self) -> None:
        file = self.log_dir.with_suffix(".properties")
        file.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        if not self.log_dir.exists():
            arguments = ["format", "--cluster-id", "c3VpdGUtb2YtY2xpZW50cw", "--config", str(file)]
            command = [*self.java("kafka.tools.StorageTool"), *arguments]
            with Process("format", command, self.directory) as formatter:
                formatter.finish()
        self.process = Process("kafka", [*self.java("kafka.Kafka"), file], self.directory)

    def is_ready(self) -> bool:
        try:
            with wire.connect(self.address) as connection:
                return b"127.0.0.1" in wire.call(connection, wire.METADATA, 1, bytes(4))
        except OSError:
            return False

    def stop(self) -> None:
        # A JVM that is told to stop does not exit with 0.
        self.process.signal(signal.SIGTERM)
        self.process.wait()

    def keep(self, topic: str) -> None:
        self.kept_bytes = self._segment(topic).stat().st_size

    def lose_tail(self, topic: str) -> None:
        self.kill()
        os.truncate(self._segment(topic), self.kept_bytes)
        self.start()

    def plant(self, topic: str, data: bytes) -> None:
        """Adds bytes to partition 0 while the broker is down, as an older release could have left them."""
        self.kill()
        with self._segment(topic).open("ab") as segment:
            segment.write(data)
        self.start()

    def has_cleaned(self, topic: str, partition: int) -> bool:
        """Whether the cleaner has been through all but the active segment."""
        active = max(int(segment.stem) for segment in (self.log_dir / f"{topic}-{partition}").glob("*.log"))
        checkpoints = (self.log_dir / "cleaner-offset-checkpoint").read_text().splitlines()
        return f"{topic} {partition} {active}" in checkpoints

    def _segment(self, topic: str) -> Path:
        (segment,) = (self.log_dir / f"{topic}-0").glob("*.log")
        return segment
