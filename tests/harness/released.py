"""The lines of the lists in tests/released/ that any binary has, and the check that none has gone."""

import re
from collections.abc import Iterator

from harness.process import ROOT, run

RELEASED = ROOT / "tests/released"
SUBCOMMAND = re.compile(r"^  ([a-z][a-z-]*)  ", re.MULTILINE)
FLAG = re.compile(r"^ +(?:(-\w), )?(--[a-z0-9-]+)( <)?", re.MULTILINE)


def commands(binary: str, name: str, *path: str) -> Iterator[str]:
    command = " ".join([name, *path])
    text = run(binary, *path, "-h")
    yield f"command {command}"
    for short, long, takes_value in FLAG.findall(text):
        for flag in filter(None, [short, long]):
            yield f"flag {command} {flag}{' VALUE' if takes_value else ''}"
    for variable in re.findall(r"\[env: (\w+)", text):
        yield f"variable {command} {variable}"
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for subcommand in SUBCOMMAND.findall(listing):
        if subcommand != "help":
            yield from commands(binary, name, *path, subcommand)


def metrics(exposition: str) -> Iterator[str]:
    for name, kind in re.findall(r"^# TYPE (\S+) (\w+)", exposition, re.MULTILINE):
        yield f"metric {name} {kind}"
    for name, labels in re.findall(r"^(\w+)(?:\{(.*)\})? ", exposition, re.MULTILINE):
        names = sorted(re.findall(r'(\w+)="', labels))
        yield f"series {name}{{{','.join(names)}}}"


def assert_none_has_gone(kind: str, present: set[str]) -> None:
    """Checks each release's list, KIND-VERSION.txt."""
    releases = list(RELEASED.glob(f"{kind}-*.txt"))
    assert releases, f"there is no list {kind}-*.txt"
    for release in releases:
        gone = sorted(set(release.read_text().splitlines()) - present)
        assert not gone, f"{release.name}: {gone}"
