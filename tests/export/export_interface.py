"""Lists the flags, variables and metrics of tierlog-export, a line each. Its settings are the broker's.

    tests/run interface export

A release's list goes into tests/released/, and test_released.py finds any line that has gone or changed.
"""

import tempfile
from pathlib import Path

from harness.process import Process, free_port, until
from harness.released import commands, metrics
from harness.tierlog import TIERLOG_EXPORT, Tierlog
from harness.web import fetch


def interface(broker: Tierlog, directory: Path) -> set[str]:
    address = f"127.0.0.1:{free_port()}"
    source = [broker.create_topic(), f"--bucket={broker.settings['bucket.url']}"]
    command = [TIERLOG_EXPORT, *source, f"--to={directory / 'table'}", "--follow", f"--metrics={address}"]
    with Process("export", command, directory):
        exposition = until(lambda: fetch(f"http://{address}/metrics"), "it serves", despite=(OSError,))
    return {*commands(TIERLOG_EXPORT, "tierlog-export"), *metrics(exposition)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Tierlog(Path(scratch)) as started:
        print(*sorted(interface(started, Path(scratch))), sep="\n")
