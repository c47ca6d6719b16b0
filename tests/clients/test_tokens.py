"""Logins by token (OAUTHBEARER), and the same tokens on HTTP. With --kafka, some run on Apache Kafka."""

import hmac
import json
import re
import time
import urllib.error
import urllib.request

import pytest

from harness.apache_kafka import ApacheKafka
from harness.bare_client import BareClient, LoginFailed, NotAuthorized
from harness.broker import Broker, unique
from harness.clients import IDEMPOTENT, MAIN_CLIENTS, Consumer, Producer, as_lines, samples
from harness.delivery import assert_exactly_once
from harness.issuer import AUDIENCE, Issuer, SigningKey, base64url, signed_part
from harness.process import attempt, free_port, until
from harness.tierlog import Tierlog
from harness.web import fetch

pytestmark = [pytest.mark.own_broker, pytest.mark.alone]
shares_a_broker = pytest.mark.xdist_group("tokens")


class TokenTierlog(Tierlog):
    """The checks use its first listener, with no login. `by_token` is the second. Ann may do everything."""

    def __init__(self, directory, issuer, settings=None):
        super().__init__(directory, issuer.broker_settings() | (settings or {}))
        self.by_token = Broker(f"127.0.0.1:{free_port()}", directory)
        self.audit_log = directory / "audit.jsonl"
        self.settings |= {
            "kafka.listen": f"{self.address},{self.by_token.address}",
            "kafka.security": "PLAINTEXT,SASL_PLAINTEXT",
            "auth.allow_anonymous": "true",
            "auth.super_users": "ANONYMOUS,ann",
            "auth.audit_log": str(self.audit_log),
        }

    def as_bearer(self, token, route):
        request = urllib.request.Request(f"{self.url}/{route}", headers={"Authorization": f"Bearer {token}"})
        return fetch(request)

    def user_of(self, token):
        """Whom HTTP takes it for, or None if it is refused."""
        try:
            return json.loads(self.as_bearer(token, "v1/session"))["user"]["name"]
        except urllib.error.HTTPError as error:
            if error.code != 401:
                raise
            return None

    def audited(self, event):
        lines = map(json.loads, self.audit_log.read_text().splitlines())
        return [line for line in lines if line["event"] == event]


class TokenKafka(ApacheKafka):
    def __init__(self, directory, issuer):
        super().__init__(directory)
        self.by_token = Broker(f"127.0.0.1:{free_port()}", directory)
        self.jwks_url = issuer.jwks_url
        prefix = "listener.name.sasl_plaintext.oauthbearer.sasl"
        classes = "org.apache.kafka.common.security.oauthbearer.OAuthBearer"
        self.settings["listeners"] += f",SASL_PLAINTEXT://{self.by_token.address}"
        self.settings |= {
            "listener.security.protocol.map": (
                "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT"
            ),
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "connections.max.reauth.ms": 3_600_000,
            f"{prefix}.jaas.config": f"{classes}LoginModule required;",
            f"{prefix}.server.callback.handler.class": f"{classes}ValidatorCallbackHandler",
            "sasl.oauthbearer.jwks.endpoint.url": issuer.jwks_url,
            "sasl.oauthbearer.expected.issuer": issuer.url,
            "sasl.oauthbearer.expected.audience": AUDIENCE,
        }

    def java(self, main_class):
        java, *rest = super().java(main_class)
        return [java, f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={self.jwks_url}", *rest]


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as started:
        yield started


@pytest.fixture(scope="module")
def broker(pytestconfig, tmp_path_factory, issuer):
    kind = TokenKafka if pytestconfig.getoption("kafka") else TokenTierlog
    with kind(tmp_path_factory.mktemp("broker"), issuer) as started:
        yield started


@pytest.fixture
def own_issuer(tmp_path):
    """For a test that changes it."""
    with Issuer(tmp_path) as started:
        yield started


def connect(broker):
    return BareClient(broker.by_token.address)


def is_taken(broker, token):
    with connect(broker) as client:
        try:
            client.log_in(token)
        except LoginFailed:
            with pytest.raises(ConnectionError):
                client.ask_for_brokers()
            return False
        client.ask_for_brokers()
        return True


def await_lapse(life_ms):
    assert life_ms > 0
    time.sleep(life_ms / 1000 + 0.1)


@pytest.mark.own_tierlog
@pytest.mark.parametrize(
    ("writer", "reader"), list(zip(MAIN_CLIENTS, MAIN_CLIENTS[1:] + MAIN_CLIENTS[:1], strict=True))
)
def test_clients_work_through_expiry_and_a_new_key(tmp_path, own_issuer, writer, reader):
    own_issuer.life_seconds = 10
    login = own_issuer.login("ann")
    with TokenTierlog(tmp_path, own_issuer) as broker:
        topic = broker.create_topic()
        with (
            Producer(writer, broker.by_token, topic, login | IDEMPOTENT) as producer,
            Consumer(reader, broker.by_token, topic, "group", login) as consumer,
        ):
            written = samples("first", 1)
            producer.write(written)
            consumer.read(written)

            own_issuer.keys.append(SigningKey(tmp_path))
            old_tokens_lapse = time.monotonic() + own_issuer.life_seconds
            while time.monotonic() < old_tokens_lapse:
                written += (lines := samples(unique("meanwhile"), 5))
                producer.send(lines)
                time.sleep(0.02)
            del own_issuer.keys[0]

            written += (lines := samples("last", 5))
            producer.send(lines)
            producer.finish()
            consumer.read(written)
            consumer.finish()
        assert_exactly_once(as_lines(broker.records(topic)), written, by="the broker")
        assert_exactly_once(as_lines(consumer.records()), written)
        assert broker.audited("login_failed") == []
        # A client that is starved of CPU may be too late to log in again. It then connects anew.
        closings = re.findall("closed a Kafka connection: (.*)", broker.process.errors())
        assert [reason for reason in closings if "has expired" not in reason] == []


@shares_a_broker
def test_a_lapsed_token_ends_its_connection_at_the_next_request(broker, issuer):
    topic = broker.create_topic()
    with connect(broker) as client:
        life_ms = client.log_in(issuer.token("ann", 3))
        assert life_ms <= 3000
        await_lapse(life_ms)
        with pytest.raises(ConnectionError):
            client.write(topic, b"late")
    assert broker.records(topic) == []


@shares_a_broker
def test_a_late_login_works_and_another_users_fails(broker, issuer):
    topic = broker.create_topic()
    with connect(broker) as same, connect(broker) as other:
        await_lapse(max(client.log_in(issuer.token("ann", 3)) for client in (same, other)))
        assert same.log_in(issuer.token("ann")) > 3000
        assert same.write(topic, b"renewed").offset == 0
        with pytest.raises(LoginFailed):
            other.log_in(issuer.token("bob"))
        with pytest.raises(ConnectionError):
            other.ask_for_brokers()


@shares_a_broker
def test_replies_stay_in_order_around_a_new_login(broker, issuer):
    quiet, busy = broker.create_topic(), broker.create_topic()
    with connect(broker) as client:
        client.log_in(issuer.token("ann", 600))
        client.send_fetch(quiet, 0, wait_ms=300)
        for _ in range(5):
            client.send_write(busy, b"before")
        client.send_token(issuer.token("ann"))
        for _ in range(5):
            client.send_write(busy, b"after")

        assert client.receive_fetch().size == 0
        assert [client.receive_write().offset for _ in range(5)] == [0, 1, 2, 3, 4]
        assert client.receive_login() > 600_000
        assert [client.receive_write().offset for _ in range(5)] == [5, 6, 7, 8, 9]


@shares_a_broker
def test_unknown_extensions_are_ignored(broker, issuer):
    with connect(broker) as client:
        assert client.log_in(issuer.token("ann"), logicalCluster="lkc-1", note="auth=Bearer none") > 0
        client.ask_for_brokers()


def unsigned(issuer):
    return signed_part({"alg": "none"}, issuer.claims("ann")) + "."


def with_the_public_key_as_a_secret(issuer):
    key = issuer.keys[-1]
    text = signed_part({"alg": "HS256", "kid": key.id}, issuer.claims("ann"))
    return f"{text}.{base64url(hmac.digest(key.public_pem, text.encode(), 'sha256'))}"


def with_anothers_signature(issuer):
    return f"{issuer.token('ann').rpartition('.')[0]}.{issuer.token('bob').rpartition('.')[2]}"


BAD_TOKENS = {
    "unsigned": unsigned,
    "signature cut off": lambda issuer: issuer.token("ann").rpartition(".")[0] + ".",
    "public key as a secret": with_the_public_key_as_a_secret,
    "another's signature": with_anothers_signature,
    "expired": lambda issuer: issuer.token("ann", -60),
    "never expires": lambda issuer: issuer.token("ann", exp=None),
    "not valid yet": lambda issuer: issuer.token("ann", nbf=int(time.time()) + 600),
    "another audience": lambda issuer: issuer.token("ann", aud="payroll"),
    "no audience": lambda issuer: issuer.token("ann", aud=None),
    "another issuer": lambda issuer: issuer.token("ann", iss=f"{issuer.url}/other"),
    "no issuer": lambda issuer: issuer.token("ann", iss=None),
    "no user": lambda issuer: issuer.token("ann", sub=None),
    "not a token": lambda _: "not.a.token",
}


@shares_a_broker
@pytest.mark.parametrize("fault", BAD_TOKENS)
def test_a_bad_token_is_refused(broker, issuer, fault):
    token = BAD_TOKENS[fault](issuer)
    assert not is_taken(broker, token)
    if isinstance(broker, Tierlog):
        assert broker.user_of(token) is None


@shares_a_broker
@pytest.mark.own_tierlog
def test_a_token_with_no_life_left_is_not_one_for_ever(broker, issuer):
    token = issuer.token("ann", 0)
    assert not is_taken(broker, token)
    assert broker.user_of(token) is None


@shares_a_broker
def test_a_token_of_16_kib_fits(broker, issuer):
    token = issuer.token("ann", groups=["g" * 96] * 123, aud=["payroll", AUDIENCE])
    assert len(token) > 16 << 10
    assert is_taken(broker, token)
    if isinstance(broker, Tierlog):
        assert broker.user_of(token) == "ann"


@shares_a_broker
@pytest.mark.own_tierlog
def test_commands_log_in_by_token_and_have_its_users_rights(broker, issuer):
    def command(token, *arguments, stdin=""):
        return attempt(broker.cli, *arguments, "--server", broker.url, stdin=stdin, TIERLOG_TOKEN=token)

    topic = broker.create_topic()
    ann, bob = issuer.token("ann"), issuer.token("bob")
    assert command(ann, "produce", topic, stdin="hello\n").returncode == 0
    assert command(bob, "consume", topic).returncode != 0
    assert command(ann, "acl", "add", "--user=bob", "--allow=read", f"--topic={topic}").returncode == 0
    assert "hello" in command(bob, "consume", topic).stdout
    assert "has expired" in command(issuer.token("bob", -60), "consume", topic).stderr
    with connect(broker) as client:
        client.log_in(bob)
        assert client.fetch(topic, 0).size > 0
        with pytest.raises(NotAuthorized):
            client.write(topic, b"refused")


@pytest.mark.own_tierlog
def test_another_claim_can_name_the_user(tmp_path, issuer):
    with TokenTierlog(tmp_path, issuer, {"auth.oauth_claim": "client_id"}) as broker:
        assert is_taken(broker, issuer.token("ann", sub=None, client_id="billing"))
        assert [line["user"] for line in broker.audited("login")] == ["billing"]
        assert broker.user_of(issuer.token("ann", client_id="billing")) == "billing"
        assert not is_taken(broker, issuer.token("ann"))


@pytest.mark.own_tierlog
@pytest.mark.parametrize("algorithm", ["ES256", "EdDSA"])
def test_a_new_key_is_fetched_and_a_withdrawn_one_forgotten(tmp_path, own_issuer, algorithm):
    with TokenTierlog(tmp_path, own_issuer) as broker:
        old = own_issuer.token("ann")
        assert is_taken(broker, old)
        own_issuer.keys = [SigningKey(tmp_path, algorithm)]
        assert is_taken(broker, own_issuer.token("ann"))
        assert not is_taken(broker, old)


@pytest.mark.own_tierlog
def test_keys_can_be_in_a_file(tmp_path, own_issuer):
    file = tmp_path / "keys.json"
    file.write_text(json.dumps(own_issuer.jwks()))
    own_issuer.is_down = True
    with TokenTierlog(tmp_path, own_issuer, {"auth.oauth_jwks": str(file)}) as broker:
        old = own_issuer.token("ann")
        assert is_taken(broker, old)
        own_issuer.keys = [SigningKey(tmp_path, "ES256")]
        file.write_text(json.dumps(own_issuer.jwks()))
        until(lambda: not is_taken(broker, old), "the old key is forgotten")
        assert is_taken(broker, own_issuer.token("ann"))


@pytest.mark.own_tierlog
def test_an_issuer_that_is_down_leaves_known_keys_working_and_opens_nothing(tmp_path, own_issuer):
    known = own_issuer.token("ann")
    with TokenTierlog(tmp_path, own_issuer) as broker:
        assert is_taken(broker, known)
        own_issuer.is_down = True
        own_issuer.keys.append(SigningKey(tmp_path, "ES256"))
        assert not is_taken(broker, own_issuer.token("ann"))
        assert is_taken(broker, known)
        assert broker.user_of(known) == "ann"

        broker.restart()
        assert not is_taken(broker, known)
        assert not is_taken(broker, unsigned(own_issuer))
        with connect(broker) as client, pytest.raises(ConnectionError):
            client.ask_for_brokers()
        own_issuer.is_down = False
        assert is_taken(broker, known)


@pytest.mark.own_tierlog
def test_a_failed_login_names_its_user_and_no_token_is_logged(tmp_path, issuer):
    tokens = [issuer.token("ann"), issuer.token("late", -60), issuer.token("astray", aud="payroll")]
    with TokenTierlog(tmp_path, issuer, {"log.level": "trace"}) as broker:
        assert [is_taken(broker, token) for token in tokens] == [True, False, False]
        assert [broker.user_of(token) for token in tokens] == ["ann", None, None]
        broker.stop()
    failures = {(line["user"], line["protocol"]) for line in broker.audited("login_failed")}
    assert failures == {(user, protocol) for user in ("late", "astray") for protocol in ("kafka", "http")}
    logged = broker.process.errors() + "".join(broker.process.lines) + broker.audit_log.read_text()
    assert "its login failed" in logged
    assert [part for token in tokens for part in token.split(".") if part in logged] == []
