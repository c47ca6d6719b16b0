"""The brokers that the suite starts itself, on loopback, with their files in one directory."""

import os
import shutil
import signal
import ssl
import subprocess
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from . import wire
from .broker import Broker
from .process import Process, free_port, java, require
from .tools import tool

TIERLOG = os.environ["TIERLOG_BIN"]


class Server(Broker):
    process: Process

    def __init__(self, directory: Path) -> None:
        super().__init__(f"127.0.0.1:{free_port()}", directory)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        raise NotImplementedError

    def is_running(self) -> bool:
        return hasattr(self, "process") and self.process.is_running()

    def stop(self) -> None:
        self.process.signal(signal.SIGTERM)
        self.process.finish()

    def kill(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def crash_and_restart(self, topic: str) -> None:
        """Kills the broker that leads partition 0, and starts it on the same disk."""
        self.kill()
        self.start()

    def reset(self, groups: Iterable[str], topic: str, point: str) -> None:
        """Moves groups to "earliest", "latest" or an offset, with the broker's own tool."""
        named = " ".join(f"--group {group}" for group in groups)
        target = f"--to-offset {point}" if point.isdigit() else f"--to-{point}"
        tool(self, f"consumer-groups {named} --topic {topic} --reset-offsets {target} --execute")

    def keep(self, topic: str) -> None:
        """Marks what partition 0 has now as what outlives `lose_tail`."""
        raise NotImplementedError

    def lose_tail(self, topic: str) -> None:
        """Loses the records of partition 0 that came after `keep`, and serves it again."""
        raise NotImplementedError


class TierlogCommands(Server):
    """What the `tierlog` command does for a broker or a cluster."""

    def server_url(self) -> str:
        raise NotImplementedError

    def command(self, *arguments: str, stdin: str = "") -> list[str]:
        with Process("command", [TIERLOG, *arguments], self.directory) as process:
            process.send(stdin.splitlines())
            return process.finish()

    def ask(self, *arguments: str) -> list[str]:
        """Runs a command against a running broker."""
        return self.command(*arguments, "--server", self.server_url())

    def offload(self, *options: str) -> None:
        self.ask("offload", *options)

    def reset(self, groups: Iterable[str], topic: str, point: str) -> None:
        for group in groups:
            self.ask("group", "reset", group, "--topic", topic, "--to", point)

    def keep(self, topic: str) -> None:
        self.offload()


class Tierlog(TierlogCommands):
    """A tierlog whose bucket is a directory."""

    def __init__(self, directory: Path, settings: dict[str, str] | None = None) -> None:
        super().__init__(directory)
        http = f"127.0.0.1:{free_port()}"
        self.url = f"http://{http}"
        self.binary = TIERLOG
        self.flags: list[str] = []
        self.tls: ssl.SSLContext | None = None
        self.settings = {
            "kafka.listen": self.address,
            "http.listen": http,
            "bucket.url": str(directory / "bucket"),
            "storage.data_dir": str(directory / "disk"),
            "storage.segment_size": "8MiB",
        } | (settings or {})

    def start(self) -> None:
        settings = [f"--set={name}={value}" for name, value in self.settings.items()]
        self.process = Process("tierlog", [self.binary, "serve", *self.flags, *settings], self.directory)
        self.process.until(self._ready, "it is ready")

    def _ready(self) -> bool:
        direct = urllib.request.ProxyHandler({})
        opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=self.tls))
        try:
            opener.open(f"{self.url}/readyz", timeout=10).close()
        except OSError:
            return False
        return True

    def server_url(self) -> str:
        return self.url

    def lose_tail(self, topic: str) -> None:
        self.kill()
        self.start_on_empty_disk()

    def start_on_empty_disk(self) -> None:
        shutil.rmtree(self.settings["storage.data_dir"])
        self.start()


class SecureTierlog(Tierlog):
    """A tierlog that takes only TLS and a login. The checks log in as an administrator."""

    def __init__(self, directory: Path) -> None:
        self.users = str(directory / "users")
        self.ca, ca_key, cert, key = (str(directory / f"{n}.pem") for n in ("ca", "ca-key", "cert", "key"))
        super().__init__(directory, {"tls.cert": cert, "tls.key": key, "auth.users_file": self.users})
        _certificate(self.ca, ca_key, "-subj", "/CN=Test CA", "-addext", "keyUsage=keyCertSign")
        _certificate(
            *(cert, key, "-subj", "/CN=localhost", "-CA", self.ca, "-CAkey", ca_key),
            *("-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"),
        )
        self.url = self.url.replace("http:", "https:")
        self.tls = ssl.create_default_context(cafile=self.ca)
        self.login = self.add_user("root", "admin")

    def add_user(self, name: str, role: str, *options: str) -> dict[str, str]:
        """Adds a user, and returns the settings with which a client logs in as that user."""
        password = f"the-password-of-{name}"
        add = ["user", "add", name, "--file", self.users, "--role", role, "--password-stdin"]
        self.command(*add, *options, stdin=password)
        return {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": self.ca,
            "sasl.mechanism": "SCRAM-SHA-256",
            "sasl.username": name,
            "sasl.password": password,
        }


def _certificate(cert: str, key: str, *options: str) -> None:
    require("openssl")
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run([*request, "-out", cert, "-keyout", key, *options], check=True, capture_output=True)


class ApacheKafka(Server):
    """One KRaft node, alone unless it is given the controller address of each node in a cluster."""

    def __init__(self, directory: Path, node_id: int = 1, controllers: dict[int, str] | None = None) -> None:
        super().__init__(directory)
        controllers = controllers or {node_id: f"127.0.0.1:{free_port()}"}
        self.log_dir = directory / f"kafka-{node_id}"
        self.kept_bytes = 0
        self.settings = {
            "process.roles": "broker,controller",
            "node.id": node_id,
            "log.dirs": self.log_dir,
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controllers[node_id]}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{n}@{address}" for n, address in controllers.items()),
            "default.replication.factor": len(controllers),
            "offsets.topic.replication.factor": len(controllers),
            "offsets.topic.num.partitions": 1,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
        }

    def start(self) -> None:
        self.launch()
        self.process.until(self.is_ready, "it is ready")

    def launch(self) -> None:
        file = self.log_dir.with_suffix(".properties")
        file.write_text("".join(f"{name}={value}\n" for name, value in self.settings.items()))
        if not self.log_dir.exists():
            arguments = ["format", "--cluster-id", "c3VpdGUtb2YtY2xpZW50cw", "--config", str(file)]
            command = [*java("kafka", "kafka.tools.StorageTool"), *arguments]
            with Process("format", command, self.directory) as formatter:
                formatter.finish()
        self.process = Process("kafka", [*java("kafka", "kafka.Kafka"), file], self.directory)

    def is_ready(self) -> bool:
        try:
            with wire.connect(self.address) as connection:
                return b"127.0.0.1" in wire.call(connection, wire.METADATA, 1, bytes(4))
        except OSError:
            return False

    def stop(self) -> None:
        # A JVM that is told to stop does not exit with 0.
        self.process.signal(signal.SIGTERM)
        self.process.wait()

    def keep(self, topic: str) -> None:
        self.kept_bytes = self._segment(topic).stat().st_size

    def lose_tail(self, topic: str) -> None:
        self.kill()
        os.truncate(self._segment(topic), self.kept_bytes)
        self.start()

    def _segment(self, topic: str) -> Path:
        (segment,) = (self.log_dir / f"{topic}-0").glob("*.log")
        return segment
