"""`--follow`, and what the exporter shows of its work."""

import re
import signal

import pytest

from exporter import COMMIT, REFERENCE, Exporter, Topic
from gate import Fate
from harness.link import Link
from harness.process import ROOT, at_a_terminal, free_port, until
from harness.tierlog import Tierlog
from harness.web import fetch
from tables import path_of

ROUNDS = 10


class Follower:
    def __init__(self, exporter, *flags):
        self.address = f"127.0.0.1:{free_port()}"
        self.process = exporter.start("--follow", "--interval=100ms", f"--metrics={self.address}", *flags)

    def metrics(self):
        text = until(lambda: fetch(f"http://{self.address}/metrics"), "it serves", despite=(OSError,))
        return {name: float(n) for name, n in re.findall(r"(?m)^tierlog_export_(\S+) (\S+)$", text)}

    def await_metric(self, name, value):
        self.process.until(lambda: self.metrics().get(name) == value, f"{name} is {value}")

    def stop(self):
        self.process.signal(signal.SIGTERM)
        self.process.finish()


@pytest.mark.parametrize(
    "output",
    [
        "rest bucket",
        "parquet directory",
        pytest.param("iceberg directory", marks=pytest.mark.slow),
        REFERENCE,
    ],
    indirect=True,
)
def test_it_keeps_up_and_piles_up_neither_files_nor_snapshots(topic, output):
    exporter = Exporter(topic, output)
    topic.archive()
    follower = Follower(exporter, "--keep-snapshots=3")
    with follower.process:
        for done in range(1, ROUNDS + 1):
            topic.write_events(10, **({"coupon": "spring"} if done > ROUNDS // 2 else {}))
            follower.await_metric("records_total", done * 10)
        follower.await_metric("lag_records", 0)
        assert follower.metrics()["commits_total"] >= ROUNDS
        follower.stop()
    exporter.assert_equals_consume()
    assert len(output.data_files()) <= 5
    if "--format=parquet" not in output.flags:
        table = output.load()
        assert len(table.snapshots()) <= 3
        scans = (table.scan(snapshot_id=snapshot.snapshot_id) for snapshot in table.snapshots())
        kept = {path_of(task.file.file_path) for scan in scans for task in scan.plan_files()}
        assert {path for path in output.listing() if path.endswith(".parquet")} == kept
        lists = {snapshot.manifest_list for snapshot in table.snapshots()}
        manifests = {m.manifest_path for snapshot in table.snapshots() for m in snapshot.manifests(table.io)}
        assert {path for path in output.listing() if path.endswith(".avro")} == {
            *map(path_of, lists | manifests)
        }


@pytest.mark.parametrize("output", ["iceberg bucket", "rest directory"], indirect=True)
def test_it_waits_through_an_outage_and_says_so(topic, output, gate):
    waiting = f'waiting{{service="{"catalog" if "--catalog" in output.flags else "destination"}"}}'
    exporter = Exporter(topic, output)
    topic.write_events(10)
    follower = Follower(exporter)
    with follower.process:
        follower.await_metric("records_total", 10)
        hold = gate.hold(COMMIT)
        topic.write_events(10)
        follower.process.until(hold.arrived.is_set, "it commits")
        gate.is_down = True
        hold.release(Fate.REPLY_LOST)
        follower.await_metric(waiting, 1)
        topic.write_events(10)
        gate.is_down = False
        follower.await_metric("records_total", 30)
        follower.await_metric(waiting, 0)
        follower.stop()
    exporter.assert_equals_consume()


def test_an_outage_of_the_logs_bucket_does_not_pass_for_a_quiet_topic(minio, table, tmp_path):
    with Link(minio.port) as link:
        settings = minio.settings_through(link.port, "followed")
        with Tierlog(tmp_path, settings) as broker:
            topic = Topic(broker)
            topic.write_events(10)
        flags = [f"--set={name}={value}" for name, value in settings.items()]
        follower = Follower(Exporter(topic, table, *flags))
        with follower.process:
            follower.await_metric("records_total", 10)
            link.cut()
            follower.await_metric('waiting{service="bucket"}', 1)
            assert "waiting for the bucket" in follower.process.errors()
            link.mend()
            follower.await_metric('waiting{service="bucket"}', 0)
            follower.stop()


def test_the_manual_names_its_metrics_and_raw_records_are_counted(topic, table):
    topic.write(['{"n": 1}', '{"n": "one"}'])
    follower = Follower(Exporter(topic, table))
    with follower.process:
        follower.await_metric("raw_records_total", 1)
        served = {name.partition("{")[0] for name in follower.metrics()}
    listed = (ROOT / "docs/export.md").read_text().split("`tierlog_export_`")[1].split("\n## ")[0]
    assert set(re.findall(r"`(\w+)`", listed)) - {"service"} == served


def test_a_terminal_shows_progress(topic, table):
    topic.write_events(5000, days=2)
    status, shown = at_a_terminal(*Exporter(topic, table).command("--commit-size=64KiB"), typed="")
    assert status == 0
    assert re.search(r"\d+%", shown), shown
