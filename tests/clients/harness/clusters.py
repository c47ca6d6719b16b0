"""Three brokers on loopback, of tierlog or of Apache Kafka, and what can befall them."""

import json
import shutil
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .process import Process, free_port, require, until
from .servers import ApacheKafka, Server, Tierlog, TierlogCommands
from .tools import tool

NODE_IDS = (1, 2, 3)


class Cluster(Server):
    nodes: Sequence[Server]

    def node(self, node_id: int) -> Server:
        return self.nodes[NODE_IDS.index(node_id)]

    def another(self, topic: str) -> int:
        """A broker that does not lead partition 0."""
        leader = self.leader(topic).id
        return next(node_id for node_id in NODE_IDS if node_id != leader)

    def stop(self) -> None:
        for node in self.nodes:
            node.stop()

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def restart(self) -> None:
        """A rolling restart."""
        for node in self.nodes:
            node.restart()
            self.settle()

    def crash_and_restart(self, topic: str) -> None:
        self.node(self.leader(topic).id).crash_and_restart(topic)
        self.settle()

    def fail_over(self, topic: str) -> None:
        """Kills the leader of partition 0 for good."""
        dead = self.leader(topic).id
        self.node(dead).kill()
        until(lambda: self.leader(topic).id != dead, "another broker leads")

    def move(self, topic: str) -> None:
        """Has another broker lead partition 0."""
        raise NotImplementedError

    def settle(self) -> None:
        """Waits until every follower is in sync."""
        raise NotImplementedError


class TierlogCluster(Cluster, TierlogCommands):
    """Three tierlogs that share an etcd and a directory as their bucket. Each log has one follower."""

    nodes: Sequence[Tierlog]

    def __init__(self, directory: Path, settings: dict[str, str] | None = None) -> None:
        require("etcd")
        super().__init__(directory)
        self.etcd: Process | None = None
        self.etcd_url = f"http://127.0.0.1:{free_port()}"
        # The lease is long, so that a busy machine causes no failover of its own.
        shared = {"cluster.etcd": self.etcd_url, "cluster.followers": "1", "cluster.lease": "10s"}
        shared |= settings or {}
        self.nodes = [
            Tierlog(
                directory, shared | {"cluster.node_id": str(n), "storage.data_dir": f"{directory}/disk-{n}"}
            )
            for n in NODE_IDS
        ]
        self.address = ",".join(node.address for node in self.nodes)

    def __exit__(self, *_: object) -> None:
        self.kill()
        if self.etcd:
            self.etcd.kill()

    def server_url(self) -> str:
        return next(node.url for node in self.nodes if node.is_running())

    def start(self) -> None:
        if not self.etcd:
            self._start_etcd()
        for node in self.nodes:
            node.start()
        self.settle()

    def _start_etcd(self) -> None:
        peers = f"http://127.0.0.1:{free_port()}"
        command = [
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--log-level=warn",
        ]
        self.etcd = Process("etcd", command, self.directory)

    def _logs(self) -> list[dict[str, Any]]:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.server_url()}/v1/cluster", timeout=60) as answer:
            logs: list[dict[str, Any]] = json.load(answer)["logs"]
        return logs

    def settle(self) -> None:
        def is_settled(log: dict[str, Any]) -> bool:
            is_home = log["serving"] and log["owner"] == log["home"]
            return bool(is_home and len(log["in_sync"]) == log["wanted_followers"])

        until(lambda: sum(map(is_settled, self._logs())) == len(NODE_IDS), "every log is home and in sync")

    def start_on_empty_disk(self) -> None:
        for node in self.nodes:
            shutil.rmtree(node.settings["storage.data_dir"])
        self.start()

    def move(self, topic: str) -> None:
        self.ask("cluster", "move", topic, "--partition", "0", "--to", str(self.another(topic)))

    def lose_tail(self, topic: str) -> None:
        leader = self.leader(topic).id
        (log,) = (log["log"] for log in self._logs() if log["owner"] == leader)
        node = self.nodes[NODE_IDS.index(leader)]
        node.kill()
        until(lambda: self._logs()[log]["waiting"], "its log waits for it")
        self.ask("cluster", "takeover", str(log), "--accept-loss")
        node.start_on_empty_disk()
        self.settle()


class ApacheKafkaCluster(Cluster):
    """Three KRaft nodes. Every partition is on all of them."""

    nodes: Sequence[ApacheKafka]

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        controllers = {node_id: f"127.0.0.1:{free_port()}" for node_id in NODE_IDS}
        self.nodes = [ApacheKafka(directory, node_id, controllers) for node_id in NODE_IDS]
        self.address = ",".join(node.address for node in self.nodes)

    def start(self) -> None:
        # None is ready before most of them run.
        for node in self.nodes:
            node.launch()
        until(lambda: all(node.is_ready() for node in self.nodes), "every node is ready")
        until(lambda: len(self.admin().list_topics().brokers) == len(NODE_IDS), "every node is listed")

    def settle(self) -> None:
        def in_sync() -> bool:
            topics = self.admin().list_topics().topics.values()
            return all(len(p.isrs) == len(NODE_IDS) for topic in topics for p in topic.partitions.values())

        until(in_sync, "every follower is in sync")

    def move(self, topic: str) -> None:
        heir = self.another(topic)
        plan = self.directory / "move.json"
        plan.write_text(json.dumps({"partitions": [{"topic": topic, "partition": 0, "replicas": [heir]}]}))
        tool(self, f"reassign-partitions --execute --reassignment-json-file {plan}")
        until(lambda: self.leader(topic).id == heir, "it has moved")
