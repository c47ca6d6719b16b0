"""A forced takeover loses a coordinator's record of a transaction, which then hangs until it is aborted."""

import json
import shutil

import pytest

from harness.clients import TransactionalProducer, as_lines, samples
from harness.clusters import TierlogCluster
from harness.process import until
from harness.tools import tool


def lose_log(cluster, leader):
    """Wipes a log's leader and its follower at once, and gives up what only they had."""
    (log,) = (log for log in cluster.get("cluster")["logs"] if log["owner"] == leader)
    lost = [cluster.brokers[node - 1] for node in (leader, *log["in_sync"])]
    for broker in lost:
        broker.kill()
    for broker in lost:
        shutil.rmtree(broker.settings["storage.data_dir"])
        broker.launch()

    def state():
        return cluster.get("cluster")["logs"][log["log"]]

    until(lambda: all(broker.is_ready() for broker in lost), "they are back")
    until(lambda: (state()["waiting"] or "").startswith("no broker"), "no broker has the log")
    cluster.ask("cluster", "takeover", str(log["log"]), "--accept-loss")
    cluster.settle()


@pytest.mark.own_tierlog
@pytest.mark.alone
def test_a_hanging_transaction_is_found_and_aborted(tmp_path):
    with TierlogCluster(tmp_path, {"bucket.ship_interval": "1h"}) as cluster:
        topic = cluster.create_topic(partitions=3)
        first, plain = samples("first", 30), samples("plain", 30)
        with TransactionalProducer("franz-go", cluster, topic, "billing") as producer:
            producer.write(first)
            producer.end("commit")
            coordinator = int(tool(cluster, "transactions list").splitlines()[1].split()[1])
            cluster.offload()
            producer.write(samples("open", 30))
        lose_log(cluster, coordinator)
        cluster.write(topic, plain)

        def open_in_topic():
            return json.loads(cluster.ask("transaction", "list", "--topic", topic, "--json"))

        assert {it["hanging"] for it in open_in_topic()} == {True}
        assert len(cluster.records(topic)) < len(first + plain)
        cluster.ask("transaction", "abort", "--hanging-in", topic, "--yes")
        assert open_in_topic() == []
        assert sorted(as_lines(cluster.records(topic))) == sorted(first + plain)
