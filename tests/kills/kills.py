"""Kills a broker again and again under an idempotent producer, and checks that each record is there once.

Segments are tiny, so kills land in sealing, shipping, archiving, merging and deleting. Some more land in the
start. Each record must be acknowledged with its own offset, and be read back from it: first from the last
broker, and then, once the bucket has verified, from one on an empty disk.

TIERLOG_BIN names the binary. The server's keys are TIERLOG_TEST_S3_ACCESS_KEY and TIERLOG_TEST_S3_SECRET_KEY.
It must be a server for tests: each level leaves a bucket behind.
"""

import argparse
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Callable
from pathlib import Path

import confluent_kafka as kafka

LEVELS = ["async", "sync", "bucket"]
TOPIC = "kills"
PARTITIONS = 4
RECORDS_A_SECOND = 2000
# The producer stops making records while this many are unanswered.
MOST_UNANSWERED = 2000
DEADLINE_SECONDS = 120


class Failure(Exception):
    pass


def value_of(number: int) -> bytes:
    """Record N belongs in partition N % PARTITIONS, at offset N // PARTITIONS."""
    chance = random.Random(number)
    return b"%d " % number + chance.randbytes(chance.randrange(1000))


class Broker:
    def __init__(self, options: argparse.Namespace, level: str, directory: Path) -> None:
        self.address = f"127.0.0.1:{options.port}"
        self.disk = directory / "disk"
        self.log = directory / "broker.log"
        self._http = f"127.0.0.1:{options.port + 1}"
        self._binary = os.environ["TIERLOG_BIN"]
        self._process: subprocess.Popen[bytes] | None = None
        settings = {
            "kafka.listen": self.address,
            "http.listen": self._http,
            "topics.partitions": PARTITIONS,
            "storage.data_dir": self.disk,
            "storage.durability": level,
            "storage.segment_size": "1MiB",
            "storage.local_size": "2MiB",
            "bucket.url": f"s3://tierlog-kills-{uuid.uuid4().hex}",
            "bucket.endpoint": options.endpoint,
            "bucket.create": "true",
            "bucket.ship_interval": "100ms",
            "bucket.delete_grace": "1s",
        }
        self._settings = [f"--set={name}={value}" for name, value in settings.items()]
        self._environment = {
            "AWS_ACCESS_KEY_ID": os.environ["TIERLOG_TEST_S3_ACCESS_KEY"],
            "AWS_SECRET_ACCESS_KEY": os.environ["TIERLOG_TEST_S3_SECRET_KEY"],
        }

    def start(self) -> None:
        with self.log.open("a") as log:
            command = [self._binary, "serve", *self._settings]
            self._process = subprocess.Popen(command, env=self._environment, stdout=log, stderr=log)

    def check_running(self) -> None:
        if self._process and self._process.poll() is not None:
            raise Failure(f"the broker ended by itself, with status {self._process.returncode}")

    def is_ready(self) -> bool:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            direct.open(f"http://{self._http}/readyz", timeout=10).close()
        except OSError:
            return False
        return True

    def end(self, how: signal.Signals) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        process.send_signal(how)
        try:
            return process.wait(DEADLINE_SECONDS)
        finally:
            process.kill()

    def wipe(self) -> None:
        if self.disk.exists():
            shutil.rmtree(self.disk)

    def verify(self) -> None:
        command = [self._binary, "verify", *self._settings]
        ran = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        if ran.returncode != 0:
            raise Failure(f"the bucket does not verify: {ran.stdout}{ran.stderr}")


class Load:
    """One producer that outlives every broker, and never gives up on a record."""

    def __init__(self, broker: Broker, logger: logging.Logger) -> None:
        self.sent = 0
        self.acknowledged = 0
        self.is_sending = True
        self._broker = broker
        self._wrong: list[str] = []
        self._sent_at = time.monotonic()
        settings = {
            "bootstrap.servers": broker.address,
            "enable.idempotence": True,
            "message.timeout.ms": 0,
            "batch.size": 16384,
            "reconnect.backoff.ms": 20,
            "reconnect.backoff.max.ms": 50,
            "retry.backoff.ms": 20,
            "retry.backoff.max.ms": 100,
            "logger": logger,
        }
        self._producer = kafka.Producer(settings)

    def until(self, condition: Callable[[], bool], what: str) -> None:
        """Keeps producing meanwhile."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise Failure(f"gave up waiting until {what}")
            self._send_what_is_due()
            self._producer.poll(0)
            time.sleep(0.005)
            self._broker.check_running()
            if self._wrong:
                raise Failure(self._wrong[0])

    def go_on_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() >= end, "the time is up")

    def until_answered(self) -> None:
        self.until(self._broker.is_ready, "the broker is ready")
        before = self.acknowledged
        self.until(lambda: self.acknowledged > before, "a record is acknowledged")

    def _send_what_is_due(self) -> None:
        now = time.monotonic()
        due = int((now - self._sent_at) * RECORDS_A_SECOND) if self.is_sending else 0
        self._sent_at = now
        for number in range(self.sent, min(self.sent + due, self.acknowledged + MOST_UNANSWERED)):
            self._producer.produce(
                TOPIC, value_of(number), str(number), number % PARTITIONS, on_delivery=self._note_answer
            )
            self.sent += 1

    def _note_answer(self, error: kafka.KafkaError | None, message: kafka.Message) -> None:
        number = int(message.key() or b"")
        self.acknowledged += 1
        if error:
            self._wrong.append(f"record {number} failed: {error}")
        elif message.offset() != number // PARTITIONS:
            self._wrong.append(f"record {number} got offset {message.offset()}, not {number // PARTITIONS}")


def read_back(broker: Broker, count: int, logger: logging.Logger) -> None:
    settings = {"bootstrap.servers": broker.address, "group.id": "unused", "logger": logger}
    settings |= {"enable.auto.commit": False, "enable.partition.eof": True, "check.crcs": True}
    expected, unread = list(range(PARTITIONS)), set(range(PARTITIONS))
    with kafka.Consumer(settings) as consumer:
        consumer.assign([kafka.TopicPartition(TOPIC, p, kafka.OFFSET_BEGINNING) for p in unread])
        while unread:
            if (message := consumer.poll(DEADLINE_SECONDS)) is None:
                raise Failure("gave up reading")
            partition = message.partition() or 0
            if error := message.error():
                if error.code() != kafka.KafkaError._PARTITION_EOF:
                    raise Failure(f"reading failed: {error}")
                unread.discard(partition)
                continue
            number = expected[partition]
            if (message.offset(), message.value()) != (number // PARTITIONS, value_of(number)):
                raise Failure(f"expected record {number}, read {message.key()!r} at {message.offset()}")
            expected[partition] += PARTITIONS
    if sorted(expected) != list(range(count, count + PARTITIONS)):
        raise Failure(f"of {count} records, the partitions end before the records {expected}")


def run(options: argparse.Namespace, level: str, broker: Broker) -> str:
    logger = logging.getLogger(level)
    logger.addHandler(logging.FileHandler(broker.log.with_name("client.log")))
    chance, began = random.Random(options.seed), time.monotonic()
    load, in_starts, with_unanswered = Load(broker, logger), 0, 0

    def replace() -> None:
        broker.check_running()
        broker.end(signal.SIGKILL)
        if level == "bucket" or options.wipe:
            broker.wipe()
        broker.start()

    broker.start()
    for _ in range(options.kills):
        load.until_answered()
        # Now and then it lives long enough to merge and to delete.
        load.go_on_for(chance.uniform(0, 3 if chance.random() < 0.15 else 0.5))
        with_unanswered += load.sent > load.acknowledged
        replace()
        while chance.random() < 0.2:
            load.go_on_for(chance.uniform(0, 0.4))
            in_starts += 1
            replace()
    load.is_sending = False
    load.until(lambda: load.acknowledged == load.sent and broker.is_ready(), "every record is acknowledged")
    read_back(broker, load.sent, logger)

    if status := broker.end(signal.SIGTERM):
        raise Failure(f"the broker's status after SIGTERM was {status}")
    broker.verify()
    broker.wipe()
    broker.start()
    load.until(broker.is_ready, "the broker is restored")
    read_back(broker, load.sent, logger)
    return (
        f"{options.kills} kills ({with_unanswered} with records unanswered) and {in_starts} more in starts; "
        f"{load.sent} records, none lost or doubled; {time.monotonic() - began:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        "run", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("endpoint", help="the S3 server, such as http://127.0.0.1:9000")
    parser.add_argument("--kills", type=int, default=200, help="at each level (default: 200)")
    parser.add_argument("--level", choices=LEVELS, action="append", help="default: each in turn")
    parser.add_argument("--port", type=int, default=23910, help="the first of the broker's two ports")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="for the times of kills")
    parser.add_argument(
        "--wipe",
        action="store_true",
        help="wipe the disk after each kill at every level, not only at bucket. The others must then fail.",
    )
    options = parser.parse_args()
    for name in ("TIERLOG_TEST_S3_ACCESS_KEY", "TIERLOG_TEST_S3_SECRET_KEY"):
        if name not in os.environ:
            parser.error(f"set {name}")

    for level in options.level or LEVELS:
        directory = Path(tempfile.mkdtemp(prefix="tierlog-kills-"))
        broker = Broker(options, level, directory)
        try:
            print(f"{level}: {run(options, level, broker)}", flush=True)
        except (Failure, kafka.KafkaException) as failure:
            sys.exit(f"{level}, seed {options.seed}: {failure}\nThe logs and the disk are in {directory}")
        finally:
            broker.end(signal.SIGKILL)
        shutil.rmtree(directory)


if __name__ == "__main__":
    main()
