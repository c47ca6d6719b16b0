"""The stand-in for a schema registry, checked with confluent-kafka's own client and deserializers."""

import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import serialized, shop_proto
from harness.process import is_listening
from harness.registry import SchemaRegistry

STRING = Schema('"string"', "AVRO")
LONG = Schema('"long"', "AVRO")


@pytest.fixture
def registry():
    with SchemaRegistry() as started:
        yield started


def refusal(call, *arguments):
    with pytest.raises(SchemaRegistryError) as raised:
        call(*arguments)
    return raised.value.http_status_code, raised.value.error_code


def test_a_schema_has_one_id_and_a_version_in_each_subject(registry):
    writer = registry.client()
    pairs = [("a/b", STRING), ("a/b", LONG), ("c", LONG)]
    assert [writer.register_schema(*pair) for pair in pairs] == [1, 2, 2]

    client = registry.client()
    assert client.get_schema(2).schema_str == LONG.schema_str
    assert client.get_subjects() == ["a/b", "c"]
    assert client.get_versions("a/b") == [1, 2]
    assert client.get_version("a/b", 1).schema_id == 1
    assert client.get_latest_version("a/b").version == 2
    assert client.lookup_schema("c", LONG).version == 1

    assert refusal(client.get_schema, 3) == (404, 40403)
    assert refusal(client.get_version, "c", 2) == (404, 40402)
    assert refusal(client.get_versions, "d") == (404, 40401)
    dangling = Schema('"D"', "AVRO", [SchemaReference("D", "d", 1)])
    assert refusal(client.register_schema, "e", dangling) == (422, 42201)

    assert client.delete_subject("c") == [1]
    assert refusal(registry.client().get_version, "c", 1) == (404, 40401)
    assert registry.client().get_version("c", 1, deleted=True).schema_id == 2


def test_the_deserializers_read_what_the_serializers_wrote(registry):
    avro, protobuf, document = (
        orders(registry, "t")[1]
        for orders in (serialized.avro_orders, serialized.protobuf_orders, serialized.json_orders)
    )
    client = registry.client()
    context = SerializationContext("t", MessageField.VALUE)
    assert AvroDeserializer(client)(avro.value, context)["customer"] == avro.value_json["customer"]
    assert ProtobufDeserializer(shop_proto.Order, None, client)(protobuf.value, context).card == "4242"
    assert JSONDeserializer(None, schema_registry_client=client)(document.value, context) == json.loads(
        document.value[5:]
    )
    assert "message Order {" in registry.client().get_schema(int.from_bytes(protobuf.value[1:5])).schema_str


def test_it_demands_its_login_and_keeps_its_schemas_through_a_stop(registry):
    registry.client().register_schema("a", STRING)
    stranger = registry.client()
    registry.login = ("ann", "secret")
    assert refusal(stranger.get_schema, 1) == (401, 401)

    registry.stop()
    assert not is_listening(int(registry.url.rpartition(":")[2]))
    registry.start()
    registry.requests.clear()
    assert registry.client().get_schema(1).schema_str == STRING.schema_str
    assert registry.requests == ["GET /schemas/ids/1"]
