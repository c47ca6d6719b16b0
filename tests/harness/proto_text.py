"""Writes a proto3 file's descriptor as text, as a schema registry does when it is asked for the schema."""

from collections.abc import Iterable, Iterator

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
)


def as_text(serialized: bytes) -> str:
    file = FileDescriptorProto.FromString(serialized)
    assert file.syntax == "proto3"
    lines = ['syntax = "proto3";', *([f"package {file.package};"] if file.package else [])]
    lines += [f'import "{name}";' for name in file.dependency]
    return "\n".join([*lines, *_types(file.message_type, file.enum_type), ""])


def _types(messages: Iterable[DescriptorProto], enums: Iterable[EnumDescriptorProto]) -> Iterator[str]:
    for message in messages:
        yield from _block(f"message {message.name}", _members(message))
    for enum in enums:
        yield from _block(f"enum {enum.name}", (f"{value.name} = {value.number};" for value in enum.value))


def _members(message: DescriptorProto) -> Iterator[str]:
    """A map stays a repeated field of entries, which keeps the indexes of the nested messages."""
    if message.options.map_entry:
        yield "option map_entry = true;"
    in_oneofs = [
        field for field in message.field if field.HasField("oneof_index") and not field.proto3_optional
    ]
    yield from (_field(field) for field in message.field if field not in in_oneofs)
    for index, oneof in enumerate(message.oneof_decl):
        if members := [_field(field) for field in in_oneofs if field.oneof_index == index]:
            yield from _block(f"oneof {oneof.name}", members)
    yield from _types(message.nested_type, message.enum_type)


def _field(field: FieldDescriptorProto) -> str:
    label = (
        "repeated " if field.label == field.LABEL_REPEATED else "optional " if field.proto3_optional else ""
    )
    kind = field.type_name or FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    return f"{label}{kind} {field.name} = {field.number};"


def _block(heading: str, lines: Iterable[str]) -> list[str]:
    return [f"{heading} {{", *(f"  {line}" for line in lines), "}"]
