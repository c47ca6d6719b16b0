"""What the tables of rights are made of. In a row, "{topic}" and the like stand for parts of its scene."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness import wire
from harness.acls import Right
from harness.broker import unique
from harness.messages import Connection, error_codes
from harness.process import until

OK = "ok"
HIDDEN = "hidden"


@dataclass(frozen=True)
class Row:
    """`call` is an API, a route or a call of the journal."""

    call: str
    needs: Sequence[Right]
    body: Any = None
    # What tells it from the other rows of that call.
    case: str = ""
    # The answer to a user with what it needs, or several with | between.
    allowed: str = OK
    # The answer to one without, if not the protocol's usual refusal.
    refused: str = ""
    # A listing refuses nobody, and leaves this out.
    lists: str = ""
    # Rights that would do instead, which a deny must take too.
    instead: Sequence[Right] = ()
    # The versions of a Kafka API that have this case.
    versions: range = range(100)

    def __str__(self) -> str:
        return f"{self.call} {self.case}".strip()


def topic(operation: str, name: str = "{topic}") -> Right:
    return Right(operation, "topic", name)


def group(operation: str) -> Right:
    return Right(operation, "group", "{group}")


def transaction(operation: str) -> Right:
    return Right(operation, "transactional-id", "{id}")


def cluster(operation: str) -> Right:
    return Right(operation, "cluster")


class Scene:
    """A new topic with a record, a group that has committed in it, and a transaction that has added both."""

    def __init__(self, root: Connection) -> None:
        self._root = root
        self.parts: dict[str, Any] = {name: unique(name) for name in ("topic", "new", "group", "id")}
        self.parts["batch"] = wire.batch()
        new_topic = {"Name": "{topic}", "NumPartitions": 1, "ReplicationFactor": 1}
        self._set_up("CreateTopics", 5, {"Topics": [new_topic], "timeoutMs": 60_000})
        (described,) = self._set_up("Metadata", 12, {"Topics": [{"Name": "{topic}"}]})["Topics"]
        self.parts["topic_id"] = described["TopicId"]
        self._set_up("Produce", 9, produce("{batch}"))
        self._set_up("FindCoordinator", 3, {"Key": "{group}"})
        self._set_up("OffsetCommit", 8, commit(0))
        self._set_up("FindCoordinator", 3, {"Key": "{id}", "KeyType": 1})
        producer = self._set_up(
            "InitProducerId", 4, {"TransactionalId": "{id}", "TransactionTimeoutMs": 60_000}
        )
        self.parts |= {"producer": producer["ProducerId"], "epoch": producer["ProducerEpoch"]}
        self.parts["transactional_batch"] = wire.batch((producer["ProducerId"], producer["ProducerEpoch"]))
        self._set_up("AddPartitionsToTxn", 3, ADD_PARTITION)
        self._set_up("AddOffsetsToTxn", 3, IN_TRANSACTION | GROUP)

    def _set_up(self, api: str, version: int, body: Any) -> Any:
        """Apache Kafka needs a moment before it serves what is new."""

        def answer() -> Any:
            response = self._root.call(api, version, self.fill(body))
            assert error_codes(response) <= {3, 5, 6, 14, 15, 16, 51}, response
            return not error_codes(response) and response

        return until(answer, f"{api} succeeds", pause_seconds=0.005)

    def fill(self, value: Any) -> Any:
        if isinstance(value, Right):
            return value._replace(name=self.fill(value.name))
        if isinstance(value, dict):
            return {name: self.fill(part) for name, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.fill(part) for part in value]
        if not isinstance(value, str):
            return value
        if re.fullmatch(r"{\w+}", value):
            return self.parts[value[1:-1]]
        return value.format_map(self.parts)

    def state(self) -> list[Any]:
        """What a refused call must leave as it was."""
        questions: list[tuple[str, int, Any]] = [
            (
                "Metadata",
                9,
                {"Topics": [{"Name": "{topic}"}, {"Name": "{new}"}], "AllowAutoTopicCreation": False},
            ),
            ("ListOffsets", 5, list_offsets(-2)),
            ("ListOffsets", 5, list_offsets(-1)),
            ("DescribeConfigs", 4, {"Resources": [{"ResourceType": 2, "ResourceName": "{topic}"}]}),
            ("OffsetFetch", 7, GROUP),
            ("DescribeTransactions", 0, {"TransactionalIds": ["{id}"]}),
            ("DescribeClientQuotas", 1, {"Components": [{"EntityType": "user", "Match": "{new}"}]}),
        ]
        return [self._root.call(api, version, self.fill(body)) for api, version, body in questions]


def partition_0(**fields: Any) -> list[Any]:
    """The list of topics that most requests have, under each name that their schemas give its parts."""
    partition = {"PartitionIndex": 0, "Partition": 0} | fields
    names = {"Name": "{topic}", "Topic": "{topic}", "TopicId": "{topic_id}"}
    return [names | {"Partitions": [partition], "PartitionIndexes": [0]}]


def produce(batch: str) -> dict[str, Any]:
    data = {"Name": "{topic}", "TopicId": "{topic_id}", "PartitionData": [{"Index": 0, "Records": batch}]}
    return {"Acks": -1, "TimeoutMs": 60_000, "TopicData": [data]}


def commit(offset: int) -> dict[str, Any]:
    return GROUP | {"Topics": partition_0(CommittedOffset=offset)}


def list_offsets(timestamp: int) -> dict[str, Any]:
    return {"ReplicaId": -1, "Topics": partition_0(Timestamp=timestamp), "TimeoutMs": 60_000}


GROUP = {"GroupId": "{group}"}
IN_TRANSACTION = {"TransactionalId": "{id}", "ProducerId": "{producer}", "ProducerEpoch": "{epoch}"}
ADD_PARTITION = {f"V3AndBelow{name}": value for name, value in IN_TRANSACTION.items()} | {
    "V3AndBelowTopics": [{"Name": "{topic}", "Partitions": [0]}]
}
