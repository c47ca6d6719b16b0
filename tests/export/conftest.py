import os

import pytest

from exporter import Topic
from gate import Gate
from harness.broker import unique
from harness.process import fetch_jars, free_port, is_listening, java
from harness.services import Minio, Program
from harness.tierlog import Tierlog
from rest_catalog import RestCatalog
from tables import REGION, CatalogTable, IcebergTable, ParquetFiles, Store

# No engine is to look for keys, or for a region, anywhere but on this machine.
os.environ |= {
    "AWS_ACCESS_KEY_ID": "unused",
    "AWS_SECRET_ACCESS_KEY": "unused",
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "no_proxy": "127.0.0.1",
}


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="also run the long tests, and those that start a JVM"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("slow"):
        pytest.skip("needs --slow")


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """All tests of a process share it. Its bucket is a directory."""
    with Tierlog(tmp_path_factory.mktemp("broker")) as started:
        yield started


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as started:
        yield started


@pytest.fixture(scope="session")
def bucket(minio):
    return Store.of_minio(minio, "tables")


@pytest.fixture(scope="session")
def reference_catalog(tmp_path_factory):
    """The URL of Apache Iceberg's own REST catalog."""
    fetch_jars("iceberg")
    home = tmp_path_factory.mktemp("reference")
    port = free_port()
    with Program([*java("iceberg", "IcebergRest"), str(port), home], home, lambda: is_listening(port)):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def directory(tmp_path):
    return Store.of_directory(tmp_path)


@pytest.fixture
def catalog(tmp_path):
    """For tables in directories."""
    with RestCatalog(tmp_path, {}) as started:
        yield started


@pytest.fixture
def topic(broker):
    return Topic(broker, partitions=3)


@pytest.fixture
def table(directory):
    return IcebergTable(directory, "table")


@pytest.fixture
def output(request, tmp_path):
    """The parameter is a kind and a store, such as "parquet bucket".

    The kinds "rest" and "reference" are Iceberg tables in the stand-in catalog, and in Apache Iceberg's.
    """
    kind, store_name = request.param.split()
    store = request.getfixturevalue(store_name)
    name = unique("table")
    if kind == "rest":
        with RestCatalog(tmp_path, store.properties) as catalog:
            yield CatalogTable(store, name, catalog.url)
    elif kind == "reference":
        yield CatalogTable(store, name, request.getfixturevalue("reference_catalog"))
    else:
        yield {"iceberg": IcebergTable, "parquet": ParquetFiles}[kind](store, name)


@pytest.fixture
def gate(output, request):
    """It stands between the exporter and the catalog of `output`, or with no catalog, its bucket."""
    if isinstance(output, CatalogTable):
        url = output.flags[output.flags.index("--catalog") + 1]
    else:
        url = request.getfixturevalue("minio").url
    with Gate(int(url.rpartition(":")[2])) as gate:
        output.flags = [flag.replace(url, gate.url) for flag in output.flags]
        yield gate
