"""Destinations and options that are refused, with nothing written."""

from pathlib import Path

import pyarrow
import pytest

from exporter import Exporter, Topic
from harness.process import attempt
from harness.tierlog import TIERLOG_EXPORT, Tierlog
from tables import CatalogTable, IcebergTable, ParquetFiles, Store

SCHEMA = pyarrow.schema([("n", pyarrow.int64())])


@pytest.fixture
def topic(topic):
    topic.write_events(10)
    return topic


@pytest.mark.parametrize("output", ["iceberg bucket", "parquet directory", "rest directory"], indirect=True)
def test_the_export_of_another_topic(topic, output):
    Exporter(topic, output).run()
    other = Topic(topic.broker)
    other.write_events(20)
    assert "another topic" in Exporter(other, output).refusal()


def test_the_same_topic_in_another_form(topic, directory, catalog):
    def forms(name):
        return (
            IcebergTable(directory, name),
            ParquetFiles(directory, name),
            CatalogTable(directory, name, catalog.url),
        )

    for first in range(3):
        outputs = list(forms(f"table-{first}"))
        Exporter(topic, outputs.pop(first)).run()
        for output in outputs:
            assert "error: " in Exporter(topic, output).refusal()


def test_a_table_that_another_engine_made(topic, directory, catalog):
    table = CatalogTable(directory, "theirs", catalog.url)
    table.catalog.create_namespace("lake")
    table.catalog.create_table(table.name, SCHEMA, f"file://{table.url}")
    assert "another table" in Exporter(topic, table).refusal()
    assert "another table" in Exporter(topic, IcebergTable(directory, "theirs")).refusal()


def test_a_catalogs_table_that_lies_elsewhere(topic, directory, catalog):
    table = CatalogTable(directory, "table", catalog.url)
    Exporter(topic, table).run()
    elsewhere = CatalogTable(directory, "elsewhere", catalog.url)
    elsewhere.flags[-1] = table.name
    topic.write_events(10)
    assert table.url in Exporter(topic, elsewhere).refusal()


@pytest.mark.parametrize("kind", [IcebergTable, ParquetFiles])
def test_a_directory_with_other_files(topic, directory, tmp_path, kind):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/notes.txt").write_text("mine")
    assert "not empty" in Exporter(topic, kind(directory, "home")).refusal()


def test_inside_the_log_by_any_path(topic, directory, tmp_path):
    log = Path(topic.broker.settings["bucket.url"])
    (tmp_path / "link").symlink_to(log)
    for url in [
        log,
        log / "table",
        f"file://{log}/archives/table",
        log / f"../{log.name}/table",
        tmp_path / "link/t",
    ]:
        done = attempt(TIERLOG_EXPORT, topic.name, "--bucket", log, "--to", url)
        assert (done.returncode, "inside the log" in done.stderr) == (1, True), f"{url}: {done.stderr}"
    assert not any((log / name).exists() for name in ("table", "t", "metadata", "archives/table"))


def test_inside_the_logs_prefix_but_not_beside_it(minio, tmp_path):
    store = Store.of_minio(minio, "one-bucket")
    with Tierlog(tmp_path, store.settings | {"bucket.url": f"{store.url}/log"}) as broker:
        topic = Topic(broker)
        topic.write_events(10)
        settings = [f"--set={name}={value}" for name, value in store.settings.items()]
        assert "inside the log" in Exporter(topic, IcebergTable(store, "log/table"), *settings).refusal()
        beside = Exporter(topic, IcebergTable(store, "log-table"), *settings)
        beside.run()
        beside.assert_equals_consume()


def test_a_topic_that_the_bucket_lacks(topic, table):
    topic.name = "../absent"
    assert "absent" in Exporter(topic, table).refusal()


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--follow", "--until=2026-03-18"], "--until"),
        (["--from=never"], "never"),
        (["--decode=avro"], "--registry"),
        (["--table=lake.orders"], "--catalog"),
        (["--metrics=127.0.0.1:0"], "--follow"),
        (["--set=schemas.registry_user=ann"], "schemas.registry_password"),
        (["--set=bucket.colour=red"], "bucket.colour"),
    ],
)
def test_options_that_make_no_sense(topic, table, flags, named):
    assert named in Exporter(topic, table).refusal(*flags)
