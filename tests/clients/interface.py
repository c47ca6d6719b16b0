"""Lists what programs and scripts can depend on in a tierlog binary, a line each.

    tests/run interface [CONFIGURATION.md]

A release's list goes into tests/released/, and test_released.py finds any line that has gone or changed.
The settings come from the manual, which a test of the binary's keeps equal to the code.
"""

import json
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.clients import samples
from harness.clusters import TierlogCluster
from harness.process import ROOT
from harness.released import commands, metrics
from harness.tierlog import TIERLOG

# The OpenAPI document gives these no schema.
UNTYPED_ROUTES = ("status", "cluster", "upgrade")


def settings(manual: Path) -> Iterator[str]:
    for table in manual.read_text().split("\n\n"):
        if re.match(r"\| [A-Za-z ]+ \| Default \|", table):
            for row in table.splitlines()[2:]:
                key, default = (cell.strip(" `") for cell in row.split("|")[1:3])
                yield f"setting {key} = {default}".rstrip()


def types_of(schema: dict[str, Any]) -> Iterator[str]:
    """What a value may be, but for null."""
    if "$ref" in schema:
        yield schema["$ref"].rpartition("/")[2]
    for option in schema.get("oneOf", []):
        yield from types_of(option)
    kinds = schema.get("type", [])
    for kind in [kinds] if isinstance(kinds, str) else kinds:
        if kind == "array":
            yield from (f"[{item}]" for item in types_of(schema.get("items", {})))
        elif kind != "null":
            yield kind


def routes(document: dict[str, Any]) -> Iterator[str]:
    for path, methods in document["paths"].items():
        shared = methods.pop("parameters", [])
        for method, operation in methods.items():
            yield f"route {method.upper()} {path}"
            for parameter in shared + operation.get("parameters", []):
                yield f"parameter {method.upper()} {path} {parameter['name']}"
    for name, schema in document["components"]["schemas"].items():
        for part in schema.get("allOf", [schema]):
            for field, value in part.get("properties", {}).items():
                yield from (f"field {name}.{field} {kind}" for kind in types_of(value))


def fields(path: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield f"field {path}.{name}"
            yield from fields(f"{path}.{name}", inner)
    elif isinstance(value, list):
        for item in value:
            yield from fields(path, item)


def served(directory: Path) -> Iterator[str]:
    """A cluster with a topic, a group and a mirrored topic has every route and metric."""
    with TierlogCluster(directory) as cluster:
        topic = cluster.create_topic(partitions=3)
        cluster.write(topic, samples("key", 10))
        cluster.reset(["group"], topic, "earliest")
        cluster.create_topic(config={"mirror": "true"})
        cluster.offload()
        yield from routes(json.loads(cluster.fetch("openapi.json")))
        for route in UNTYPED_ROUTES:
            yield from fields(f"/v1/{route}", cluster.get(route))
        for broker in cluster.brokers:
            yield from metrics(broker.metrics())


def interface(directory: Path, manual: Path = ROOT / "docs/configuration.md") -> set[str]:
    return {*commands(TIERLOG, "tierlog"), *settings(manual), *served(directory)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(*sorted(interface(Path(scratch), *map(Path, sys.argv[1:]))), sep="\n")
