"""The servers as they are measured: with their makers' defaults, where the tests have small ones."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.apache_kafka import ApacheKafka
from harness.process import free_port, is_free, is_listening, run
from harness.services import Etcd, Minio, Program
from harness.tierlog import Tierlog
from programs import HERE, class_path, conda_program, go_program

KAFKA = ["org.apache.kafka:kafka_2.13:4.4.0", "org.slf4j:slf4j-simple:1.7.36"]
ROCKETMQ = [f"org.apache.rocketmq:rocketmq-{part}:5.5.0" for part in ("broker", "namesrv", "tools")]


def tierlog(binary: str, home: Path, settings: dict[str, str]) -> Tierlog:
    return Tierlog(home, settings, binary=binary, segment_size=None)


def offload(broker: Tierlog, evict: bool = False) -> None:
    """Gigabytes can take a distant bucket longer than the tests' deadline."""
    broker.fetch(f"v1/offload?evict={str(evict).lower()}", b"", timeout=None)


def etcd(home: Path) -> Etcd:
    return Etcd(home, conda_program("etcd", "etcd"))


class Kafka(ApacheKafka):
    def tuning(self) -> dict[str, int]:
        return {}

    def java(self, main_class: str) -> list[str]:
        # The heap and the collector that Kafka's own start script picks.
        heap = ["-Xms1g", "-Xmx1g"]
        collector = ["-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"]
        logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", "-cp", class_path("kafka", KAFKA), logging, *heap, *collector, main_class]


class RocketMq(Program):
    """A broker and its name server. `process` is the broker."""

    def __init__(self, home: Path) -> None:
        self._names_port = free_port()
        replication_port = free_port()
        # The broker also listens two below its port.
        taken = (self._names_port, replication_port)
        self._port = next(
            port for port in iter(free_port, None) if port - 2 not in taken and is_free(port - 2)
        )
        names = f"127.0.0.1:{self._names_port}"
        self._places = {"ROCKETMQ_HOME": str(home), "NAMESRV_ADDR": names}

        packages = ["java.nio", "sun.nio.ch", "jdk.internal.ref", "jdk.internal.misc"]
        self._java = ["java", "-cp", class_path("rocketmq", ROCKETMQ), f"-Duser.home={home}", "-XX:+UseG1GC"]
        self._java += [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages]

        names_file = home / "names.conf"
        names_file.write_text(f"bindAddress=127.0.0.1\nlistenPort={self._names_port}\n")
        self._name_server = Program(
            [*self._java, "-Xmx256m", "org.apache.rocketmq.namesrv.NamesrvStartup", "-c", names_file],
            home,
            lambda: is_listening(self._names_port),
            **self._places,
        )
        broker_file = home / "broker.conf"
        # Without namesrvAddr the broker looks for a name server on the internet.
        broker_file.write_text(
            f"bindAddress=127.0.0.1\nbrokerIP1=127.0.0.1\nbrokerIP2=127.0.0.1\nlistenPort={self._port}\n"
            f"haListenPort={replication_port}\nnamesrvAddr={names}\nbrokerName=peer\n"
            f"storePathRootDir={home}/store\n"
        )
        super().__init__(
            [*self._java, "-Xms2g", "-Xmx2g", "org.apache.rocketmq.broker.BrokerStartup", "-c", broker_file],
            home,
            lambda: is_listening(self._port),
            **self._places,
        )

    def start(self) -> None:
        """It then has the topic `load`, of 8 queues."""
        self._name_server.start()
        super().start()
        time.sleep(5)
        create = ["updateTopic", "-t", "load", "-r", "8", "-w", "8", "-b", f"127.0.0.1:{self._port}"]
        run(*self._java, "org.apache.rocketmq.tools.command.MQAdminStartup", *create, **self._places)

    def kill(self) -> None:
        super().kill()
        self._name_server.kill()

    def produce(self, records: int, size: int, batch: int, writers: int) -> float:
        """Gives the records a second."""
        arguments = map(str, (self._names_port, "load", records, size, batch, writers))
        return float(subprocess.check_output([*self._java, HERE / "RocketLoad.java", *arguments]).split()[-1])


@contextmanager
def far_bucket(home: Path) -> Iterator[dict[str, str]]:
    """MinIO behind a proxy that adds 30 ms and allows 80 MB/s a connection. Gives tierlog's settings."""
    minio = Minio(home, conda_program("minio-server", "minio"))
    port = free_port()
    proxy = Program(
        [go_program("far-s3"), f"-listen={port}", f"-to={minio.port}"], home, lambda: is_listening(port)
    )
    with minio, proxy:
        yield minio.settings_through(port, "bench")
