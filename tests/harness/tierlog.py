"""One tierlog broker, with its commands and its HTTP API."""

import base64
import json
import os
import shutil
import ssl
import subprocess
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from .process import DEADLINE_SECONDS, ROOT, Process, attempt, free_port, require, run
from .server import Server
from .web import answers, fetch

TIERLOG = os.environ.get("TIERLOG_BIN", str(ROOT / "target/debug/tierlog"))
TIERLOG_EXPORT = os.environ.get("TIERLOG_EXPORT_BIN", str(ROOT / "export/target/debug/tierlog-export"))


class TierlogCommands(Server):
    """What the `tierlog` command and the HTTP API do for a broker or a cluster."""

    # The binary for commands, which a test of upgrades keeps while it changes the broker's.
    cli = TIERLOG
    tls: ssl.SSLContext | None = None
    # If there is a user, commands and requests log in.
    user = ""
    password = ""

    def server_url(self) -> str:
        raise NotImplementedError

    def _login_variables(self) -> dict[str, str]:
        return {"TIERLOG_USER": self.user, "TIERLOG_PASSWORD": self.password} if self.user else {}

    def _launch_command(self, *arguments: str) -> Process:
        return Process("command", [self.cli, *arguments], self.directory, self._login_variables())

    def command(self, *arguments: str, stdin: str = "") -> str:
        """The output of a command, which must succeed."""
        with self._launch_command(*arguments) as process:
            process.send(stdin.splitlines())
            return "".join(f"{line}\n" for line in process.finish())

    def ask(self, *arguments: str, stdin: str = "") -> str:
        """Runs a command against a running broker."""
        return self.command(*arguments, "--server", self.server_url(), stdin=stdin)

    def attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Runs a command against a running broker, and gives its status, output and errors."""
        return attempt(self.cli, *arguments, "--server", self.server_url(), **self._login_variables())

    def refusal(self, *arguments: str) -> str:
        """The errors of a command against a running broker, which must fail."""
        with self._launch_command(*arguments, "--server", self.server_url()) as process:
            process.end_input()
            return process.failure()

    def fetch(self, path: str, body: bytes | None = None, timeout: float | None = DEADLINE_SECONDS) -> str:
        """Sends a GET, or with a body a POST."""
        request = urllib.request.Request(f"{self.server_url()}/{path}", body)
        if body is not None:
            request.add_header("Content-Type", "application/json")
        if self.user:
            login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
            request.add_header("Authorization", f"Basic {login}")
        return fetch(request, self.tls, timeout)

    def get(self, route: str) -> Any:
        return json.loads(self.fetch(f"v1/{route}"))

    def post(self, route: str, body: object) -> None:
        self.fetch(f"v1/{route}", json.dumps(body, separators=(",", ":")).encode())

    def post_records(self, topic: str, records: object) -> None:
        self.post(f"topics/{topic}/records", records)

    def metrics(self) -> str:
        return self.fetch("metrics")

    def offload(self, *options: str) -> None:
        self.ask("offload", *options)

    def reset(self, groups: Iterable[str], topic: str, point: str) -> None:
        for group in groups:
            self.ask("group", "reset", group, "--topic", topic, "--to", point)

    def compact(self, topic: str) -> None:
        self.ask("compact", topic)

    def keep(self, topic: str) -> None:
        self.offload()


class Tierlog(TierlogCommands):
    """Its bucket is a directory and its segments are small, unless it is told otherwise.

    With `segment_size=None` the size is left to tierlog. A change to `binary`, `flags`, `settings` or
    `variables` takes effect at the next start.
    """

    def __init__(
        self,
        directory: Path,
        settings: dict[str, str] | None = None,
        *,
        binary: str = TIERLOG,
        segment_size: str | None = "8MiB",
    ) -> None:
        super().__init__(directory)
        http = f"127.0.0.1:{free_port()}"
        self.url = f"http://{http}"
        self.binary = binary
        self.cli = binary
        self.flags: list[str] = []
        self.variables: dict[str, str] = {}
        self.settings = {
            "kafka.listen": self.address,
            "http.listen": http,
            "bucket.url": str(directory / "bucket"),
            "storage.data_dir": str(directory / "disk"),
        }
        if segment_size:
            self.settings["storage.segment_size"] = segment_size
        self.settings |= settings or {}

    def launch(self) -> None:
        settings = [f"--set={name}={value}" for name, value in self.settings.items()]
        command = [self.binary, "serve", *self.flags, *settings]
        self.process = Process("tierlog", command, self.directory, self.variables)

    def is_ready(self) -> bool:
        return answers(f"{self.url}/readyz", self.tls)

    def server_url(self) -> str:
        return self.url

    def lose_disk(self, topic: str) -> None:
        self.kill()
        self.start_on_empty_disk()

    def lose_tail(self, topic: str) -> None:
        self.lose_disk(topic)

    def start_on_empty_disk(self) -> None:
        shutil.rmtree(self.settings["storage.data_dir"])
        self.start()


class SecureTierlog(Tierlog):
    """A tierlog that takes only TLS and a login. The checks log in as an administrator."""

    def __init__(self, directory: Path, *, binary: str = TIERLOG) -> None:
        self.users = str(directory / "users")
        self.ca, ca_key, cert, key = (str(directory / f"{n}.pem") for n in ("ca", "ca-key", "cert", "key"))
        settings = {"tls.cert": cert, "tls.key": key, "auth.users_file": self.users}
        super().__init__(directory, settings, binary=binary)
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
    run(*request, "-out", cert, "-keyout", key, *options)
