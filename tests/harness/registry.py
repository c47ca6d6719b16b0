"""A stand-in for Confluent's Schema Registry on loopback, with the documented routes that serializers use.

It keeps schemas as they come and checks no compatibility. tests/clients/test_registry.py checks it with
confluent-kafka's own client.
"""

import base64
import json
import os
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from unittest import mock
from urllib.parse import parse_qsl, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient

from .authority import Authority
from .process import free_port
from .proto_text import as_text

Json = dict[str, Any]


class _Refusal(Exception):
    """A code has three digits, or five of which the first three are the status."""

    def __init__(self, code: int, message: str) -> None:
        self.status = int(str(code)[:3])
        self.body = {"error_code": code, "message": message}


@dataclass
class _Version:
    subject: str
    number: int
    schema_id: int
    is_deleted: bool = False


class SchemaRegistry:
    """It keeps its port and its schemas through `stop` and `start`. With an `authority` it speaks TLS."""

    def __init__(self, login: tuple[str, str] | None = None, authority: Authority | None = None) -> None:
        self.login = login
        # The method and path of each request so far.
        self.requests: list[str] = []
        # While this is set, every request is answered with that status.
        self.failing_with: int | None = None
        # A real registry answers with the text of a Protobuf schema that was registered as a descriptor.
        self.protobuf_as_text = True
        self._authority = authority
        self._port = free_port()
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self._port}"
        self._schemas: list[Json] = []
        self._versions: list[_Version] = []
        self._lock = threading.Lock()
        self._server: _Server | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._server = _Server(self, self._port)
        if self._authority:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(self._authority.issue("/CN=registry"))
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def stop(self) -> None:
        """No connection outlives its request, so from here on every client is refused."""
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None

    def url_with_login(self) -> str:
        return self.url.replace("//", f"//{':'.join(self.login)}@") if self.login else self.url

    def broker_settings(self) -> dict[str, str]:
        """With these a tierlog uses it."""
        settings = {"schemas.registry": self.url}
        if self.login:
            settings["schemas.registry_user"], settings["schemas.registry_password"] = self.login
        if self._authority:
            settings["schemas.registry_ca_file"] = self._authority.file
        return settings

    def client(self) -> SchemaRegistryClient:
        """A new client of confluent-kafka's, with an empty cache."""
        settings: Json = {"url": self.url_with_login(), "max.retries": 0}
        if self._authority:
            settings["ssl.ca.location"] = self._authority.file
        with mock.patch.dict(os.environ, no_proxy="*"):
            return SchemaRegistryClient(settings)

    def answer(self, method: str, target: str, authorization: str, body: bytes) -> tuple[int, object]:
        url = urlsplit(target)
        with self._lock:
            self.requests.append(f"{method} {url.path}")
            try:
                if self.failing_with:
                    raise _Refusal(self.failing_with, "Told to fail")
                if (
                    self.login
                    and authorization != f"Basic {base64.b64encode(':'.join(self.login).encode()).decode()}"
                ):
                    raise _Refusal(401, "Unauthorized")
                path = [unquote(segment) for segment in url.path.split("/")[1:]]
                return 200, self._route(method, path, dict(parse_qsl(url.query)), body)
            except _Refusal as refusal:
                return refusal.status, refusal.body

    def _route(self, method: str, path: list[str], query: dict[str, str], body: bytes) -> object:
        match method, path:
            case "GET", ["schemas", "ids", number] if number.isdigit():
                return self._schema(int(number), query)
            case "GET", ["subjects"]:
                return sorted({version.subject for version in self._versions if not version.is_deleted})
            case "GET", ["subjects", subject, "versions"]:
                return [version.number for version in self._versions_of(subject, query)]
            case "GET", ["subjects", subject, "versions", number]:
                return self._describe(self._version(subject, number, query), query)
            case "POST", ["subjects", subject, "versions"]:
                return {"id": self._register(subject, _content(body))}
            case "POST", ["subjects", subject]:
                for version in self._versions_of(subject, query):
                    if self._schemas[version.schema_id - 1] == _content(body):
                        return self._describe(version, query)
                raise _Refusal(40403, "Schema not found")
            case "DELETE", ["subjects", subject]:
                versions = self._versions_of(subject, query)
                for version in versions:
                    version.is_deleted = True
                return [version.number for version in versions]
        raise _Refusal(404, "HTTP 404 Not Found")

    def _register(self, subject: str, content: Json) -> int:
        for reference in content.get("references", []):
            try:
                self._version(reference["subject"], str(reference["version"]), {})
            except _Refusal:
                raise _Refusal(42201, f"Invalid schema: no reference {reference}") from None
        if content not in self._schemas:
            self._schemas.append(content)
        schema_id = self._schemas.index(content) + 1
        versions = [version for version in self._versions if version.subject == subject]
        if not any(version.schema_id == schema_id and not version.is_deleted for version in versions):
            self._versions.append(_Version(subject, len(versions) + 1, schema_id))
        return schema_id

    def _schema(self, schema_id: int, query: dict[str, str]) -> Json:
        if not 1 <= schema_id <= len(self._schemas):
            raise _Refusal(40403, f"Schema {schema_id} not found")
        content = self._schemas[schema_id - 1]
        is_descriptor = content.get("schemaType") == "PROTOBUF" and " " not in content["schema"]
        if is_descriptor and self.protobuf_as_text and query.get("format") != "serialized":
            return content | {"schema": as_text(base64.b64decode(content["schema"]))}
        return content

    def _versions_of(self, subject: str, query: dict[str, str]) -> list[_Version]:
        with_deleted = query.get("deleted", "").lower() == "true"
        versions = [v for v in self._versions if v.subject == subject and (with_deleted or not v.is_deleted)]
        if not versions:
            raise _Refusal(40401, f"Subject '{subject}' not found.")
        return versions

    def _version(self, subject: str, number: str, query: dict[str, str]) -> _Version:
        for version in reversed(self._versions_of(subject, query)):
            if number in ("latest", "-1", str(version.number)):
                return version
        raise _Refusal(40402, f"Version {number} not found.")

    def _describe(self, version: _Version, query: dict[str, str]) -> Json:
        place = {"subject": version.subject, "version": version.number, "id": version.schema_id}
        return place | self._schema(version.schema_id, query)


def _content(body: bytes) -> Json:
    """A schema as a registry gives it back, which is without the type if that is Avro."""
    sent = json.loads(body)
    kept = ("schema", "schemaType", "references")
    return {name: sent[name] for name in kept if sent.get(name) and sent[name] != "AVRO"}


class _Server(ThreadingHTTPServer):
    def __init__(self, registry: SchemaRegistry, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.registry = registry


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        authorization = self.headers.get("Authorization", "")
        status, content = self.server.registry.answer(self.command, self.path, authorization, sent)
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_DELETE = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass
