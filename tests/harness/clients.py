"""The clients under test, each behind a driver in clients/drivers/ that keeps this contract.

    DRIVER produce|consume|transact|copy BROKER[,BROKER]... TOPIC [SETTING=VALUE]...

`produce` sends a record for each input line "KEY VALUE", with the header tag=sample, and prints
"acked PARTITION OFFSET" for each. `consume` joins `group.id`, starts at the earliest offset where
the group has none, and prints "assigned PARTITION", "revoked PARTITION" and
"record PARTITION OFFSET KEY VALUE". For `MAIN_CLIENTS`, a TOPIC that starts with ^ is a pattern.

`transact`, which `TRANSACTIONAL_CLIENTS` have, is `produce` without the header and in transactions.
The line "commit" or "abort" ends one, and it prints "ended". `copy`, which `MAIN_CLIENTS` have,
takes only those two lines. For each, it reads one record as a member of `group.id`, and in one
transaction writes it to the topic `to` and commits its offset.

When its input ends, a driver closes its client and exits. An error that the client gives up on
goes to standard error, and the exit status isn't 0.

Settings have librdkafka's names. All else is left at the client's default, commits included.
`MAIN_CLIENTS` also take those for a client certificate, and for tokens from an issuer.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from .broker import Broker, Record
from .process import CACHE, ROOT, Process, java, require
from .wire import CODECS

DRIVERS = ROOT / "tests/clients/drivers"


@dataclass(frozen=True)
class Client:
    program: str  # What must be installed.
    command: Callable[[], list[str]]
    codecs: tuple[str, ...] = CODECS


def _java(profile: str) -> Client:
    return Client("mvn", lambda: java(profile, "Driver", log_level="info"))


def _go(name: str) -> Client:
    return Client("go", lambda: [str(CACHE / "go-driver"), name])


def _python(name: str, program: str = "python3") -> Client:
    return Client(program, lambda: [sys.executable, str(DRIVERS / f"python/drive_{name}.py")])


CLIENTS = {
    "java": _java("kafka"),
    "java-2.8": _java("kafka-2.8"),
    "kcat": _python("kcat", program="kcat"),
    "confluent-kafka": _python("confluent"),
    "franz-go": _go("franz-go"),
    "sarama": _go("sarama"),
    "kafka-python": _python("kafka_python"),
    "aiokafka": _python("aiokafka"),
    "kafkajs": Client(
        "npm", lambda: ["node", str(DRIVERS / "node/driver.js")], ("none", "gzip", "snappy", "lz4")
    ),
}
# The three implementations that most others wrap or follow.
MAIN_CLIENTS = ("java", "confluent-kafka", "franz-go")
TRANSACTIONAL_CLIENTS = (*MAIN_CLIENTS, "sarama", "kafkajs", "aiokafka")
READ_COMMITTED = {"isolation.level": "read_committed"}
CONSUMER_PROTOCOL = {"group.protocol": "consumer"}
# What franz-go has by default, and so what the others need to share a classic group with it.
COOPERATIVE = {
    "java": {"partition.assignment.strategy": "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"},
    "confluent-kafka": {"partition.assignment.strategy": "cooperative-sticky"},
}
# Needed by librdkafka alone; it is the default of Java and franz-go.
IDEMPOTENT = {"enable.idempotence": "true"}


def samples(prefix: str, count: int) -> list[str]:
    """Input lines with distinct keys. Even one compresses well, or some clients wouldn't bother."""
    return [f"{prefix}.{number} {f'{number:08}' * 40}" for number in range(count)]


def as_lines(records: list[Record]) -> list[str]:
    return [f"{record.key} {record.value}" for record in records]


class Driver(Process):
    def __init__(self, client: str, action: str, broker: Broker, topic: str, settings: dict[str, str]):
        require(CLIENTS[client].program)
        arguments = [action, broker.address, topic, *(f"{name}={value}" for name, value in settings.items())]
        command = CLIENTS[client].command() + arguments
        # librdkafka would ask a proxy for its tokens.
        super().__init__(f"{client}-{action}", command, broker.directory, {"no_proxy": "127.0.0.1"})

    def events(self, *kinds: str) -> list[list[str]]:
        split = (line.split(" ", 4) for line in self.lines.copy())
        return [words for words in split if words[0] in kinds]


class Producer(Driver):
    action = "produce"

    def __init__(self, client: str, broker: Broker, topic: str, settings: dict[str, str] | None = None):
        super().__init__(client, self.action, broker, topic, settings or {})

    def acked(self) -> list[tuple[int, int]]:
        """The partition and offset of each acknowledged record."""
        return [(int(partition), int(offset)) for _, partition, offset in self.events("acked")]

    def write(self, lines: list[str]) -> None:
        """Sends the lines, and waits until they are acknowledged."""
        count = len(self.acked()) + len(lines)
        self.send(lines)
        self.until(lambda: len(self.acked()) >= count, f"{count} records are acknowledged")


class TransactionalProducer(Producer):
    """`write` begins a transaction if none is open."""

    action = "transact"

    def __init__(self, client: str, broker: Broker, topic: str, transactional_id: str):
        super().__init__(client, broker, topic, {"transactional.id": transactional_id})

    def end(self, ending: Literal["commit", "abort"]) -> None:
        ended = len(self.events("ended"))
        self.send([ending])
        self.until(lambda: len(self.events("ended")) > ended, f"its {ending} is answered")


class Consumer(Driver):
    def __init__(
        self, client: str, broker: Broker, topic: str, group: str, settings: dict[str, str] | None = None
    ):
        super().__init__(client, "consume", broker, topic, {"group.id": group} | (settings or {}))

    def records(self) -> list[Record]:
        return [Record(int(p), int(offset), key, value) for _, p, offset, key, value in self.events("record")]

    def read(self, lines: list[str]) -> None:
        """Waits until it has read a record for each of the lines."""
        self.until(lambda: set(lines) <= set(as_lines(self.records())), f"{len(lines)} records are read")

    def owned(self) -> set[int]:
        last_event = {int(partition): kind for kind, partition in self.events("assigned", "revoked")}
        return {partition for partition, kind in last_event.items() if kind == "assigned"}

    def revoked(self) -> set[int]:
        """The partitions that it has ever given up."""
        return {int(partition) for _, partition in self.events("revoked")}

    def own(self, count: int) -> None:
        """Waits until it owns that many partitions."""
        self.until(lambda: len(self.owned()) == count, f"it owns {count} partitions")
