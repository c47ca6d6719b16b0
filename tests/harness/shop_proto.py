"""Protobuf messages for tests. Their descriptors are built here, so that no protoc is needed."""

from collections.abc import Iterable
from typing import Any

from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pool, message_factory, struct_pb2, timestamp_pb2, wrappers_pb2
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto
from google.type import money_pb2


def message(name: str, /, **fields: str) -> DescriptorProto:
    """Fields are numbered from 1. A type is a scalar or a full name, perhaps after `repeated` or `oneof`."""
    built = DescriptorProto(name=name)
    for number, (field_name, declared) in enumerate(fields.items(), start=1):
        label, _, kind = declared.rpartition(" ")
        field = built.field.add(name=field_name, number=number, label="LABEL_OPTIONAL")
        if "." in kind:
            field.type_name = f".{kind}"
        else:
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}")
        if label == "repeated":
            field.label = field.LABEL_REPEATED
        elif label == "oneof":
            field.oneof_index = 0
            if not built.oneof_decl:
                built.oneof_decl.add(name="choice")
    return built


def add_file(
    name: str, package: str, messages: Iterable[DescriptorProto], imports: Iterable[FileDescriptor] = ()
) -> FileDescriptor:
    """Adds a proto3 file to the process's pool, where its name and those of its messages must be new."""
    dependency = [imported.name for imported in imports]
    file = FileDescriptorProto(
        name=name, package=package, syntax="proto3", dependency=dependency, message_type=messages
    )
    added: FileDescriptor = descriptor_pool.Default().AddSerializedFile(file.SerializeToString())
    return added


def class_of(full_name: str) -> Any:
    return message_factory.GetMessageClass(descriptor_pool.Default().FindMessageTypeByName(full_name))


def _order() -> DescriptorProto:
    order = message(
        "Order",
        id="int64",
        serial="uint64",
        customer="shop.Customer",
        status="shop.Order.Status",
        lines="repeated shop.Order.Line",
        counts="repeated shop.Order.CountsEntry",
        sizes="repeated int32",
        at="google.protobuf.Timestamp",
        note="google.protobuf.StringValue",
        total="confluent.type.Decimal",
        price="google.type.Money",
        steps="shop.Step",
        extra="google.protobuf.Struct",
        card="oneof string",
        cash="oneof int32",
    )
    entry = message("CountsEntry", key="string", value="int32")
    entry.options.map_entry = True
    order.nested_type.extend([entry, message("Line", sku="string", quantity="sint32")])
    status = order.enum_type.add(name="Status")
    for number, name in enumerate(["NEW", "PAID"]):
        status.value.add(name=name, number=number)
    return order


_address = add_file("shop/address.proto", "shop", [message("Address", city="string")])
_customer = add_file(
    "shop/customer.proto", "shop", [message("Customer", name="string", address="shop.Address")], [_address]
)
_known = [module.DESCRIPTOR for module in (timestamp_pb2, wrappers_pb2, struct_pb2, decimal_pb2, money_pb2)]
_messages = [
    _order(),
    message("OrderKey", id="int64"),
    message("Refund", order="int64", reason="string"),
    message("Step", name="string", next="shop.Step"),
]
add_file("shop/order.proto", "shop", _messages, [_customer, *_known])

Order = class_of("shop.Order")
OrderKey = class_of("shop.OrderKey")
Refund = class_of("shop.Refund")
Line = class_of("shop.Order.Line")
