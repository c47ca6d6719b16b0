"""Columns from a registry's schemas. The records come from confluent-kafka's serializers."""

import json
import signal
import struct
from decimal import Decimal

import pytest

from exporter import REFERENCE, Exporter
from harness import serialized, shop_proto
from harness.registry import SchemaRegistry
from harness.serialized import LARGEST_UINT64, NOON, Serializers, avro_record
from harness.wire import varint

TABLES = ["iceberg directory", "rest directory", REFERENCE]


@pytest.fixture
def registry():
    with SchemaRegistry() as started:
        yield started


@pytest.fixture
def serializers(registry, topic):
    return Serializers(registry, topic.name)


def exporter_with(registry, topic, output):
    return Exporter(topic, output, "--registry", registry.url_with_login())


def write(topic, samples):
    topic.write_records({"key": sample.key, "value": sample.value, "partition": 0} for sample in samples)


def set_fields(value):
    return {name: content for name, content in value.items() if content is not None}


@pytest.mark.parametrize("output", [*TABLES, "parquet directory"], indirect=True)
def test_avro_with_references_logical_types_a_wide_union_and_a_recursive_type(registry, topic, output):
    samples = serialized.avro_orders(registry, topic.name)
    write(topic, samples)
    exporter_with(registry, topic, output).run()
    assert [row["key"] for row in output.rows()] == [sample.key for sample in samples]
    typed = {"total": Decimal("-12.05"), "at": NOON, "day": NOON.date(), "raw": b"\x00\xff"}
    typed["counts"] = [("z", 1), ("a", 2)]
    for value, sample in zip(output.values(), samples, strict=True):
        value["steps"]["next"] = json.loads(value["steps"]["next"])
        payment = value["payment"] and set_fields(value["payment"])
        assert json.dumps(payment).replace("NaN", '"NaN"') == json.dumps(sample.value_json["payment"])
        assert value | {"payment": None} == sample.value_json | typed | {"payment": None}
    summed = "sum(value.id), sum(value.total), count(value.payment.Card.last4), sum(value.counts['a'])"
    assert output.duckdb(summed) == [(15, Decimal("-72.30"), 1, 12)]
    assert output.polars().collect()["value"].struct.field("total").sum() == Decimal("-72.30")


def test_protobufs_first_third_and_a_nested_message_and_the_largest_uint64(registry, topic, table):
    samples = [
        *serialized.protobuf_orders(registry, topic.name),
        *serialized.protobuf_others(registry, topic.name),
    ]
    write(topic, samples)
    exporter_with(registry, topic, table).run("--decode=protobuf")
    _, order, refund, line = map(set_fields, table.polars_values())
    assert (order["id"], order["serial"], order["at"], order["card"]) == (1, LARGEST_UINT64, NOON, "4242")
    assert order["customer"] == {"name": "Zoë", "address": {"city": "Oslo"}}
    assert json.loads(order["steps"]["next"]) == {"name": "pack"}
    assert [refund, line] == [sample.value_json for sample in samples[2:]]
    assert table.type_of("value.serial") == "decimal(20, 0)"
    assert table.duckdb("max(value.serial)") == [(LARGEST_UINT64,)]
    assert table.polars().collect()["value"].struct.field("serial").max() == LARGEST_UINT64
    assert table.data_files(f"value.serial = {LARGEST_UINT64}.") == table.data_files()
    table.assert_files_have_the_tables_ids()


def test_json_schema_keeps_the_members_that_it_does_not_name(registry, topic, table):
    write(topic, serialized.json_orders(registry, topic.name))
    exporter_with(registry, topic, table).run()
    value = table.values()[1]
    assert (value["id"], value["total"], value["customer"]["name"]) == (1, 12.05, "Zoë")
    assert json.loads(value["_other"]) == {"serial": LARGEST_UINT64}
    table.assert_every_engine_reads_the_same()


def test_a_schema_that_is_no_record(registry, serializers, topic, table):
    topic.write([serializers.avro({"type": "string"})("paid")])
    exporter_with(registry, topic, table).run()
    assert table.values() == [{"value": "paid"}]


@pytest.mark.parametrize("output", TABLES, indirect=True)
def test_nested_fields_are_reordered_dropped_and_added_back_with_old_writers_between(
    registry, serializers, topic, output
):
    users = [
        {"id": 1, "name": "ana"},
        {"name": "bo", "id": 2},
        {"city": "Oslo", "id": 3},
        {"id": 4, "name": "old writer"},
        {"city": "Rome", "name": "back", "id": 5},
        {"id": 6},
    ]
    for user in users:
        kind = avro_record("User", **{name: "long" if name == "id" else "string" for name in user})
        schema = avro_record("Event", user=kind, friends={"type": "array", "items": "User"})
        topic.write([serializers.avro(schema)({"user": user, "friends": [user]})])
        exporter_with(registry, topic, output).run()
    whole = [dict.fromkeys(["id", "name", "city"]) | user for user in users]
    assert output.values() == [{"user": user, "friends": [user]} for user in whole]
    output.assert_files_have_the_tables_ids()
    output.assert_every_engine_reads_the_same()


@pytest.mark.parametrize("output", TABLES, indirect=True)
def test_a_wider_type_promotes_its_column_and_another_is_kept_raw(registry, serializers, topic, output):
    def money(digits):
        return {"type": "bytes", "logicalType": "decimal", "precision": digits, "scale": 2}

    narrow = serializers.avro(avro_record("Sale", n="int", x="float", total=money(5)))
    wide = serializers.avro(avro_record("Sale", n="long", x="double", total=money(30)))
    small = {"n": -1, "x": 0.5, "total": Decimal("-1.50")}
    large = {"n": 2**40, "x": 0.1, "total": Decimal(10**24)}
    text = serializers.avro(avro_record("Sale", n="string"))({"n": "one"})
    exporter = exporter_with(registry, topic, output)
    # The later runs merge the files of both widths.
    values = [small, large, small, small, large, small]
    for done, value in enumerate(values, start=1):
        topic.write([narrow(value) if value is small else wide(value)])
        exporter.run()
        assert output.values() == values[:done]
    assert [output.type_of(f"value.{name}") for name in small] == ["long", "double", "decimal(30, 2)"]
    assert len(output.load().scan("value.n = -1").to_arrow()) == 4
    output.assert_every_engine_reads_the_same()
    topic.write([text])
    exporter.run()
    assert output.rows()[-1]["raw_value"] == text


def test_values_that_lie_or_are_not_framed_are_kept_raw_and_tombstones_are_not(
    registry, serializers, topic, table
):
    chain = avro_record("Link", next=["null", "Link"])
    schema = avro_record("Event", text="string", nulls={"type": "array", "items": "null"}, chain=chain)
    good = serializers.avro(schema)({"text": "fits", "nulls": [], "chain": {"next": None}})
    frame = good[:5]
    refund = serializers.protobuf(shop_proto.Refund)(shop_proto.Refund(order=1))
    huge = varint(2**62)
    misfits = [
        b'{"text": "not framed"}',
        frame[:3],
        good[:-1],
        b"\0" + struct.pack(">I", 999) + good[5:],
        frame + huge + b"short",
        frame + b"\0" + huge + b"\0\0",
        frame + b"\0\0" + b"\2" * 500_000 + b"\0",
        refund[:5] + huge,
        refund[:5] + b"\2\x7e" + refund[7:],
        refund[:7] + b"\x12" + huge,
    ]
    topic.write([good, *misfits, None, good])
    done = exporter_with(registry, topic, table).run()
    assert f"{len(misfits)} kept raw" in done.stdout
    assert [row["raw_value"] for row in table.rows()] == [None, *misfits, None, None]
    assert [value and value["text"] for value in table.values()] == [
        "fits",
        *[None] * (len(misfits) + 1),
        "fits",
    ]


@pytest.mark.parametrize("status", [None, 500, 401, 429], ids=str)
def test_it_waits_for_a_registry_that_is_down_or_failing(registry, topic, table, status):
    write(topic, serialized.avro_orders(registry, topic.name))
    registry.failing_with = status
    if not status:
        registry.stop()
    with exporter_with(registry, topic, table).start() as process:
        process.until(lambda: "waiting for the registry" in process.errors(), "it says that it waits")
        registry.failing_with = None
        if not status:
            registry.start()
        process.finish()
    assert [value["id"] for value in table.values()] == list(range(6))


def test_stopped_while_it_waits_it_has_marked_no_row(registry, serializers, topic, table):
    exporter = exporter_with(registry, topic, table)
    topic.write([serializers.avro(avro_record("Event", n="long"))({"n": 1})])
    exporter.run()
    topic.write([serializers.avro(avro_record("Event", n="long", more="long"))({"n": 2, "more": 2})])
    registry.stop()
    with exporter.start() as process:
        process.until(lambda: "waiting for the registry" in process.errors(), "it says that it waits")
        process.signal(signal.SIGTERM)
        process.failure()
    assert table.values() == [{"n": 1}]
    assert "--registry" in Exporter(topic, table).refusal()
    registry.start()
    exporter.run()
    assert table.values() == [{"n": 1, "more": None}, {"n": 2, "more": 2}]


def test_a_schema_is_fetched_once_and_the_login_is_shown_nowhere(topic, table):
    with SchemaRegistry(login=("reader", "hunter2")) as registry:
        write(topic, serialized.avro_orders(registry, topic.name, count=500))
        registry.requests.clear()
        done = exporter_with(registry, topic, table).run()
    assert len(registry.requests) == len(set(registry.requests))
    assert table.duckdb("count(value.id)") == [(500,)]
    assert "hunter2" not in done.stdout + done.stderr + table.load().metadata.model_dump_json()
