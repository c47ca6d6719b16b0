"""What engines find in a table, and which records a run takes."""

import base64
import json
import random
from datetime import timedelta

import pyarrow.parquet
import pytest
from pyiceberg.expressions import EqualTo

from exporter import DAY_MS, FIRST_DAY, FIRST_MS, REFERENCE, Exporter, Topic
from harness.process import ROOT, attempt, require, run, until
from harness.tierlog import TIERLOG, TIERLOG_EXPORT, Tierlog
from tables import REGION, IcebergTable, Store

OUTPUTS = [f"{kind} {store}" for kind in ("iceberg", "rest", "parquet") for store in ("directory", "bucket")]


@pytest.mark.parametrize("output", [*OUTPUTS, REFERENCE], indirect=True)
def test_every_engine_agrees_with_consume_as_runs_carry_on(topic, output):
    exporter = Exporter(topic, output)
    topic.write_events(1000, days=3)
    assert "exported 1000 records" in exporter.run().stdout.replace(",", "")
    exporter.assert_equals_consume()

    topic.write_events(500, days=4, coupon="spring")
    topic.broker.ask("topic", "alter", topic.name, "--partitions=5")
    topic.partitions = 5
    topic.write_events(100)
    assert "exported 600 records" in exporter.run().stdout
    exporter.assert_equals_consume()
    assert output.duckdb("count(value.coupon)") == [(500,)]

    before = output.listing()
    assert "exported 0 records" in exporter.run().stdout
    assert output.listing() == before


def test_a_row_has_the_whole_record(topic, table):
    headers = [("tag", b"payment"), ("tag", b"\xff"), ("none", None)]
    value = '{"n": 1}'
    topic.write_records(
        [
            {"partition": 1, "timestamp": FIRST_MS + 1, "key": b"\0\xff", "value": value, "headers": headers},
            {"partition": 2, "timestamp": FIRST_MS - 1, "key": b"", "value": None},
            {"partition": 2, "timestamp": FIRST_MS, "key": None, "value": b""},
            {"partition": 2, "timestamp": 2**62, "key": None, "value": value},
        ]
    )
    Exporter(topic, table).run()
    moment = timedelta(milliseconds=1)
    listed = [{"key": name, "value": content} for name, content in headers]
    columns = ["partition", "offset", "timestamp", "key", "headers", "value", "raw_value"]
    assert table.rows() == [
        dict(zip(columns, row, strict=True))
        for row in [
            (1, 0, FIRST_DAY + moment, b"\0\xff", listed, {"n": 1}, None),
            (2, 0, FIRST_DAY - moment, b"", [], None, None),
            (2, 1, FIRST_DAY, None, [], None, b""),
            (2, 2, None, None, [], {"n": 1}, None),
        ]
    ]
    table.assert_every_engine_reads_the_same()


@pytest.mark.parametrize(("decode", "value"), [("none", b'{"n": 1}'), ("auto", b"a line of a log")])
def test_values_that_are_not_decoded_are_bytes(topic, table, decode, value):
    topic.write([value])
    exporter = Exporter(topic, table)
    exporter.run(f"--decode={decode}")
    assert [(row["value"], row["raw_value"]) for row in table.rows()] == [(value, None)]
    topic.write(['{"n": 2}'])
    assert "--decode" in exporter.refusal("--decode=json")


def test_days_and_statistics_let_an_engine_skip_files_and_lose_no_row(topic, table):
    # Bounds of text are cut short, and these would be cut inside a character, or cannot be raised.
    names = ["a" * 100, "é" * 100, "\U0010ffff" * 100, "z"]
    values = [{"n": day - 2, "x": day - 1.5, "name": name} for day, name in enumerate(names)]
    topic.write_records(
        {
            "partition": 0,
            "timestamp": FIRST_MS + day * DAY_MS,
            "key": b"\xff" * day * 20,
            "value": json.dumps(value),
        }
        for day, value in enumerate(values)
    )
    Exporter(topic, table).run()
    loaded = table.load()
    assert [(str(field.transform), field.source_id) for field in loaded.spec().fields] == [
        ("day", loaded.schema().find_field("timestamp").field_id)
    ]
    assert len(table.data_files()) == len(values)
    for day, value in enumerate(values):
        fields = {f"value.{name}": content for name, content in value.items()}
        fields |= {"offset": day, "timestamp": FIRST_DAY + timedelta(days=day), "key": b"\xff" * day * 20}
        for name, content in fields.items():
            (file,) = table.data_files(EqualTo("offset", day))
            chosen = table.data_files(EqualTo(name, content))
            assert file in chosen, name
            assert name in ("key", "value.name") or chosen == [file], name
    assert table.data_files("raw_value IS NOT NULL") == []
    statistics = pyarrow.parquet.read_metadata(table.data_files()[0]).row_group(0).column(1).statistics
    assert statistics.has_min_max


def test_files_go_by_size_and_day_and_not_by_partition(broker, table):
    topic = Topic(broker, partitions=200)
    chance = random.Random(1)
    topic.write_records(
        {
            "partition": number % 200,
            "timestamp": FIRST_MS + number // 200 % 2 * DAY_MS,
            "value": json.dumps(
                {"amount": number, "noise": base64.b64encode(chance.randbytes(2000)).decode()}
            ),
        }
        for number in range(3000)
    )
    exporter = Exporter(topic, table)
    exporter.run("--file-size=1MiB")
    exporter.assert_equals_consume()
    sizes = [task.file.file_size_in_bytes for task in table.load().scan().plan_files()]
    assert 4 <= len(sizes) <= 8
    assert max(sizes) < 1.5 * 2**20


@pytest.mark.parametrize("output", ["iceberg directory", "parquet directory"], indirect=True)
def test_a_period_and_then_wider_ones_add_only_what_is_missing(topic, output):
    topic.write_events(600, days=5)
    exporter = Exporter(topic, output)
    for period in [
        ["--from=2026-03-19", "--until=2026-03-20"],
        ["--from=2026-03-18 12:00", "--until=2026-03-20"],
        ["--until=2026-03-21"],
        [],
    ]:
        exporter.run(*period)
        exporter.assert_equals_consume(*period)
        # Late records, for the days that are there and for the others.
        topic.write_events(50, days=5)


def test_a_range_of_offsets(topic, table):
    topic.write_events(200)
    exporter = Exporter(topic, table)
    exporter.run("--from=10", "--until=20")
    exporter.assert_equals_consume("--from=10", "--until=20")
    assert "--from" in exporter.refusal("--from=5")
    exporter.run("--from=10")
    exporter.assert_equals_consume("--from=10")


@pytest.mark.parametrize(("ship_interval", "records"), [("off", 30), ("100ms", 40)])
def test_it_exports_what_is_in_the_bucket_and_needs_no_broker(tmp_path, table, ship_interval, records):
    with Tierlog(tmp_path, {"bucket.ship_interval": ship_interval}) as broker:
        topic = Topic(broker)
        topic.write_events(30)
        broker.ask("produce", topic.name, stdin='{"amount": 1}\n' * 10)
        replay = [TIERLOG, "replay", topic.name, "--bucket", broker.settings["bucket.url"]]
        until(lambda: len(run(*replay).splitlines()) == records, "the tail is uploaded")
    Exporter(topic, table).run()
    assert [row["offset"] for row in table.rows()] == list(range(records))


def test_it_needs_only_to_read_the_log(minio, tmp_path):
    require("mc")
    log = Store.of_minio(minio, "example-logs")
    table = IcebergTable(Store.of_minio(minio, "lake"), "orders")
    policy = json.loads((ROOT / "deploy/aws/reader-policy.json").read_text())
    actions = ["s3:ListBucket", "s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"]
    resources = ["arn:aws:s3:::lake", "arn:aws:s3:::lake/orders/*"]
    policy["Statement"].append({"Effect": "Allow", "Action": actions, "Resource": resources})
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    root = {"HOME": str(tmp_path), "MC_HOST_root": f"http://{minio.KEY}:{minio.KEY}@127.0.0.1:{minio.port}"}
    run("mc", "admin", "user", "add", "root", "exporter", minio.KEY, **root)
    run("mc", "admin", "policy", "create", "root", "exporter", tmp_path / "policy.json", **root)
    run("mc", "admin", "policy", "attach", "root", "exporter", "--user", "exporter", **root)

    keys = {"AWS_ACCESS_KEY_ID": "exporter", "AWS_SECRET_ACCESS_KEY": minio.KEY}
    keys |= {"AWS_ENDPOINT_URL": minio.url, "AWS_REGION": REGION}
    with Tierlog(tmp_path, log.settings | {"bucket.url": f"{log.url}/main"}) as broker:
        topic = Topic(broker, partitions=3)
        command = [TIERLOG_EXPORT, topic.name, "--bucket", f"{log.url}/main", "--to"]
        for _ in range(2):
            topic.write_events(100, days=2)
            run(*command, table.url, **keys)
        Exporter(topic, table).assert_equals_consume()
        # The same keys do not write beside the log, and it says so.
        forbidden = attempt(*command, f"{log.url}/beside", **keys)
        assert forbidden.returncode == 1
        assert "beside" in forbidden.stderr
