"""A process that serves until it is stopped, and the two that brokers depend on: etcd and MinIO."""

import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from .process import Process, free_port, require
from .web import answers


class Service:
    """`with` starts it, waits until it is ready, and kills it at the end."""

    process: Process

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def launch(self) -> None:
        """Starts the process, and does not wait for it."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        self.launch()
        self.process.until(self.is_ready, "it is ready")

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

    def freeze(self) -> None:
        self.process.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.signal(signal.SIGCONT)


class Program(Service):
    """A service that is one command, with its log in `directory`."""

    def __init__(
        self, command: Sequence[str | Path], directory: Path, ready: Callable[[], bool], **variables: str
    ) -> None:
        self._command = command
        self._directory = directory
        self._ready = ready
        self._variables = variables

    def launch(self) -> None:
        self.process = Process(Path(self._command[0]).name, self._command, self._directory, self._variables)

    def is_ready(self) -> bool:
        return self._ready()


class Etcd(Program):
    """An etcd of one member."""

    def __init__(self, directory: Path, program: str = "etcd") -> None:
        require(program)
        self.url = f"http://127.0.0.1:{free_port()}"
        peers = f"http://127.0.0.1:{free_port()}"
        command = [
            program,
            f"--data-dir={directory / 'etcd'}",
            f"--listen-client-urls={self.url}",
            f"--advertise-client-urls={self.url}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--log-level=warn",
        ]
        super().__init__(command, directory, lambda: answers(f"{self.url}/health"))


class Minio(Program):
    """An S3 server with no buckets. `KEY` is both the name and the secret of its root user."""

    KEY = "tierlog-test"

    def __init__(self, directory: Path, program: str = "minio") -> None:
        require(program)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        super().__init__(
            [program, "server", "--quiet", f"--address=127.0.0.1:{self.port}", directory / "minio"],
            directory,
            lambda: answers(f"{self.url}/minio/health/cluster"),
            # Unless it is told not to, MinIO looks for a newer release on the internet.
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            MINIO_ROOT_USER=self.KEY,
            MINIO_ROOT_PASSWORD=self.KEY,
        )

    def settings_through(self, port: int, bucket: str) -> dict[str, str]:
        """The settings of a tierlog that reaches it through a proxy on that port, and creates the bucket."""
        return {
            "bucket.url": f"s3://{bucket}",
            "bucket.endpoint": f"http://127.0.0.1:{port}",
            "bucket.create": "true",
            "bucket.access_key_id": self.KEY,
            "bucket.secret_access_key": self.KEY,
        }
