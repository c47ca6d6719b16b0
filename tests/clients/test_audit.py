"""The audit log."""

import base64
import json

import pytest

from acl_http_table import HTTP_ROWS
from acl_kafka_table import KAFKA_ROWS
from acl_rows import Scene
from harness.acls import ROLES, Right, TierlogWithAcls, allow, connect, password, send, set_acls
from harness.messages import Connection
from harness.process import attempt, until

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone]

FETCH = {"Topics": [{"Topic": "orders", "Partitions": [{"PartitionMaxBytes": 1 << 20}]}]}
# The rows of the tables of rights that are administrative changes, with the action that each logs.
CHANGES = {
    "CreateTopics": "create_topic",
    "DeleteTopics": "delete_topic",
    "CreatePartitions": "add_partitions",
    "AlterConfigs": "alter_topic",
    "IncrementalAlterConfigs": "alter_topic",
    "IncrementalAlterConfigs of a group": "configure_group",
    "DeleteRecords": "trim",
    "DeleteGroups": "delete_group",
    "OffsetDelete": "delete_offsets",
    "CreateAcls": "add_acl",
    "DeleteAcls": "remove_acl",
    "AlterClientQuotas": "set_quota",
    "POST /v1/topics": "create_topic",
    "POST /v1/topics/{new}/records": "create_topic",
    "DELETE /v1/topics/{topic}": "delete_topic",
    "PATCH /v1/topics/{topic}": "alter_topic",
    "PATCH /v1/topics/{topic} partitions": "add_partitions",
    "POST /v1/topics/{topic}/partitions/0/trim": "trim",
    "POST /v1/topics/{topic}/erase": "erase",
    "POST /v1/compact": "compact",
    "POST /v1/groups/{group}/reset": "reset_group",
    "POST /v1/groups/{group}/offsets that removes": "delete_offsets",
    "DELETE /v1/groups/{group}": "delete_group",
    "POST /v1/transactions/{id}/abort": "abort_transaction",
    "POST /v1/offload": "offload",
    "POST /v1/acls": "add_acl",
    "POST /v1/quotas": "set_quota",
}


@pytest.fixture
def broker(tmp_path):
    with TierlogWithAcls(tmp_path, {"auth.audit_log": str(tmp_path / "audit.jsonl")}) as started:
        yield started


def text(broker):
    return (broker.directory / "audit.jsonl").read_text()


def events(broker, event, *fields):
    """Those fields of each line of that event."""
    lines = map(json.loads, text(broker).splitlines())
    return [tuple(line.get(field) for field in fields) for line in lines if line["event"] == event]


def fail_to_log_in(broker, user, secret):
    with pytest.raises(AssertionError, match="SaslAuthenticate"):
        Connection(broker.address, user, secret)
    login = {"TIERLOG_USER": user, "TIERLOG_PASSWORD": secret, "TIERLOG_SERVER": broker.url}
    assert attempt(broker.cli, "topic", "list", **login).returncode != 0


def test_logins_and_no_passwords(broker):
    with connect(broker, "ana"), send(broker, "ana", "POST /v1/session") as answer:
        token = json.load(answer)["token"]
    fail_to_log_in(broker, "boss", "a-wrong-password")
    fail_to_log_in(broker, "nobody", "a-wrong-password")
    broker.stop()

    logins = events(broker, "login", "user", "protocol", "host", "mechanism")
    assert logins == [("ana", protocol, "127.0.0.1", "PLAIN") for protocol in ("kafka", "http")]
    failed = events(broker, "login_failed", "user", "protocol")
    assert failed == [(user, protocol) for user in ("boss", "nobody") for protocol in ("kafka", "http")]
    basic = base64.b64encode(f"ana:{password('ana')}".encode()).decode()
    for secret in "a-wrong-password", token, basic, *map(password, ROLES):
        assert secret not in text(broker) + broker.process.errors()


def test_refusals(broker):
    broker.post_records("orders", [{"value": "value"}])
    with connect(broker, "ana") as ana:
        ana.call("Metadata", 12, {})
        ana.call("Fetch", 12, FETCH)
    send(broker, "ana", "DELETE /v1/groups/billing").close()
    assert events(broker, "refused", "user", "protocol", "operation", "resource_type", "resource") == [
        ("ana", "kafka", "Read", "Topic", "orders"),
        ("ana", "http", "Delete", "Group", "billing"),
    ]
    assert events(broker, "read") == []


def test_a_change_has_its_line_before_it_is_answered(broker):
    rows = {str(row): row for row in KAFKA_ROWS + HTTP_ROWS}
    with connect(broker, "root") as root, connect(broker, "boss") as boss:
        for name, action in CHANGES.items():
            row, scene = rows[name], Scene(root)
            known = len(events(broker, "change"))
            if row in KAFKA_ROWS:
                boss.succeed(row.call, max(boss.apis[row.call]), scene.fill(row.body))
            else:
                send(broker, "boss", scene.fill(row.call), scene.fill(row.body)).close()
            protocol = "kafka" if row in KAFKA_ROWS else "http"
            logged = events(broker, "change", "user", "protocol", "action")[known:]
            assert logged == [("boss", protocol, action)], name


def test_a_change_says_what_changed(broker):
    broker.ask("acl", "add", "--user", "ana", "--deny", "read", "--topic", "orders")
    ((acl,),) = events(broker, "change", "details")
    assert {"User:ana", "Deny", "Read", "orders"} <= set(acl.values())
    broker.command("user", "remove", "ana", "--file", broker.settings["auth.users_file"])
    until(lambda: ("remove_user",) in events(broker, "change", "action"), "the user's removal is logged")


def test_reads_are_summed(broker):
    reads = 200
    broker.post_records("orders", [{"value": "value"}] * 100)
    with connect(broker, "boss") as boss:
        for _ in range(reads):
            (topic,) = boss.succeed("Fetch", 12, FETCH)["Responses"]
            send(broker, "boss", "GET /v1/topics/orders/records").close()
    broker.stop()

    lines = events(broker, "read", "user", "resource", "protocol", "count", "bytes")
    assert {line[:2] for line in lines} == {("boss", "orders")}
    for protocol in "kafka", "http":
        assert sum(count for _, _, by, count, _ in lines if by == protocol) == reads
    assert sum(size for *_, by, _, size in lines if by == "kafka") == reads * len(
        topic["Partitions"][0]["Records"]
    )
    assert len(text(broker).splitlines()) < 20


def test_names_stay_text(broker):
    name = 'a"}\n{"event"\r\x1b[2J\x7f\x85\u2028\u202e\\'
    fail_to_log_in(broker, name, "a-wrong-password")
    with connect(broker, "ana") as ana, connect(broker, "root") as root:
        for group in name, "é" * 2000:
            ana.call("DescribeGroups", 5, {"Groups": [group]})
        set_acls(root, allow(name, [Right("read", "group", name)]))

    assert events(broker, "login_failed", "user") == [(name,)] * 2
    assert events(broker, "refused", "resource") == [(name,), ("é" * 512,)]
    assert events(broker, "change", "details")[0][0]["name"] == name
    assert text(broker).replace("\n", "").isprintable()
