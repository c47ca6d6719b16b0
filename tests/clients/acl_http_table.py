"""The rights that each HTTP route needs, and each call that the journal's route carries."""

from acl_rows import Row, cluster, group, topic, transaction

# It has a row for each of its calls.
JOURNAL = "POST /v1/journal"

ACL = {"resource_type": "Topic", "name": "{topic}", "principal": "User:other"} | {
    "operation": "Read",
    "permission": "Allow",
}
CREATE = [topic("create", "{new}")]
ANY_CREATE = [cluster("create")]
PRODUCER_ID = [cluster("idempotent_write")]
ANY_WRITE = [topic("write", "*")]

TOPICS = [
    Row("GET /v1/topics", [topic("describe")], lists="{topic}"),
    Row("POST /v1/topics", CREATE, {"name": "{new}"}, instead=ANY_CREATE),
    Row("GET /v1/topics/{topic}", [topic("describe")]),
    Row("PATCH /v1/topics/{topic}", [topic("alter")], {"partitions": 2}, case="partitions"),
    Row("PATCH /v1/topics/{topic}", [topic("alter_configs")], {"settings": {"retention.ms": "86400000"}}),
    Row(
        "PATCH /v1/topics/{topic}",
        [topic("alter"), topic("alter_configs")],
        {"partitions": 2, "settings": {"retention.ms": "86400000"}},
        case="both",
    ),
    Row("DELETE /v1/topics/{topic}", [topic("delete")]),
    Row("POST /v1/topics/{new}/restore", CREATE, allowed="unknown_topic", instead=ANY_CREATE),
    Row("POST /v1/topics/{topic}/ensure", [topic("write")]),
    Row("POST /v1/topics/{new}/ensure", [topic("write", "{new}"), *CREATE], instead=ANY_CREATE),
    Row("POST /v1/topics/{topic}/partitions/0/trim", [topic("delete")], {"before": 1}),
    Row("POST /v1/topics/{topic}/erase", [topic("delete")], {"keys": ["key"]}),
    Row("GET /v1/erasures", [topic("describe", "erased")], lists='"erased"'),
    Row("POST /v1/compact", [topic("delete")], {"topic": "{topic}"}, case="of a topic"),
    Row("POST /v1/compact", [cluster("alter")], {}),
]

RECORDS = [
    Row("POST /v1/topics/{topic}/records", [topic("write")], [{"value": "v"}]),
    Row(
        "POST /v1/topics/{new}/records",
        [topic("write", "{new}"), *CREATE],
        [{"value": "v"}],
        instead=ANY_CREATE,
    ),
    Row("POST /v1/topics/{topic}/batches", [topic("write")], "{batch_for_0}"),
    Row("POST /v1/producers", PRODUCER_ID, instead=ANY_WRITE),
    Row("GET /v1/topics/{topic}/records", [topic("read")]),
    Row("GET /v1/topics/{topic}/stream?from=earliest&limit=1", [topic("read")]),
    Row("POST /v1/topics/{topic}/tail", [topic("read")], {}),
    Row("POST /v1/topics/{topic}/fetch", [topic("read")], {"partitions": [{"partition": 0, "offset": 0}]}),
    Row("GET /v1/topics/{topic}/offsets?at=latest", [topic("describe")]),
    Row("GET /v1/topics/{topic}/partitions/0/producers", [topic("read")]),
]

GROUPS = [
    Row("GET /v1/groups", [group("describe")], lists="{group}"),
    Row("GET /v1/groups/{group}", [group("describe")]),
    Row("GET /v1/groups/{group}/offsets", [group("describe")]),
    Row(
        "POST /v1/groups/{group}/offsets",
        [group("read"), topic("read")],
        [{"topic": "{topic}", "partition": 0, "offset": 1}],
    ),
    Row(
        "POST /v1/groups/{group}/reset", [group("read"), topic("read")], {"topic": "{topic}", "to": "latest"}
    ),
    Row(
        "POST /v1/groups/{group}/offsets",
        [group("read"), group("delete"), topic("read")],
        [{"topic": "{topic}", "partition": 0, "offset": None}],
        case="that removes",
    ),
    Row("DELETE /v1/groups/{group}", [group("delete")]),
]

TRANSACTIONS = [
    Row("GET /v1/transactions", [transaction("describe")], lists="{id}"),
    Row("GET /v1/transactions/{id}", [transaction("describe")]),
    Row("POST /v1/transactions/{id}/abort", [transaction("write")], instead=[cluster("alter")]),
    Row("GET /v1/topics/{topic}/transactions", [topic("read")]),
    Row("POST /v1/topics/{topic}/transactions/abort", [topic("alter")]),
]

MIRRORS = [
    Row("GET /v1/mirror", [topic("describe", "mirrored")], lists='"topic":"mirrored"'),
    Row("GET /v1/topics/{topic}/mirror", [topic("describe")]),
    Row(
        "POST /v1/mirror/append", [topic("alter", "mirrored"), topic("write", "mirrored")], "{mirrored_batch}"
    ),
    Row("POST /v1/topics/{promoted}/promote", [topic("alter", "{promoted}"), topic("write", "{promoted}")]),
]

BROKER = [
    Row("GET /healthz", []),
    Row("GET /readyz", []),
    Row("GET /v1/session", []),
    Row("POST /v1/session", []),
    Row("DELETE /v1/session", []),
    Row("GET /metrics", [cluster("describe")]),
    Row("GET /v1/status", [cluster("describe")]),
    Row("GET /v1/brokers", [cluster("describe")]),
    Row("GET /v1/throughput", [cluster("describe")]),
    Row("GET /v1/cost", [cluster("describe")]),
    Row("POST /v1/offload", [cluster("alter")]),
    # The id is another cluster's, which the broker tells only to those who pass.
    Row("POST /v1/barrier", [cluster("alter")], {"cluster_id": "0" * 32}, allowed="invalid_request"),
    Row("GET /v1/upgrade", [cluster("alter")]),
    Row("POST /v1/upgrade", [cluster("alter")]),
    Row("GET /v1/acls", [cluster("describe")]),
    Row("POST /v1/acls", [cluster("alter")], [ACL]),
    Row("POST /v1/acls/remove", [cluster("alter")], [ACL]),
    Row("GET /v1/quotas", [cluster("describe_configs")]),
    Row(
        "POST /v1/quotas", [cluster("alter_configs")], [{"user": "{new}", "rates": {"consumer_byte_rate": 1}}]
    ),
]

# The broker is standalone, which it tells only to those who pass.
CLUSTER = [
    Row("GET /v1/cluster", [cluster("describe")], allowed="unsupported"),
    Row("POST /v1/cluster/drain", [cluster("alter")], {"node_id": 1}, allowed="unsupported"),
    Row("POST /v1/cluster/rebalance", [cluster("alter")], allowed="unsupported"),
    Row(
        "POST /v1/cluster/move",
        [cluster("alter")],
        {"topic": "{topic}", "partition": 0, "to": 1},
        allowed="unsupported",
    ),
    Row(
        "POST /v1/cluster/takeover",
        [cluster("alter")],
        {"log": 0, "accept_loss": True},
        allowed="unsupported",
    ),
]

HTTP_ROWS = TOPICS + RECORDS + GROUPS + TRANSACTIONS + MIRRORS + BROKER + CLUSTER

# To a user who may not describe it, what is named by an id does not exist.
NO_TOPIC = "forbidden|unknown_topic"
NO_PARTITION = "forbidden|unknown_partition"

WANT = {"shard": "{shard}", "offset": 0, "max_bytes": 1000, "until": 1}
SEARCH = {
    "topic": "{journal_id}",
    "offsets": {"start": 0, "end": 1},
    "times": {"min_ms": 0, "max_ms": 1 << 60},
    "from": {"partition": 0, "offset": 0},
    "max_records": 1,
    "max_bytes": 1000,
}
CHANGES = {
    "Create": (CREATE, {"topic": "{new}", "shards": {"UpTo": 1}, "settings": {}}),
    "Grow": ([topic("alter")], {"topic": "{topic}", "shards": {"UpTo": 2}}),
    "Configure": (
        [topic("alter_configs")],
        {"topic": "{topic}", "values": [["retention.ms", "86400000"]], "reset_others": False},
    ),
    "Delete": ([topic("delete")], {"topic": "{topic}"}),
    "DeleteShard": ([topic("delete")], {"topic": "{topic}", "shard": "absent"}),
    "Restore": (CREATE, {"topic": "{new}"}),
}
NOT_THERE = {"DeleteShard": "unknown_partition", "Restore": "unknown_topic"}

JOURNAL_ROWS = [
    Row("info", []),
    Row("topics", [topic("describe")], lists="{topic}"),
    Row("topic", [topic("describe")], {"name": "{topic}"}),
    Row("topic_by_id", [topic("describe")], "{journal_id}", refused=NO_TOPIC),
    *(
        Row(call, needs, {kind: change}, case=kind, allowed=NOT_THERE.get(kind, "ok"), instead=ANY_CREATE)
        for call in ("change_topic", "check_change")
        for kind, (needs, change) in CHANGES.items()
    ),
    Row("new_producer_id", PRODUCER_ID, instead=ANY_WRITE),
    Row("append", [topic("write")], ["{shard}"], refused=NO_PARTITION),
    Row("fetch", [topic("read")], {"wants": [WANT], "max_bytes": 1000}, refused=NO_PARTITION),
    # A wait for a partition that does not exist ends at once, with true.
    Row(
        "wait",
        [topic("read")],
        {"wants": [WANT | {"offset": 1, "until": 2}], "wait_ms": 50},
        lists="false",
        refused="forbidden|hidden",
    ),
    Row("search", [topic("read")], SEARCH, refused=NO_TOPIC),
    Row("bounds", [topic("describe")], "{shard}", refused=NO_PARTITION),
    Row("describe_shard", [topic("describe")], "{shard}", refused=NO_PARTITION),
    Row("first_at_time", [topic("describe")], {"shard": "{shard}", "timestamp_ms": 0}, refused=NO_PARTITION),
    Row("latest_in_time", [topic("describe")], "{shard}", refused=NO_PARTITION),
    Row("trim", [topic("delete")], {"shard": "{shard}", "before": 1}, refused=NO_PARTITION),
    Row("groups", [group("describe")], lists="{group}"),
    Row("group_commits", [group("describe")], "{group}"),
    Row(
        "commit_group",
        [group("read"), topic("read")],
        {"group": "{group}", "commits": [["{shard}", {"offset": 1, "epoch": 0, "metadata": ""}]]},
        refused=NO_PARTITION,
    ),
    Row(
        "commit_group",
        [group("read"), group("delete"), topic("read")],
        {"group": "{group}", "commits": [["{shard}", None]]},
        case="that removes",
        refused=NO_PARTITION,
    ),
]
