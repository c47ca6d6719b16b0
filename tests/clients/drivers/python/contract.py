"""What the Python drivers share. harness/clients.py has the contract."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from typing import Protocol

ACTION, BROKER, TOPIC = sys.argv[1:4]
SETTINGS = dict(setting.split("=", 1) for setting in sys.argv[4:])
HEADERS = [("tag", b"sample")]
ENDINGS = (b"commit", b"abort")


class Partition(Protocol):
    @property
    def partition(self) -> int: ...


def say(*words: object) -> None:
    """Writes one line in one piece, so that threads don't mix theirs."""
    line = b" ".join(w if isinstance(w, bytes) else str(w).encode() for w in words)
    os.write(sys.stdout.fileno(), line + b"\n")


def fail(error: object) -> None:
    """Ends the process, from any thread."""
    print(error, file=sys.stderr, flush=True)
    os._exit(1)


def report(event: str, partitions: Iterable[Partition]) -> None:
    for each in partitions:
        say(event, each.partition)


def records() -> Iterator[tuple[bytes, bytes]]:
    """The key and value of each input line. One of `ENDINGS` comes as a key with an empty value."""
    for line in sys.stdin:
        key, _, value = line.rstrip("\n").encode().partition(b" ")
        yield key, value


def input_reader() -> threading.Thread:
    """A thread that lives until standard input ends."""
    thread = threading.Thread(target=sys.stdin.read, daemon=True)
    thread.start()
    return thread


def codec() -> str | None:
    name = SETTINGS.get("compression.type")
    return None if name == "none" else name
