"""Drives a broker that speaks Kafka's protocol."""

import json
import statistics
import subprocess
import time
from collections.abc import Iterable

from harness.server import Server
from programs import class_path, go_program
from servers import KAFKA

Result = dict[str, float]
GIB = 1 << 30


def command(broker: Server, mode: str, topic: str, **flags: object) -> list[str]:
    options = [f"-{name}={value}" for name, value in flags.items()]
    return [str(go_program("load")), mode, f"-addr={broker.address}", f"-topic={topic}", *options]


def java_producer(broker: Server, *properties: str) -> list[str]:
    """The command of Kafka's own producer. It writes to the topic `t` at full speed until it is killed."""
    jars = class_path("kafka-with-tools", ["org.apache.kafka:kafka-tools:4.4.0", *KAFKA])
    java = ["java", "-cp", jars, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
    flags = ["--topic=t", "--record-size=1000", "--num-records=100000000", "--throughput=-1"]
    flags += [f"--bootstrap-server={broker.address}"]
    if properties:
        flags += ["--command-property", *properties]
    return [*java, "org.apache.kafka.tools.ProducerPerformance", *flags]


def run(broker: Server, mode: str, topic: str, **flags: object) -> Result:
    """The load's own figures. It returns a second later, so that the broker's fsyncs count as its work."""
    result: Result = json.loads(subprocess.check_output(command(broker, mode, topic, **flags)))
    time.sleep(1)
    return result


def medians(results: Iterable[Result]) -> Result:
    runs = list(results)
    return {name: statistics.median(one[name] for one in runs) for name in runs[0]}


def table(heading: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, ["---"] * len(heading), *rows])
