"""The image: alone, under Compose, and under testcontainers."""

import functools
import json

from deployment import DEPLOY, PROMETHEUS, assert_has_the_records, values_of, write_records
from harness.process import ROOT, attempt, run, until
from harness.web import answers, fetch

KAFKA = ["-b", "127.0.0.1:9092"]


def test_it_needs_users_or_leave_to_go_without_and_is_not_root(docker, tmp_path):
    assert "auth.allow_anonymous" in attempt("docker", "run", "tierlog").stderr
    options = ["--name=broker", "--env=TIERLOG_AUTH__ALLOW_ANONYMOUS=true", "--publish=127.0.0.1:9640:9640"]
    run("docker", "run", "--detach", *options, "tierlog")
    until(lambda: answers("http://127.0.0.1:9640/readyz"), "the broker is ready")
    assert run("docker", "top", "broker", "-o", "uid,pid").split()[2] == "65532"
    run("docker", "exec", "--interactive", "broker", "tierlog", "produce", "t", stdin="kept\n")
    run("docker", "stop", "broker")
    assert run("docker", "wait", "broker") == "0\n"
    replay = ["replay", "t", "--bucket=data/bucket", "--from=2020-01-01 00:00 Europe/Paris"]
    assert run("docker", "run", "--volumes-from=broker", "tierlog", *replay) == "kept\n"
    exporter = ["--volumes-from=broker", "--entrypoint=tierlog-export", "tierlog"]
    run("docker", "run", *exporter, "t", "--bucket=data/bucket", "--to=tables/t")
    run("docker", "cp", "broker:/var/lib/tierlog/tables/t/metadata", tmp_path)
    version = (tmp_path / "metadata/version-hint.text").read_text()
    table = json.loads((tmp_path / f"metadata/v{version}.metadata.json").read_text())
    assert table["snapshots"][-1]["summary"]["total-records"] == "1"


def composer(file, images):
    return functools.partial(run, "docker-compose", "--file", DEPLOY / "compose" / file, **images)


def start_source(topic):
    """A tierlog stands in for the Kafka that is mirrored. Its topic has two records."""
    options = ["--name=source", "--network=tierlog_default", "--env=TIERLOG_AUTH__ALLOW_ANONYMOUS=true"]
    run("docker", "run", "--detach", *options, "tierlog")
    produce = ["docker", "exec", "--interactive", "source", "tierlog", "produce", topic]
    until(lambda: attempt(*produce, stdin="a\nb\n").returncode == 0, "the source has the records")


def test_compose_outlives_its_brokers_disk_mirrors_exports_and_is_monitored(docker, images):
    wanted = {"MIRROR_FROM": "source:9092", "MIRROR_TOPICS": "clicks|events-.*", "EXPORT_TOPIC": "clicks"}
    compose = composer("compose.yaml", images | wanted)
    services = json.loads(compose("--profile=monitoring", "config", "--format=json"))["services"]
    assert all((ROOT / mount["source"]).is_file() for mount in services["grafana"]["volumes"])
    compose("up", "--wait", "--no-build", "tierlog", "prometheus")
    write_records(*KAFKA)
    start_source("clicks")
    compose("up", "--detach", "--no-build", "mirror", "export")

    compose("kill", "tierlog")
    compose("rm", "--force", "tierlog")
    run("docker", "volume", "rm", "tierlog_disk")
    compose("up", "--wait", "--no-build", "tierlog")
    assert_has_the_records(*KAFKA)
    compose("exec", "tierlog", "tierlog", "offload", "--evict")
    assert compose("exec", "tierlog", "tierlog", "consume", "orders", "--key=key-718") == "value 718\n"

    until(lambda: values_of("tierlog_ready == 1"), "the broker is scraped", despite=(OSError,))
    exported = 'tierlog_export_records_total{job="tierlog-export"} == 2'
    until(lambda: values_of(exported), "the mirrored records are exported")
    run("docker", "rm", "--force", "--volumes", "source")
    compose("--profile=*", "down", "--volumes")


def test_the_compose_cluster_outlives_a_broker_and_is_monitored(docker, images):
    compose = composer("cluster.yaml", images)
    services = json.loads(compose("--profile=*", "config", "--format=json"))["services"]
    bucket = "TIERLOG_BUCKET__URL"
    assert services["export"]["environment"][bucket] == services["broker-1"]["environment"][bucket]
    assert services["mirror"]["environment"]["TIERLOG_SERVER"] == "http://broker-1:9640"
    compose("up", "--wait", "--no-build", "broker-1", "broker-2", "broker-3", "prometheus")
    compose("exec", "broker-2", "tierlog", "topic", "create", "orders", "--partitions=6")
    write_records(*KAFKA)
    followers = "sum(tierlog_in_sync_followers)"
    until(lambda: values_of(followers) == ["3"], "every broker is scraped", despite=(OSError,))
    assert "export:9641" not in fetch(f"http://{PROMETHEUS}/api/v1/targets"), "no exporter was asked for"

    compose("kill", "broker-1")
    assert_has_the_records(*KAFKA, in_order=False)
    found = compose("exec", "broker-3", "tierlog", "consume", "orders", "--key=key-718")
    assert found == "value 718\n"
    compose("--profile=monitoring", "down", "--volumes", "--timeout=0")


def test_the_testcontainers_example_passes(docker, images):
    example = ["pytest", "-p", "no:cacheprovider", ROOT / "examples/testcontainers"]
    assert "1 passed" in run(*example, TESTCONTAINERS_RYUK_DISABLED="true", **images)
