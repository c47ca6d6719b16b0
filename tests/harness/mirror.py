"""`tierlog mirror`, from any broker to a tierlog. `topics` is always a regular expression."""

import signal
import subprocess
from typing import Any

from .broker import Broker
from .process import Process
from .tierlog import TierlogCommands


class Mirror(Process):
    """A mirror that runs until it is stopped."""

    def __init__(self, source: Broker, target: TierlogCommands, topics: str, *options: str) -> None:
        self.source = source
        self.target = target
        command = [target.cli, *_arguments("run", source, topics), "--server", target.server_url(), *options]
        super().__init__("mirror", command, target.directory)

    def catch_up(self, *topics: str) -> None:
        """Waits until each copy ends where its source does now."""
        for topic in topics:
            self._reach(topic, self.source.end_offsets(topic, uncommitted=True))

    def _reach(self, topic: str, ends: dict[int, int]) -> None:
        def has_arrived() -> bool:
            copied = {it["partition"]: it["end"] for it in status(self.target, topic)}
            return all((copied.get(partition) or 0) >= end for partition, end in ends.items())

        self.until(lambda: len(status(self.target, topic)) == len(ends), f"{topic} has all its partitions")
        self.until(has_arrived, f"the copy of {topic} has reached {ends}")

    def stop(self) -> None:
        self.signal(signal.SIGTERM)
        self.finish()


def _arguments(action: str, source: Broker, topics: str) -> list[str]:
    return ["mirror", action, "--from", source.address, "--topics", topics]


def copy(source: Broker, target: TierlogCommands, topics: str, *options: str) -> None:
    """Copies what the source has now, which must succeed."""
    target.ask(*_arguments("run", source, topics), "--until-caught-up", *options)


def failed_copy(source: Broker, target: TierlogCommands, topics: str, *options: str) -> str:
    """The errors of a copy that must fail."""
    return _errors(target.attempt(*_arguments("run", source, topics), "--until-caught-up", *options))


def promote(source: Broker, target: TierlogCommands, topics: str, *options: str) -> None:
    target.ask(*_arguments("promote", source, topics), "--yes", *options)


def failed_promotion(source: Broker, target: TierlogCommands, topics: str, *options: str) -> str:
    """The errors of a promotion that must fail."""
    return _errors(target.attempt(*_arguments("promote", source, topics), "--yes", *options))


def force_promotion(target: TierlogCommands, topics: str) -> str:
    """All that it prints."""
    done = target.attempt("mirror", "promote", "--topics", topics, "--force", "--yes")
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def _errors(done: subprocess.CompletedProcess[str]) -> str:
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


def status(target: TierlogCommands, topic: str) -> list[dict[str, Any]]:
    """Each partition of a mirrored topic, or none if it is not one."""
    topics = target.get("mirror")
    return [partition for it in topics if it["topic"] == topic for partition in it["partitions"]]


def states(target: TierlogCommands, topic: str) -> list[str]:
    return [partition["state"] for partition in status(target, topic)]
