"""Columns that are inferred from JSON, and values that do not fit them."""

import json

import pytest

from exporter import REFERENCE, Exporter, Topic
from tables import CatalogTable

FITS = '{"amount": 1, "price": 0.5, "user": {"id": 1}, "tags": ["a"]}'


def raw_values(table):
    return [row["raw_value"] for row in table.rows()]


def test_types(topic, table):
    value = {
        "yes": True,
        "count": -(2**63),
        "price": 1.5,
        "text": 'é"\n\U0001f600',
        "user": {"id": 1, "places": [{"at": [1.5, None]}, None]},
        "grid": [[1], [], None],
    }
    topic.write([json.dumps(value | {"nothing": None, "none": [], "empty": {}}), '{"price": 2}'])
    Exporter(topic, table).run()
    assert table.values() == [value, dict.fromkeys(value) | {"price": 2.0}]
    types = [table.type_of(f"value.{name}") for name in ("yes", "count", "price", "text", "grid")]
    assert types == ["boolean", "long", "double", "string", "list<list<long>>"]
    table.assert_every_engine_reads_the_same()


@pytest.mark.parametrize("output", ["iceberg directory", "rest directory", REFERENCE], indirect=True)
def test_columns_follow_added_fields_at_every_depth(topic, output):
    exporter = Exporter(topic, output, "--decode=json")
    for value in [
        None,
        {"user": {"id": 1}, "items": [{"sku": "a"}]},
        {"items": [{"count": 2, "sku": "b"}], "user": {"name": "ana", "id": 2}, "note": "new"},
        {"user": {"id": 3}},
    ]:
        topic.write([value and json.dumps(value)])
        exporter.run()
    assert output.polars_values() == [
        None,
        {"user": {"id": 1, "name": None}, "items": [{"sku": "a", "count": None}], "note": None},
        {"user": {"id": 2, "name": "ana"}, "items": [{"sku": "b", "count": 2}], "note": "new"},
        {"user": {"id": 3, "name": None}, "items": None, "note": None},
    ]
    assert output.values()[:3] == output.polars_values()[:3]
    assert output.duckdb("count(value.user.name), count(value.items)") == [(1, 2)]
    output.assert_files_have_the_tables_ids()


def test_a_field_that_another_engine_dropped_comes_back_with_a_new_id(topic, directory, catalog):
    table = CatalogTable(directory, "table", catalog.url)
    exporter = Exporter(topic, table)
    topic.write(['{"user": {"id": 1, "name": "ana"}}'])
    exporter.run()
    with table.load().update_schema() as schema:
        schema.delete_column("value.user.name")
        schema.move_first("value")
    # Enough runs for the small files to be merged.
    for number in range(2, 8):
        topic.write([json.dumps({"user": {"name": "bo", "id": number}})])
        exporter.run()
    assert [value["user"]["name"] for value in table.values()] == [None, *["bo"] * 6]
    assert len(table.data_files()) < 7
    table.assert_files_have_the_tables_ids()


def test_a_value_that_does_not_fit_is_kept_raw_and_counted_and_adds_no_column(topic, table):
    exporter = Exporter(topic, table)
    topic.write([FITS])
    exporter.run()
    columns = table.load().schema()
    misfits = [
        b"not JSON",
        b'{"new": 1, "amount": 1',
        b'{"new": 1} and more',
        b"[1]",
        b'{"new": "\xff"}',
        b'{"new": "\\ud800"}',
        b'{"new": 1, "amount": "one"}',
        b'{"amount": 1.5}',
        b'{"amount": 9223372036854775808}',
        b'{"price": 9007199254740993}',
        b'{"price": 1e999}',
        b'{"amount": 1, "amount": 2}',
        b'{"user": [1]}',
        b'{"tags": ["a", 1]}',
        b'{"": 1}',
        b'{"a\\u0000b": 1}',
        b'{"%s": 1}' % (b"n" * 256),
        b'{"Amount": 1}',
        b'{"user.id": 1}',
        b'{"deep": %s1%s}' % (b'{"a": ' * 40, b"}" * 40),
        b'{"deep": %s%s}' % (b"[" * 200_000, b"]" * 200_000),
        b'{"deep": %s' % (b'{"a":' * 100_000),
    ]
    topic.write([*misfits, FITS])
    done = exporter.run()
    assert raw_values(table) == [None, *misfits, None]
    assert table.values() == [json.loads(FITS), *[None] * len(misfits), json.loads(FITS)]
    assert f"{len(misfits)} kept raw" in done.stdout
    assert "raw_value" in done.stderr
    assert table.load().schema() == columns


def test_endless_field_names_meet_a_limit(topic, table):
    at_once = json.dumps({f"wide-{number}": 1 for number in range(20_000)})
    topic.write([at_once, *(json.dumps({f"id-{number}": 1}) for number in range(1500)), '{"id-0": 2}'])
    Exporter(topic, table).run()
    assert len(table.load().schema().find_type("value").fields) == 1000
    kept_raw = table.load().scan(selected_fields=["offset", "raw_value"]).to_arrow().sort_by("offset")
    assert kept_raw["raw_value"].is_valid().to_pylist() == [True, *[False] * 1000, *[True] * 500, False]


def test_a_small_value_cannot_fill_millions_of_cells(topic, table):
    wide = json.dumps({"items": [{f"field-{number}": 1 for number in range(500)}]})
    sparse = json.dumps({"items": [{}] * 100_000}).encode()
    topic.write([wide, sparse])
    Exporter(topic, table).run()
    assert raw_values(table) == [None, sparse]


@pytest.mark.parametrize(
    "output", ["iceberg directory", "rest directory", "parquet directory"], indirect=True
)
def test_names_stay_data(broker, output, tmp_path):
    topic = Topic(broker, name=f"..{tmp_path.name}..")
    names = [
        "../../up",
        "a/b",
        "a b",
        "a.b",
        "a-b",
        "a_x2Db",
        '"; --',
        "`",
        "é\U0001f600",
        "1",
        "\n",
        "offset",
    ]
    value = {name: number for number, name in enumerate(names)} | {"element": [{"list": [1]}]}
    topic.write([json.dumps(value)])
    Exporter(topic, output).run()
    assert output.values() == [value]
    output.assert_every_engine_reads_the_same()
    assert all(f"{output.url}/" in str(path) for path in tmp_path.rglob("*.parquet"))
