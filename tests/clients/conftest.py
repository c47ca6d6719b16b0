import contextlib

import pytest

pytest.register_assert_rewrite("harness")

from harness.broker import Broker  # noqa: E402
from harness.servers import Tierlog  # noqa: E402

LOG_TAIL = 4000


def pytest_addoption(parser):
    parser.addoption("--broker", metavar="HOST:PORT", help="test this broker instead of starting tierlog")
    parser.addoption("--slow", action="store_true", help="also run the tests that start Apache Kafka")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("needs --slow")
    if item.get_closest_marker("own_tierlog") and item.config.getoption("broker"):
        pytest.skip("needs a tierlog that the suite starts, not --broker")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of each process's log beside a failure."""
    report = yield
    if report.failed:
        directories = {b.directory for b in getattr(item, "funcargs", {}).values() if isinstance(b, Broker)}
        for log in sorted(log for directory in directories for log in directory.glob("*.log"))[-8:]:
            if tail := log.read_text(errors="replace")[-LOG_TAIL:]:
                report.sections.append((str(log), tail))
    return report


@pytest.fixture(scope="session")
def open_broker(pytestconfig, tmp_path_factory):
    def opened():
        directory = tmp_path_factory.mktemp("broker")
        address = pytestconfig.getoption("broker")
        return contextlib.nullcontext(Broker(address, directory)) if address else Tierlog(directory)

    return opened


@pytest.fixture
def broker(open_broker):
    """The broker given by --broker, or else a new tierlog."""
    with open_broker() as opened:
        yield opened
