"""What Kafka's `transactions` tool and tierlog's own commands show of transactions, and do to them."""

import json

import pytest

from harness.broker import unique
from harness.clients import READ_COMMITTED, Consumer, TransactionalProducer, as_lines, samples
from harness.tools import tool

pytestmark = pytest.mark.xdist_group("transaction-tools")

COMMITTED, ABORTED, OPEN, PLAIN = (samples(name, 3) for name in ("committed", "aborted", "open", "plain"))
# After two transactions of three records and a marker each.
OPEN_FROM = 8


@pytest.fixture(scope="module")
def broker(shared_broker):
    return shared_broker


@pytest.fixture
def topic(broker):
    return broker.create_topic()


@pytest.fixture
def name():
    return unique("billing")


@pytest.fixture
def producer(broker, topic, name):
    """It has committed and aborted, and its third transaction is open and holds up some plain records."""
    with TransactionalProducer("franz-go", broker, topic, name) as producer:
        producer.write(COMMITTED)
        producer.end("commit")
        producer.write(ABORTED)
        producer.end("abort")
        producer.write(OPEN)
        broker.write(topic, PLAIN)
        assert as_lines(broker.records(topic)) == COMMITTED
        yield producer


def rows(table):
    """The words of each line but the heading."""
    return [line.split() for line in table.splitlines()[1:]]


def test_kafkas_tool_shows_an_open_transaction_and_aborts_it(broker, topic, name, producer):
    partition = f"--topic {topic} --partition 0"
    (listed,) = (row for row in rows(tool(broker, "transactions list")) if row[0] == name)
    _, coordinator, producer_id, state = listed
    assert state == "Ongoing"

    (described,) = rows(tool(broker, f"transactions describe --transactional-id {name}"))
    # In KIP-890's protocol, the end of each transaction raises the epoch.
    assert described[:4] == [coordinator, name, producer_id, "2"]
    assert (described[4], described[-1]) == ("Ongoing", f"{topic}-0")

    producers = rows(tool(broker, f"transactions describe-producers {partition}"))
    assert {row[0]: row[-1] for row in producers if row[-1] != "None"} == {producer_id: str(OPEN_FROM)}

    # It is old enough to be suspected, but its coordinator knows of it.
    assert rows(tool(broker, f"transactions find-hanging {partition} --max-transaction-timeout 0")) == []

    tool(broker, f"transactions abort {partition} --start-offset {OPEN_FROM}")
    broker.await_markers(topic)
    assert as_lines(broker.records(topic)) == COMMITTED + PLAIN


@pytest.mark.own_tierlog
def test_tierlog_shows_an_open_transaction_and_aborts_it(broker, topic, name, producer):
    (listed,) = (row for row in rows(broker.ask("transaction", "list")) if row[0] == name)
    assert (listed[1], listed[-1]) == ("Ongoing", topic)
    (in_topic,) = rows(broker.ask("transaction", "list", "--topic", topic))
    assert (in_topic[:2], in_topic[-1]) == (["0", str(OPEN_FROM)], name)
    described = json.loads(broker.ask("transaction", "describe", name, "--json"))
    assert (described["state"], described["partitions"]) == ("Ongoing", {topic: [0]})
    assert described["producer_id"] == in_topic[-2]

    broker.ask("transaction", "abort", name, "--yes")
    broker.await_markers(topic)
    producer.send(["commit"])
    assert "PRODUCER_FENCED" in producer.failure()
    assert as_lines(broker.records(topic)) == COMMITTED + PLAIN
    assert json.loads(broker.ask("transaction", "list", "--topic", topic, "--json")) == []


@pytest.mark.own_tierlog
@pytest.mark.parametrize("command", ["consume", "replay"])
def test_tierlog_reads_what_is_committed_unless_it_is_asked_for_more(broker, topic, producer, command):
    def read(*options):
        if command == "replay":
            broker.offload()
            options += ("--bucket", str(broker.directory / "bucket"))
        records = map(json.loads, broker.ask(command, topic, "--format", "jsonl", *options).splitlines())
        return [f"{record['key']} {record['value']}" for record in records]

    assert read() == COMMITTED
    assert read("--uncommitted") == COMMITTED + ABORTED + OPEN + PLAIN
    producer.end("commit")
    broker.await_markers(topic)
    assert read() == COMMITTED + OPEN + PLAIN


@pytest.mark.own_tierlog
def test_a_group_that_has_read_all_that_was_committed_has_no_lag(broker, topic, producer):
    """Its commit is just after the last record that it gave out, before markers and aborted records."""

    def lag():
        return json.loads(broker.ask("group", "describe", group, "--json"))["lag"]

    group = unique("group")
    producer.end("commit")
    producer.write(samples("aborted-last", 3))
    producer.end("abort")
    broker.await_markers(topic)
    broker.reset([group], topic, "earliest")
    assert lag() >= len(COMMITTED + OPEN + PLAIN)
    with Consumer("franz-go", broker, topic, group, READ_COMMITTED) as consumer:
        consumer.read(COMMITTED + OPEN + PLAIN)
        consumer.finish()
    assert lag() == 0
