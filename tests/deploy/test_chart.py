"""The Helm chart's brokers."""

import json
import shutil
import tomllib

import pytest
import yaml

from chart import (
    ADA,
    BESIDE,
    CHART,
    CLUSTER,
    IN_DOCKER,
    LEAST,
    ZONE_LABEL,
    host_of,
    make_certificate,
    pod_of,
    prepare,
    render,
    start_broker,
    start_pod,
    variables,
)
from deployment import assert_has_the_records, write_records
from harness.authority import Authority
from harness.issuer import AUDIENCE, Issuer
from harness.process import ROOT, attempt, run
from harness.tierlog import TIERLOG


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("settings.bucket.url=data/bucket", "a directory would go with the pod"),
        ("secrets.users=", "set secrets.users"),
        ("settings.bucket.secret_access_key=x", "secrets.bucket"),
        ("settings.cluster.secret=x", "secrets.cluster"),
        ("settings.schemas.registry_password=x", "secrets.schemas"),
        ("settings.schemas.registry=https://ada:x@registry.example", "secrets.schemas"),
        ("settings.tls.client_ca=/ca.pem,settings.http.security=ssl", "probes do not have"),
        ("replicas=2", "would fence each other"),
        (CLUSTER, "set secrets.cluster"),
        (f"{CLUSTER},external.advertise=logs.example:9094", "must differ from pod to pod"),
    ],
)
def test_unsafe_values_are_refused(setting, words):
    assert words in attempt("helm", "template", CHART, *LEAST, f"--set={setting}").stderr


def test_its_objects_fit_together():
    objects = render(
        *LEAST,
        "--set=persistence.enabled=true,serviceMonitor.enabled=true,external.advertise=logs.example:9094",
        "--set=serviceAccount.annotations.role=writer",
        '--set-json=settings.http={"max_connections": 1000000, "allowed_hosts": ["a\\"b"]}',
    )
    stateful_set = objects["StatefulSet", "logs-tierlog"]["spec"]
    pod = stateful_set["template"]["spec"]
    labels = stateful_set["template"]["metadata"]["labels"]
    labels = labels | {"statefulset.kubernetes.io/pod-name": "logs-tierlog-0"}
    ports = {port["name"] for port in pod["containers"][0]["ports"]}
    for name in ["logs-tierlog", "logs-tierlog-0-out", stateful_set["serviceName"]]:
        service = objects["Service", name]["spec"]
        assert service["selector"].items() <= labels.items()
        assert {port["targetPort"] for port in service["ports"]} <= ports
    for kind, selected in [
        ("PodDisruptionBudget", labels),
        ("ServiceMonitor", objects["Service", "logs-tierlog-pods"]["metadata"]["labels"]),
    ]:
        assert objects[kind, "logs-tierlog"]["spec"]["selector"]["matchLabels"].items() <= selected.items()
    assert objects["ServiceAccount", pod["serviceAccountName"]]["metadata"]["annotations"] == {
        "role": "writer"
    }
    assert stateful_set["volumeClaimTemplates"][0]["metadata"]["name"] == "disk"
    settings = tomllib.loads(objects["ConfigMap", "logs-tierlog"]["data"]["tierlog.toml"])
    assert settings["http"] == {"listen": "0.0.0.0:9640", "max_connections": 10**6, "allowed_hosts": ['a"b']}
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert run(TIERLOG, "--version") == f"tierlog {version}\n"


def test_a_release_is_upgraded_with_none_of_the_new_values(tmp_path):
    """`helm upgrade --reuse-values` puts the old chart's values in the place of values.yaml."""
    chart = shutil.copytree(CHART, tmp_path / "tierlog")
    shutil.copy(ROOT / "tests/released/chart-values-0.1.0.yaml", chart / "values.yaml")
    options = [*LEAST, f"--set={CLUSTER},secrets.cluster=peers,secrets.tls=tls,serviceMonitor.enabled=true"]
    upgraded = render(*options, chart=chart)
    fresh = render(*options)
    assert upgraded.keys() == fresh.keys()
    assert upgraded["ConfigMap", "logs-tierlog"] == fresh["ConfigMap", "logs-tierlog"]
    # Kubernetes refuses a change to this.
    assert upgraded["StatefulSet", "logs-tierlog"]["spec"]["selector"] == {
        "matchLabels": {"app.kubernetes.io/name": "tierlog", "app.kubernetes.io/instance": "logs"}
    }


def test_the_probes_speak_what_the_http_listener_does():
    pod = pod_of(render(*LEAST, "--set=secrets.tls=tls,settings.http.security=SASL_PLAINTEXT"))
    assert pod["containers"][0]["readinessProbe"]["httpGet"]["scheme"] == "HTTP"


@pytest.mark.parametrize(
    ("setting", "requested"),
    [
        ("persistence.enabled=false", "13Gi"),
        ("resources.requests.ephemeral-storage=2Gi", "2Gi"),
        ("resources.limits.ephemeral-storage=2Gi", None),
        ("persistence.enabled=true", None),
    ],
)
def test_a_pod_without_a_volume_requests_room_for_its_log(setting, requested):
    (container,) = pod_of(render(*LEAST, f"--set={setting}"))["containers"]
    assert container["resources"]["requests"].get("ephemeral-storage") == requested
    assert container["resources"]["requests"]["memory"] == "1Gi"


def test_certificates_and_other_volumes_are_mounted():
    objects = render(
        *LEAST,
        f"--set={CLUSTER},secrets.cluster=peers,secrets.ca=roots,secrets.etcdClient=client",
        '--set-json=extraVolumes=[{"name": "more", "configMap": {"name": "more"}}]',
        '--set-json=extraVolumeMounts=[{"name": "more", "mountPath": "/more"}]',
    )
    pod = pod_of(objects)
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in pod["containers"][0]["volumeMounts"]}
    assert mounted["/run/tierlog/ca"]["secret"]["secretName"] == "roots"
    assert mounted["/run/tierlog/etcd-client"]["secret"]["secretName"] == "client"
    assert mounted["/more"]["configMap"] == {"name": "more"}
    settings = tomllib.loads(objects["ConfigMap", "logs-tierlog"]["data"]["tierlog.toml"])
    assert settings["cluster"]["etcd_key"] == "/run/tierlog/etcd-client/tls.key"


def test_pods_are_spread_over_zones_and_a_zone_in_the_settings_is_kept():
    pod = pod_of(render(*LEAST, f"--set={CLUSTER},secrets.cluster=peers"))
    assert [spread["topologyKey"] for spread in pod["topologySpreadConstraints"]] == [ZONE_LABEL]
    pod = pod_of(render(*LEAST, f"--set={CLUSTER},secrets.cluster=peers,settings.cluster.zone=here"))
    assert "TIERLOG_CLUSTER__ZONE" not in variables(pod["containers"][0], 0)


def test_a_pod_serves_with_tls_and_users_and_its_replacement_has_every_record(docker, images, tmp_path):
    objects = render(
        *LEAST, *IN_DOCKER, "--set=secrets.tls=tls,external.advertise=127.0.0.1$(POD_INDEX):9094"
    )
    certificate = make_certificate(tmp_path)
    prepare(tmp_path, images)

    login = ["-Xsecurity.protocol=SASL_SSL", f"-Xssl.ca.location={certificate}", *ADA]
    start_broker(objects, tmp_path, curl_options=["--cacert", certificate])
    (inside,) = json.loads(run("kcat", *login, "-b", "127.0.0.10:9092", "-L", "-J"))["brokers"]
    assert inside["name"] == f"{host_of(0)}:9092"
    write_records(*login, "-b", "127.0.0.10:9094")
    run("docker", "rm", "--force", "--volumes", "pod-0")
    start_broker(objects, tmp_path, curl_options=["--cacert", certificate])
    assert_has_the_records(*login, "-b", "127.0.0.10:9094")


def test_a_pod_without_users_takes_certificates_and_tokens(docker, images, tmp_path):
    issuer = Issuer(tmp_path)
    auth = {"oauth_issuer": issuer.url, "oauth_audience": AUDIENCE, "super_users": ["ada"], "audit_log": "-"}
    objects = render(
        *LEAST,
        *IN_DOCKER,
        "--set=secrets.users=,secrets.tls=tls,secrets.ca=roots,secrets.jwks=issuer",
        "--set=settings.tls.client_ca=/run/tierlog/ca/clients.pem,settings.tls.client_name=cn",
        f"--set-json=settings.auth={json.dumps(auth)}",
    )
    certificate = make_certificate(tmp_path)
    authority = Authority(tmp_path)
    for secret in ["roots", "issuer"]:
        (tmp_path / secret).mkdir()
    shutil.copy(authority.file, tmp_path / "roots/clients.pem")
    (tmp_path / "issuer/jwks.json").write_text(json.dumps(issuer.jwks()))
    prepare(tmp_path, images)
    start_broker(objects, tmp_path, curl_options=["--cacert", certificate])

    topic = [TIERLOG, "topic", "--server=https://127.0.0.10:9640", f"--ca-file={certificate}"]
    run(*topic, "create", "orders", TIERLOG_TOKEN=issuer.token("ada"))
    assert "orders" in run(*topic, "list", "--cert-file", authority.issue("/CN=ada"))
    assert "log in" in attempt(*topic, "list").stderr
    assert "create_topic" in attempt("docker", "logs", "pod-0").stderr


def test_pods_form_a_cluster_that_is_backed_up_and_outlives_one_of_them(docker, images, tmp_path):
    outside = "external.advertise=127.0.0.1$(POD_INDEX):9094"
    backup = "backup.to=s3://logs/copy,backup.secrets.bucket=keys,backup.secrets.login=ada"
    objects = render(*LEAST, *IN_DOCKER, f"--set={CLUSTER},secrets.cluster=peers,{outside},{backup}")
    assert ("Service", "logs-tierlog-1-out") in objects
    (tmp_path / "peers").write_text("TIERLOG_CLUSTER__SECRET=sixteen letters or more\n")
    prepare(tmp_path, images)
    urls = ["--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://etcd:2379"]
    run(*BESIDE, "--name=etcd", images["ETCD_IMAGE"], *urls)
    for index in range(2):
        start_broker(objects, tmp_path, index)

    login = ["-Xsecurity.protocol=SASL_PLAINTEXT", *ADA, "-b", "127.0.0.11:9094"]
    as_ada = {"TIERLOG_SERVER": "http://127.0.0.11:9640", "TIERLOG_USER": "ada", "TIERLOG_PASSWORD": "secret"}
    run(TIERLOG, "topic", "create", "orders", "--partitions=4", **as_ada)
    brokers = json.loads(run(TIERLOG, "cluster", "status", "--json", **as_ada))["brokers"]
    assert [(it["node_id"], it["address"]) for it in brokers] == [(n, f"{host_of(n)}:9650") for n in range(2)]
    assert [it["zone"] for it in brokers] == ["zone-0", "zone-1"]
    write_records(*login)
    job = objects["CronJob", "logs-tierlog-backup"]["spec"]["jobTemplate"]["spec"]
    assert run("docker", "wait", start_pod(objects, job["template"]["spec"], tmp_path, 2)) == "0\n"
    run("docker", "rm", "--force", "--volumes", "pod-0")
    assert_has_the_records(*login, in_order=False)
