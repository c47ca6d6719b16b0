"""Builds and installs the programs that the benchmarks run."""

import argparse
import os
import resource
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from harness.process import ROOT

HERE = ROOT / "benchmarks"
TOOLS = Path(os.environ.get("TIERLOG_BENCH_TOOLS", ROOT / "target/benchmarks"))


def add_binary_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--binary",
        type=Path,
        action="append",
        help="a tierlog to measure; repeat it to compare builds (default: TIERLOG_BIN or a release build)",
    )


def binaries(named: list[Path] | None) -> list[str]:
    if named:
        return [str(path.resolve(strict=True)) for path in named]
    if binary := os.environ.get("TIERLOG_BIN"):
        return [binary]
    subprocess.run(["cargo", "build", "--release", "-p", "tierlog"], cwd=ROOT, check=True)
    return [str(ROOT / "target/release/tierlog")]


def in_turn(builds: list[str]) -> Iterator[str]:
    """If there are several, prints each one's path as a heading for its figures."""
    for binary in builds:
        if len(builds) > 1:
            print(f"{binary}:", flush=True)
        yield binary


def raise_open_files_limit() -> None:
    """For this process and those that it starts."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


@cache
def go_program(name: str) -> Path:
    subprocess.run(
        ["go", "-C", HERE, "build", "-buildvcs=false", "-o", TOOLS / name, f"./{name}"], check=True
    )
    return TOOLS / name


def conda_program(package: str, name: str) -> str:
    if not (TOOLS / name).exists():
        subprocess.run(
            ["micromamba", "create", "-q", "-y", "-p", TOOLS / name, "-c", "conda-forge", package], check=True
        )
    return str(TOOLS / name / "bin" / name)


def class_path(name: str, artifacts: list[str]) -> str:
    home = TOOLS / name
    if not (home / "complete").exists():
        home.mkdir(parents=True, exist_ok=True)
        entry = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>"
        needs = "".join(f"<dependency>{entry.format(*one.split(':'))}</dependency>" for one in artifacts)
        project = f"<modelVersion>4.0.0</modelVersion>{entry.format('peer', 'peer', 1)}"
        (home / "pom.xml").write_text(f"<project>{project}<dependencies>{needs}</dependencies></project>")
        subprocess.run(
            ["mvn", "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=lib"],
            cwd=home,
            check=True,
            stdout=sys.stderr,
        )
        (home / "complete").touch()
    return f"{home}/lib/*"
