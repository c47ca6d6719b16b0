"""The metrics, the alerts and the dashboard, on a real Prometheus."""

import json
import re
import shutil

import pytest
import yaml

from deployment import DEPLOY, PROMETHEUS, eventually, read_records, values_of, write_records
from harness.process import ROOT, run, until
from harness.services import Etcd, Program
from harness.tierlog import TIERLOG_EXPORT, Tierlog
from harness.web import answers, fetch

MONITORING = DEPLOY / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
EXPORTER = "127.0.0.1:9641"
MANUAL = (ROOT / "docs/monitoring.md").read_text()


def work(broker):
    write_records("-b", broker.address)
    broker.offload("--evict")
    read_records("-b", broker.address)
    broker.ask("consume", "orders", "--group=billing", "--limit=10")


def mirror_into(broker):
    with Tierlog(broker.directory / "source") as source:
        source.post_records("mirrored", {"value": "x"})
        broker.ask("mirror", "run", "--from", source.address, "--topics", "mirrored", "--until-caught-up")


def names_in(text):
    return set(re.findall(r"\b(?:tierlog|process)_\w+", text))


@pytest.fixture
def broker(tmp_path):
    """A cluster of one broker, which has every metric, after some work."""
    with Etcd(tmp_path) as etcd, Tierlog(tmp_path, {"cluster.etcd": etcd.url}) as started:
        work(started)
        mirror_into(started)
        yield started


@pytest.fixture
def exporter(broker, tmp_path):
    """It follows the broker's topic."""
    source = ["orders", "--bucket", broker.settings["bucket.url"]]
    following = ["--follow", "--interval=1s", f"--metrics={EXPORTER}"]
    command = [TIERLOG_EXPORT, *source, "--to", tmp_path / "table", *following]
    with Program(command, tmp_path, lambda: answers(f"http://{EXPORTER}/metrics")):
        yield


def checked_names(metrics):
    run("promtool", "check", "metrics", stdin=metrics)
    return set(re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE))


def assert_each_panel_has_data():
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            found = values_of(target["expr"].replace("$instance", ".*").replace("$__rate_interval", "5m"))
            assert found, target["expr"]
            assert "NaN" not in found, target["expr"]


def assert_no_alert_has_cause():
    """Asks for each rule's condition, since the series ALERTS is only as new as the last evaluation."""
    [group] = json.loads(fetch(f"http://{PROMETHEUS}/api/v1/rules"))["data"]["groups"]
    assert [rule["name"] for rule in group["rules"]] == [rule["alert"] for rule in RULES]
    with_cause = {rule["name"] for rule in group["rules"] if values_of(rule["query"])}
    # How full the disk is depends on the machine.
    assert with_cause <= {"TierlogDiskLow"}


def test_the_metrics_are_sound_and_are_those_of_the_manual_and_the_alerts(broker, exporter):
    metrics = broker.metrics()
    served = checked_names(metrics)
    assert served == {name for name in names_in(MANUAL) if not name.startswith("tierlog_export")}
    served |= checked_names(fetch(f"http://{EXPORTER}/metrics"))
    assert names_in(" ".join(rule["expr"] for rule in RULES)) <= served
    assert 'tierlog_written_records_total{protocol="kafka"} 1000\n' in metrics
    assert 'tierlog_group_lag_records{group="billing",topic="orders"} 990\n' in metrics
    assert 'tierlog_mirror_lag_records{topic="mirrored",partition="0"} 0\n' in metrics


def test_each_alert_is_tested_documented_and_has_a_runbook():
    run("promtool", "test", "rules", MONITORING / "alerts_test.yml")
    for rule in RULES:
        assert f"alertname: {rule['alert']}\n" in (MONITORING / "alerts_test.yml").read_text()
        assert f"`{rule['alert']}`" in MANUAL
        page, anchor = rule["annotations"]["runbook"].split("#")
        assert f"# {anchor.replace('-', ' ')}\n" in (ROOT / page).read_text().lower()


def test_each_query_of_the_dashboard_has_data_and_no_alert_is_raised(broker, exporter, tmp_path):
    (tmp_path / "prometheus.yml").write_text(
        (MONITORING / "prometheus.yml").read_text().replace("15s", "500ms")
    )
    (tmp_path / "targets.yml").write_text(f'- targets: ["{broker.settings["http.listen"]}"]')
    (tmp_path / "export-targets.yml").write_text(f'- targets: ["{EXPORTER}"]')
    shutil.copy(MONITORING / "alerts.yml", tmp_path)
    options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data"]

    command = ["prometheus", f"--web.listen-address={PROMETHEUS}", *options]
    with Program(command, tmp_path, lambda: answers(f"http://{PROMETHEUS}/-/ready")):
        until(lambda: values_of("tierlog_ready"), "the broker is scraped")
        until(lambda: values_of("tierlog_export_records_total == 1000"), "the exporter is scraped")
        work(broker)
        until(lambda: values_of("tierlog_written_records_total == 2000"), "the broker is scraped again")
        until(lambda: values_of("tierlog_export_records_total == 2000"), "the exporter has caught up")

        # A scrape that times out on a busy machine takes its series away until the next one.
        eventually(assert_each_panel_has_data)
        eventually(assert_no_alert_has_cause)
