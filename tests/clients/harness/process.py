"""Child processes, ports and waiting. Every wait is for a condition and has a deadline."""

import contextlib
import itertools
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Self

import pytest

ROOT = Path(__file__).resolve().parents[3]
CACHE = ROOT / "target/clients"
DEADLINE_SECONDS = 120

_log_numbers = itertools.count()


def until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def require(program: str) -> None:
    """Skips the test if the program is missing, or fails it if skipping is forbidden."""
    if shutil.which(program):
        return
    if {"clients", program} & set(os.environ.get("TIERLOG_TEST_REQUIRE", "").split(",")):
        pytest.fail(f"{program} is not installed")
    pytest.skip(f"{program} is not installed")


def _ports() -> Iterable[int]:
    # A restarted broker needs its port back, so it can't be an ephemeral one, which a
    # reconnecting client might take meanwhile. Each pytest worker has a hundred of its own.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first = int(os.environ.get("TIERLOG_TEST_FIRST_PORT", "24000")) + 100 * worker
    for port in itertools.cycle(random.sample(range(first, first + 100), 100)):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            probe.close()
            yield port


free_port = iter(_ports()).__next__


class Process:
    """A child whose output is collected in `lines`, and whose errors go to a file in `logs`."""

    def __init__(self, name: str, command: Sequence[str | Path], logs: Path) -> None:
        self.name = name
        self.lines: list[str] = []
        self.log = logs / f"{next(_log_numbers):03}-{name}.log"
        with self.log.open("w") as errors:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env={k: v for k, v in os.environ.items() if not k.startswith("TIERLOG_")},
                process_group=0,
            )
        assert self._child.stdin
        assert self._child.stdout
        self.pid = self._child.pid
        self._input = self._child.stdin
        self._collector = threading.Thread(target=self._collect, args=[self._child.stdout], daemon=True)
        self._collector.start()

    def _collect(self, output: Iterable[str]) -> None:
        for line in output:
            self.lines.append(line.rstrip("\n"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def send(self, lines: Iterable[str]) -> None:
        # If it has died, the next wait says so, with the reason.
        with contextlib.suppress(BrokenPipeError):
            self._input.writelines(f"{line}\n" for line in lines)
            self._input.flush()

    def until(self, condition: Callable[[], object], what: str) -> None:
        """Waits for the condition, but not once the process has ended."""

        def met() -> object:
            assert self._child.poll() is None, f"{self.name} ended before {what}: {self.errors()[-2000:]}"
            return condition()

        until(met, f"{what} ({self.name})")

    def is_running(self) -> bool:
        return self._child.poll() is None

    def errors(self) -> str:
        return self.log.read_text(errors="replace")

    def signal(self, number: signal.Signals) -> None:
        if self._child.poll() is None:
            os.killpg(self.pid, number)

    def wait(self) -> int:
        status = self._child.wait(DEADLINE_SECONDS)
        self._collector.join()
        return status

    def end_input(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._input.close()

    def finish(self) -> list[str]:
        """Ends its input, expects it to succeed, and returns its output."""
        self.end_input()
        assert self.wait() == 0, f"{self.name} failed: {self.errors()[-2000:]}"
        return self.lines

    def failure(self) -> str:
        """Expects it to fail by itself, and returns its errors."""
        assert self.wait() != 0, f"{self.name} succeeded"
        return self.errors()

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.end_input()
        self.wait()


def java(profile: str, main_class: str, log_level: str = "warn") -> list[str]:
    """The command for a class, with the jars of a profile in drivers/java/pom.xml."""
    require("mvn")
    jars = (CACHE / f"{profile}.classpath").read_text()
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
    logging = f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}"
    return ["java", *quick_start, logging, "-cp", f"{CACHE / 'classes'}:{jars}", main_class]
