"""Quotas on writes, on reads and on reads from the bucket. Time is only ever checked to be long enough."""

import base64
import copy
import os
import re
import time
import urllib.error
from contextlib import contextmanager

import pytest

from harness.bare_client import BareClient
from harness.broker import unique
from harness.clients import IDEMPOTENT, MAIN_CLIENTS, Consumer, Producer, as_lines, samples
from harness.delivery import assert_exactly_once
from harness.process import until
from harness.tierlog import Tierlog

pytestmark = [pytest.mark.alone, pytest.mark.xdist_group("quotas")]

RATE = 100_000
PASSWORD = "the-same-for-all"
QUOTAS = {"produce": "producer_byte_rate", "fetch": "consumer_byte_rate", "bucket": "bucket_byte_rate"}
# An idle client has a second's worth saved up, and its last request is paid for afterwards.
FREE_SECONDS = 1


class MeteredTierlog(Tierlog):
    """It takes passwords without TLS. The checks log in as an administrator."""

    def __init__(self, directory):
        self.users = str(directory / "users")
        super().__init__(directory, {"auth.users_file": self.users})
        self._add("root")
        self.user, self.password, self.login = "root", PASSWORD, login_of("root")

    def _add(self, name):
        add = ["user", "add", name, "--file", self.users, "--role=admin", "--password-stdin"]
        self.command(*add, stdin=PASSWORD)

    def new_user(self):
        self._add(name := unique("user"))
        until(lambda: self.seen_by(name).get("session"), f"{name} can log in", despite=(OSError,))
        return name

    def seen_by(self, user):
        """The same broker, where HTTP requests are that user's."""
        view = copy.copy(self)
        view.user = user
        return view

    @contextmanager
    def connect(self, user, client_id="bare"):
        with BareClient(self.address, client_id) as client:
            client.log_in_by_password(user, PASSWORD)
            yield client

    def throttled_seconds(self, kind):
        sample = rf'tierlog_throttled_seconds_total{{quota="{QUOTAS[kind]}"}} (\S+)'
        return float(re.search(sample, self.metrics())[1])

    def fill(self, count, size):
        """Gives a new topic, in which each record is a batch."""
        topic = self.create_topic()
        with self.connect("root") as client:
            for _ in range(count):
                client.write(topic, noise(size).encode())
        return topic


def login_of(user):
    sasl = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "PLAIN"}
    return sasl | {"sasl.username": user, "sasl.password": PASSWORD}


def noise(size):
    """Text that hardly compresses."""
    return base64.b85encode(os.urandom(size)).decode()[:size]


@contextmanager
def taking_at_least(seconds):
    began = time.monotonic()
    yield
    assert time.monotonic() - began >= seconds


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with MeteredTierlog(tmp_path_factory.mktemp("broker")) as started:
        yield started


@pytest.fixture
def limit(broker):
    """Sets a quota with `tierlog quota`, until the test ends."""
    limited = []

    def set_quota(kind, rate, *whom):
        broker.ask("quota", "set", *whom, f"--{kind}={rate}")
        limited.append([*whom, f"--{kind}"])

    yield set_quota
    for quota in limited:
        broker.ask("quota", "remove", *quota)


@pytest.fixture
def user(broker):
    """One that owes nothing."""
    return broker.new_user()


@pytest.mark.own_broker
@pytest.mark.parametrize("kind", ["produce", "fetch"])
def test_the_broker_pauses_a_client_that_ignores_throttle_times(shared_broker, kind):
    topic, client_id = shared_broker.create_topic(), unique("client")
    value = bytes(RATE // 2)
    with BareClient(shared_broker.address, client_id) as client:
        client.write(topic, value)
        client.limit_client_id(client_id, QUOTAS[kind], RATE)

        def request():
            return client.write(topic, value) if kind == "produce" else client.fetch(topic, 0)

        def throttled_request():
            sent_at, throttle_ms = time.monotonic(), request().throttle_ms
            return throttle_ms > 200 and (sent_at, throttle_ms)

        sent_at, throttle_ms = until(throttled_request, "the client is told to hold back", pause_seconds=0)
        request()
        assert time.monotonic() - sent_at >= (throttle_ms - 1) / 1000


@pytest.mark.own_tierlog
def test_pipelined_writes_are_paused_and_stay_in_order(broker, limit, user):
    topic = broker.create_topic()
    limit("produce", RATE, f"--user={user}")
    before = broker.throttled_seconds("produce")
    with broker.connect(user) as client, taking_at_least(11 / 5 - FREE_SECONDS):
        for _ in range(12):
            client.send_write(topic, bytes(RATE // 5))
        replies = [client.receive_write() for _ in range(12)]
    assert [reply.offset for reply in replies] == list(range(12))
    assert replies[0].throttle_ms == 0
    assert any(reply.throttle_ms > 0 for reply in replies)
    assert broker.throttled_seconds("produce") > before


@pytest.mark.own_tierlog
@pytest.mark.parametrize(
    ("by_user", "by_client_id", "same_user_is_held", "same_client_id_is_held"),
    [(True, False, True, False), (False, True, False, True), (True, True, False, False)],
    ids=["user", "client id", "both"],
)
def test_a_quota_holds_only_those_that_it_is_for(
    broker, limit, user, by_user, by_client_id, same_user_is_held, same_client_id_is_held
):
    topic, client_id = broker.create_topic(), unique("client")
    limit("produce", RATE, *[f"--user={user}"] * by_user, *[f"--client-id={client_id}"] * by_client_id)

    def is_held(user, client_id):
        with broker.connect(user, client_id) as client:
            return client.write(topic, bytes(RATE * 11 // 10)).throttle_ms > 0

    assert is_held(user, client_id)
    assert not is_held("root", "another")
    assert is_held(user, "another") == same_user_is_held
    assert is_held("root", client_id) == same_client_id_is_held


@pytest.mark.own_tierlog
def test_a_users_own_quota_comes_before_the_default(broker, limit, user):
    topic = broker.create_topic()
    limit("produce", RATE, "--default-user")
    limit("produce", 100 * RATE, f"--user={user}")
    with broker.connect(user) as own, broker.connect("root") as default:
        assert own.write(topic, bytes(2 * RATE)).throttle_ms == 0
        assert default.write(topic, bytes(2 * RATE)).throttle_ms > 0


@pytest.mark.own_tierlog
@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_clients_keep_to_their_quotas_and_lose_nothing(broker, limit, user, client):
    topic = broker.create_topic()
    rate = 30_000
    for kind in "produce", "fetch":
        limit(kind, rate, f"--user={user}")
    before = {kind: broker.throttled_seconds(kind) for kind in ("produce", "fetch")}
    # The first alone is over the quota, however slow the client is.
    written = [f"large {noise(rate * 3 // 2)}", *samples("small", 50)]
    with Producer(client, broker, topic, login_of(user) | IDEMPOTENT) as producer:
        producer.write(written)
    with Consumer(client, broker, topic, unique("group"), login_of(user)) as consumer:
        consumer.read(written)
    assert_exactly_once(as_lines(consumer.records()), written)
    assert [kind for kind in before if broker.throttled_seconds(kind) == before[kind]] == []


@pytest.mark.own_tierlog
def test_the_buckets_quota_holds_cold_reads_and_not_hot_ones(broker, limit, user):
    cold = broker.fill(1, 2 * RATE)
    broker.offload("--evict")
    hot = broker.fill(1, 2 * RATE)
    limit("bucket", RATE, f"--user={user}")
    before = broker.throttled_seconds("bucket")
    with broker.connect(user) as client:
        assert client.fetch(hot, 0).throttle_ms == 0
        assert broker.throttled_seconds("bucket") == before
        with taking_at_least(2 - FREE_SECONDS):
            first = client.fetch(cold, 0)
            assert first.size > 2 * RATE
            assert first.throttle_ms > 0
            meanwhile = client.fetch(hot, 0)
            assert (meanwhile.size > 2 * RATE, meanwhile.throttle_ms) == (True, 0)
            assert client.fetch(cold, 0).size == first.size
    assert broker.throttled_seconds("bucket") > before
    with broker.connect("root") as client:
        assert client.fetch(cold, 0).throttle_ms == 0


@pytest.mark.own_tierlog
@pytest.mark.parametrize("whom", ["--user={}", "--user={} --client-id=http"])
@pytest.mark.parametrize("kind", QUOTAS)
def test_http_requests_wait_for_their_turn(broker, limit, user, kind, whom):
    size = RATE * 3 // 2
    topic = broker.fill(1, size)
    if kind == "bucket":
        broker.offload("--evict")
    limit(kind, RATE, *whom.format(user).split())
    with taking_at_least(size / RATE - FREE_SECONDS):
        for _ in range(2):
            if kind == "produce":
                broker.seen_by(user).post_records(topic, {"value": noise(size)})
            else:
                assert len(broker.seen_by(user).get(f"topics/{topic}/records")["records"]) == 1


@pytest.mark.own_tierlog
def test_http_shares_a_users_quota_with_kafka_and_refuses_a_long_wait(broker, limit, user):
    topic = broker.create_topic()
    limit("produce", 100, f"--user={user}")
    with broker.connect(user) as client:
        client.write(topic, bytes(RATE))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        broker.seen_by(user).post_records(topic, {"value": "refused"})
    assert refusal.value.code == 429
    assert broker.end_offsets(topic) == {0: 1}


@pytest.mark.own_tierlog
def test_a_user_far_over_the_buckets_quota_still_reads_hot_records_on_http(broker, limit, user):
    cold = broker.fill(1, RATE)
    broker.offload("--evict")
    hot = broker.fill(1, RATE)
    limit("bucket", 100, f"--user={user}")
    limited = broker.seen_by(user)
    assert len(limited.get(f"topics/{cold}/records")["records"]) == 1
    with pytest.raises(urllib.error.HTTPError) as refusal:
        limited.get(f"topics/{cold}/records")
    assert refusal.value.code == 429
    assert len(limited.get(f"topics/{hot}/records")["records"]) == 1
