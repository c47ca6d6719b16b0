"""Any Kafka request in any version, written and read by the schemas in the jar of Kafka's own client.

A message is a dictionary with the schema's names. A field that it lacks has its default, and one that the
version lacks is left out. Tagged fields are neither written nor read.
"""

import functools
import io
import json
import re
import struct
import zipfile
from typing import Any, Self

from . import wire
from .process import CACHE, require

Message = dict[str, Any]

_FIXED = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "uint16": "H",
    "int32": "i",
    "int64": "q",
    "float64": "d",
    "uuid": "16s",
}


@functools.cache
def _schemas() -> dict[str, Message]:
    require("mvn")
    (path,) = re.findall(r"[^:]*/kafka-clients-[\d.]+\.jar", (CACHE / "kafka.classpath").read_text())
    with zipfile.ZipFile(path) as jar:
        texts = [jar.read(n).decode() for n in jar.namelist() if re.fullmatch(r"common/message/\w+\.json", n)]
    schemas = [json.loads(re.sub(r"(?m)^\s*//.*$", "", text)) for text in texts]
    return {schema["name"]: schema for schema in schemas}


def _versions(text: str) -> range:
    if text == "none":
        return range(0)
    if text.endswith("+"):
        return range(int(text[:-1]), 1 << 15)
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


class _Codec:
    def __init__(self, name: str, version: int) -> None:
        self.schema = _schemas()[name]
        self.version = version
        self.is_flexible = version in _versions(self.schema["flexibleVersions"])
        self.no_tags = b"\0" if self.is_flexible else b""

    def _fields(self, kind: str, holder: Message) -> list[Message]:
        if "fields" not in holder:
            (holder,) = (common for common in self.schema["commonStructs"] if common["name"] == kind)
        fields = holder["fields"]
        return [field for field in fields if self._has(field, "versions") and "tag" not in field]

    def _has(self, field: Message, versions: str) -> bool:
        return self.version in _versions(field.get(versions, "none"))

    def _is_optional_struct(self, kind: str, field: Message) -> bool:
        return kind == field["type"] and self._has(field, "nullableVersions")

    def _default(self, field: Message) -> Any:
        kind, default = field["type"], str(field.get("default", ""))
        if kind == "uuid":
            return bytes(16)
        if kind in _FIXED:
            return default == "true" if kind == "bool" else int(default or "0", 0)
        return None if self._has(field, "nullableVersions") else ""

    def _write_length(self, kind: str, length: int) -> bytes:
        if self.is_flexible:
            return wire.varint(length + 1)
        return struct.pack(">h" if kind == "string" else ">i", length)

    def write(self, kind: str, field: Message, value: Any) -> bytes:
        if kind in _FIXED:
            return struct.pack(f">{_FIXED[kind]}", value)
        if kind.startswith("[]") or kind in ("string", "bytes", "records"):
            if value is None:
                return self._write_length(kind, -1)
            if kind.startswith("[]"):
                items = (self.write(kind[2:], field, item) for item in value)
                return self._write_length(kind, len(value)) + b"".join(items)
            data: bytes = value.encode() if isinstance(value, str) else value
            return self._write_length(kind, len(data)) + data
        if value is None:
            return b"\xff"
        fields = self._fields(kind, field)
        parts = (self.write(f["type"], f, value.get(f["name"], self._default(f))) for f in fields)
        return b"\1" * self._is_optional_struct(kind, field) + b"".join(parts) + self.no_tags

    def read(self, kind: str, field: Message, data: io.BytesIO) -> Any:
        if kind in _FIXED:
            layout = struct.Struct(f">{_FIXED[kind]}")
            return layout.unpack(data.read(layout.size))[0]
        if kind.startswith("[]") or kind in ("string", "bytes", "records"):
            if self.is_flexible:
                length = _read_varint(data) - 1
            else:
                length = self.read("int16" if kind == "string" else "int32", field, data)
            if length < 0:
                return None
            if kind.startswith("[]"):
                return [self.read(kind[2:], field, data) for _ in range(length)]
            return data.read(length).decode() if kind == "string" else data.read(length)
        if self._is_optional_struct(kind, field) and data.read(1) == b"\xff":
            return None
        message = {f["name"]: self.read(f["type"], f, data) for f in self._fields(kind, field)}
        for _ in range(_read_varint(data) if self.is_flexible else 0):
            _read_varint(data)
            data.read(_read_varint(data))
        return message


def _read_varint(data: io.BytesIO) -> int:
    (byte,) = data.read(1)
    return byte if byte < 0x80 else byte & 0x7F | _read_varint(data) << 7


def error_codes(part: Any) -> set[int]:
    """All but 0, wherever they are in a response."""
    if isinstance(part, list):
        return set().union(*map(error_codes, part))
    if isinstance(part, dict):
        own = {value for name, value in part.items() if name.endswith("ErrorCode") and value}
        return own | error_codes(list(part.values()))
    return set()


class Connection:
    """A user logs in with PLAIN. `apis` has the versions that both the broker and the schemas know."""

    def __init__(self, address: str, user: str = "", password: str = "") -> None:
        requests = {s["apiKey"]: s for s in _schemas().values() if s["type"] == "request"}
        self._socket = wire.connect(address)
        self.apis: dict[str, list[int]] = {}
        for api in self.call("ApiVersions", 0, {})["ApiKeys"]:
            schema = requests[api["ApiKey"]]
            known = _versions(schema["validVersions"])
            offered = range(api["MinVersion"], api["MaxVersion"] + 1)
            self.apis[schema["name"].removesuffix("Request")] = [v for v in offered if v in known]
        if user:
            self.succeed("SaslHandshake", 1, {"Mechanism": "PLAIN"})
            self.succeed("SaslAuthenticate", 1, {"AuthBytes": f"\0{user}\0{password}"})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def call(self, api: str, version: int, message: Message) -> Message:
        request, response = _Codec(f"{api}Request", version), _Codec(f"{api}Response", version)
        body = request.no_tags + request.write("request", request.schema, message)
        data = io.BytesIO(wire.call(self._socket, request.schema["apiKey"], version, body))
        if api != "ApiVersions":
            data.read(len(response.no_tags))
        answer: Message = response.read("response", response.schema, data)
        assert not data.read(), f"{api} {version} has bytes after its response"
        return answer

    def succeed(self, api: str, version: int, message: Message) -> Message:
        answer = self.call(api, version, message)
        assert not error_codes(answer), f"{api}: {answer}"
        return answer
