"""Clusters on loopback, of tierlog or of Apache Kafka, and what can befall them."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .apache_kafka import ApacheKafka
from .messages import Connection, Message
from .process import free_port, until
from .server import Server
from .services import Etcd
from .tierlog import Tierlog, TierlogCommands
from .tools import tool


class Cluster(Server):
    """Its brokers have the ids 1, 2 and so on."""

    brokers: Sequence[Server]

    def ids(self) -> range:
        return range(1, len(self.brokers) + 1)

    def broker(self, node_id: int) -> Server:
        return self.brokers[node_id - 1]

    def another(self, topic: str) -> int:
        """A broker that does not lead partition 0."""
        leader = self.leader(topic).id
        return next(node_id for node_id in self.ids() if node_id != leader)

    def stop(self) -> None:
        for broker in self.brokers:
            broker.stop()

    def kill(self) -> None:
        for broker in self.brokers:
            broker.kill()

    def restart(self) -> None:
        """A rolling restart."""
        for broker in self.brokers:
            broker.restart()
            self.settle()

    def crash_and_restart(self, topic: str) -> None:
        self.broker(self.leader(topic).id).crash_and_restart(topic)
        self.settle()

    def lose_disk(self, topic: str) -> None:
        self.broker(self.leader(topic).id).lose_disk(topic)
        self.settle()

    def kill_for_good(self, node_id: int) -> None:
        self.broker(node_id).kill()
        until(lambda: node_id not in self.admin().list_topics().brokers, "it is no longer listed")

    def fail_over(self, topic: str) -> None:
        """Kills the leader of partition 0 for good."""
        dead = self.leader(topic).id
        self.kill_for_good(dead)
        until(lambda: self.leader(topic).id != dead, "another broker leads")

    def move(self, topic: str) -> None:
        """Has another broker lead partition 0."""
        raise NotImplementedError

    def settle(self) -> None:
        """Waits until every follower is in sync."""
        raise NotImplementedError


class TierlogCluster(Cluster, TierlogCommands):
    """tierlogs that share an etcd. By default their bucket is a directory, and each log has one follower."""

    brokers: Sequence[Tierlog]

    def __init__(self, directory: Path, settings: dict[str, str] | None = None, size: int = 3) -> None:
        super().__init__(directory)
        self.etcd = Etcd(directory)
        # The lease is long, so that a busy machine causes no failover of its own.
        shared = {"cluster.etcd": self.etcd.url, "cluster.followers": "1", "cluster.lease": "10s"}
        shared |= settings or {}
        self.brokers = [
            Tierlog(
                directory, shared | {"cluster.node_id": str(n), "storage.data_dir": f"{directory}/disk-{n}"}
            )
            for n in range(1, size + 1)
        ]
        self.address = ",".join(broker.address for broker in self.brokers)

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.etcd.kill()

    def _running(self) -> Tierlog:
        return next(broker for broker in self.brokers if broker.is_running())

    def server_url(self) -> str:
        return self._running().url

    def start(self) -> None:
        if not self.etcd.is_running():
            self.etcd.start()
        for broker in self.brokers:
            broker.start()
        self.settle()

    def _logs(self) -> list[dict[str, Any]]:
        return list(self._running().get("cluster")["logs"])

    def settle(self) -> None:
        def is_settled(log: dict[str, Any]) -> bool:
            is_home = log["serving"] and log["owner"] == log["home"]
            return bool(is_home and len(log["in_sync"]) == log["wanted_followers"])

        until(
            lambda: sum(map(is_settled, self._logs())) == len(self.brokers), "every log is home and in sync"
        )

    def start_on_empty_disk(self) -> None:
        for broker in self.brokers:
            shutil.rmtree(broker.settings["storage.data_dir"])
        self.start()

    def move(self, topic: str) -> None:
        self.ask("cluster", "move", topic, "--partition", "0", "--to", str(self.another(topic)))

    def lose_tail(self, topic: str) -> None:
        leader = self.leader(topic).id
        (log,) = (log["log"] for log in self._logs() if log["owner"] == leader)
        broker = self.brokers[leader - 1]
        broker.kill()
        until(lambda: self._logs()[log]["waiting"], "its log waits for it")
        self.ask("cluster", "takeover", str(log), "--accept-loss")
        broker.start_on_empty_disk()
        self.settle()


class ApacheKafkaCluster(Cluster):
    """Three KRaft brokers. Every partition is on all of them."""

    brokers: Sequence[ApacheKafka]

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        controllers = {node_id: f"127.0.0.1:{free_port()}" for node_id in (1, 2, 3)}
        self.brokers = [ApacheKafka(directory, node_id, controllers) for node_id in controllers]
        self.address = ",".join(broker.address for broker in self.brokers)

    def start(self) -> None:
        # None is ready before most of them run.
        for broker in self.brokers:
            broker.launch()
        until(lambda: all(broker.is_ready() for broker in self.brokers), "every broker is ready")
        until(lambda: len(self.admin().list_topics().brokers) == len(self.brokers), "every broker is listed")

    def _serves(self, topic: str) -> bool:
        """Each broker hears of new partitions in its own time."""
        counts = {len(_listed(broker, topic)) for broker in self.brokers if broker.is_running()}
        return len(counts) == 1 and super()._serves(topic)

    def settle(self) -> None:
        def in_sync() -> bool:
            topics = self.admin().list_topics().topics.values()
            return all(
                len(p.isrs) == len(self.brokers) for topic in topics for p in topic.partitions.values()
            )

        until(in_sync, "every follower is in sync")

    def move(self, topic: str) -> None:
        target = self.another(topic)
        plan = self.directory / "move.json"
        plan.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "replicas": [target]}]}))
        tool(self, f"reassign-partitions --execute --reassignment-json-file {plan}")
        until(lambda: self.leader(topic).id == target, "it has moved")

    def revive(self) -> None:
        """Starts the brokers that were killed."""
        for broker in self.brokers:
            if not broker.is_running():
                broker.start()
        self.settle()

    def elect(self, topic: str, partition: int, node_id: int) -> None:
        """Has one of a partition's three replicas lead it, which moves no data."""
        order = {"PartitionIndex": partition, "Replicas": sorted(self.ids(), key=lambda n: n != node_id)}
        reassignment = {"TimeoutMs": 30_000, "Topics": [{"Name": topic, "Partitions": [order]}]}
        election = {"TimeoutMs": 30_000, "TopicPartitions": [{"Topic": topic, "Partitions": [partition]}]}
        with Connection(self.broker(node_id).address) as connection:

            def is_elected() -> bool:
                connection.call("ElectLeaders", 1, election)
                return all(_listed(it, topic)[partition]["LeaderId"] == node_id for it in self.brokers)

            connection.succeed("AlterPartitionReassignments", 0, reassignment)
            until(is_elected, f"broker {node_id} leads")

    def leader_epoch(self, topic: str) -> int:
        """That of partition 0."""
        return int(_listed(self.brokers[0], topic)[0]["LeaderEpoch"])


def _listed(broker: Server, topic: str) -> dict[int, Message]:
    """What one broker says of each partition."""
    request = {"Topics": [{"Name": topic}], "AllowAutoTopicCreation": False}
    with Connection(broker.address) as connection:
        (listed,) = connection.call("Metadata", 7, request)["Topics"]
    return {partition["PartitionIndex"]: partition for partition in listed["Partitions"]}
