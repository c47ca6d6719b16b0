"""Spark reads the tables and maintains them, and the exporter carries on."""

import os
import re
import shutil
from pathlib import Path

import pytest

from exporter import REFERENCE, Exporter, totals_of
from harness.process import ROOT
from harness.spark import catalog_settings, spark_session
from tables import REGION, CatalogTable, Totals

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("spark")]

TABLES = ["iceberg directory", "iceberg bucket", "rest bucket", REFERENCE]


@pytest.fixture(scope="module")
def spark(minio, tmp_path_factory):
    s3 = {
        "impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        "endpoint": minio.url,
        "endpoint.region": REGION,
        "path.style.access": "true",
        "access.key": minio.KEY,
        "secret.key": minio.KEY,
        "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    }
    settings = {f"spark.hadoop.fs.s3a.{name}": value for name, value in s3.items()}
    settings["spark.hadoop.fs.s3.impl"] = s3["impl"]
    settings["spark.driver.extraJavaOptions"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    settings["spark.sql.shuffle.partitions"] = "2"
    with spark_session(tmp_path_factory.mktemp("spark"), settings) as session:
        yield session


class SparkTable:
    def __init__(self, spark, output):
        self.spark = spark
        base, _, name = output.url.rpartition("/")
        self.catalog = name.replace("-", "_")
        if isinstance(output, CatalogTable):
            options = {"type": "rest", "uri": output.catalog.uri}
            options["io-impl"] = "org.apache.iceberg.hadoop.HadoopFileIO"
            self.name = f"{self.catalog}.lake.`{name}`"
        else:
            options = {"type": "hadoop", "warehouse": base}
            self.name = f"{self.catalog}.`{name}`"
        for setting, value in catalog_settings(self.catalog, **options).items():
            spark.conf.set(setting, value)

    def call(self, procedure, arguments=""):
        call = f"CALL {self.catalog}.system.{procedure}(table => '{self.name}'{arguments})"
        return self.spark.sql(call).first()

    def rewrite_and_expire(self):
        assert self.call(
            "rewrite_data_files", ", options => map('rewrite-all', 'true')"
        ).rewritten_data_files_count
        self.call("rewrite_manifests")
        assert self.call(
            "expire_snapshots", ", older_than => TIMESTAMP '2100-01-01'"
        ).deleted_data_files_count

    def totals(self, condition="true"):
        return spark_totals(self.spark, self.name, condition)


def spark_totals(spark, name, condition="true"):
    return Totals(
        *spark.sql(f"SELECT count(1), sum(offset), sum(value.amount) FROM {name} WHERE {condition}").first()
    )


@pytest.mark.parametrize("output", TABLES, indirect=True)
def test_it_rewrites_files_and_expires_snapshots_and_the_exporter_carries_on(spark, topic, output):
    exporter = Exporter(topic, output, "--keep-snapshots=2")
    table = SparkTable(spark, output)
    for fields in {}, {"coupon": "spring"}:
        topic.write_events(500, days=3, **fields)
        exporter.run()
    assert table.totals() == totals_of(topic.consume())
    assert table.totals("timestamp >= '2026-03-18'") == totals_of(topic.consume("--from=2026-03-18"))

    table.rewrite_and_expire()
    assert "exported 0 records" in exporter.run().stdout
    # Enough runs for the exporter to merge Spark's files with its own, and to expire Spark's snapshot.
    for _ in range(6):
        topic.write_events(50, days=3, gift=True)
        assert "exported 50 records" in exporter.run().stdout
    assert table.totals() == totals_of(topic.consume())
    assert (table.totals("value.coupon = 'spring'").records, table.totals("value.gift").records) == (500, 300)
    exporter.assert_equals_consume()


@pytest.mark.parametrize("output", ["parquet directory", "parquet bucket"], indirect=True)
def test_it_reads_parquet_files(spark, topic, output):
    for fields in {}, {"coupon": "spring"}:
        topic.write_events(500, days=3, **fields)
        Exporter(topic, output).run()
    spark.read.parquet(output.url, mergeSchema=True).createOrReplaceTempView("files")
    assert spark_totals(spark, "files") == totals_of(topic.consume())
    assert spark_totals(spark, "files", "value.coupon = 'spring'").records == 500


@pytest.mark.parametrize("output", ["iceberg directory", "rest bucket"], indirect=True)
def test_the_manuals_statements_erase_a_key_from_every_file(spark, topic, output):
    exporter = Exporter(topic, output)
    table = SparkTable(spark, output)
    topic.write_events(500, days=2)
    exporter.run()
    topic.broker.ask("erase", topic.name, "--key=key-7", "--yes")
    exporter.run()
    assert table.totals("key = cast('key-7' AS binary)").records > 0

    if not output.url.startswith("s3://"):
        # As a kill leaves it, long ago.
        file = Path(output.data_files()[0])
        os.utime(shutil.copy(file, file.with_name("orphan.parquet")), (0, 0))

    (statements,) = re.findall("```sql\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    names = {"lake.shop.orders": table.name, "lake.system": f"{table.catalog}.system", "customer-17": "key-7"}
    for theirs, ours in names.items():
        statements = statements.replace(theirs, ours)
    for statement in statements.split(";")[:-1]:
        spark.sql(statement).collect()
    scheme = "s3://" if output.url.startswith("s3://") else ""
    stored = [scheme + path for path in output.listing() if path.endswith(".parquet")]
    assert spark.read.parquet(*stored).where("key = cast('key-7' AS binary)").count() == 0
    exporter.run()
    exporter.assert_equals_consume()


@pytest.mark.parametrize("output", ["iceberg directory"], indirect=True)
def test_merging_small_files_brings_back_no_row_that_a_delete_file_hides(spark, topic, output):
    exporter = Exporter(topic, output)
    table = SparkTable(spark, output)
    topic.write_events(100)
    exporter.run()
    spark.sql(f"ALTER TABLE {table.name} SET TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')")
    spark.sql(f"DELETE FROM {table.name} WHERE offset < 5")
    for _ in range(7):
        topic.write_events(10)
        exporter.run()
    assert table.totals() == totals_of(topic.consume("--from=5"))


@pytest.mark.parametrize("output", ["iceberg directory"], indirect=True)
def test_it_reads_odd_names_nested_lists_and_a_row_with_no_time(spark, topic, output):
    value = '{"a b": 1, "a.b": 2, "é": [[{"element": 1.5}], []], "1": true}'
    topic.write_records([{"value": value, "timestamp": 2**62, "headers": [("tag", b"x")]}])
    Exporter(topic, output).run()
    (row,) = spark.table(SparkTable(spark, output).name).collect()
    assert [row.asDict(recursive=True)] == output.rows()
