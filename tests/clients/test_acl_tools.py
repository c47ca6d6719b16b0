"""Apache Kafka's `acls` and `configs` tools, against `tierlog acl` and `tierlog quota`."""

import pytest

from harness.acls import TierlogWithAcls, password
from harness.tools import tool

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone]


@pytest.fixture
def broker(tmp_path):
    with TierlogWithAcls(tmp_path) as started:
        yield started


def as_root(broker, command_line):
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    file = broker.directory / "root.properties"
    file.write_text(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\n"
        f'sasl.jaas.config={module} required username="root" password="{password("root")}";\n'
    )
    return tool(broker, f"{command_line} --command-config {file}")


def acls(broker):
    fields = "principal", "permission", "operation", "resource_type", "pattern", "name", "host"
    return {" ".join(acl[field] for field in fields) for acl in broker.get("acls")}


def test_acls(broker):
    as_root(
        broker, "acls --add --allow-principal User:ana --producer --consumer --topic orders --group reports"
    )
    of_ana = {f"User:ana Allow {op} Topic Literal orders *" for op in ("Read", "Write", "Create", "Describe")}
    of_ana.add("User:ana Allow Read Group Literal reports *")
    assert acls(broker) == of_ana
    assert "reports" in broker.ask("acl", "list", "--user", "ana")
    assert broker.attempt_as("ana", "produce", "orders", stdin="first\n").returncode == 0
    assert broker.attempt_as("ana", "consume", "orders", "--group", "reports").stdout == "first\n"

    broker.ask(
        "acl", "add", "--user", "boss", "--deny", "read", "--topic-prefix", "ord", "--host", "127.0.0.1"
    )
    listed = as_root(broker, "acls --list --topic orders --resource-pattern-type match")
    assert "name=ord, patternType=PREFIXED" in listed
    assert "(principal=User:boss, host=127.0.0.1, operation=READ, permissionType=DENY)" in listed
    assert "(principal=User:ana, host=*, operation=WRITE, permissionType=ALLOW)" in listed
    assert "reports" not in listed

    as_root(broker, "acls --remove --force --topic ord --resource-pattern-type prefixed")
    assert acls(broker) == of_ana
    broker.ask("acl", "remove", "--user", "ana", "--topic", "orders")
    assert acls(broker) == {"User:ana Allow Read Group Literal reports *"}


def test_quotas(broker):
    broker.ask("quota", "set", "--user", "ana", "--produce", "1KiB", "--fetch", "2KiB")
    change = "--add-config consumer_byte_rate=4096 --delete-config producer_byte_rate"
    as_root(broker, f"configs --alter --user ana {change}")
    (quotas,) = broker.get("quotas")
    assert (quotas["user"], quotas["rates"]) == ("ana", {"consumer_byte_rate": 4096})

    broker.ask("quota", "set", "--default-user", "--bucket", "8KiB")
    described = as_root(broker, "configs --describe --entity-type users")
    assert "user-principal 'ana' are consumer_byte_rate=4096" in described
    assert "default user-principal are bucket_byte_rate=8192" in described
