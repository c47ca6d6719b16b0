"""The Helm chart. There is no Kubernetes here: Docker is given what the chart asks of a pod."""

import json
import re
import tomllib

import pytest
import yaml

from deployment import DEPLOY, assert_has_the_records, write_records
from harness.process import attempt, run, until
from harness.tierlog import TIERLOG

CHART = DEPLOY / "helm/tierlog"
LEAST = ["--set=settings.bucket.url=s3://logs/main", "--set=secrets.users=users"]
IN_DOCKER = [
    "--set=image.tag=latest,secrets.bucket=keys",
    "--set=settings.bucket.endpoint=http://minio:9000,settings.bucket.create=true",
]
BESIDE = ["docker", "run", "--detach", "--network=cluster"]
ADA = ["-Xsasl.mechanism=PLAIN", "-Xsasl.username=ada", "-Xsasl.password=secret"]
CLUSTER = "replicas=2,settings.cluster.etcd={http://etcd:2379}"
ZONE_LABEL = "topology.kubernetes.io/zone"


def render(*options):
    run("helm", "lint", "--strict", CHART, *options)
    documents = yaml.safe_load_all(run("helm", "template", "logs", CHART, "--namespace=prod", *options))
    return {(document["kind"], document["metadata"]["name"]): document for document in documents if document}


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("settings.bucket.url=data/bucket", "a directory would go with the pod"),
        ("secrets.users=", "set secrets.users"),
        ("settings.bucket.secret_access_key=x", "secrets.bucket"),
        ("settings.cluster.secret=x", "secrets.cluster"),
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


def pod_of(objects):
    return objects["StatefulSet", "logs-tierlog"]["spec"]["template"]["spec"]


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


def host_of(index):
    return f"logs-tierlog-{index}.logs-tierlog-pods.prod.svc.cluster.local"


def variables(container, index):
    fields = {
        "metadata.name": f"logs-tierlog-{index}",
        "metadata.labels['apps.kubernetes.io/pod-index']": str(index),
        f"metadata.labels['{ZONE_LABEL}']": f"zone-{index}",
    }
    known = {}
    for variable in container["env"]:
        value = variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        known[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: known[name[1]], value)
    return known


def start_pod(objects, volumes, index=0, curl_options=()):
    """Its volumes and secrets are in `volumes`, and its ports are published on 127.0.0.1<index>."""
    pod = pod_of(objects)
    address = f"127.0.0.1{index}"
    (container,) = pod["containers"]
    options = [f"--name=pod-{index}", "--network=cluster", f"--network-alias={host_of(index)}"]
    options += [
        "--read-only",
        "--cap-drop=ALL",
        "--user={runAsUser}:{fsGroup}".format(**pod["securityContext"]),
    ]
    options += [f"--publish={address}:{p['containerPort']}:{p['containerPort']}" for p in container["ports"]]
    options += [f"--env={name}={value}" for name, value in variables(container, index).items()]
    options += [f"--env-file={volumes / source['secretRef']['name']}" for source in container["envFrom"]]
    mounts = [mount for mount in container["volumeMounts"] if mount["name"] != "disk"]
    options += [f"--volume={volumes / mount['name']}:{mount['mountPath']}:ro" for mount in mounts]
    run("docker", "run", "--detach", *options, container["image"], *container["args"])
    for probe in [
        container[kind] for kind in ["startupProbe", "livenessProbe", "readinessProbe"] if kind in container
    ]:
        url = f"{probe['httpGet']['scheme']}://{address}:9640{probe['httpGet']['path']}"
        curl = ["curl", "--fail", "--noproxy", "*", *curl_options, url]
        until(lambda curl=curl: attempt(*curl).returncode == 0, f"{url} answers")


def prepare(objects, volumes, images):
    """Writes the settings, the keys and the user `ada`, and starts MinIO."""
    for volume in ["settings", "users"]:
        (volumes / volume).mkdir()
    settings = objects["ConfigMap", "logs-tierlog"]["data"]["tierlog.toml"]
    (volumes / "settings/tierlog.toml").write_text(settings)
    (volumes / "keys").write_text("AWS_ACCESS_KEY_ID=minioadmin\nAWS_SECRET_ACCESS_KEY=minioadmin\n")
    users = volumes / "users/users.toml"
    run(TIERLOG, "user", "add", "ada", "--role=admin", "--password-stdin", "--file", users, stdin="secret")
    run("chgrp", "-R", "65532", volumes)
    run("chmod", "-R", "g+rX", volumes)
    run("docker", "network", "create", "cluster")
    run(*BESIDE, "--name=minio", images["MINIO_IMAGE"], "server", "/data")


def test_a_pod_serves_with_tls_and_users_and_its_replacement_has_every_record(docker, images, tmp_path):
    objects = render(
        *LEAST, *IN_DOCKER, "--set=secrets.tls=tls,external.advertise=127.0.0.1$(POD_INDEX):9094"
    )
    (tmp_path / "tls").mkdir()
    certificate = tmp_path / "tls/tls.crt"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.10"
    run("openssl", *request.split(), "-out", certificate, "-keyout", tmp_path / "tls/tls.key")
    prepare(objects, tmp_path, images)

    login = ["-Xsecurity.protocol=SASL_SSL", f"-Xssl.ca.location={certificate}", *ADA]
    start_pod(objects, tmp_path, curl_options=["--cacert", certificate])
    (inside,) = json.loads(run("kcat", *login, "-b", "127.0.0.10:9092", "-L", "-J"))["brokers"]
    assert inside["name"] == f"{host_of(0)}:9092"
    write_records(*login, "-b", "127.0.0.10:9094")
    run("docker", "rm", "--force", "--volumes", "pod-0")
    start_pod(objects, tmp_path, curl_options=["--cacert", certificate])
    assert_has_the_records(*login, "-b", "127.0.0.10:9094")


def test_pods_form_a_cluster_that_outlives_one_of_them(docker, images, tmp_path):
    outside = "external.advertise=127.0.0.1$(POD_INDEX):9094"
    objects = render(*LEAST, *IN_DOCKER, f"--set={CLUSTER},secrets.cluster=peers,{outside}")
    assert ("Service", "logs-tierlog-1-out") in objects
    (tmp_path / "peers").write_text("TIERLOG_CLUSTER__SECRET=sixteen letters or more\n")
    prepare(objects, tmp_path, images)
    urls = ["--listen-client-urls=http://0.0.0.0:2379", "--advertise-client-urls=http://etcd:2379"]
    run(*BESIDE, "--name=etcd", images["ETCD_IMAGE"], *urls)
    for index in range(2):
        start_pod(objects, tmp_path, index)

    login = ["-Xsecurity.protocol=SASL_PLAINTEXT", *ADA, "-b", "127.0.0.11:9094"]
    as_ada = {"TIERLOG_SERVER": "http://127.0.0.11:9640", "TIERLOG_USER": "ada", "TIERLOG_PASSWORD": "secret"}
    run(TIERLOG, "topic", "create", "orders", "--partitions=4", **as_ada)
    brokers = json.loads(run(TIERLOG, "cluster", "status", "--json", **as_ada))["brokers"]
    assert [(it["node_id"], it["address"]) for it in brokers] == [(n, f"{host_of(n)}:9650") for n in range(2)]
    assert [it["zone"] for it in brokers] == ["zone-0", "zone-1"]
    write_records(*login)
    run("docker", "rm", "--force", "--volumes", "pod-0")
    assert_has_the_records(*login, in_order=False)
