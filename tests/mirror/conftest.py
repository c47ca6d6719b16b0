import pytest

from harness.clusters import ApacheKafkaCluster
from harness.tierlog import Tierlog


@pytest.fixture(scope="session")
def kafka_cluster(tmp_path_factory):
    with ApacheKafkaCluster(tmp_path_factory.mktemp("kafka")) as started:
        yield started


@pytest.fixture
def source(kafka_cluster):
    """Three brokers of Apache Kafka, which all tests share. One that a test has killed is started again."""
    kafka_cluster.revive()
    return kafka_cluster


@pytest.fixture
def target(tmp_path):
    """A new tierlog."""
    with Tierlog(tmp_path) as started:
        yield started
