"""What a test can do to any broker or cluster that it has started itself."""

from collections.abc import Iterable
from pathlib import Path

from .broker import Broker
from .process import free_port
from .services import Service
from .tools import tool


class Server(Broker, Service):
    """It listens on loopback, and has its files in `directory`."""

    def __init__(self, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self.port = free_port()
        super().__init__(f"127.0.0.1:{self.port}", directory)

    def crash_and_restart(self, topic: str) -> None:
        """Kills the broker that leads partition 0, and starts it on the same disk."""
        self.kill()
        self.start()

    def lose_disk(self, topic: str) -> None:
        """The same on an empty disk, for tierlog. Apache Kafka keeps its disk."""
        self.crash_and_restart(topic)

    def reset(self, groups: Iterable[str], topic: str, point: str) -> None:
        """Moves groups to "earliest", "latest" or an offset, with the broker's own tool."""
        named = " ".join(f"--group {group}" for group in groups)
        target = f"--to-offset {point}" if point.isdigit() else f"--to-{point}"
        tool(self, f"consumer-groups {named} --topic {topic} --reset-offsets {target} --execute")

    def compact(self, topic: str) -> None:
        """Compacts a topic now. Apache Kafka cannot be asked: give the topic `EAGER_CLEANING`, and wait."""

    def keep(self, topic: str) -> None:
        """Marks what partition 0 has now as what outlives `lose_tail`."""
        raise NotImplementedError

    def lose_tail(self, topic: str) -> None:
        """Loses the records of partition 0 that came after `keep`, and serves it again."""
        raise NotImplementedError
