"""Where tierlog has less than Kafka, clients learn so at once."""

import shutil

import pytest

from harness.clients import MAIN_CLIENTS, TransactionalProducer, samples
from harness.process import ROOT
from harness.tierlog import Tierlog


@pytest.fixture(scope="module", params=["format-1", "read-only"])
def limited_broker(request, tmp_path_factory):
    """A broker that has no transactions."""
    directory = tmp_path_factory.mktemp(request.param)
    broker = Tierlog(directory)
    if request.param == "format-1":
        shutil.copytree(ROOT / "tests/formats/1/bucket", broker.settings["bucket.url"])
    with broker:
        broker.create_topic(name="payments")
        if request.param == "read-only":
            broker.stop()
            broker.flags = ["--read-only"]
            broker.start_on_empty_disk()
        yield broker


@pytest.mark.own_tierlog
@pytest.mark.alone
@pytest.mark.xdist_group("limits")
@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_a_transactional_producer_is_refused(limited_broker, client):
    """A client that retried instead would end with a timeout, or never, and not with this error."""
    # franz-go discards the broker's message and shows only the code.
    error = (
        "TRANSACTIONAL_ID_AUTHORIZATION_FAILED" if client == "franz-go" else "transactional.id cannot be used"
    )
    with TransactionalProducer(client, limited_broker, "payments", "billing") as producer:
        producer.send(samples("key", 1))
        assert error in producer.failure()
    assert limited_broker.records("payments", uncommitted=True) == []
