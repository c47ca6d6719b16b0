"""What a program takes of the machine."""

import contextlib
import mmap
import os
import re
import resource
import time
from pathlib import Path
from typing import NamedTuple

from harness.process import Process


class Usage(NamedTuple):
    cpu_seconds: float
    seconds: float
    peak_mib: float


def prepare_round(memory_bytes: int) -> None:
    """Writes out dirty pages, then faults in this much memory and frees it, for the round to find resident.

    A virtual machine may return free pages to its host. Faulting one back in costs a few times as much as
    filling it, and that cost would fall on whichever broker happened to get such pages.
    """
    os.sync()
    mmap.mmap(-1, memory_bytes, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def peak_mib(pid: int) -> float:
    """0 for a process that has ended."""
    with contextlib.suppress(OSError):
        for kib in re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(kib) / 1024
    return 0


def cpu_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def of_command(command: list[str], logs: Path) -> Usage:
    """Runs it to its end, which must be a success."""
    os.sync()
    cpu = cpu_of_ended_children()
    began = time.monotonic()
    peak = 0.0
    with Process(Path(command[0]).name, command, logs) as process:
        # The peak that `getrusage` gives would be at least that of this process, which forked it.
        while process.is_running():
            peak = max(peak, peak_mib(process.pid))
            time.sleep(0.01)
        process.finish()
    return Usage(cpu_of_ended_children() - cpu, time.monotonic() - began, peak)
