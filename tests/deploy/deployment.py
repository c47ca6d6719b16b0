"""What the tests of deploy/ share. They have a network to themselves, so every usual port is free."""

import json
import urllib.parse
from collections.abc import Callable

from harness.delivery import assert_exactly_once
from harness.process import ROOT, run, until
from harness.web import fetch

DEPLOY = ROOT / "deploy"
PROMETHEUS = "127.0.0.1:9090"
RECORDS = [f"key-{n}:value {n}" for n in range(1000)]


def eventually(assertion: Callable[[], None]) -> None:
    """Tries it until it passes. At the deadline, its last failure is the test's."""

    def passes() -> bool:
        assertion()
        return True

    until(passes, "the assertion passes", despite=(AssertionError,))


def values_of(query: str) -> list[str]:
    """Asks Prometheus."""
    answer = json.loads(fetch(f"http://{PROMETHEUS}/api/v1/query?query={urllib.parse.quote(query)}"))
    return [series["value"][1] for series in answer["data"]["result"]]


def write_records(*kcat_options: str) -> None:
    run("kcat", *kcat_options, "-P", "-t", "orders", "-K:", stdin="".join(f"{line}\n" for line in RECORDS))


def read_records(*kcat_options: str) -> list[str]:
    return run("kcat", *kcat_options, "-C", "-t", "orders", "-K:", "-e", "-q").splitlines()


def assert_has_the_records(*kcat_options: str, in_order: bool = True) -> None:
    assert_exactly_once(read_records(*kcat_options), RECORDS, in_order=in_order)
