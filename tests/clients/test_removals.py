"""`tierlog erase`, `compact` and `topic trim`, as a user runs them."""

import base64
import contextlib
import json
import re
import urllib.error
from pathlib import Path

import pytest

from harness.broker import Record, unique
from harness.clients import CLIENTS, Consumer, as_lines
from harness.clusters import TierlogCluster
from harness.process import at_a_terminal, until
from harness.tierlog import Tierlog

pytestmark = pytest.mark.own_tierlog

KEY = "customer-7f3a"
SECRET = "ERASED-VALUE"
DAY_MS = 86_400_000
MARCH_1 = 1_772_323_200_000
# The jobs run each second, and a search of the files sees every record.
PROMPT = {"bucket.delete_grace": "1s", "bucket.compression": "none", "cache.disk_size": "64MiB"}
COMPACT = {"cleanup.policy": "compact"}


@pytest.fixture(scope="module")
def broker(shared_broker):
    """It has the default grace, so its erasures stay pending."""
    return shared_broker


@pytest.fixture
def prompt_broker(open_broker):
    with open_broker(PROMPT) as opened:
        yield opened


def orders(batch):
    """Of each three, the second is to be erased. With two partitions, it is in both."""
    return [
        f"{KEY} {SECRET}.{batch}.{n}" if n % 3 == 1 else f"other-{n} KEPT-VALUE.{batch}.{n}"
        for n in range(12)
    ]


def others(records):
    return [record for record in records if record.key != KEY]


def from_json(records):
    return sorted((it["partition"], it["offset"], it["key"], it["value"]) for it in records)


def from_lines(text):
    return from_json(map(json.loads, text.splitlines()))


def replay(broker, topic, *options):
    bucket = f"--bucket={broker.directory / 'bucket'}"
    return broker.command("replay", topic, bucket, "--format=jsonl", *options)


def verify(broker):
    return broker.command("verify", f"--bucket={broker.directory / 'bucket'}")


def holders(broker, text):
    """The files with these bytes, among the bucket, the disks, etcd and every process's log."""
    found = []
    for path in broker.directory.rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError):
            if text.encode() in path.read_bytes():
                found.append(str(path.relative_to(broker.directory)))
    return found


def places(broker, text):
    return {Path(path).parts[0] for path in holders(broker, text)}


def metric(broker, name):
    (value,) = re.findall(rf"^tierlog_{name} (\S+)$", broker.metrics(), re.MULTILINE)
    return float(value)


def status_row(broker, title):
    (value,) = re.findall(rf"^{title}:? +(.*)$", broker.ask("status"), re.MULTILINE)
    return value


def refused(request):
    """The status and the body of an HTTP request that must fail."""
    with pytest.raises(urllib.error.HTTPError) as failure:
        request()
    return failure.value.code, failure.value.__notes__[0]


def assert_every_read_gives(broker, topic, due):
    assert broker.records(topic) == broker.records(topic, uncommitted=True) == due
    assert from_lines(broker.ask("consume", topic, "--format=jsonl")) == due
    for query in "", "order=newest", "from=2020-01-01", "uncommitted=true":
        assert from_json(broker.get(f"topics/{topic}/records?{query}")["records"]) == due, query
    for key in KEY, "other-0":
        found = broker.get(f"topics/{topic}/records?key={key}")["records"]
        assert from_json(found) == [record for record in due if record.key == key]
    (listed,) = (it for it in broker.get("topics") if it["name"] == topic)
    assert (listed["records"], listed.get("upper_bound", False)) == (len(due), False)


@pytest.mark.alone
def test_no_read_shows_an_erased_record_once_the_command_has_answered(tmp_path):
    reader = Tierlog(tmp_path, {"storage.data_dir": str(tmp_path / "reader")})
    reader.flags = ["--read-only"]
    with Tierlog(tmp_path) as broker, reader:
        topic = broker.create_topic(partitions=2)
        untouched = broker.create_topic()
        broker.write(untouched, orders("untouched"))
        for batch, options in ("trimmed", ["--evict"]), ("cold", ["--evict"]), ("archived", []):
            broker.write(topic, orders(batch))
            broker.offload(*options)
        broker.write(topic, orders("hot"))
        with_trimmed = broker.records(topic)
        broker.ask("topic", "trim", topic, "--before=5")
        before = broker.records(topic)
        until(lambda: reader.partitions(topic) and reader.records(topic) == before, "the reader has them")
        assert from_lines(replay(broker, topic, "--include-trimmed")) == with_trimmed

        def assert_replays_with_trimmed():
            found = set(from_lines(replay(broker, topic, "--include-trimmed")))
            assert set(others(before)) <= found <= set(others(with_trimmed))

        assert "no read shows 1 key" in broker.ask("erase", topic, "--key", KEY)
        assert_every_read_gives(broker, topic, others(before))
        broker.kill()
        assert from_lines(replay(broker, topic)) == others(before)
        assert replay(broker, topic, "--key", KEY, "--include-trimmed") == ""
        assert_replays_with_trimmed()
        until(lambda: reader.records(topic) == others(before), "the reader has followed")
        assert_every_read_gives(reader, topic, others(before))

        # It now looks for work each second, and still keeps the old archives for a day.
        broker.settings["storage.segment_age"] = "1s"
        broker.start_on_empty_disk()
        assert_every_read_gives(broker, topic, others(before))
        until(lambda: broker.get("erasures")[0]["rewritten"], "the archives are rewritten")
        assert_replays_with_trimmed()
        assert as_lines(broker.records(untouched)) == orders("untouched")
        broker.write(topic, [f"{KEY} again"])
        assert_every_read_gives(broker, topic, sorted([*others(before), Record(0, 24, KEY, "again")]))


@pytest.mark.parametrize("state", ["pending", "rewritten"])
def test_all_clients_read_partitions_whose_last_records_are_erased_and_go_on(open_broker, state):
    """Partition 0 ends in fifteen erased batches, and 1 has no others."""
    with open_broker(PROMPT if state == "rewritten" else {}) as broker, contextlib.ExitStack() as stack:
        topic = broker.create_topic(partitions=2)
        broker.post_records(
            topic, [{"partition": 0, "key": key, "value": "1"} for key in ("a", KEY, "b", KEY)]
        )
        for _ in range(15):
            broker.post_records(topic, [{"partition": it, "key": KEY, "value": "2"} for it in range(2)])
        broker.ask("erase", topic, "--key", KEY, *(["--wait"] if state == "rewritten" else []))
        consumers = {it: stack.enter_context(Consumer(it, broker, topic, unique(it))) for it in CLIENTS}
        for consumer in consumers.values():
            consumer.read(["a 1", "b 1"])
        broker.write(topic, [f"{KEY} again", "c 1"])
        due = [(0, 0, "a", "1"), (0, 2, "b", "1"), (0, 19, KEY, "again"), (1, 15, "c", "1")]
        for client, consumer in consumers.items():
            consumer.read([f"{KEY} again", "c 1"])
            assert sorted(consumer.records()) == due, client


def test_when_wait_ends_no_file_has_the_key_or_its_values(prompt_broker):
    broker = prompt_broker
    topic = broker.create_topic(partitions=2)
    broker.write(topic, orders("cold"))
    broker.offload("--evict")
    broker.write(topic, orders("hot"))
    before = broker.records(topic)
    until(lambda: any("tail/" in path for path in holders(broker, SECRET)), "a tail chunk has them")
    assert len(places(broker, SECRET)) > 1

    done = broker.attempt("erase", topic, "--key", KEY, "--wait")
    assert done.returncode == 0, done.stderr
    assert holders(broker, SECRET) == holders(broker, KEY) == []
    assert KEY not in done.stdout + done.stderr
    assert "the bytes are gone" in done.stderr
    assert (
        "cannot reach bucket versions, backups, exports, or a disk that is offline or set aside"
        in done.stderr
    )
    assert broker.get("erasures") == []
    assert metric(broker, "pending_erasures") == 0
    assert_every_read_gives(broker, topic, others(before))
    assert holders(broker, "KEPT-VALUE.cold")
    assert f"{len(others(before))} sound records" in verify(broker)


def test_after_compact_no_file_has_a_deleted_or_trimmed_record(prompt_broker):
    """The dead records are too few for their archive to be rewritten unasked."""
    broker = prompt_broker
    deleted, trimmed = broker.create_topic(), broker.create_topic()
    kept = [f"key KEPT-VALUE.{number}" for number in range(500)]
    broker.write(deleted, ["key DEAD-VALUE.deleted"])
    broker.write(trimmed, ["key DEAD-VALUE.trimmed", *kept])
    broker.offload()
    broker.ask("topic", "delete", deleted)
    broker.ask("topic", "trim", trimmed, "--before=1")
    until(lambda: not broker.get("status")["tiers"]["bucket"]["deleted_topic_bytes"], "it cannot be restored")
    assert len(places(broker, "DEAD-VALUE.trimmed")) > 1

    broker.ask("compact")
    until(lambda: not holders(broker, "DEAD-VALUE"), "the old objects are deleted", pause_seconds=0.5)
    assert as_lines(broker.records(trimmed)) == kept
    assert "500 sound records" in verify(broker)


def test_in_a_cluster_the_bytes_leave_every_log_and_follower_after_a_move(tmp_path):
    with TierlogCluster(tmp_path, PROMPT | {"storage.durability": "replica"}) as cluster:
        topic, trimmed = cluster.create_topic(), cluster.create_topic()
        changelog = cluster.create_topic(config=COMPACT | {"min.cleanable.dirty.ratio": "1"})
        cluster.write(topic, orders("archived"))
        cluster.write(changelog, ["a DEAD-VALUE.superseded", "b 1"])
        cluster.write(trimmed, ["key DEAD-VALUE.trimmed", *orders("kept")[::3]])
        cluster.offload()
        cluster.write(topic, orders("before"))
        for moved in topic, changelog, trimmed:
            cluster.move(moved)
        cluster.write(topic, orders("after"))
        cluster.write(changelog, ["a 2"])
        before = cluster.records(topic)
        assert len({it for it in places(cluster, f"{SECRET}.after") if it.startswith("disk-")}) == 2

        cluster.ask("erase", topic, "--key", KEY)
        assert_every_read_gives(cluster, topic, others(before))
        cluster.ask("erase", topic, "--key", KEY, "--wait")
        assert holders(cluster, SECRET) == holders(cluster, KEY) == []

        cluster.ask("topic", "trim", trimmed, "--before=1")
        assert holders(cluster, "DEAD-VALUE.trimmed")
        cluster.ask("compact")
        assert as_lines(cluster.records(changelog)) == ["b 1", "a 2"]
        until(lambda: not holders(cluster, "DEAD-VALUE.trimmed"), "it is purged", pause_seconds=0.5)
        until(lambda: "bucket" not in places(cluster, "DEAD-VALUE"), "it is compacted", pause_seconds=0.5)
        assert_every_read_gives(cluster, topic, others(before))
        assert from_lines(replay(cluster, topic)) == others(before)
        verify(cluster)


@pytest.mark.xdist_group("removals")
class TestOnOneBroker:
    @pytest.fixture
    def topic(self, broker):
        topic = broker.create_topic(partitions=2)
        broker.write(topic, orders("first"))
        return topic

    def test_a_dry_run_counts_and_changes_nothing(self, broker, topic):
        broker.offload()
        broker.write(topic, orders("second"))
        said = broker.ask("erase", topic, "--key", KEY, "--key=absent", "--dry-run")
        assert re.fullmatch(
            r"Erasing 2 keys .* removes 8 records, and rewrites \d.* in \d archives\.\n", said
        )
        counted = json.loads(broker.ask("erase", topic, "--key=absent", "--dry-run", "--json"))
        assert counted == {"records": 0, "archives": 0, "rewritten_bytes": 0, "freed_bytes": 0}
        assert len(broker.records(topic)) == 24
        assert topic not in [it["topic"] for it in broker.get("erasures")]

    def test_a_read_from_inside_a_batch_that_has_erased_records_starts_there(self, broker):
        topic = broker.create_topic()
        broker.post_records(topic, [{"key": key, "value": key} for key in "abcdef"])
        broker.ask("erase", topic, "--key=a", "--key=e")

        def page(query):
            return broker.get(f"topics/{topic}/records?{query}")

        def offsets(query):
            return [record["offset"] for record in page(query)["records"]]

        assert offsets(f"limit=2&cursor={page('limit=2')['next']}") == [3, 5]
        assert offsets("order=newest") == [5, 3, 2, 1]
        assert offsets("from=3") == [3, 5]
        assert broker.ask("consume", topic, "--from=3").split() == ["d", "f"]
        broker.ask("topic", "trim", topic, "--before=3")
        assert (offsets(""), offsets("order=newest"), offsets("key=b")) == ([3, 5], [5, 3], [])

    def test_it_asks_first_on_a_terminal(self, broker, topic):
        command = [broker.cli, "erase", topic, "--key", KEY, "--server", broker.server_url()]
        for typed, left in ("\n", 12), ("no\n", 12), ("y\n", 8):
            status, shown = at_a_terminal(*command, typed=typed)
            assert "removes 4 records" in shown
            assert "It cannot be undone. Erase? [y/N]" in shown
            assert KEY not in shown
            assert (status == 0, len(broker.records(topic))) == (left == 8, left)

    def test_a_file_has_up_to_100_000_keys(self, broker, topic, tmp_path):
        file = tmp_path / "keys.txt"
        keys = [KEY, *(f"other-{number}" for number in range(1, 100_001))]
        file.write_text("\n".join(keys))
        assert "nothing was erased: one erasure takes 100,000 keys" in broker.refusal(
            "erase", topic, f"--keys-file={file}"
        )
        assert len(broker.records(topic)) == 12
        file.write_text("\n".join(keys[:-1]))
        assert "no read shows 100,000 keys" in broker.ask("erase", topic, f"--keys-file={file}")
        assert [record.key for record in broker.records(topic)] == ["other-0"]
        assert [it["keys"] for it in broker.get("erasures") if it["topic"] == topic] == [100_000]

    @pytest.mark.parametrize(
        ("encoding", "newline"), [("utf-8", "\r\n"), ("utf-8-sig", "\n"), ("utf-16", "\r\n")]
    )
    def test_a_file_is_read_as_editors_save_it(self, broker, topic, tmp_path, encoding, newline):
        broker.write(topic, ["zoë 1"])
        file = tmp_path / "keys.txt"
        file.write_text(f"{KEY}\n\nzoë\nother-0", encoding=encoding, newline=newline)
        assert "no read shows 3 keys" in broker.ask("erase", topic, f"--keys-file={file}")
        assert {it.key for it in broker.records(topic)} == {f"other-{n}" for n in (2, 3, 5, 6, 8, 9, 11)}

    def test_a_bad_file_erases_nothing_and_says_why(self, broker, topic, tmp_path):
        contents = {
            b"": "it has no keys",
            b"\xef\xbb\xbf\r\n \r\n": "it has no keys",
            f"{KEY}\nzoë\n".encode("latin-1"): "UTF-8",
            f'other-0\n"{KEY}"\n'.encode(): "line 2 is in quotes",
            f"other-0\n{KEY} \n".encode(): "line 2 begins or ends with a space",
            f"{KEY}\n".encode("utf-16-le"): "cannot take keys",
        }
        reasons = {tmp_path / "missing": "No such file", tmp_path: "Is a directory"}
        for number, (content, reason) in enumerate(contents.items()):
            (tmp_path / str(number)).write_bytes(content)
            reasons[tmp_path / str(number)] = reason
        for file, reason in reasons.items():
            error = broker.refusal("erase", topic, "--key=other-2", f"--keys-file={file}")
            assert "nothing was erased" in error
            assert reason in error
            assert KEY not in error
        assert "a --key is empty" in broker.refusal("erase", topic, "--key=")
        assert len(broker.records(topic)) == 12

    def test_the_route_takes_keys_in_its_body_and_no_error_repeats_one(self, broker, topic):
        route = f"topics/{topic}/erase"
        for body in {"key": KEY}, {KEY: True}, {"keys": KEY}, {"keys_base64": [KEY]}, {"keys": []}, [KEY]:
            status, error = refused(lambda body=body: broker.post(route, body))
            assert (status, KEY in error) == (400, False), error
        assert KEY not in broker.refusal("erase", "absent", "--key", KEY)
        assert KEY not in broker.refusal("erase", topic, "--key-hex", KEY)
        assert len(broker.records(topic)) == 12

        binary = base64.b64encode(b"\xff\x00").decode()
        broker.post_records(topic, [{"key_base64": binary, "value": "1"}, {"key": "\x01", "value": "1"}])
        broker.post(route, {"keys": [KEY], "keys_base64": [binary]})
        broker.ask("erase", topic, "--key-hex=01")
        assert sorted(as_lines(broker.records(topic))) == sorted(
            it for it in orders("first") if KEY not in it
        )
        assert [it for it in holders(broker, KEY) if it.endswith(".log") or "catalog" in it] == []
        assert KEY not in broker.fetch("v1/erasures") + broker.fetch("v1/status") + broker.metrics()

    def test_trim_takes_an_offset_or_a_date(self, broker):
        topic = broker.create_topic(partitions=2)
        for day in range(5):
            broker.write(topic, [f"a {day}", f"b {day}"], timestamp=MARCH_1 + day * DAY_MS)

        def trim(*options):
            broker.ask("topic", "trim", topic, *options)
            return [it["first"] for it in broker.get(f"topics/{topic}")["partitions"]]

        assert trim("--before=1") == [1, 1]
        assert trim("--before=3", "--partition=1") == [1, 3]
        assert trim("--before=2026-03-03") == [2, 3]
        assert trim("--before=2020-01-01") == [2, 3]
        for doubtful in "2026", "6":
            assert "nothing was trimmed" in broker.refusal("topic", "trim", topic, f"--before={doubtful}")
        command = [broker.cli, "topic", "trim", topic, "--before=latest", "--server", broker.server_url()]
        assert "Delete up to 5 records from 2 partitions" in at_a_terminal(*command, typed="\n")[1]
        assert as_lines(broker.records(topic)) == ["a 2", "a 3", "a 4", "b 3", "b 4"]
        assert trim("--before=latest") == [5, 5]

    def test_a_compacted_topic_is_copied_to_a_file_and_to_another_topic(self, broker, tmp_path):
        topic = broker.create_topic(partitions=2, config=COMPACT)
        for turn in range(3):
            broker.write(topic, [f"key-{number} {turn}" for number in range(turn, 20, turn + 1)])
        broker.post_records(topic, {"partition": 0, "key": "key-0", "value": None})
        due = sorted({(it.partition, it.key): it for it in broker.records(topic)}.values())
        broker.compact(topic)
        assert broker.records(topic) == due

        exported = broker.ask("consume", topic, "--format=jsonl")
        assert from_lines(exported) == [(*it[:3], it.value or None) for it in due]
        assert from_lines(replay(broker, topic)) == from_lines(exported)
        assert from_lines(replay(broker, topic, "--from=1", "--until=9")) == [
            it for it in due if 1 <= it.offset < 9
        ]
        file = tmp_path / "export.jsonl"
        file.write_text(exported)
        produced, replayed = (broker.create_topic(partitions=2) for _ in range(2))
        broker.ask("produce", produced, str(file), "--format=jsonl")
        # The second run resumes, and finds nothing to add.
        for _ in range(2):
            broker.ask("replay", topic, f"--bucket={broker.directory / 'bucket'}", "--into", replayed)
        for copy in produced, replayed:
            assert as_lines(broker.records(copy)) == as_lines(due)
            assert [message.value() for message in broker.messages(copy)].count(None) == 1


@pytest.mark.alone
def test_erasing_and_compacting_take_the_admin_role(tmp_path):
    users = str(tmp_path / "users")
    broker = Tierlog(tmp_path, {"auth.users_file": users})
    broker.flags = ["--dev"]
    broker.password = "the-password"
    for user in "root --role=admin", "writer --role=write", "shop --role=admin --topics=shop.":
        broker.command(
            "user", "add", *user.split(), "--file", users, "--password-stdin", stdin=broker.password
        )
    with broker:
        broker.user = "root"
        for topic in "shop.orders", "payroll":
            broker.post_records(topic, {"key": KEY, "value": SECRET})
        for broker.user, topic in ("writer", "shop.orders"), ("shop", "payroll"):
            erase = ["erase", topic, "--key", KEY]
            trim = ["topic", "trim", topic, "--before=latest"]
            for command in erase, [*erase, "--dry-run"], trim, ["compact", topic], ["compact"]:
                error = broker.refusal(*command)
                assert "role" in error, command
                assert KEY not in error

        broker.user = "root"
        assert [it["records"] for it in broker.get("topics")] == [1, 1]
        broker.ask("erase", "payroll", "--key", KEY)
        broker.user = "shop"
        broker.ask("erase", "shop.orders", "--key", KEY)
        broker.ask("compact", "shop.orders")
        assert [it["topic"] for it in broker.get("erasures")] == ["shop.orders"]


@pytest.mark.alone
def test_status_and_metrics_show_what_waits_to_be_removed(tmp_path):
    figures = {
        "Dead records": "bucket_dead_bytes",
        "Compaction backlog": "compaction_backlog_bytes",
        "Pending erasures": "pending_erasures",
    }

    def above_zero():
        shown = {title for title in figures if not status_row(broker, title).startswith("0")}
        assert shown == {title for title, name in figures.items() if metric(broker, name) > 0}
        return shown

    with Tierlog(tmp_path, {"storage.segment_age": "1s"}) as broker:
        topic = broker.create_topic(partitions=4)
        changelog = broker.create_topic(config=COMPACT | {"min.compaction.lag.ms": str(DAY_MS)})
        broker.post_records(topic, [{"partition": n % 4, "key": KEY, "value": n} for n in range(40)])
        assert above_zero() == set()
        broker.write(changelog, [f"key-{number % 10} {number}" for number in range(100)])
        broker.offload()
        broker.ask("topic", "trim", topic, "--partition=0", "--before=latest")
        until(lambda: metric(broker, "compaction_backlog_bytes"), "the broker has looked")
        assert above_zero() == {"Dead records", "Compaction backlog"}

        broker.configure(changelog, {"min.compaction.lag.ms": "0"})
        broker.ask("compact")
        assert above_zero() == set()
        assert {it["name"]: it["records"] for it in broker.get("topics")} == {topic: 30, changelog: 10}

        erasure = json.loads(broker.ask("erase", topic, "--key", KEY, "--json"))
        assert status_row(broker, "Pending erasures") == "1"
        assert metric(broker, "pending_erasures") == 1
        assert [(it["id"], it["topic"], it["keys"]) for it in broker.get("erasures")] == [
            (erasure["id"], topic, 1)
        ]
