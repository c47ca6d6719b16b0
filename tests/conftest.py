import pytest

pytest.register_assert_rewrite("harness")

from harness.broker import Broker  # noqa: E402

LOGS_SHOWN = 8
LOG_TAIL = 4000


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Shows the end of the last processes' logs beside a failure."""
    report = yield
    if report.failed:
        fixtures = getattr(item, "funcargs", None) or {}
        directories = {value.directory for value in fixtures.values() if isinstance(value, Broker)}
        if "tmp_path" in fixtures:
            directories.add(fixtures["tmp_path"])
        logs = [log for directory in directories for log in directory.glob("*.log") if log.stat().st_size]
        for log in sorted(logs)[-LOGS_SHOWN:]:
            report.sections.append((str(log), log.read_text(errors="replace")[-LOG_TAIL:]))
    return report
