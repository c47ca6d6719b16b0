"""The stand-in catalog, as PyIceberg's own client finds it, and the exporter's login to it."""

import pyarrow
import pytest
from pyiceberg import exceptions
from pyiceberg.catalog.rest import RestCatalog

from exporter import COMMIT, REFERENCE, Exporter
from gate import Fate, Gate
from rest_catalog import CREDENTIAL
from tables import CatalogTable, rest_client

ROWS = pyarrow.table({"n": [1, 2]})


@pytest.mark.parametrize("output", ["rest directory", REFERENCE], indirect=True)
def test_pyiceberg_makes_and_changes_a_table(output):
    client = output.catalog
    with pytest.raises(exceptions.NoSuchNamespaceError):
        client.create_table("a.b.t", ROWS.schema)
    client.create_namespace("a.b")
    with pytest.raises(exceptions.NamespaceAlreadyExistsError):
        client.create_namespace("a.b")
    with pytest.raises(exceptions.NoSuchTableError):
        client.load_table("a.b.t")
    client.create_table("a.b.t", ROWS.schema).append(ROWS)
    with pytest.raises(exceptions.TableAlreadyExistsError):
        client.create_table("a.b.t", ROWS.schema)
    assert client.load_table("a.b.t").scan().to_arrow().to_pydict() == ROWS.to_pydict()


@pytest.mark.parametrize("output", ["rest directory", REFERENCE], indirect=True)
def test_pyiceberg_is_refused_a_stale_commit(output):
    output.catalog.create_namespace_if_not_exists("lake")
    stale = output.catalog.create_table(
        output.name, ROWS.schema, properties={"commit.retry.num-retries": "0"}
    )
    output.load().append(ROWS)
    with pytest.raises(exceptions.CommitFailedException):
        stale.append(ROWS)


def test_to_pyiceberg_a_commit_that_timed_out_has_an_unknown_outcome(catalog, directory):
    with Gate(catalog.server_port) as gate:
        client = rest_client(gate.url, directory)
        client.create_namespace("lake")
        table = client.create_table("lake.t", ROWS.schema)
        hold = gate.hold(COMMIT)
        hold.fate = Fate.TIMED_OUT
        hold.released.set()
        with pytest.raises(exceptions.CommitStateUnknownException):
            table.transaction().set_properties(changed="yes").commit_transaction()
        assert client.load_table("lake.t").properties["changed"] == "yes"


def test_the_exporter_bears_a_token_and_shows_it_nowhere(topic, catalog, directory):
    catalog.token = "the-right-token"
    exporter = Exporter(topic, CatalogTable(directory, "table", catalog.url, catalog.token))
    topic.write_events(10)
    refusal = exporter.refusal("--catalog-token=a-wrong-token")
    assert "401" in refusal
    assert "a-wrong-token" not in refusal
    exporter.run(f"--catalog-token={catalog.token}")
    exporter.assert_equals_consume()


@pytest.mark.filterwarnings("ignore:.*OAuth2 server URI")
def test_an_oauth_client_gets_a_new_token_when_its_own_is_refused(topic, catalog, directory):
    catalog.token = "first"
    RestCatalog("rest", uri=catalog.url, credential=CREDENTIAL).create_namespace("lake")
    with Gate(catalog.server_port) as gate:
        exporter = Exporter(topic, CatalogTable(directory, "table", gate.url, catalog.token))
        topic.write_events(10)
        assert "wrong" not in exporter.refusal("--catalog-credential=exporter:wrong")
        hold = gate.hold(COMMIT)
        with exporter.start(f"--catalog-credential={CREDENTIAL}") as process:
            process.until(hold.arrived.is_set, "it commits")
            catalog.token = "second"
            hold.release(Fate.ANSWERED)
            process.finish()
        catalog.token = "first"
        exporter.assert_equals_consume()
