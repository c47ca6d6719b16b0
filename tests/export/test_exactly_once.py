"""Each committed record is a row once, whatever happens to the exporter, the topic or the table."""

import itertools
import json
import os
import random
import signal

import pyarrow
import pytest

from exporter import COMMIT, REFERENCE, Exporter, Topic
from gate import Fate
from harness.broker import unique
from harness.process import DEADLINE_SECONDS, until
from tables import CatalogTable

BEHIND_A_GATE = ["iceberg bucket", "parquet bucket", "rest directory", REFERENCE]
IN_A_DIRECTORY = ["iceberg directory", "parquet directory"]


def names_under(directory):
    """Folders may go while it looks."""
    return {name for _, _, names in os.walk(directory) for name in names}


def started_table(topic, output):
    """An exporter that has run once, and has more to do."""
    exporter = Exporter(topic, output)
    topic.write_events(50, days=2)
    exporter.run()
    topic.write_events(50, days=2, coupon="spring")
    return exporter


@pytest.mark.parametrize("output", BEHIND_A_GATE, indirect=True)
def test_a_kill_after_each_write_of_a_first_run_and_of_a_later_one(topic, output, gate):
    exporter = Exporter(topic, output)
    for _ in "first", "later":
        for writes in itertools.count():
            topic.write_events(10, days=2)
            hold = gate.hold(skip=writes)
            with exporter.start() as process:
                until(lambda: hold.arrived.is_set() or not process.is_running(), "it writes")  # noqa: B023
                if not hold.arrived.is_set():
                    process.finish()
                    break
            hold.release(Fate.REPLY_LOST)
        assert writes > 0
        exporter.assert_equals_consume()


@pytest.mark.parametrize("output", IN_A_DIRECTORY, indirect=True)
def test_kills_in_a_directory(topic, output):
    exporter = Exporter(topic, output, "--commit-size=64KiB")
    chance = random.Random(1)
    kills = 0
    for _ in range(6):
        topic.write_events(2000, days=3)
        before = names_under(output.url)
        files = chance.randrange(1, 12)
        with exporter.start() as process:
            while process.is_running() and len(names_under(output.url) - before) < files:
                pass
        kills += process.wait() == -signal.SIGKILL
    assert kills
    exporter.run()
    exporter.assert_equals_consume()


@pytest.mark.parametrize("fate", [Fate.REPLY_LOST, Fate.TIMED_OUT, Fate.REQUEST_LOST])
@pytest.mark.parametrize("output", BEHIND_A_GATE, indirect=True)
def test_it_finds_out_what_became_of_a_commit(topic, output, gate, fate):
    exporter = started_table(topic, output)
    hold = gate.hold(COMMIT)
    with exporter.start() as process:
        process.until(hold.arrived.is_set, "it commits")
        hold.release(fate)
        assert "exported 50 records" in process.finish()[0]
    exporter.assert_equals_consume()


@pytest.mark.parametrize("output", BEHIND_A_GATE, indirect=True)
def test_an_unknown_outcome_deletes_nothing_and_a_restart_doubles_nothing(topic, output, gate):
    exporter = started_table(topic, output)
    hold = gate.hold(COMMIT)
    with exporter.start() as process:
        process.until(hold.arrived.is_set, "it commits")
        written = output.listing()
        gate.is_down = True
        hold.release(Fate.REPLY_LOST)
        process.until(lambda: gate.turned_away >= 2, "it asks again")
        process.signal(signal.SIGTERM)
        assert set(written) <= set(output.listing())
    gate.is_down = False
    assert "exported 0 records" in exporter.run().stdout
    exporter.assert_equals_consume()


@pytest.mark.parametrize("output", BEHIND_A_GATE, indirect=True)
def test_a_stale_exporter_cannot_commit(topic, output, gate):
    exporter = started_table(topic, output)
    hold = gate.hold(COMMIT)
    with exporter.start() as stale:
        stale.until(hold.arrived.is_set, "it commits")
        topic.write_events(10, gift=True)
        exporter.run()
        hold.release(Fate.ANSWERED)
        stale.finish()
        assert "another exporter" in stale.errors()
    exporter.assert_equals_consume()


@pytest.mark.slow
@pytest.mark.parametrize("output", ["iceberg bucket", "parquet bucket"], indirect=True)
def test_nor_once_the_version_that_it_would_write_has_been_cleared_away(topic, output, gate):
    exporter = started_table(topic, output)
    hold = gate.hold(COMMIT)
    with exporter.start() as stale:
        stale.until(hold.arrived.is_set, "it commits")
        for _ in range(25):
            topic.write_events(1)
            exporter.run("--keep-snapshots=2")
        hold.release(Fate.ANSWERED)
        stale.finish()
    exporter.assert_equals_consume()
    assert "exported 0 records" in exporter.run().stdout
    exporter.assert_equals_consume()


@pytest.mark.parametrize("output", [*IN_A_DIRECTORY, "rest directory", REFERENCE], indirect=True)
def test_two_exporters_at_once_from_the_start(topic, output):
    topic.write_events(5000, days=2)
    exporter = Exporter(topic, output, "--commit-size=64KiB")
    with exporter.start() as one, exporter.start() as other:
        one.finish()
        other.finish()
    exporter.assert_equals_consume()


def test_markers_and_aborted_records_are_never_rows_and_an_open_transaction_waits(broker, table):
    topic = Topic(broker)
    exporter = Exporter(topic, table)
    producer = broker.producer({"transactional.id": unique("writer")})
    producer.init_transactions(DEADLINE_SECONDS)

    def begin(amount):
        producer.begin_transaction()
        producer.produce(topic.name, json.dumps({"amount": amount}))
        assert producer.flush(DEADLINE_SECONDS) == 0

    def exported_amounts():
        topic.archive()
        assert "warning" not in exporter.run().stderr
        return [value["amount"] for value in table.values()]

    begin(1)
    producer.commit_transaction()
    begin(2)
    producer.abort_transaction()
    begin(3)
    topic.write(['{"amount": 4}'])
    assert exported_amounts() == [1]
    producer.commit_transaction()
    begin(5)
    assert exported_amounts() == [1, 3, 4]
    producer.abort_transaction()
    topic.write(['{"amount": 6}'])
    broker.await_markers(topic.name)
    assert exported_amounts() == [1, 3, 4, 6]
    exporter.assert_equals_consume()


def test_after_a_trim_and_a_compaction_it_goes_on_and_reports_the_gaps(broker, table):
    topic = Topic(broker)
    exporter = Exporter(topic, table)
    topic.write_events(10)
    exporter.run()
    first = topic.consume()

    topic.write_events(200)
    broker.ask("topic", "trim", topic.name, "--before=47", "--yes")
    broker.configure(topic.name, {"cleanup.policy": "compact"})
    broker.compact(topic.name)
    topic.archive()
    left = topic.consume()
    assert len(left) <= 20
    warnings = exporter.run().stderr.splitlines()
    assert any("trimmed" in line and "37" in line for line in warnings), warnings
    assert any("compaction" in line and str(210 - 47 - len(left)) in line for line in warnings), warnings
    exporter.assert_has(first + left)
    assert "warning" not in exporter.run().stderr


def test_an_erasure_reaches_only_what_is_not_yet_exported(topic, table):
    exporter = Exporter(topic, table)
    topic.write_events(100)
    exporter.run()
    first = topic.consume("--key=key-7")
    assert first
    topic.write_events(100)
    topic.broker.ask("erase", topic.name, "--key=key-7", "--yes")
    exporter.run()
    exporter.assert_has(first + topic.consume())


@pytest.mark.parametrize("output", [*IN_A_DIRECTORY, "rest directory", REFERENCE], indirect=True)
def test_a_topic_that_is_made_again_is_another_topic(topic, output):
    topic.write_events(10)
    Exporter(topic, output).run()
    topic.broker.ask("topic", "delete", topic.name, "--yes")
    again = Topic(topic.broker, topic.partitions, topic.name)
    again.write_events(30)
    assert "another topic" in Exporter(again, output).refusal()


def test_progress_outlives_another_engines_commits_and_its_own_snapshots(topic, directory, catalog):
    table = CatalogTable(directory, "table", catalog.url)
    exporter = started_table(topic, table)
    ours = [snapshot.snapshot_id for snapshot in table.load().snapshots()]
    table.load().overwrite(table.arrow())
    table.load().maintenance.expire_snapshots().by_ids(ours).commit()
    assert "exported 50 records" in exporter.run().stdout
    exporter.assert_equals_consume()


@pytest.mark.parametrize("output", ["rest directory", REFERENCE], indirect=True)
def test_another_engines_commit_just_before_its_own_is_kept(topic, output, gate):
    exporter = started_table(topic, output)
    hold = gate.hold(COMMIT)
    with exporter.start() as process:
        process.until(hold.arrived.is_set, "it commits")
        # It takes the field id that the held commit has given to `coupon`.
        with output.load().update_schema() as schema:
            schema.union_by_name(pyarrow.schema([("note", pyarrow.string())]))
        output.load().delete("partition = 0")
        deleted = 50 - len(output.rows())
        hold.release(Fate.ANSWERED)
        process.finish()
    assert 0 < deleted == 100 - len(output.rows())
    assert output.duckdb("count(value.coupon)") == [(50,)]
    assert {row["note"] for row in output.rows()} == {None}
    output.assert_files_have_the_tables_ids()


def test_after_a_rollback_it_exports_again(topic, directory, catalog):
    table = CatalogTable(directory, "table", catalog.url)
    exporter = started_table(topic, table)
    first = table.load().current_snapshot().snapshot_id
    exporter.run()
    table.load().manage_snapshots().rollback_to_snapshot(first).commit()
    assert "exported 50 records" in exporter.run().stdout
    exporter.assert_equals_consume()
