"""A stand-in for an Iceberg REST catalog: the specification's routes, over PyIceberg's SQL catalog.

So it is PyIceberg that assigns field ids, checks a commit's requirements and applies its updates.
"""

import json
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from pyiceberg import exceptions
from pyiceberg.catalog.rest import CreateTableRequest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER

from loopback import LoopbackServer

# A client learns it from /v1/config, and must put it in every other path.
PREFIX = "lake"
# The OAuth client that is given the token.
CREDENTIAL = "exporter:a secret & more"
STATUSES = {
    exceptions.NoSuchNamespaceError: (HTTPStatus.NOT_FOUND, "NoSuchNamespaceException"),
    exceptions.NoSuchTableError: (HTTPStatus.NOT_FOUND, "NoSuchTableException"),
    exceptions.NamespaceAlreadyExistsError: (HTTPStatus.CONFLICT, "AlreadyExistsException"),
    exceptions.TableAlreadyExistsError: (HTTPStatus.CONFLICT, "AlreadyExistsException"),
    exceptions.CommitFailedException: (HTTPStatus.CONFLICT, "CommitFailedException"),
    PermissionError: (HTTPStatus.UNAUTHORIZED, "NotAuthorizedException"),
    ValueError: (HTTPStatus.BAD_REQUEST, "BadRequestException"),
}


class RestCatalog(LoopbackServer):
    """`properties` are PyIceberg's, for the tables' files. If `token` is set, requests must bear it."""

    def __init__(self, directory: Path, properties: dict[str, str]) -> None:
        super().__init__()
        self.token = ""
        places = {"uri": f"sqlite:///{directory}/catalog.db", "warehouse": f"file://{directory}/warehouse"}
        self._catalog = SqlCatalog("stand-in", **places, **properties)
        self._lock = threading.Lock()

    def serve(self, request: BaseHTTPRequestHandler, body: bytes) -> None:
        path = [unquote(part) for part in urlsplit(request.path).path.split("/")[1:]]
        try:
            if path == ["v1", "oauth", "tokens"]:
                answer = self._grant(dict(parse_qsl(body.decode())))
            elif self.token and request.headers["Authorization"] != f"Bearer {self.token}":
                raise PermissionError("the token is not valid")
            else:
                with self._lock:
                    answer = self._route(request.command, path, json.loads(body or "{}"))
            status = HTTPStatus.NO_CONTENT if answer is None else HTTPStatus.OK
        except tuple(STATUSES) as error:
            status, name = next(found for kind, found in STATUSES.items() if isinstance(error, kind))
            answer = {"error": {"message": str(error), "type": name, "code": status}}
        content = b"" if answer is None or request.command == "HEAD" else json.dumps(answer).encode()
        request.send_response(status)
        request.send_header("Content-Type", "application/json")
        request.send_header("Content-Length", str(len(content)))
        request.end_headers()
        request.wfile.write(content)

    def _grant(self, form: dict[str, str]) -> object:
        client = f"{form.get('client_id')}:{form.get('client_secret')}"
        if (form.get("grant_type"), client) != ("client_credentials", CREDENTIAL):
            raise PermissionError("the client is not known")
        return {"access_token": self.token, "token_type": "bearer", "expires_in": 3600}

    def _route(self, method: str, path: list[str], body: Any) -> object:
        if path == ["v1", "config"]:
            return {"defaults": {}, "overrides": {"prefix": PREFIX}}
        if path[:3] != ["v1", PREFIX, "namespaces"]:
            raise ValueError(f"no such route: {path}")
        namespace = tuple(path[3].split("\x1f")) if path[3:] else ()
        match method, path[3:]:
            case "POST", []:
                self._catalog.create_namespace(tuple(body["namespace"]), body.get("properties") or {})
                return body
            case "GET" | "HEAD", [_]:
                found = {
                    "namespace": namespace,
                    "properties": self._catalog.load_namespace_properties(namespace),
                }
                return found if method == "GET" else None
            case "POST", [_, "tables"]:
                return _described(self._create(namespace, body))
            case "GET" | "HEAD", [_, "tables", name]:
                found = _described(self._catalog.load_table((*namespace, name)))
                return found if method == "GET" else None
            case "POST", [_, "tables", name]:
                identifier = {"namespace": namespace, "name": name}
                commit = CommitTableRequest.model_validate(body | {"identifier": identifier})
                table = self._catalog.load_table((*namespace, name))
                return _described(self._catalog.commit_table(table, commit.requirements, commit.updates))
            case "POST", [_, "tables", _, "metrics"]:
                return None
        raise ValueError(f"no such route: {method} {path}")

    def _create(self, namespace: tuple[str, ...], body: Any) -> Any:
        absent = {"location": None, "partition-spec": None, "write-order": None}
        given = {name: value for name, value in body.items() if value is not None}
        asked = CreateTableRequest.model_validate(absent | given)
        return self._catalog.create_table(
            (*namespace, asked.name),
            asked.table_schema,
            asked.location,
            asked.partition_spec or UNPARTITIONED_PARTITION_SPEC,
            asked.write_order or UNSORTED_SORT_ORDER,
            asked.properties,
        )


def _described(table: Any) -> dict[str, Any]:
    metadata = json.loads(table.metadata.model_dump_json())
    return {"metadata-location": table.metadata_location, "metadata": metadata, "config": {}}
