"""Child processes, ports and waiting. Every wait is for a condition and has a deadline."""

import contextlib
import itertools
import os
import random
import re
import select
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import pytest

ROOT = Path(__file__).resolve().parents[2]
CACHE = ROOT / "target/clients"
DEADLINE_SECONDS = 120

Found = TypeVar("Found")

_log_numbers = itertools.count()


def until(
    condition: Callable[[], Found],
    what: str,
    *,
    despite: tuple[type[Exception], ...] = (),
    pause_seconds: float = 0.05,
) -> Found:
    """Waits until the condition gives something true, and gives that. An error in `despite` means not yet."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while True:
        try:
            if found := condition():
                return found
        except despite:
            if time.monotonic() >= deadline:
                raise
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(pause_seconds)


def require(program: str) -> None:
    """Skips the test if the program is missing, or fails it if skipping is forbidden."""
    if shutil.which(program):
        return
    if {"clients", program} & set(os.environ.get("TIERLOG_TEST_REQUIRE", "").split(",")):
        pytest.fail(f"{program} is not installed")
    pytest.skip(f"{program} is not installed")


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _ports() -> Iterable[int]:
    # A restarted broker needs its port back, so it can't be an ephemeral one, which a
    # reconnecting client might take meanwhile. Each pytest worker has a hundred of its own.
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first = int(os.environ.get("TIERLOG_TEST_FIRST_PORT", "24000")) + 100 * worker
    return filter(is_free, itertools.cycle(random.sample(range(first, first + 100), 100)))


free_port = iter(_ports()).__next__


def _environment(variables: Mapping[str, str]) -> dict[str, str]:
    """Whoever runs the tests may have variables set that would configure a tierlog. Those are left out."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TIERLOG_")}
    return {**inherited, **variables}


def attempt(*command: str | Path, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
    """Runs a command to its end."""
    environment = _environment(variables)
    return subprocess.run(
        command, input=stdin, env=environment, capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )


def run(*command: str | Path, stdin: str = "", **variables: str) -> str:
    """The output of a command, which must succeed."""
    done = attempt(*command, stdin=stdin, **variables)
    assert done.returncode == 0, f"{command}: {done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout


def at_a_terminal(*command: str | Path, typed: str) -> tuple[int, str]:
    """Runs a command on a pseudo-terminal. Gives its exit status, and all that the terminal showed."""
    outside, inside = os.openpty()
    with open(outside, "r+b", buffering=0) as terminal:
        child = subprocess.Popen(command, stdin=inside, stdout=inside, stderr=inside, env=_environment({}))
        os.close(inside)
        terminal.write(typed.encode())
        shown = b""
        # Reading ends with an error once the child has closed its side.
        with contextlib.suppress(OSError):
            while select.select([terminal], [], [], DEADLINE_SECONDS)[0] and (more := terminal.read(4096)):
                shown += more
    return child.wait(DEADLINE_SECONDS), shown.decode()


class Process:
    """A child whose output is collected in `lines`, and whose errors go to a file in `logs`."""

    def __init__(
        self, name: str, command: Sequence[str | Path], logs: Path, variables: Mapping[str, str] | None = None
    ) -> None:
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
                env=_environment(variables or {}),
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

    def cpu_seconds(self) -> float:
        # The clock of a whole process, as clock_getcpuclockid gives it.
        return time.clock_gettime(~self.pid << 3 | 2)

    def heap_mib(self) -> float:
        return self._memory_mib("RssAnon")

    def resident_mib(self) -> float:
        return self._memory_mib("VmRSS")

    def _memory_mib(self, field: str) -> float:
        (kib,) = re.findall(rf"{field}:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return int(kib) / 1024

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


def fetch_jars(profile: str) -> None:
    """For a profile that only slow tests use. A download takes as long as it takes."""
    require("mvn")
    subprocess.run([ROOT / "tests/run", "fetch", profile], check=True)


def java(profile: str, main_class: str, log_level: str = "warn") -> list[str]:
    """The command for a class, with the jars of a profile in tests/clients/drivers/java/pom.xml."""
    require("mvn")
    jars = (CACHE / f"{profile}.classpath").read_text()
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx512m"]
    logging = f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}"
    return ["java", *quick_start, logging, "-cp", f"{CACHE / 'classes'}:{jars}", main_class]
