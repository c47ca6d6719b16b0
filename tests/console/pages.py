"""What the tests do to a page of the console, and check in each view."""

import functools
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from playwright.sync_api import Locator, Page

from harness.process import until
from harness.tierlog import Tierlog

PASSWORD = "pässwörd ☃"
PHONE_WIDTH = 400
# The time of the first made-up record, in milliseconds.
MARCH_4 = int(datetime(2026, 3, 4, tzinfo=UTC).timestamp()) * 1000

Found = TypeVar("Found")


def eventually(condition: Callable[[], Found], what: str) -> Found:
    """Waits until the condition gives something true. A failed request or command means not yet."""
    return until(condition, what, despite=(OSError, AssertionError), pause_seconds=0.2)


def sees(within: Page | Locator, text: str | re.Pattern[str]) -> None:
    """Waits until the text is in the page, or in that part of it."""
    within.get_by_text(text).first.wait_for()


def load(page: Page, broker: Tierlog, address: str) -> None:
    """Opens an address as a new visit would."""
    page.goto(f"{broker.url}/#/{address}")
    page.reload()


def enter(page: Page, text: str, key: str) -> None:
    page.keyboard.insert_text(text)
    page.keyboard.press(key)


def log_in(page: Page, user: str, password: str = PASSWORD) -> None:
    page.locator("input[autocomplete=username]:focus").wait_for()
    enter(page, user, "Tab")
    enter(page, password, "Enter")


def follow(within: Page | Locator, name: str) -> None:
    within.get_by_role("link", name=name, exact=True).click()


def cells(page: Page, column: int) -> Locator:
    """A column of the rows of records, from 1."""
    return page.locator(f"summary > span:nth-child({column})")


def live(page: Page) -> Locator:
    return page.get_by_text("Live", exact=True)


@contextmanager
def replacing_the_view(page: Page) -> Iterator[None]:
    form = page.locator("form").element_handle()
    yield
    form.wait_for_element_state("hidden")


@contextmanager
def narrowed(page: Page, width: int) -> Iterator[None]:
    size = page.viewport_size
    assert size
    page.set_viewport_size({"width": width, "height": 800})
    yield
    page.set_viewport_size(size)


@functools.cache
def _axe() -> str:
    return (Path(__file__).parent / "node_modules/axe-core/axe.min.js").read_text()


def _save(page: Page, name: str) -> None:
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(directory, f"{name}.png"), full_page=True)


def inspect(page: Page, name: str) -> None:
    """Checks the view's accessibility in both themes, and that it fits a phone."""
    if not page.evaluate("'axe' in window"):
        page.evaluate(f"() => {{{_axe()}\n}}")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        _save(page, f"{name}-{scheme}")
        violations = page.evaluate("axe.run({preload: false}).then((results) => results.violations)")
        found = [
            f"{it['id']}: {it['nodes'][0]['html']} {it['nodes'][0]['failureSummary']}" for it in violations
        ]
        assert found == [], f"{name}, {scheme}"
    with narrowed(page, PHONE_WIDTH):
        _save(page, f"{name}-narrow")
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE_WIDTH, f"{name} is too wide"
