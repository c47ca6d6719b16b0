"""Apache Kafka's command-line tools, by the names of their scripts."""

from .broker import Broker
from .process import Process, java

CLASSES = {
    "topics": "TopicCommand",
    "acls": "AclCommand",
    "configs": "ConfigCommand",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "get-offsets": "GetOffsetShell",
    "delete-records": "DeleteRecordsCommand",
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "leader-election": "LeaderElectionCommand",
    "transactions": "TransactionsCommand",
    "log-dirs": "LogDirsCommand",
    "broker-api-versions": "BrokerApiVersionsCommand",
    "console-producer": "ConsoleProducer",
    "console-consumer": "consumer.ConsoleConsumer",
}


def tool(broker: Broker, command_line: str, stdin: str = "") -> str:
    """Runs a tool against the broker, and returns its output, with single spaces between words."""
    name, *arguments = command_line.split()
    command = java("kafka", f"org.apache.kafka.tools.{CLASSES[name]}")
    with Process(name, [*command, "--bootstrap-server", broker.address, *arguments], broker.directory) as run:
        run.send(stdin.splitlines())
        output = "\n".join(" ".join(line.split()) for line in run.finish() if line.strip())
        # Several of them report a failure and then exit with 0.
        assert "Exception" not in output + run.errors(), output + run.errors()
        return output
