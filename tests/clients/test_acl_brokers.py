"""ACLs and quotas after a restore, on a read-only broker and in a cluster. The end of a lockout."""

import json

import pytest

from harness.acls import TierlogWithAcls, add_users, connect, password, send
from harness.clusters import TierlogCluster
from harness.messages import error_codes
from harness.process import until

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone]

ALLOW = ["acl", "add", "--user", "ana", "--allow", "read", "--topic-prefix", "orders"]
DENY = ["acl", "add", "--user", "*", "--deny", "all", "--topic", "orders-pii"]
QUOTA = ["quota", "set", "--user", "boss", "--fetch", "1KiB"]
TOPICS = ["orders", "orders-pii", "payroll"]


def create_topics(broker):
    for topic in TOPICS:
        broker.post_records(topic, [{"value": "value" * 1000}])


def open_to_ana(broker):
    """The topics that she is not refused, on Kafka and on HTTP."""
    on_kafka, on_http = [], []
    with connect(broker, "ana") as ana:
        for topic in TOPICS:
            if 29 not in error_codes(
                ana.call("Fetch", 12, {"Topics": [{"Topic": topic, "Partitions": [{}]}]})
            ):
                on_kafka.append(topic)
            with send(broker, "ana", f"GET /v1/topics/{topic}/records") as answer:
                if answer.status != 403:
                    on_http.append(topic)
    return on_kafka, on_http


def throttles_boss(broker):
    fetch = {"Topics": [{"Topic": "payroll", "Partitions": [{"PartitionMaxBytes": 1 << 20}]}]}
    with connect(broker, "boss") as boss:
        return any(boss.call("Fetch", 12, fetch)["ThrottleTimeMs"] for _ in range(5))


def quotas(broker):
    with send(broker, "root", "GET /v1/quotas") as answer:
        return {quota["user"]: quota["rates"] for quota in json.load(answer)}


@pytest.fixture
def broker(tmp_path):
    with TierlogWithAcls(tmp_path) as started:
        create_topics(started)
        started.offload()
        yield started


def test_they_survive_a_lost_disk(broker):
    mistake = ["--user", "ana", "--allow", "read", "--topic", "payroll"]
    for command in ALLOW, DENY, QUOTA, ["acl", "add", *mistake], ["acl", "remove", *mistake]:
        broker.ask(*command)
    acls = broker.get("acls")
    broker.lose_disk("orders")
    assert broker.get("acls") == acls
    assert open_to_ana(broker) == (["orders"], ["orders"])
    assert quotas(broker) == {"boss": {"consumer_byte_rate": 1024}}
    assert throttles_boss(broker)


def test_a_read_only_broker_follows_them(broker, tmp_path):
    broker.ask(*ALLOW)
    (tmp_path / "reader").mkdir()
    reader = TierlogWithAcls(tmp_path / "reader", {"bucket.url": broker.settings["bucket.url"]})
    reader.flags = ["--read-only"]
    with reader:
        assert open_to_ana(reader) == (TOPICS[:2], TOPICS[:2])
        assert not throttles_boss(reader)
        broker.ask(*DENY)
        broker.ask(*QUOTA)
        until(lambda: quotas(reader), "it has the quota")
        assert open_to_ana(reader) == (["orders"], ["orders"])
        assert throttles_boss(reader)
        assert "read-only" in reader.refusal("acl", "remove", "--user", "*")


def test_they_hold_on_every_broker_once_the_call_returns(tmp_path):
    cluster = TierlogCluster(tmp_path, add_users(tmp_path))
    for server in cluster, *cluster.brokers:
        server.user, server.password = "root", password("root")
    with cluster:
        create_topics(cluster)
        first, second, third = cluster.brokers
        for broker, command, topics in (first, ALLOW, TOPICS[:2]), (second, DENY, ["orders"]):
            broker.ask(*command)
            assert [open_to_ana(each) for each in cluster.brokers] == [(topics, topics)] * 3
        third.ask(*QUOTA)
        assert all(quotas(each) for each in cluster.brokers)
        assert any(throttles_boss(each) for each in cluster.brokers)


def test_a_super_user_ends_a_lockout(broker):
    super_users = broker.settings.pop("auth.super_users")
    broker.restart()
    lock = ["--user", "*", "--deny", "all", "--cluster"]
    broker.ask("acl", "add", *lock)
    assert "an ACL denies" in broker.refusal("acl", "remove", *lock)

    broker.settings["auth.super_users"] = super_users
    broker.restart()
    assert "an ACL denies" in broker.attempt_as("boss", *ALLOW).stderr
    broker.ask("acl", "remove", *lock)
    assert broker.attempt_as("boss", *ALLOW).returncode == 0
