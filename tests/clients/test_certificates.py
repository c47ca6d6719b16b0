"""Logins by client certificate, and each listener's own mix of TLS and logins."""

import base64
import json
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

from harness.authority import Authority
from harness.bare_client import BareClient, LoginFailed, NotAuthorized
from harness.broker import unique
from harness.clients import IDEMPOTENT, MAIN_CLIENTS, Consumer, Producer, as_lines, samples
from harness.delivery import assert_exactly_once
from harness.issuer import Issuer
from harness.process import attempt, free_port, java, run, until
from harness.tierlog import Tierlog
from harness.web import fetch

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone, pytest.mark.xdist_group("certificates")]

ANN = "/O=Acme/CN=ann"
ANNS_NAME = "CN=ann,O=Acme"
PASSWORD = "the-password-of-root"
BASIC = "Basic " + base64.b64encode(f"root:{PASSWORD}".encode()).decode()
# A listener that is not told its security takes all that the broker has.
UNSET = ""
MIXED = ("SSL", "SASL_SSL:OAUTHBEARER", "SASL_PLAINTEXT:PLAIN+SCRAM-SHA-512")


class CertifiedTierlog(Tierlog):
    """It takes certificates, passwords and tokens. The checks log in as Ann, who may do everything."""

    def __init__(self, directory, issuer, settings=None, listeners=(UNSET,)):
        super().__init__(directory, issuer.broker_settings() | (settings or {}))
        self.authority = Authority(directory)
        self.listeners = {security: f"127.0.0.1:{free_port()}" for security in listeners}
        self.address = self.listeners[listeners[0]]
        self.audit_log = directory / "audit.jsonl"
        users = str(directory / "users")
        own = self.authority.issue("/CN=localhost")
        self.settings |= {
            "kafka.listen": ",".join(self.listeners.values()),
            "kafka.security": ",".join(listeners),
            "tls.cert": own,
            "tls.key": own,
            "tls.client_ca": self.authority.file,
            "auth.users_file": users,
            "auth.super_users": ANNS_NAME,
            "auth.audit_log": str(self.audit_log),
        }
        self.command(
            "user", "add", "root", "--file", users, "--role=admin", "--password-stdin", stdin=PASSWORD
        )
        self.ann = self.authority.issue(ANN)
        self.login = self.authority.login(self.ann)
        if "PLAINTEXT" not in self.settings.get("http.security", ""):
            self.url = self.url.replace("http:", "https:")
            self.tls = self.authority.tls(self.ann)

    def connect(self, security, certificate=None):
        tls = None if "PLAINTEXT" in security else self.authority.tls(certificate)
        return BareClient(self.listeners[security], tls=tls)

    def lets_in(self, security, certificate=None):
        """Whether a Kafka listener answers a client that does not use SASL."""
        try:
            with self.connect(security, certificate) as client:
                client.ask_for_brokers()
        except OSError:
            return False
        return True

    def user_on_http(self, certificate=None, authorization=None):
        """None if the client is refused."""
        headers = {"Authorization": authorization} if authorization else {}
        request = urllib.request.Request(f"{self.url}/v1/session", headers=headers)
        try:
            return json.loads(fetch(request, self.authority.tls(certificate)))["user"]["name"]
        except urllib.error.HTTPError as error:
            if error.code != 401:
                raise
        except OSError:
            pass
        return None

    def audited(self, event):
        lines = map(json.loads, self.audit_log.read_text().splitlines())
        return [line for line in lines if line["event"] == event]

    def allow_writes(self, user, topic):
        rule = {"principal": f"User:{user}", "operation": "Write", "permission": "Allow"}
        self.post("acls", [rule | {"resource_type": "Topic", "name": topic}])


@pytest.fixture(scope="module")
def issuer(tmp_path_factory):
    with Issuer(tmp_path_factory.mktemp("issuer")) as started:
        yield started


@pytest.fixture(scope="module")
def broker(tmp_path_factory, issuer):
    with CertifiedTierlog(tmp_path_factory.mktemp("broker"), issuer, listeners=MIXED) as started:
        yield started


@pytest.fixture(scope="module")
def unset(tmp_path_factory, issuer):
    with CertifiedTierlog(tmp_path_factory.mktemp("broker"), issuer) as started:
        yield started


@pytest.fixture
def listening(broker, unset, security):
    """The one of those two that has a listener with the test's `security`."""
    return unset if security == UNSET else broker


@pytest.mark.parametrize("client", MAIN_CLIENTS)
def test_clients_write_and_read_with_a_certificates_rights(broker, client):
    topic, group = broker.create_topic(), unique("group")
    rights = ["--allow=read", "--allow=write", f"--topic={topic}", f"--group={group}"]
    as_ann = ["--ca-file", broker.authority.file, "--cert-file", broker.ann]
    broker.ask("acl", "add", f"--user=CN={client},O=Acme", *rights, *as_ann)
    login = broker.authority.login(broker.authority.issue(f"/O=Acme/CN={client}"))
    written = samples("key", 20)
    with Producer(client, broker, topic, login | IDEMPOTENT) as producer:
        producer.send(written)
        producer.finish()
    with Consumer(client, broker, topic, group, login) as consumer:
        consumer.read(written)
    assert_exactly_once(as_lines(consumer.records()), written)
    assert {line["user"] for line in broker.audited("read") if line["resource"] == topic} == {
        f"CN={client},O=Acme"
    }


def test_a_subject_names_the_user_that_java_would(broker):
    subjects = [
        "/C=DE/L=Köln/O=Acme, Inc./OU=Data/OU=Ops/CN=Doe, Jane",
        "/DC=com/DC=acme/UID=jd/emailAddress=jd@acme.test/CN=jd",
        "/O=Acme/CN=jd+OU=Ops",
        '/O=a\\+b=c;d/OU=#1 <"x">/CN= back\\\\slash ',
    ]
    certificates = [broker.authority.issue(subject) for subject in subjects]
    names = [broker.user_on_http(certificate) for certificate in certificates]
    assert names[0] == r"CN=Doe\, Jane,OU=Ops,OU=Data,O=Acme\, Inc.,L=Köln,C=DE"

    topic = broker.create_topic()
    broker.allow_writes(names[0], topic)
    with broker.connect("SSL", certificates[0]) as client:
        assert client.write(topic, b"allowed").offset == 0
    with broker.connect("SSL", certificates[1]) as client, pytest.raises(NotAuthorized):
        client.write(topic, b"refused")
    assert names == run(*java("kafka", "Principals"), *certificates).splitlines()


def test_the_common_name_alone_can_name_the_user(tmp_path, issuer):
    with CertifiedTierlog(tmp_path, issuer, {"tls.client_name": "cn"}) as broker:
        assert broker.user_on_http(broker.authority.issue("/O=Acme/CN=Doe, Jane")) == "Doe, Jane"
        for subject in "/O=Acme", "/CN=ann/CN=root":
            certificate = broker.authority.issue(subject)
            assert broker.user_on_http(certificate) is None
            assert not broker.lets_in(UNSET, certificate)


@pytest.mark.parametrize("security", [UNSET, "SASL_SSL:OAUTHBEARER"])
def test_with_sasl_as_well_sasl_names_the_user(listening, issuer, security):
    bobs, other = listening.create_topic(), listening.create_topic()
    listening.allow_writes("bob", bobs)
    with listening.connect(security, listening.ann) as client:
        client.log_in(issuer.token("bob"))
        assert client.write(bobs, b"allowed").offset == 0
        with pytest.raises(NotAuthorized):
            client.write(other, b"refused")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("expired", "the certificate has expired"),
        ("foreign", "the certificate is not a valid one from tls.client_ca"),
    ],
)
def test_a_bad_certificate_is_refused(broker, tmp_path, fault, reason):
    certificate = broker.authority.issue(ANN, -60) if fault == "expired" else Authority(tmp_path).issue(ANN)
    assert not broker.lets_in("SSL", certificate)
    assert broker.user_on_http(certificate) is None

    def protocols():
        return {line["protocol"] for line in broker.audited("login_failed") if line["reason"] == reason}

    until(lambda: protocols() == {"kafka", "http"}, "the audit log has the refusals")


def test_a_certificate_that_expires_ends_its_connection(broker):
    life_seconds = 4
    with broker.connect("SSL", broker.authority.issue(ANN, life_seconds)) as client:
        client.ask_for_brokers()
        time.sleep(life_seconds)
        with pytest.raises(ConnectionError):
            client.ask_for_brokers()


def test_a_new_authority_can_take_over(tmp_path, issuer):
    broker = CertifiedTierlog(tmp_path, issuer)
    old, new = broker.authority, Authority(tmp_path)
    trusted = tmp_path / "trusted.pem"
    trusted.write_text(Path(old.file).read_text())
    broker.settings["tls.client_ca"] = str(trusted)
    renewed = new.issue(ANN)
    with broker:
        assert not broker.lets_in(UNSET, renewed)
        trusted.write_text(Path(old.file).read_text() + Path(new.file).read_text())
        until(lambda: broker.lets_in(UNSET, renewed), "the new authority is trusted")
        assert broker.lets_in(UNSET, broker.ann)
        trusted.write_text(Path(new.file).read_text())
        until(lambda: not broker.lets_in(UNSET, broker.ann), "the old authority is not trusted")
        assert broker.user_on_http(renewed) == ANNS_NAME


def test_commands_log_in_by_certificate(broker):
    def command(*arguments, stdin=""):
        server = ["--server", broker.url, "--ca-file", broker.authority.file]
        return attempt(broker.cli, *arguments, *server, stdin=stdin)

    topic = broker.create_topic()
    assert command("produce", topic, "--cert-file", broker.ann, stdin="hello\n").returncode == 0
    assert "hello" in command("consume", topic, "--cert-file", broker.ann).stdout
    assert command("consume", topic, "--cert-file", broker.authority.issue("/CN=bob")).returncode != 0
    assert "client certificate" in command("consume", topic).stderr


@pytest.mark.parametrize(
    ("security", "takes_certificates", "mechanisms"),
    [
        ("SSL", True, set()),
        (UNSET, True, {"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"}),
        ("SASL_SSL:OAUTHBEARER", False, {"OAUTHBEARER"}),
        ("SASL_PLAINTEXT:PLAIN+SCRAM-SHA-512", False, {"PLAIN", "SCRAM-SHA-512"}),
    ],
)
def test_each_kafka_listener_takes_its_own_logins(
    listening, issuer, security, takes_certificates, mechanisms
):
    assert not listening.lets_in(security)
    assert listening.lets_in(security, listening.ann) == takes_certificates
    with listening.connect(security, listening.ann) as client:
        assert client.mechanisms() == mechanisms

    def works(log_in):
        with listening.connect(security, listening.ann) as client:
            try:
                log_in(client)
            except (LoginFailed, OSError):
                return False
            client.ask_for_brokers()
            return True

    assert works(lambda client: client.log_in_by_password("root", PASSWORD)) == ("PLAIN" in mechanisms)
    assert works(lambda client: client.log_in(issuer.token("bob"))) == ("OAUTHBEARER" in mechanisms)


@pytest.mark.parametrize(
    ("security", "by_certificate", "by_password", "by_token", "by_certificate_and_token"),
    [
        (UNSET, ANNS_NAME, "root", "bob", "bob"),
        ("SSL", ANNS_NAME, None, None, ANNS_NAME),
        ("SASL_SSL:OAUTHBEARER", None, None, "bob", "bob"),
        ("SASL_PLAINTEXT:PLAIN", None, "root", None, None),
    ],
)
def test_the_http_listener_takes_its_own_logins(
    tmp_path, issuer, security, by_certificate, by_password, by_token, by_certificate_and_token
):
    bearer = f"Bearer {issuer.token('bob')}"
    with CertifiedTierlog(tmp_path, issuer, {"http.security": security}) as broker:
        assert broker.user_on_http() is None
        assert broker.user_on_http(broker.ann) == by_certificate
        assert broker.user_on_http(authorization=BASIC) == by_password
        assert broker.user_on_http(authorization=bearer) == by_token
        assert broker.user_on_http(broker.ann, bearer) == by_certificate_and_token
