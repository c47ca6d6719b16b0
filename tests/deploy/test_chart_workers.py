"""The Helm chart's mirrors, exporters and backup."""

import json
import shutil
import tomllib

import pytest

from chart import (
    ADA,
    BESIDE,
    CHART,
    CLUSTER,
    IN_DOCKER,
    LEAST,
    SERVICE,
    make_certificate,
    pod_of,
    prepare,
    render,
    start_broker,
    start_pod,
)
from deployment import RECORDS, assert_has_the_records, eventually, write_records
from harness.process import attempt, run, until
from harness.web import answers, fetch

MIRROR = "mirrors.kafka.from=kafka:9092,mirrors.kafka.topics=orders"
EXPORTER = "exporters.orders.topic=orders,exporters.orders.to=s3://logs/tables/orders"
BACKUP = "backup.to=s3://logs/copy"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("mirrors.kafka.topics=orders", "needs topics, and from or secrets.source"),
        (f"{MIRROR},mirrors.kafka.group=billing", "there is no value mirrors.kafka.group"),
        (f"{MIRROR},mirrors.kafka.secrets.password=x", "takes only login and source"),
        ("exporters.orders.topic=orders", "needs topic and to"),
        ("exporters.shop_Orders.topic=orders,exporters.shop_Orders.to=s3://lake/x", "lower-case letters"),
        (f"{EXPORTER},exporters.orders.to=tables/orders", "a directory would go with the pod"),
        ("backup.to=/backups", "a directory would go with the pod"),
    ],
)
def test_wrong_values_are_refused(setting, words):
    assert words in attempt("helm", "template", CHART, *LEAST, f"--set={setting}").stderr


def templates_of(objects):
    """Of the workers' pods, by what follows the release's name."""
    specs = {name: it["spec"] for (kind, name), it in objects.items() if kind == "Deployment"}
    specs["logs-tierlog-backup"] = objects["CronJob", "logs-tierlog-backup"]["spec"]["jobTemplate"]["spec"]
    return {name.removeprefix("logs-tierlog-"): spec["template"] for name, spec in specs.items()}


@pytest.fixture(scope="module")
def objects():
    """A cluster with two mirrors, two exporters and a backup."""
    clicks = {
        "topic": "clicks",
        "to": "s3://lake/clicks",
        "serviceAccount": {"annotations": {"role": "lake"}},
        "resources": {"limits": {"memory": "600Mi"}},
        "nodeSelector": {"pool": "batch"},
    }
    return render(
        *LEAST,
        f"--set={CLUSTER},secrets.cluster=peers,secrets.bucket=keys,secrets.tls=tls,secrets.schemas=registry",
        "--set=serviceMonitor.enabled=true,settings.schemas.registry=https://registry.example",
        f"--set={MIRROR},{EXPORTER},{BACKUP},backup.serviceAccount.name=copier",
        "--set=mirrors.old.topics=.*,mirrors.old.secrets.source=old",
        f"--set-json=exporters.clicks={json.dumps(clicks)}",
    )


def test_each_selector_takes_only_its_own_pods(objects):
    def selected(selector):
        pods = templates_of(objects).items()
        return {name for name, pod in pods if selector.items() <= pod["metadata"]["labels"].items()}

    for (kind, name), it in objects.items():
        if kind == "Deployment":
            assert selected(it["spec"]["selector"]["matchLabels"]) == {name.removeprefix("logs-tierlog-")}
            assert (it["spec"]["replicas"], it["spec"]["strategy"]) == (1, {"type": "Recreate"})
    assert selected(objects["Service", "logs-tierlog"]["spec"]["selector"]) == set()
    assert (
        selected(objects["PodDisruptionBudget", "logs-tierlog"]["spec"]["selector"]["matchLabels"]) == set()
    )
    service = objects["Service", "logs-tierlog-export"]
    assert selected(service["spec"]["selector"]) == {"export-orders", "export-clicks"}
    monitor = objects["ServiceMonitor", "logs-tierlog-export"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert service["metadata"]["labels"][monitor["jobLabel"]] == "tierlog-export"
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_they_are_confined_like_a_broker_and_have_neither_its_role_nor_its_secrets(objects):
    broker = pod_of(objects)
    secrets = {}
    for name, template in templates_of(objects).items():
        pod = template["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"] == broker["securityContext"]
        assert pod["automountServiceAccountToken"] is False
        assert container["securityContext"] == broker["containers"][0]["securityContext"]
        assert pod["serviceAccountName"] == ("copier" if name == "backup" else f"logs-tierlog-{name}")
        assert (("ServiceAccount", pod["serviceAccountName"]) in objects) == (name != "backup")
        secrets[name] = [source["secretRef"]["name"] for source in container.get("envFrom", [])]
        secrets[name] += [volume["secret"]["secretName"] for volume in pod["volumes"] if "secret" in volume]
    assert secrets == {
        "mirror-kafka": [],
        "mirror-old": ["old"],
        "export-clicks": ["registry"],
        "export-orders": ["registry"],
        "backup": [],
    }


def test_each_gets_its_own_values(objects):
    templates = templates_of(objects)
    clicks = templates["export-clicks"]["spec"]
    assert objects["ServiceAccount", clicks["serviceAccountName"]]["metadata"]["annotations"] == {
        "role": "lake"
    }
    assert clicks["nodeSelector"] == {"pool": "batch"}
    assert "memory" not in clicks["containers"][0]["resources"]["requests"]
    assert templates["export-orders"]["spec"]["containers"][0]["resources"]["requests"]["memory"] == "1Gi"
    settings = tomllib.loads(objects["ConfigMap", "logs-tierlog"]["data"]["export.toml"])
    assert settings == {
        "bucket": {"url": "s3://logs/main"},
        "schemas": {"registry": "https://registry.example"},
    }
    assert f"--server=https://{SERVICE}:9640" in templates["backup"]["spec"]["containers"][0]["args"]
    assert objects["CronJob", "logs-tierlog-backup"]["spec"]["concurrencyPolicy"] == "Forbid"


def start_source(secrets):
    """A tierlog with a login stands in for Kafka. The Secret `kafka` says how to reach its records."""
    (secrets / "kafka").mkdir()
    (secrets / "kafka/client.properties").write_text(
        "bootstrap.servers=kafka:9092\nsecurity.protocol=SASL_PLAINTEXT\n"
        + "".join(f"{option.removeprefix('-X')}\n" for option in ADA)
    )
    options = ["--name=kafka", f"--volume={secrets / 'users'}:/users:ro"]
    options += [f"--publish=127.0.0.1:{port}:{port}" for port in [9093, 9640]]
    settings = [
        "--set=auth.users_file=/users/users.toml",
        "--set=kafka.listen=0.0.0.0:9092,0.0.0.0:9093",
        "--set=kafka.advertise=kafka:9092,127.0.0.1:9093",
    ]
    run(*BESIDE, *options, "tierlog", "serve", *settings)
    until(lambda: answers("http://127.0.0.1:9640/readyz"), "the source is ready")
    write_records("-Xsecurity.protocol=SASL_PLAINTEXT", *ADA, "-b", "127.0.0.1:9093")


def test_records_pass_through_a_mirror_into_a_table_and_a_backup(docker, images, tmp_path):
    mirror = {
        "topics": "orders|events-.*",
        "args": ["--ca-file=/run/tierlog/ca/tls.crt"],
        "secrets": {"login": "ada", "source": "kafka"},
    }
    objects = render(
        *LEAST,
        *IN_DOCKER,
        "--set=secrets.tls=tls,secrets.ca=roots,external.advertise=127.0.0.10:9094",
        f"--set-json=mirrors.kafka={json.dumps(mirror)}",
        f"--set={EXPORTER},exporters.orders.secrets.bucket=keys,exporters.orders.args={{--interval=100ms}}",
        f"--set={BACKUP},backup.secrets.bucket=keys",
    )
    pods = {name: template["spec"] for name, template in templates_of(objects).items()}
    certificate = make_certificate(tmp_path)
    (tmp_path / "roots").mkdir()
    shutil.copy(certificate, tmp_path / "roots")
    prepare(tmp_path, images)
    start_source(tmp_path)
    start_broker(objects, tmp_path, curl_options=["--cacert", certificate])

    start_pod(objects, pods["mirror-kafka"], tmp_path, 1)
    login = [
        "-Xsecurity.protocol=SASL_SSL",
        f"-Xssl.ca.location={certificate}",
        *ADA,
        "-b",
        "127.0.0.10:9094",
    ]
    eventually(lambda: assert_has_the_records(*login))

    start_pod(objects, pods["export-orders"], tmp_path, 2)
    exported = f"tierlog_export_records_total {len(RECORDS)}\n"
    until(lambda: exported in fetch("http://127.0.0.12:9641/metrics"), "the records are exported")

    assert run("docker", "wait", start_pod(objects, pods["backup"], tmp_path, 3)) == "0\n"
    reader = ["docker", "run", "--network=cluster", f"--env-file={tmp_path / 'keys'}", "tierlog"]
    copy = ["--bucket=s3://logs/copy", "--set=bucket.endpoint=http://minio:9000"]
    assert len(run(*reader, "replay", "orders", *copy).splitlines()) == len(RECORDS)
