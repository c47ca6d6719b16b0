import re
import shutil
import tempfile

import pytest

from deployment import DEPLOY
from harness.process import attempt, run
from harness.tierlog import TIERLOG, TIERLOG_EXPORT


def import_image(name, directory, *instructions):
    with tempfile.NamedTemporaryFile() as archive:
        run("tar", "--create", "--file", archive.name, "--directory", directory, ".")
        run("docker", "import", *(f"--change={line}" for line in instructions), archive.name, name)


def image_of(program, *instructions):
    """An image of an installed program, to stand in for its maker's."""
    path = shutil.which(program)
    with tempfile.TemporaryDirectory() as root:
        libraries = re.findall(r"/\S+", attempt("ldd", path).stdout)
        run("cp", "--parents", "--dereference", "--target-directory", root, path, *libraries)
        import_image(f"local/{program}:test", root, f'ENTRYPOINT ["{path}"]', "ENV HOME=/", *instructions)
    return f"local/{program}:test"


@pytest.fixture(scope="session")
def images():
    """The variables that name the images. The Dockerfile's first stage is given the binaries under test."""
    with tempfile.TemporaryDirectory() as stage, tempfile.TemporaryDirectory() as context:
        run(DEPLOY / "image/assemble", TIERLOG, TIERLOG_EXPORT, f"{stage}/image")
        import_image("build", stage)
        dockerfile = (DEPLOY / "image/Dockerfile").read_text()
        last_stage = dockerfile[dockerfile.index("FROM scratch") :]
        run("docker", "build", "--tag=tierlog", "--file=-", context, stdin=last_stage, DOCKER_BUILDKIT="0")
    return {
        "TIERLOG_IMAGE": "tierlog",
        "MINIO_IMAGE": image_of("minio", "ENV MINIO_UPDATE=off"),
        "ETCD_IMAGE": image_of("etcd"),
        "PROMETHEUS_IMAGE": image_of("prometheus", 'CMD ["--config.file=/etc/prometheus/prometheus.yml"]'),
    }


@pytest.fixture
def docker(images):
    """Afterwards, shows the logs of the containers and removes them."""
    yield
    for container in run("docker", "ps", "--all", "--quiet").split():
        print(attempt("docker", "logs", "--tail=30", container).stderr)
        run("docker", "rm", "--force", "--volumes", container)
    run("docker", "network", "prune", "--force")
