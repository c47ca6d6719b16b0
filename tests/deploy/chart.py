"""Rendering the Helm chart. There is no Kubernetes here: Docker is given what the chart asks of a pod."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from deployment import DEPLOY
from harness.process import attempt, run, until
from harness.tierlog import TIERLOG

Spec = dict[str, Any]
# By kind and name.
Objects = dict[tuple[str, str], Spec]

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
SERVICE = "logs-tierlog.prod.svc"


def render(*options: str, chart: Path = CHART) -> Objects:
    run("helm", "lint", "--strict", chart, *options)
    documents = yaml.safe_load_all(run("helm", "template", "logs", chart, "--namespace=prod", *options))
    return {(document["kind"], document["metadata"]["name"]): document for document in documents if document}


def pod_of(objects: Objects) -> Spec:
    """The brokers'."""
    pod: Spec = objects["StatefulSet", "logs-tierlog"]["spec"]["template"]["spec"]
    return pod


def host_of(index: int) -> str:
    return f"logs-tierlog-{index}.logs-tierlog-pods.prod.svc.cluster.local"


def variables(container: Spec, index: int) -> dict[str, str]:
    fields = {
        "metadata.name": f"logs-tierlog-{index}",
        "metadata.labels['apps.kubernetes.io/pod-index']": str(index),
        f"metadata.labels['{ZONE_LABEL}']": f"zone-{index}",
    }
    known: dict[str, str] = {}
    for variable in container["env"]:
        value = variable.get("value") or fields[variable["valueFrom"]["fieldRef"]["fieldPath"]]
        known[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda name: known[name[1]], value)
    return known


def _mount(objects: Objects, volume: Spec, path: str, secrets: Path) -> str:
    if "emptyDir" in volume:
        return f"--tmpfs={path}:mode=1777,exec"
    if "secret" in volume:
        return f"--volume={secrets / volume['secret']['secretName']}:{path}:ro"
    data = objects["ConfigMap", volume["configMap"]["name"]]["data"]
    items = volume["configMap"].get("items", [{"key": key, "path": key} for key in data])
    folder = secrets / "+".join(item["key"] for item in items)
    folder.mkdir(exist_ok=True)
    for item in items:
        (folder / item["path"]).write_text(data[item["key"]])
    return f"--volume={folder}:{path}:ro"


def start_pod(
    objects: Objects, pod: Spec, secrets: Path, index: int, *options: str, curl_options: Sequence[str] = ()
) -> str:
    """Gives the container's name, once its probes pass. Its ports are published on 127.0.0.1<index>.

    `secrets` has a file of variables, or a folder of files, under the name of each Secret.
    """
    name = f"pod-{index}"
    address = f"127.0.0.1{index}"
    (container,) = pod["containers"]
    ports = {port["name"]: port["containerPort"] for port in container.get("ports", [])}
    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    command = [*BESIDE, *options, f"--name={name}", "--read-only", "--cap-drop=ALL"]
    command += ["--user={runAsUser}:{fsGroup}".format(**pod["securityContext"])]
    command += [f"--publish={address}:{port}:{port}" for port in ports.values()]
    command += [f"--env={key}={value}" for key, value in variables(container, index).items()]
    command += [f"--env-file={secrets / source['secretRef']['name']}" for source in container["envFrom"]]
    command += [f"--entrypoint={program}" for program in container.get("command", [])]
    for mount in container["volumeMounts"]:
        # The image has a volume in that place.
        if mount["name"] != "disk":
            command.append(_mount(objects, volumes[mount["name"]], mount["mountPath"], secrets))
    run(*command, container["image"], *container["args"])
    for kind in ["startupProbe", "livenessProbe", "readinessProbe"]:
        if probe := container.get(kind, {}).get("httpGet"):
            _await_answer(
                f"{probe['scheme']}://{address}:{ports[probe['port']]}{probe['path']}", curl_options
            )
    return name


def _await_answer(url: str, options: Sequence[str]) -> None:
    until(
        lambda: attempt("curl", "--fail", "--noproxy", "*", *options, url).returncode == 0, f"{url} answers"
    )


def start_broker(objects: Objects, secrets: Path, index: int = 0, curl_options: Sequence[str] = ()) -> str:
    names = [f"--network-alias={name}" for name in [host_of(index), SERVICE]]
    return start_pod(objects, pod_of(objects), secrets, index, *names, curl_options=curl_options)


def make_certificate(secrets: Path) -> Path:
    """Writes the Secret `tls`, for the Service and the first broker, and gives the file to trust."""
    (secrets / "tls").mkdir()
    request = ["req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    names = f"subjectAltName=IP:127.0.0.10,DNS:{SERVICE},DNS:{host_of(0)}"
    files = ["-out", str(secrets / "tls/tls.crt"), "-keyout", str(secrets / "tls/tls.key")]
    run("openssl", *request, "-subj", "/CN=test", "-addext", names, *files)
    return secrets / "tls/tls.crt"


def prepare(secrets: Path, images: Mapping[str, str]) -> None:
    """Writes the Secrets `keys`, `users` and `ada`, which is that admin's login, and starts MinIO."""
    (secrets / "keys").write_text("AWS_ACCESS_KEY_ID=minioadmin\nAWS_SECRET_ACCESS_KEY=minioadmin\n")
    (secrets / "ada").write_text("TIERLOG_USER=ada\nTIERLOG_PASSWORD=secret\n")
    (secrets / "users").mkdir()
    users = secrets / "users/users.toml"
    run(TIERLOG, "user", "add", "ada", "--role=admin", "--password-stdin", "--file", users, stdin="secret")
    run("chgrp", "-R", "65532", secrets)
    run("chmod", "-R", "g+rX", secrets)
    run("docker", "network", "create", "cluster")
    run(*BESIDE, "--name=minio", images["MINIO_IMAGE"], "server", "/data")
