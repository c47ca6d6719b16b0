"""Each client writes one topic with every codec that it has, and each reads all of it."""

import functools
import json
import shutil

import pytest

from harness import wire
from harness.broker import unique
from harness.clients import CLIENTS, Consumer, Producer, as_lines, samples
from harness.delivery import assert_exactly_once

pytestmark = pytest.mark.xdist_group("exchange")

WRITERS = [(name, codec) for name, client in CLIENTS.items() for codec in client.codecs]
INSTALLED_WRITERS = [(name, codec) for name, codec in WRITERS if shutil.which(CLIENTS[name].program)]


def lines_of(client, codec):
    return samples(f"{client}.{codec}", 30)


@pytest.fixture(scope="module")
def broker(open_broker):
    with open_broker() as opened:
        yield opened


@pytest.fixture(scope="module")
def topic(broker):
    return broker.create_topic(partitions=3)


@pytest.fixture(scope="module")
def write(broker, topic):
    """Has a client write with a codec, once, and returns what was acknowledged."""

    @functools.cache
    def written(client, codec):
        with Producer(client, broker, topic, {"compression.type": codec}) as producer:
            producer.send(lines_of(client, codec))
            producer.finish()
            return producer.acked()

    return written


@pytest.fixture(scope="module")
def everything(broker, topic, write):
    for writer in INSTALLED_WRITERS:
        write(*writer)
    return broker.records(topic)


@pytest.mark.parametrize(("client", "codec"), WRITERS)
def test_writes_and_the_stored_batches_have_its_codec(broker, topic, write, client, codec):
    acked = write(client, codec)
    stored = [record for record in broker.records(topic) if (record.partition, record.offset) in acked]
    assert_exactly_once(as_lines(stored), lines_of(client, codec), in_order=False)
    codecs = {
        batch.codec
        for partition in broker.partitions(topic)
        for batch in wire.batches(broker.leader_address(topic, partition), topic, partition, 0)
        if (partition, batch.offsets.start) in acked
    }
    assert codecs == {codec}


@pytest.mark.parametrize("client", CLIENTS)
def test_reads_what_all_wrote(broker, topic, everything, client):
    with Consumer(client, broker, topic, unique("group")) as consumer:
        consumer.read([line for writer in INSTALLED_WRITERS for line in lines_of(*writer)])
        consumer.finish()
    assert sorted(consumer.records(), key=lambda record: record.partition) == everything


@pytest.mark.usefixtures("everything")
def test_every_clients_records_are_found_by_time(broker, topic):
    stored = [(m.partition(), m.offset(), m.timestamp()[1]) for m in broker.messages(topic)]
    for _, _, time in sorted(stored, key=lambda record: record[2])[::20]:
        expected = {
            partition: min((offset for p, offset, t in stored if p == partition and t >= time), default=-1)
            for partition in range(3)
        }
        assert broker.offsets_at(topic, time) == expected


@pytest.mark.own_tierlog
def test_every_clients_records_are_found_by_key_and_tag(broker, topic, everything):
    def find(*filters):
        lines = broker.ask("consume", topic, *filters, "--format", "jsonl").splitlines()
        return sorted((r["partition"], r["offset"], r["key"], r["value"]) for r in map(json.loads, lines))

    assert find("--tag", "sample") == everything
    for client, codec in INSTALLED_WRITERS:
        (record,) = (record for record in everything if record.key == f"{client}.{codec}.17")
        assert find("--key", record.key) == [record]
