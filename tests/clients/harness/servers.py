"""The brokers that the suite starts itself, on loopback, with their files in one directory."""

import os
import shutil
import signal
import ssl
import subprocess
import urllib.request
from pathlib import Path
from typing import Self

from . import wire
from .broker import Broker
from .process import Process, free_port, java, require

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
        if hasattr(self, "process"):
            self.process.kill()

    def start(self) -> None:
        raise NotImplementedError


class Tierlog(Server):
    """A tierlog whose bucket is a directory."""

    def __init__(self, directory: Path, settings: dict[str, str] | None = None) -> None:
        super().__init__(directory)
        http = f"127.0.0.1:{free_port()}"
        self.url = f"http://{http}"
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
        self.process = Process("tierlog", [TIERLOG, "serve", *settings], self.directory)
        self.process.until(self._ready, "it is ready")

    def _ready(self) -> bool:
        direct = urllib.request.ProxyHandler({})
        opener = urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=self.tls))
        try:
            opener.open(f"{self.url}/readyz", timeout=10).close()
        except OSError:
            return False
        return True

    def command(self, *arguments: str, stdin: str = "") -> list[str]:
        with Process("command", [TIERLOG, *arguments], self.directory) as process:
            process.send(stdin.splitlines())
            return process.finish()

    def offload(self, *options: str) -> None:
        self.command("offload", *options, "--server", self.url)

    def stop(self) -> None:
        self.process.signal(signal.SIGTERM)
        self.process.finish()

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
    """One KRaft node."""

    def start(self) -> None:
        controller = f"127.0.0.1:{free_port()}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": self.directory / "kafka",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://{controller}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@{controller}",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
        }
        file = self.directory / "kafka.properties"
        file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        arguments = ["format", "--cluster-id", "c3VpdGUtb2YtY2xpZW50cw", "--config", str(file)]
        with Process(
            "format", [*java("kafka", "kafka.tools.StorageTool"), *arguments], self.directory
        ) as tool:
            tool.finish()
        self.process = Process("kafka", [*java("kafka", "kafka.Kafka"), file], self.directory)
        self.process.until(self._ready, "it is ready")

    def _ready(self) -> bool:
        try:
            with wire.connect(self.address) as connection:
                return b"127.0.0.1" in wire.call(connection, wire.METADATA, 1, bytes(4))
        except OSError:
            return False
