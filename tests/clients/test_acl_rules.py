"""How ACLs match, what they do to clients that are already reading, and which are refused."""

import json

import pytest

from acl_rows import Scene, partition_0
from harness.acls import ANY_ACL, Right, TierlogWithAcls, allow, connect, deny, login, send, set_acls
from harness.clients import Producer, as_lines, samples
from harness.messages import error_codes

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone, pytest.mark.xdist_group("acl-rules")]

TOPIC_AUTHORIZATION_FAILED = 29
INVALID_REQUEST = 42


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with TierlogWithAcls(tmp_path_factory.mktemp("broker")) as started:
        started.create_topic(name="foobar")
        yield started


@pytest.fixture
def root(broker):
    with connect(broker, "root") as connection:
        set_acls(connection, [])
        yield connection


def reading(*names):
    return [Right("read", "topic", name) for name in names]


def may_read(broker, topic, user="ana"):
    """Kafka and HTTP must agree."""
    with connect(broker, user) as connection:
        fetch = {"Topics": [{"Topic": topic, "Partitions": [{"PartitionMaxBytes": 1000}]}]}
        errors = error_codes(connection.call("Fetch", 12, fetch))
    with send(broker, user, f"GET /v1/topics/{topic}/records") as answer:
        assert (answer.status, errors) in [(200, set()), (403, {TOPIC_AUTHORIZATION_FAILED})]
    return not errors


@pytest.mark.parametrize(
    ("allowed", "denied", "outcome"),
    [
        (["f*", "foo*"], ["fooa*"], True),
        (["f*", "fooa*"], ["foo*"], False),
        (["foo*", "fooa*"], ["f*"], False),
        (["f*"], ["fooa*", "foobarn*", "foo"], True),
        (["fooa*", "foo"], [], False),
        (["foobar*"], [], True),
        (["foobar"], ["*"], False),
        (["*"], ["foobar"], False),
    ],
    ids=str,
)
def test_every_name_that_matches_counts(broker, root, allowed, denied, outcome):
    set_acls(root, allow("ana", reading(*allowed)) + deny("ana", reading(*denied)))
    assert may_read(broker, "foobar") == outcome


@pytest.mark.parametrize(
    ("host", "matches"), [("127.0.0.1", True), ("127.0.0.0/8", True), ("127.0.0.2", False), ("::1", False)]
)
def test_hosts(broker, root, host, matches):
    set_acls(root, allow("ana", reading("foobar"), host) + deny("boss", reading("foobar"), host))
    assert may_read(broker, "foobar") == matches
    assert may_read(broker, "foobar", "boss") != matches


def test_an_acl_for_every_user_binds_all_but_super_users(broker, root):
    set_acls(root, allow("*", reading("foobar")))
    assert may_read(broker, "foobar")
    set_acls(root, deny("*", reading("foobar")))
    assert not may_read(broker, "foobar", "boss")
    assert may_read(broker, "foobar", "root")


def test_write_alone_is_enough_for_a_default_java_producer(broker, root):
    topic = broker.create_topic()
    set_acls(root, allow("ana", [Right("write", "topic", topic)]))
    with Producer("java", broker, topic, login("ana")) as producer:
        producer.write(samples("key", 3))
    assert as_lines(broker.records(topic)) == samples("key", 3)
    assert not may_read(broker, topic)


def test_a_refusal_does_not_tell_whether_a_topic_exists(broker, root):
    def answers(topic):
        with connect(broker, "ana") as ana, send(broker, "ana", f"GET /v1/topics/{topic}") as http:
            named = {"Topics": [{"Name": topic, "Partitions": [{}]}], "TopicNames": [topic]}
            apis = {"Metadata": 12, "ListOffsets": 7, "DeleteTopics": 5, "DescribeTopicPartitions": 0}
            kafka = [ana.call(api, version, named) for api, version in apis.items()]
            assert error_codes(kafka) == {TOPIC_AUTHORIZATION_FAILED}
            return f"{kafka} {http.status} {http.read()}".replace(topic, "TOPIC")

    assert answers("foobar") == answers("absent")


@pytest.mark.parametrize("partition", ["busy", "idle"])
def test_a_deny_stops_a_fetch_session(broker, root, partition):
    scene = Scene(root)
    topic = scene.parts["topic"]
    set_acls(root, allow("ana", reading(topic)))
    with connect(broker, "ana") as ana:
        # Once a fetch has waited in vain, the session no longer reads the partition.
        waiting = {"MaxWaitMs": 100, "MinBytes": 1}
        whole = waiting | {"SessionEpoch": 0, "Topics": partition_0(FetchOffset=1, PartitionMaxBytes=1000)}
        session = ana.succeed("Fetch", 12, scene.fill(whole))["SessionId"]
        assert session
        ana.succeed("Fetch", 12, waiting | {"SessionId": session, "SessionEpoch": 1})

        broker.ask("acl", "add", "--user", "ana", "--deny", "read", "--topic", topic)
        if partition == "busy":
            broker.post_records(topic, [{"value": "secret"}])
        answer = ana.call("Fetch", 12, waiting | {"SessionId": session, "SessionEpoch": 2})
    assert error_codes(answer) == {TOPIC_AUTHORIZATION_FAILED}
    assert "secret" not in str(answer)


def test_a_deny_ends_a_stream(broker, root):
    topic = broker.create_topic()
    broker.post_records(topic, [{"value": "before"}])
    set_acls(root, allow("ana", reading(topic)))
    with send(broker, "ana", f"GET /v1/topics/{topic}/stream?from=earliest&limit=2") as stream:
        assert any(b"before" in line for line in stream)
        broker.ask("acl", "add", "--user", "ana", "--deny", "read", "--topic", topic)
        broker.post_records(topic, [{"value": "secret"}])
        rest = stream.read().decode()
    assert "an ACL denies" in rest
    assert "secret" not in rest


@pytest.mark.parametrize(
    ("on_kafka", "on_http", "message"),
    [
        ({"Principal": "ana"}, {"principal": "ana"}, "a principal is User: and a name"),
        ({"Principal": "Group:a"}, {"principal": "Group:a"}, "a principal is User: and a name"),
        ({"Host": "laptop"}, {"host": "laptop"}, "a host is an IP address"),
        ({"Host": "10.0.0.0/33"}, {"host": "10.0.0.0/33"}, "a host is an IP address"),
        ({"ResourceName": ""}, {"name": ""}, "name cannot be empty"),
        ({"ResourceName": "n" * 1025}, {"name": "n" * 1025}, "at most 1024 bytes"),
        ({"ResourceType": 4}, {"resource_type": "Cluster"}, "the cluster's name is kafka-cluster"),
        ({"ResourceType": 1}, {"resource_type": "Any"}, "TransactionalId"),
        ({"ResourcePatternType": 2}, {"pattern": "Match"}, "Prefixed"),
        ({"Operation": 99}, {"operation": "Fly"}, "DescribeConfigs"),
        ({"PermissionType": 1}, {"permission": "Any"}, "Deny"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_acl_is_refused(broker, root, on_kafka, on_http, message):
    (good,) = allow("ana", reading("foobar"))
    (result,) = root.call("CreateAcls", 3, {"Creations": [good | on_kafka]})["Results"]
    assert result["ErrorCode"] == INVALID_REQUEST
    assert message in result["ErrorMessage"]

    good = {"resource_type": "Topic", "name": "foobar", "principal": "User:ana"}
    good |= {"operation": "Read", "permission": "Allow"}
    with send(broker, "root", "POST /v1/acls", [good, good | on_http]) as answer:
        assert answer.status == 400
        error = json.load(answer)["error"]["message"]
    assert "ACL 2" in error
    assert message in error
    assert root.succeed("DescribeAcls", 3, ANY_ACL)["Resources"] == []


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("acl add --allow read --topic orders", "--user"),
        ("acl add --user ana --topic orders", "--allow"),
        ("acl add --user ana --allow read", "--topic"),
        ("acl add --user ana --allow fly --topic orders", "fly"),
        ("acl add --user ana --allow read --topic orders --host laptop", "a host is an IP address"),
        ("quota set --user ana --fetch 0", "above 0"),
    ],
)
def test_a_bad_command_is_refused(broker, root, command, message):
    assert message in broker.refusal(*command.split())
    assert broker.get("acls") == broker.get("quotas") == []
