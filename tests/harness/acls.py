"""Brokers that authorize by ACLs, with the same three users on tierlog and on Apache Kafka.

`root` is a super user. `ana` has only her ACLs. `boss` has the admin role, where there are roles.
"""

import base64
import http.client
import json
import subprocess
import urllib.error
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from confluent_kafka.admin import AclOperation

from . import web
from .apache_kafka import ApacheKafka
from .broker import Broker
from .messages import Connection, Message
from .process import attempt, free_port, run, until
from .tierlog import TIERLOG, Tierlog

ROLES = {"root": "admin", "ana": "none", "boss": "admin"}
RESOURCE_TYPES = {"topic": 2, "group": 3, "cluster": 4, "transactional-id": 5}
ANY_ACL = {"ResourceTypeFilter": 1, "PatternTypeFilter": 1, "Operation": 1, "PermissionType": 1}


def password(user: str) -> str:
    return f"the-password-of-{user}"


def login(user: str) -> dict[str, str]:
    """The settings with which a Kafka client logs in."""
    sasl = {"sasl.mechanism": "PLAIN", "sasl.username": user, "sasl.password": password(user)}
    return {"security.protocol": "SASL_PLAINTEXT"} | sasl


def connect(broker: Broker, user: str) -> Connection:
    return Connection(broker.address, user, password(user))


class Right(NamedTuple):
    operation: str
    resource_type: str
    name: str = "kafka-cluster"

    def acl(self, user: str, permission: int, host: str) -> Message:
        is_prefix = self.name != "*" and self.name.endswith("*")
        return {
            "ResourceType": RESOURCE_TYPES[self.resource_type],
            "ResourceName": self.name[:-1] if is_prefix else self.name,
            "ResourcePatternType": 4 if is_prefix else 3,
            "Principal": f"User:{user}",
            "Host": host,
            "Operation": AclOperation[self.operation.upper()].value,
            "PermissionType": permission,
        }


EVERYTHING = [Right("all", "cluster"), *(Right("all", t, "*") for t in RESOURCE_TYPES if t != "cluster")]


def allow(user: str, rights: Iterable[Right], host: str = "*") -> list[Message]:
    """A name that ends in * is a prefix."""
    return [right.acl(user, 3, host) for right in rights]


def deny(user: str, rights: Iterable[Right], host: str = "*") -> list[Message]:
    return [right.acl(user, 2, host) for right in rights]


def set_acls(root: Connection, acls: list[Message]) -> None:
    """Replaces all ACLs, and waits until the broker goes by the new ones."""

    def count() -> int:
        return sum(
            len(resource["Acls"]) for resource in root.succeed("DescribeAcls", 3, ANY_ACL)["Resources"]
        )

    root.succeed("DeleteAcls", 3, {"Filters": [ANY_ACL]})
    until(lambda: count() == 0, "the ACLs are gone", pause_seconds=0.005)
    if acls:
        root.succeed("CreateAcls", 3, {"Creations": acls})
        until(lambda: count() == len(acls), "the ACLs hold", pause_seconds=0.005)


def add_users(directory: Path) -> dict[str, str]:
    """Makes the users file, and gives the settings for a tierlog that has it."""
    file = directory / "users.toml"
    for user, role in ROLES.items():
        add = ["user", "add", user, "--role", role, "--password-stdin"]
        run(TIERLOG, *add, "--file", file, stdin=password(user))
    return {"auth.users_file": str(file), "auth.super_users": "root"}


def send(
    broker: Tierlog, user: str, route: str, body: object = None
) -> http.client.HTTPResponse | urllib.error.HTTPError:
    """The answer to a route such as "GET /v1/topics". A body that is not bytes goes as JSON."""
    method, path = route.split()
    secret = base64.b64encode(f"{user}:{password(user)}".encode()).decode()
    headers = {"Authorization": f"Basic {secret}", "Content-Type": "application/json"}
    if isinstance(body, bytes):
        headers["Content-Type"] = "application/octet-stream"
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    return web.respond(urllib.request.Request(broker.url + path, data, headers, method=method))


class TierlogWithAcls(Tierlog):
    """Checks and commands log in as `root`."""

    user = "root"
    password = password("root")

    def __init__(self, directory: Path, settings: dict[str, str] | None = None) -> None:
        super().__init__(directory, add_users(directory) | (settings or {}))
        self.login = login("root")

    def attempt_as(self, user: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        variables = {"TIERLOG_USER": user, "TIERLOG_PASSWORD": password(user), "TIERLOG_SERVER": self.url}
        return attempt(self.cli, *arguments, stdin=stdin, **variables)


class ApacheKafkaWithAcls(ApacheKafka):
    """It has the standard authorizer. The broker talks to itself on other listeners, with no login."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self.login = login("root")
        listeners = str(self.settings["listeners"]).replace("PLAINTEXT:", "SASL_PLAINTEXT:")
        users = " ".join(f'user_{user}="{password(user)}"' for user in ROLES)
        module = "org.apache.kafka.common.security.plain.PlainLoginModule"
        self.settings |= {
            "listeners": f"{listeners},PLAINTEXT://127.0.0.1:{free_port()}",
            "listener.security.protocol.map": (
                "SASL_PLAINTEXT:SASL_PLAINTEXT,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT"
            ),
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_plaintext.plain.sasl.jaas.config": f"{module} required {users};",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:root;User:ANONYMOUS",
            "group.initial.rebalance.delay.ms": 0,
        }

    def is_ready(self) -> bool:
        try:
            with connect(self, "root") as root:
                return bool(root.call("Metadata", 1, {"Topics": []})["Brokers"])
        except OSError:
            return False
