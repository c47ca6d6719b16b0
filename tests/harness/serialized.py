"""Keys and values from confluent-kafka's serializers, each beside the JSON that it must be decoded to."""

import datetime
import decimal
import json
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from confluent_kafka.schema_registry import Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.message import Message

from . import shop_proto
from .broker import Broker
from .process import DEADLINE_SECONDS
from .registry import SchemaRegistry

Json = dict[str, Any]

LARGEST_UINT64 = 2**64 - 1
NOON = datetime.datetime(2026, 3, 17, 12, 0, 0, 250_000, datetime.UTC)
NOON_TEXT = "2026-03-17T12:00:00.25Z"


class Sample(NamedTuple):
    key: bytes | None
    value: bytes | None
    key_json: Any = None
    value_json: Any = None


class Serializers:
    """Each registers its schema under a subject named after `topic`, as an application's does."""

    def __init__(self, registry: SchemaRegistry, topic: str) -> None:
        self._client = registry.client()
        self._topic = topic

    def reference(self, name: str, schema: Json, kind: str, *references: SchemaReference) -> SchemaReference:
        """Registers a schema of the kind AVRO or JSON, for others to refer to by `name`."""
        registered = Schema(json.dumps(schema), kind, list(references))
        self._client.register_schema(name, registered)
        return SchemaReference(name, name, self._client.get_versions(name)[-1])

    def avro(self, schema: Json, *references: SchemaReference, key: bool = False) -> Callable[[Any], bytes]:
        registered = Schema(json.dumps(schema), "AVRO", list(references))
        return self._bound(AvroSerializer(self._client, registered), key)

    def json(self, schema: Json, *references: SchemaReference, key: bool = False) -> Callable[[Any], bytes]:
        registered = Schema(json.dumps(schema), "JSON", list(references))
        return self._bound(JSONSerializer(registered, self._client), key)

    def protobuf(self, kind: type[Message], *, key: bool = False) -> Callable[[Any], bytes]:
        return self._bound(ProtobufSerializer(kind, self._client), key)

    def _bound(self, serializer: Any, key: bool) -> Callable[[Any], bytes]:
        context = SerializationContext(self._topic, MessageField.KEY if key else MessageField.VALUE)
        return lambda value: bytes(serializer(value, context))


def write(broker: Broker, topic: str, samples: Iterable[Sample]) -> None:
    """Writes them to partition 0."""
    producer = broker.producer({"enable.idempotence": True})
    errors: list[object] = []
    for sample in samples:
        producer.produce(
            topic, sample.value, sample.key, 0, on_delivery=lambda error, _: errors.append(error)
        )
    assert producer.flush(DEADLINE_SECONDS) == 0
    assert not any(errors), errors


def avro_record(name: str, /, **fields: object) -> Json:
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "namespace": "shop", "fields": listed}


def avro_orders(registry: SchemaRegistry, topic: str, count: int = 6) -> list[Sample]:
    """Order N has the id N. With references two deep, logical types, a wide union and recursion."""
    serializers = Serializers(registry, topic)
    address = serializers.reference("shop.Address", avro_record("Address", city="string"), "AVRO")
    customer_schema = avro_record("Customer", name="string", address="shop.Address")
    customer = serializers.reference("shop.Customer", customer_schema, "AVRO", address)
    schema = avro_record(
        "Order",
        id="long",
        customer="shop.Customer",
        status={"type": "enum", "name": "Status", "symbols": ["NEW", "PAID"]},
        total={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        at={"type": "long", "logicalType": "timestamp-millis"},
        day={"type": "int", "logicalType": "date"},
        token={"type": "string", "logicalType": "uuid"},
        note=["null", "string"],
        raw="bytes",
        tags={"type": "array", "items": "string"},
        counts={"type": "map", "values": "int"},
        payment=["null", "boolean", "long", "double", "string", avro_record("Card", last4="string")],
        steps=avro_record("Step", name="string", next=["null", "Step"]),
    )
    payments = [
        (None, None),
        (True, {"boolean": True}),
        (7, {"long": 7}),
        (float("nan"), {"double": "NaN"}),
        ("cash", {"string": "cash"}),
        ({"last4": "4242"}, {"Card": {"last4": "4242"}}),
    ]
    key = serializers.avro({"type": "string"}, key=True)
    value = serializers.avro(schema, customer)
    samples = []
    for number in range(count):
        payment, payment_json = payments[number % len(payments)]
        shown = {
            "id": number,
            "customer": {"name": "Zoë", "address": {"city": "Oslo"}},
            "status": "PAID",
            "total": -12.05,
            "at": NOON_TEXT,
            "day": "2026-03-17",
            "token": str(uuid.UUID(int=number)),
            "note": "fragile" if number % 2 else None,
            "raw": "AP8=",
            "tags": ["a", "b"],
            "counts": {"z": 1, "a": 2},
            "payment": payment_json,
            "steps": {"name": "pick", "next": {"name": "pack", "next": None}},
        }
        typed = {"total": decimal.Decimal("-12.05"), "at": NOON, "day": NOON.date(), "raw": b"\x00\xff"}
        order = shown | typed | {"payment": payment}
        samples.append(Sample(key(f"order-{number}"), value(order), f"order-{number}", shown))
    return samples


def protobuf_orders(registry: SchemaRegistry, topic: str, count: int = 2) -> list[Sample]:
    """The file's first message. Order N has the id N, and its key is the file's second message."""
    serializers = Serializers(registry, topic)
    key = serializers.protobuf(shop_proto.OrderKey, key=True)
    value = serializers.protobuf(shop_proto.Order)
    samples = []
    for number in range(count):
        shared = {
            "id": number,
            "serial": LARGEST_UINT64,
            "customer": {"name": "Zoë", "address": {"city": "Oslo"}},
            "status": "PAID",
            "lines": [{"sku": "tea", "quantity": -2}],
            "counts": {"a": 2},
            "sizes": [1, 300],
        }
        price = {"currency_code": "NOK", "units": 5, "nanos": 0}
        last = {
            "price": price,
            "steps": {"name": "pick", "next": {"name": "pack"}},
            "extra": {"a": [1.5, None]},
        }
        last |= {"card": "4242"} if number % 2 else {"cash": 0}
        typed = {"at": NOON, "note": {"value": ""}, "total": {"value": b"\xfb\x4b", "scale": 2}}
        order = shop_proto.Order(**shared, **typed, **last)
        shown = shared | {"at": NOON_TEXT, "note": "", "total": "-12.05"} | last
        samples.append(Sample(key(shop_proto.OrderKey(id=number)), value(order), {"id": number}, shown))
    return samples


def protobuf_others(registry: SchemaRegistry, topic: str) -> list[Sample]:
    """From the same file: its third message, and one that is nested after a map's entry."""
    serializers = Serializers(registry, topic)
    refund = {"order": 3, "reason": "late"}
    line = {"sku": "tea", "quantity": 0}
    return [
        Sample(None, serializers.protobuf(shop_proto.Refund)(shop_proto.Refund(**refund)), None, refund),
        Sample(None, serializers.protobuf(shop_proto.Line)(shop_proto.Line(**line)), None, line),
    ]


def json_orders(registry: SchemaRegistry, topic: str, count: int = 2) -> list[Sample]:
    """Order N has the id N. They have a reference, a recursive type, and a member that the schema lacks."""
    serializers = Serializers(registry, topic)
    text = {"type": "string"}
    customer = serializers.reference(
        "customer.json", {"type": "object", "properties": {"name": text}}, "JSON"
    )
    schema = {
        "title": "Order",
        "type": "object",
        "properties": {
            "id": {"type": "integer"},
            "customer": {"$ref": "customer.json"},
            "total": {"type": "number"},
            "note": {"type": ["null", "string"]},
            "steps": {"$ref": "#/$defs/step"},
        },
        "$defs": {"step": {"type": "object", "properties": {"name": text, "next": {"$ref": "#/$defs/step"}}}},
    }
    key = serializers.json({"title": "Key", "type": "integer"}, key=True)
    value = serializers.json(schema, customer)
    rest = {"customer": {"name": "Zoë"}, "total": 12.05, "steps": {"name": "pick", "next": {"name": "pack"}}}
    orders = [{"note": None, "id": number, **rest, "serial": LARGEST_UINT64} for number in range(count)]
    return [Sample(key(order["id"]), value(order), order["id"], order) for order in orders]
