"""The rights that each Kafka API needs. Apache Kafka's standard authorizer gives the same answers."""

from typing import Any

from acl_rows import (
    ADD_PARTITION,
    GROUP,
    IN_TRANSACTION,
    Row,
    cluster,
    commit,
    group,
    list_offsets,
    partition_0,
    produce,
    topic,
    transaction,
)
from harness.acls import ANY_ACL, allow

# Every connection of the test makes these calls, with no rights.
LOGIN = {"SaslHandshake", "SaslAuthenticate"}

TIMEOUT = {"TimeoutMs": 60_000, "timeoutMs": 60_000}
NAMED = {"Topics": [{"Name": "{topic}"}]}
STRANGER = GROUP | {"MemberId": "stranger", "GenerationId": 1, "Members": [{"MemberId": "stranger"}]}
BY_NUMBER = [{"Topic": "{topic}", "Partitions": [0]}]
FETCH = {"Topics": partition_0(PartitionMaxBytes=1000)}
TOPIC, BROKER, GROUP_SETTINGS = 2, 4, 32


def _settings(resource_type: int, name: str, setting: str = "", value: str = "") -> dict[str, Any]:
    configs = [{"Name": setting, "Value": value}]
    return {"Resources": [{"ResourceType": resource_type, "ResourceName": name, "Configs": configs}]}


def _coordinator(key_type: int, key: str) -> dict[str, Any]:
    return {"KeyType": key_type, "Key": key, "CoordinatorKeys": [key]}


RECORDS = [
    Row("Produce", [topic("write")], produce("{batch}")),
    Row(
        "Produce",
        [transaction("write"), topic("write")],
        produce("{transactional_batch}") | {"TransactionalId": "{id}"},
        case="in a transaction",
    ),
    Row("Fetch", [topic("read")], FETCH),
    Row("ListOffsets", [topic("describe")], list_offsets(-1)),
    Row(
        "OffsetForLeaderEpoch",
        [topic("describe")],
        {"Topics": partition_0()},
        instead=[cluster("cluster_action")],
    ),
    Row("DeleteRecords", [topic("delete")], {"Topics": partition_0(Offset=1)} | TIMEOUT),
    Row("DescribeProducers", [topic("read")], {"Topics": partition_0()}),
    Row("InitProducerId", [cluster("idempotent_write")], {}, instead=[topic("write", "*")]),
]

TOPICS = [
    Row("Metadata", [topic("describe")], NAMED),
    Row("Metadata", [topic("describe")], {}, case="of all", lists="{topic}", versions=range(1, 100)),
    Row(
        "Metadata",
        [topic("describe")],
        {"Topics": [{"TopicId": "{topic_id}"}]},
        case="by id",
        versions=range(12, 100),
    ),
    Row(
        "Metadata",
        [topic("describe", "{new}"), topic("create", "{new}")],
        {"Topics": [{"Name": "{new}"}]},
        case="that creates",
        allowed="ok|UNKNOWN_TOPIC_OR_PART|LEADER_NOT_AVAILABLE",
        instead=[cluster("create")],
    ),
    Row("DescribeTopicPartitions", [topic("describe")], NAMED),
    Row("DescribeTopicPartitions", [topic("describe")], {}, case="of all", lists="{topic}"),
    Row(
        "CreateTopics",
        [topic("create", "{new}")],
        {"Topics": [{"Name": "{new}", "NumPartitions": 1, "ReplicationFactor": 1}]} | TIMEOUT,
        instead=[cluster("create")],
    ),
    Row(
        "DeleteTopics",
        [topic("delete")],
        NAMED | {"TopicNames": ["{topic}"]} | TIMEOUT,
        instead=[cluster("delete")],
    ),
    Row(
        "DeleteTopics",
        [topic("delete")],
        {"Topics": [{"TopicId": "{topic_id}"}]} | TIMEOUT,
        case="by id",
        instead=[cluster("delete")],
        versions=range(6, 100),
    ),
    Row("CreatePartitions", [topic("alter")], {"Topics": [{"Name": "{topic}", "Count": 2}]} | TIMEOUT),
]

SETTINGS = [
    Row("DescribeConfigs", [topic("describe_configs")], _settings(TOPIC, "{topic}")),
    Row("DescribeConfigs", [cluster("describe_configs")], _settings(BROKER, ""), case="of brokers"),
    Row(
        "DescribeConfigs",
        [group("describe_configs")],
        _settings(GROUP_SETTINGS, "{group}"),
        case="of a group",
    ),
    Row("AlterConfigs", [topic("alter_configs")], _settings(TOPIC, "{topic}", "retention.ms", "86400000")),
    Row(
        "IncrementalAlterConfigs",
        [topic("alter_configs")],
        _settings(TOPIC, "{topic}", "retention.ms", "86400000"),
    ),
    Row(
        "IncrementalAlterConfigs",
        [group("alter_configs")],
        _settings(GROUP_SETTINGS, "{group}", "consumer.session.timeout.ms", "50000"),
        case="of a group",
    ),
    Row("ListConfigResources", [cluster("describe_configs")], {"ResourceTypes": [TOPIC]}),
]

GROUPS = [
    Row("FindCoordinator", [group("describe")], _coordinator(0, "{group}")),
    Row("OffsetCommit", [group("read"), topic("read")], commit(1)),
    Row(
        "OffsetFetch",
        [group("describe"), topic("describe")],
        GROUP | {"Topics": partition_0(), "Groups": [GROUP | {"Topics": partition_0()}]},
    ),
    Row("OffsetDelete", [group("delete"), topic("read")], GROUP | {"Topics": partition_0()}),
    Row(
        "JoinGroup",
        [group("read")],
        STRANGER | {"SessionTimeoutMs": 30_000, "ProtocolType": "consumer", "Protocols": [{"Name": "range"}]},
        allowed="UNKNOWN_MEMBER_ID",
    ),
    Row("SyncGroup", [group("read")], STRANGER, allowed="UNKNOWN_MEMBER_ID", versions=range(5)),
    Row("Heartbeat", [group("read")], STRANGER, allowed="UNKNOWN_MEMBER_ID"),
    Row("LeaveGroup", [group("read")], STRANGER, allowed="UNKNOWN_MEMBER_ID"),
    Row("DescribeGroups", [group("describe")], {"Groups": ["{group}"]}),
    Row("ListGroups", [group("describe")], {}, lists="{group}", instead=[cluster("describe")]),
    Row("DeleteGroups", [group("delete")], {"GroupsNames": ["{group}"]}),
    Row(
        "ConsumerGroupHeartbeat",
        [group("read"), topic("describe")],
        GROUP
        | {"MemberId": "{new}", "RebalanceTimeoutMs": 30_000}
        | {"SubscribedTopicNames": ["{topic}"], "TopicPartitions": []},
    ),
    Row(
        "ConsumerGroupDescribe", [group("describe")], {"GroupIds": ["{group}"]}, allowed="GROUP_ID_NOT_FOUND"
    ),
]

TRANSACTIONS = [
    Row(
        "FindCoordinator",
        [transaction("describe")],
        _coordinator(1, "{id}"),
        case="of a transaction",
        versions=range(1, 100),
    ),
    Row(
        "InitProducerId",
        [transaction("write")],
        {"TransactionalId": "{id}", "TransactionTimeoutMs": 60_000},
        case="of a transaction",
        allowed="ok|CONCURRENT_TRANSACTIONS",
    ),
    # Later versions are for brokers.
    Row("AddPartitionsToTxn", [transaction("write"), topic("write")], ADD_PARTITION, versions=range(4)),
    Row("AddOffsetsToTxn", [transaction("write"), group("read")], IN_TRANSACTION | GROUP),
    Row("TxnOffsetCommit", [transaction("write"), group("read"), topic("read")], IN_TRANSACTION | commit(1)),
    Row("EndTxn", [transaction("write")], IN_TRANSACTION),
    Row(
        "WriteTxnMarkers",
        [cluster("alter")],
        {"Markers": [IN_TRANSACTION | {"Topics": partition_0()}]},
        instead=[cluster("cluster_action")],
    ),
    Row("DescribeTransactions", [transaction("describe")], {"TransactionalIds": ["{id}"]}),
    Row("ListTransactions", [transaction("describe")], {}, lists="{id}"),
]

CLUSTER = [
    Row("ApiVersions", [], {"ClientSoftwareName": "test", "ClientSoftwareVersion": "1"}),
    Row("DescribeCluster", [], {}),
    Row("DescribeLogDirs", [cluster("describe")], {"Topics": BY_NUMBER}, versions=range(3, 100)),
    Row(
        "DescribeLogDirs",
        [cluster("describe")],
        {"Topics": BY_NUMBER},
        case="with no error code",
        lists="{topic}",
        versions=range(3),
    ),
    Row(
        "ElectLeaders",
        [cluster("alter")],
        {"TopicPartitions": BY_NUMBER} | TIMEOUT,
        allowed="ELECTION_NOT_NEEDED",
    ),
    Row(
        "AlterPartitionReassignments",
        [cluster("alter")],
        {"Topics": partition_0()},
        allowed="NO_REASSIGNMENT_IN_PROGRESS",
    ),
    Row("ListPartitionReassignments", [cluster("describe")], {}),
    Row("DescribeAcls", [cluster("describe")], ANY_ACL),
    Row("CreateAcls", [cluster("alter")], {"Creations": allow("other", [topic("read")])}),
    Row("DeleteAcls", [cluster("alter")], {"Filters": [ANY_ACL]}),
    Row("DescribeClientQuotas", [cluster("describe_configs")], {}),
    Row(
        "AlterClientQuotas",
        [cluster("alter_configs")],
        {
            "Entries": [
                {
                    "Entity": [{"EntityType": "user", "EntityName": "{new}"}],
                    "Ops": [{"Key": "consumer_byte_rate", "Value": 1000}],
                }
            ]
        },
    ),
    Row("DescribeUserScramCredentials", [cluster("describe")], {"Users": []}),
]

KAFKA_ROWS = RECORDS + TOPICS + SETTINGS + GROUPS + TRANSACTIONS + CLUSTER
