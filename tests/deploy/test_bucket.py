"""The policies and the lifecycle rules, on MinIO."""

import base64
import contextlib
import json
import random

import pytest

from deployment import DEPLOY
from harness.process import attempt, run, until
from harness.services import Minio
from harness.tierlog import TIERLOG, TIERLOG_EXPORT, Tierlog

BUCKET = "s3://example-logs/main"
COPY = "s3://example-backups/main"
USERS = ["broker", "reader", "export", "backup"]


def keys(minio, user):
    return {"AWS_ENDPOINT_URL": minio.url, "AWS_ACCESS_KEY_ID": user, "AWS_SECRET_ACCESS_KEY": minio.KEY}


@pytest.fixture
def minio(tmp_path, monkeypatch):
    """It has a user for each policy, which is also an alias for `mc`, as is `root`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    with Minio(tmp_path) as server:
        for alias, user in [("root", server.KEY), *zip(USERS, USERS, strict=True)]:
            monkeypatch.setenv(f"MC_HOST_{alias}", f"http://{user}:{server.KEY}@127.0.0.1:{server.port}")
        run("mc", "mb", "--with-versioning", "root/example-logs")
        run("mc", "mb", "root/example-lake", "root/example-backups")
        for user in USERS:
            run("mc", "admin", "user", "add", "root", user, server.KEY)
            run("mc", "admin", "policy", "create", "root", user, DEPLOY / f"aws/{user}-policy.json")
            run("mc", "admin", "policy", "attach", "root", user, "--user", user)
        yield server


def stored(kind):
    return run("mc", "ls", "--recursive", f"root/example-logs/main/{kind}/").splitlines()


def test_each_program_does_its_work_under_its_policy(minio, tmp_path):
    def back_up():
        run(TIERLOG, "backup", "--bucket", BUCKET, "--to", COPY, **keys(minio, "backup"))

    @contextlib.contextmanager
    def serve(user, disk, *flags):
        settings = {"bucket.url": BUCKET, "bucket.delete_grace": "1s", "storage.durability": "bucket"}
        broker = Tierlog(tmp_path, settings | {"storage.data_dir": str(tmp_path / disk)}, segment_size=None)
        broker.flags = list(flags)
        broker.variables = keys(minio, user)
        with broker:
            yield broker
            broker.stop()

    # Enough that does not compress for an archive to go up in parts.
    lines = "".join(f"{base64.b64encode(random.Random(n).randbytes(30_000)).decode()}\n" for n in range(1000))
    with serve("broker", "first") as broker:
        broker.ask("produce", "large", "--key=k", stdin=lines)
        broker.offload("--evict")
        broker.ask("produce", "large", stdin="last\n")
        assert (
            run(TIERLOG, "replay", "large", "--bucket", BUCKET, **keys(minio, "reader")) == f"{lines}last\n"
        )
    for kind in ["iceberg", "parquet"]:
        table = ["large", "--bucket", BUCKET, "--to=s3://example-lake/orders", f"--format={kind}"]
        exported = attempt(TIERLOG_EXPORT, *table, "--from=990", **keys(minio, "export"))
        # A delete that is refused gives only a warning.
        assert (exported.stdout[:19], exported.stderr) == ("exported 11 records", "")
        run("mc", "rm", "--recursive", "--force", "root/example-lake/orders")
    back_up()
    assert (
        run(TIERLOG, "replay", "large", "--from=1000", "--bucket", COPY, **keys(minio, "backup")) == "last\n"
    )
    with serve("reader", "reader", "--read-only") as broker:
        assert broker.ask("consume", "large", "--key=k") == lines
    with serve("broker", "second") as broker:
        broker.ask("topic", "delete", "large", "--yes")
        broker.offload()
        until(lambda: not stored("archives") and len(stored("tail")) == 1, "the records are deleted")
        assert " 32B " in stored("tail")[0], "the first broker's stop stays"
        status = broker.get("status")
        assert (status["problems"], status["tiers"]["bucket"]["requests"]["failed"]) == ([], 0)
    back_up()
    assert run("mc", "ls", "--recursive", "root/example-backups/main/archives/") == ""


def test_the_policies_allow_no_more(minio):
    kept = ["meta/cluster", "meta/catalog/1", "meta/0/epochs/1"]
    log = [f"example-logs/main/{name}" for name in [*kept, "tail/0/1"]]
    table = ["example-lake/orders/data/1"]
    copy = ["example-backups/main/meta/cluster"]
    names = [*log, *table, *copy, "example-logs/other/x", "example-lake/other/x", "example-backups/other/x"]

    def allowed(user, verb):
        return [name for name in names if attempt("mc", verb, f"{user}/{name}", stdin="x").returncode == 0]

    assert allowed("root", "pipe") == names
    for user, read, write, delete in [
        ("reader", log, [], []),
        ("export", log + table, table, table),
        ("backup", log + copy, copy, copy),
        ("broker", log, log, log[len(kept) :]),
    ]:
        assert [allowed(user, verb) for verb in ["cat", "pipe", "rm"]] == [read, write, delete], user
        for name in delete:
            run("mc", "pipe", f"root/{name}", stdin="x")


def test_the_lifecycle_rules_load_and_expire_no_present_object(minio):
    run("mc", "ilm", "import", "root/example-logs", stdin=(DEPLOY / "aws/lifecycle.json").read_text())
    rules = json.loads(run("mc", "ilm", "export", "root/example-logs"))["Rules"]
    assert [rule["NoncurrentVersionExpiration"]["NoncurrentDays"] for rule in rules] == [7, 1]
    assert not any({"Days", "Date"} & rule.get("Expiration", {}).keys() for rule in rules)
