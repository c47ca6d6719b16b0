import contextlib

import pytest

from harness.apache_kafka import ApacheKafka
from harness.broker import Broker
from harness.clusters import ApacheKafkaCluster, TierlogCluster
from harness.tierlog import Tierlog


def pytest_addoption(parser):
    parser.addoption("--broker", metavar="HOST:PORT", help="test this broker instead of starting tierlog")
    parser.addoption("--kafka", action="store_true", help="start Apache Kafka instead of tierlog")
    parser.addoption("--cluster", action="store_true", help="start three brokers instead of one")
    parser.addoption("--slow", action="store_true", help="also run the tests that start Apache Kafka")
    parser.addoption("--frameworks", action="store_true", help="also run Flink and Kafka Connect")


def pytest_configure(config):
    config.addinivalue_line("markers", "frameworks: runs only with --frameworks")


def pytest_runtest_setup(item):
    option = item.config.getoption
    for extra in "slow", "frameworks":
        if item.get_closest_marker(extra) and not option(extra):
            pytest.skip(f"needs --{extra}")
    if item.get_closest_marker("own_broker") and option("broker"):
        pytest.skip("needs a broker that the suite starts, not --broker")
    if item.get_closest_marker("own_tierlog") and (option("broker") or option("kafka")):
        pytest.skip("needs a tierlog that the suite starts, not --broker or --kafka")
    if item.get_closest_marker("alone") and option("cluster"):
        pytest.skip("starts a broker alone, not --cluster")


@pytest.fixture(scope="session")
def open_broker(pytestconfig, tmp_path_factory):
    def opened(settings=None):
        """The settings are for a tierlog."""
        directory = tmp_path_factory.mktemp("broker")
        if address := pytestconfig.getoption("broker"):
            return contextlib.nullcontext(Broker(address, directory))
        if pytestconfig.getoption("kafka"):
            return (
                ApacheKafkaCluster(directory) if pytestconfig.getoption("cluster") else ApacheKafka(directory)
            )
        return (TierlogCluster if pytestconfig.getoption("cluster") else Tierlog)(directory, settings)

    return opened


@pytest.fixture
def broker(open_broker):
    """The broker given by --broker, or else a new one, or with --cluster three."""
    with open_broker() as opened:
        yield opened


@pytest.fixture(scope="module")
def shared_broker(open_broker):
    """The same, for all tests of a module. An `xdist_group` keeps them in one process."""
    with open_broker() as opened:
        yield opened


@pytest.fixture
def durable_broker(pytestconfig, open_broker):
    """A new broker, or with --cluster three, that loses nothing in `lose_disk`."""
    durability = "replica" if pytestconfig.getoption("cluster") else "bucket"
    with open_broker({"storage.durability": durability}) as opened:
        yield opened


@pytest.fixture
def cluster(pytestconfig, tmp_path):
    """Three new brokers."""
    kind = ApacheKafkaCluster if pytestconfig.getoption("kafka") else TierlogCluster
    with kind(tmp_path) as started:
        yield started


@pytest.fixture
def lossy_broker(pytestconfig, tmp_path):
    """A new broker, or with --cluster three, whose `lose_tail` works."""
    if pytestconfig.getoption("kafka"):
        server = ApacheKafka(tmp_path)
    elif pytestconfig.getoption("cluster"):
        unreplicated = {"storage.durability": "async", "cluster.followers": "0"}
        server = TierlogCluster(tmp_path, unreplicated | {"bucket.ship_interval": "1h"})
    else:
        server = Tierlog(tmp_path, {"bucket.ship_interval": "off"})
    with server:
        yield server
