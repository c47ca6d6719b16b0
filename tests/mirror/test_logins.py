"""Logging in to an Apache Kafka with the files that its own clients use.

The user `reader` may only read and describe, so each copy here also shows that the mirror needs no more.
"""

import re
import shlex
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion

from harness.acls import Right, allow, connect, password, set_acls
from harness.apache_kafka import ApacheKafka
from harness.authority import Authority
from harness.broker import Broker, unique
from harness.clients import samples
from harness.mirror import Mirror, copy, failed_copy, promote
from harness.process import free_port, require, run
from harness.tierlog import SecureTierlog

LINES = samples("key", 10)
SESSION_SECONDS = 2
PASSWORD = r'hunter2 \n"=,;#'
# Escaped once for JAAS, and once more for the file.
JAVA_PASSWORD = PASSWORD.replace("\\", "\\\\").replace('"', '\\"').replace("\\", "\\\\")
ROOT_PASSWORD = password("root")
STORE_PASSWORD = "hunter2-of-the-store"
MODULES = {
    "PLAIN": "org.apache.kafka.common.security.plain.PlainLoginModule",
    "SCRAM-SHA-256": "org.apache.kafka.common.security.scram.ScramLoginModule",
    "SCRAM-SHA-512": "org.apache.kafka.common.security.scram.ScramLoginModule",
}
PROTOCOLS = {
    "sasl": "SASL_PLAINTEXT",
    "brief": "SASL_PLAINTEXT",
    "both": "SASL_SSL",
    "tls": "SSL",
    "mutual": "SSL",
    "misnamed": "SSL",
}
RIGHTS = [
    Right("read", "topic", "*"),
    Right("describe_configs", "topic", "*"),
    Right("describe", "group", "*"),
]


def keytool(*arguments):
    return run("keytool", "-J-Xmx64m", "-J-XX:TieredStopAtLevel=1", "-noprompt", *arguments)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A directory of certificates, keys and stores."""
    require("keytool")
    home = tmp_path_factory.mktemp("stores")
    authority = Authority(home)
    (home / "authorities").mkdir()
    for name, made in {
        "ca.pem": authority.file,
        "authorities/ca.pem": authority.file,
        "stranger.pem": Authority(home).file,
        "broker.pem": authority.issue("/CN=broker"),
        "reader.pem": authority.issue("/CN=reader"),
    }.items():
        (home / name).write_text(Path(made).read_text())

    def openssl(command, out, *options):
        run("openssl", *command.split(), *options, "-passout", f"pass:{STORE_PASSWORD}", "-out", home / out)

    reader = ("-in", home / "reader.pem")
    openssl("pkcs12 -export", "openssl.p12", *reader)
    openssl("pkcs12 -export -legacy", "openssl-legacy.p12", *reader)
    openssl("pkcs12 -export -nokeys", "openssl-trust.p12", "-in", home / "ca.pem")
    openssl("pkcs8 -topk8", "aes.key", *reader)
    openssl("pkcs8 -topk8 -v2 des3", "des3.key", *reader)
    openssl("pkcs8 -topk8 -v1 PBE-SHA1-3DES", "pbe.key", *reader)
    run("openssl", "x509", *reader, "-out", home / "reader.crt")
    (home / "encrypted.pem").write_text((home / "pbe.key").read_text() + (home / "reader.crt").read_text())

    def store(name, *arguments):
        return keytool(*arguments, "-keystore", home / name, "-storepass", STORE_PASSWORD)

    store("keytool-trust.p12", "-importcert", "-file", home / "ca.pem")
    store("trust.jks", "-importcert", "-file", home / "ca.pem", "-storetype", "JKS")
    # keytool's keys sign their own certificates, which the broker is told to trust.
    trusted = (home / "ca.pem").read_text()
    for name, options in {
        "keytool-ec.p12": ["-keyalg", "EC"],
        "keytool-legacy.p12": ["-keyalg", "RSA", "-keysize", "2048", "-J-Dkeystore.pkcs12.legacy"],
    }.items():
        store(name, "-genkeypair", "-dname", f"CN=reader,O={name}", *options)
        trusted += store(name, "-exportcert", "-rfc")
    (home / "clients.pem").write_text(trusted)
    return home


class GuardedKafka(ApacheKafka):
    """It has a listener for each of `PROTOCOLS`, and an open one through which the tests set things up."""

    def __init__(self, directory, files):
        super().__init__(directory)
        bound = {name: f"127.0.0.1:{free_port()}" for name in PROTOCOLS}
        # The certificate is for 127.0.0.1 alone.
        self.addresses = bound | {"misnamed": bound["misnamed"].replace("127.0.0.1", "localhost")}
        protocols = PROTOCOLS | {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT"}

        def listeners(addresses):
            return ",".join(f"{name.upper()}://{address}" for name, address in addresses.items())

        self.settings |= {
            "listeners": f"{self.settings['listeners']},{listeners(bound)}",
            "advertised.listeners": f"PLAINTEXT://{self.address},{listeners(self.addresses)}",
            "listener.security.protocol.map": ",".join(f"{n.upper()}:{p}" for n, p in protocols.items()),
            "sasl.enabled.mechanisms": ",".join(MODULES),
            "listener.name.brief.connections.max.reauth.ms": SESSION_SECONDS * 1000,
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": files / "broker.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": files / "clients.pem",
            "listener.name.mutual.ssl.client.auth": "required",
            "ssl.principal.mapping.rules": "RULE:^CN=(\\\\w+).*$/$1/",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS;User:root",
        }
        for listener in ("sasl", "brief", "both"):
            for mechanism, module in MODULES.items():
                jaas = f'{module} required user_reader="{JAVA_PASSWORD}" user_root="{ROOT_PASSWORD}";'
                self.settings[f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config"] = jaas

    def add_reader(self):
        admin = self.admin()
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion(
                "reader", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            admin.alter_user_scram_credentials([user])["reader"].result()
        # The broker applies changes in order, so it has the passwords once it has the ACLs.
        with connect(self.listener("sasl"), "root") as root:
            set_acls(root, allow("reader", RIGHTS))

    def listener(self, name):
        return Broker(self.addresses[name], self.directory)


@pytest.fixture(scope="module")
def kafka(tmp_path_factory, files):
    with GuardedKafka(tmp_path_factory.mktemp("guarded"), files) as started:
        started.add_reader()
        yield started


@pytest.fixture(scope="module")
def topic(kafka):
    topic = kafka.create_topic(2, config={"max.message.bytes": "123456"})
    kafka.write(topic, LINES)
    return topic


@pytest.fixture
def config(tmp_path, files):
    """Saves properties, and gives the option that names them.

    In a value, @NAME stands for the path of one of `files`, and <NAME> for its text on one line.
    """

    def save(*lines):
        text = re.sub(r"@(\S+)", lambda name: str(files / name[1]), "\n".join(lines))
        text = re.sub(r"<(\S+)>", lambda name: " ".join((files / name[1]).read_text().split()), text)
        path = tmp_path / "client.properties"
        path.write_text(f"{text}\n")
        return f"--client-config={path}"

    return save


def java_sasl(mechanism, password=JAVA_PASSWORD):
    return (
        f"sasl.mechanism={mechanism}\n"
        f"sasl.jaas.config={MODULES[mechanism]} required \\\n"
        '    username="reader" \\\n'
        f'    password="{password}";'
    )


def librdkafka_sasl(mechanism):
    return f"sasl.mechanisms={mechanism}\nsasl.username=reader\nsasl.password={PASSWORD}"


def store(kind, name, password=STORE_PASSWORD):
    return f"ssl.{kind}.location=@{name}\nssl.{kind}.password={password}"


CA = "ssl.ca.location=@ca.pem"
KEY_PASSWORD = f"ssl.key.password={STORE_PASSWORD}"
CERTIFICATE = "ssl.certificate.location=@reader.crt"
ANY_NAME = "ssl.endpoint.identification.algorithm="

LOGINS = {
    **{f"java-{mechanism}": ("sasl", java_sasl(mechanism)) for mechanism in MODULES},
    **{f"librdkafka-{mechanism}": ("sasl", librdkafka_sasl(mechanism)) for mechanism in MODULES},
    "java-sasl-ssl": ("both", java_sasl("SCRAM-SHA-512"), store("truststore", "keytool-trust.p12")),
    "librdkafka-sasl-ssl": ("both", librdkafka_sasl("PLAIN"), CA),
    "trust-openssl": ("tls", "ssl.truststore.type=PKCS12", store("truststore", "openssl-trust.p12")),
    "trust-pem": ("tls", "ssl.truststore.type=PEM", "ssl.truststore.location=@ca.pem"),
    "trust-directory": ("tls", "ssl.ca.location=@authorities"),
    "any-name-java": ("misnamed", store("truststore", "keytool-trust.p12"), ANY_NAME),
    "any-name-librdkafka": ("misnamed", CA, f"{ANY_NAME}none"),
    "any-server": ("misnamed", "ssl.ca.location=@stranger.pem", "enable.ssl.certificate.verification=false"),
    **{
        name: ("mutual", CA, store("keystore", f"{name}.p12"))
        for name in ("keytool-ec", "keytool-legacy", "openssl", "openssl-legacy")
    },
    **{
        f"key-{cipher}": ("mutual", CA, CERTIFICATE, f"ssl.key.location=@{cipher}.key", KEY_PASSWORD)
        for cipher in ("aes", "des3")
    },
    "key-pem": ("mutual", CA, "ssl.keystore.type=PEM", "ssl.keystore.location=@encrypted.pem", KEY_PASSWORD),
    "inline-java": (
        "mutual",
        "ssl.truststore.type=PEM\nssl.truststore.certificates=<ca.pem>",
        "ssl.keystore.type=PEM\nssl.keystore.certificate.chain=<reader.crt>\nssl.keystore.key=<pbe.key>",
        KEY_PASSWORD,
    ),
    "inline-librdkafka": (
        "mutual",
        "ssl.ca.pem=<ca.pem>\nssl.certificate.pem=<reader.crt>\nssl.key.pem=<reader.pem>",
    ),
}

# The listener, what the error says, and the properties.
FAILURES = {
    **{
        f"wrong-{mechanism}": ("sasl", "(?i)password|credentials", java_sasl(mechanism, "hunter2"))
        for mechanism in MODULES
    },
    "untrusted": ("tls", "not trusted.*ssl.truststore.location", "ssl.ca.location=@stranger.pem"),
    "untrusted-by-the-system": ("tls", "not trusted"),
    "untrusted-with-any-name": ("misnamed", "not trusted", "ssl.ca.location=@stranger.pem", ANY_NAME),
    "misnamed": ("misnamed", "not for localhost", CA),
    "no-certificate": ("mutual", "client certificate", CA),
    "wrong-store-password": ("tls", "ssl.truststore.password", store("truststore", "openssl.p12", "hunter2")),
    "no-key-password": (
        "mutual",
        "ssl.key.password is not set",
        CA,
        CERTIFICATE,
        "ssl.key.location=@aes.key",
    ),
    "no-sasl": ("sasl", "security.protocol", "security.protocol=PLAINTEXT"),
    "no-tls": ("tls", "security.protocol", "security.protocol=PLAINTEXT"),
    "needless-tls": ("sasl", "security.protocol", "security.protocol=SASL_SSL", java_sasl("PLAIN"), CA),
    "needless-sasl": ("tls", "SASL", "security.protocol=SASL_SSL", java_sasl("PLAIN"), CA),
}


@pytest.mark.parametrize("case", LOGINS)
def test_a_topic_is_copied(kafka, target, topic, config, case):
    listener, *lines = LOGINS[case]
    copy(kafka.listener(listener), target, topic, config(f"security.protocol={PROTOCOLS[listener]}", *lines))
    assert target.records(topic) == kafka.records(topic)


@pytest.mark.parametrize("case", FAILURES)
def test_a_login_that_cannot_work_ends_the_mirror_with_the_reason(kafka, target, topic, config, case):
    listener, reason, *lines = FAILURES[case]
    option = config(f"security.protocol={PROTOCOLS[listener]}", *lines)
    with Mirror(kafka.listener(listener), target, topic, option) as mirror:
        errors = mirror.failure()
    assert re.search(reason, errors.splitlines()[-1]), errors
    assert "hunter2" not in errors


def test_the_command_that_is_advised_converts_a_jks(kafka, target, topic, config, files):
    listener = kafka.listener("tls")
    errors = failed_copy(
        listener, target, topic, config("security.protocol=SSL", store("truststore", "trust.jks"))
    )
    advice = shlex.split(errors.split("keytool")[1])
    keytool(*advice, "-srcstorepass", STORE_PASSWORD, "-deststorepass", STORE_PASSWORD)
    copy(listener, target, topic, config("security.protocol=SSL", store("truststore", "trust.jks.p12")))
    assert target.records(topic) == kafka.records(topic)


def test_the_file_may_name_the_source_and_have_other_properties(kafka, target, topic, config):
    option = config(
        f"bootstrap.servers=SASL_PLAINTEXT://{kafka.addresses['sasl']}",
        "security.protocol=sasl_plaintext\nacks=all\nclient.idd=mirror",
        librdkafka_sasl("PLAIN"),
    )
    done = target.attempt("mirror", "run", "--topics", topic, "--until-caught-up", option)
    assert done.returncode == 0, done.stderr
    assert "no use for acks" in done.stderr
    assert "did you mean client.id?" in done.stderr
    assert target.records(topic) == kafka.records(topic)


def test_reading_and_describing_is_enough_for_a_whole_move(kafka, target, topic, config):
    group = unique("group")
    kafka.commit(group, topic, 3)
    option = config("security.protocol=SASL_PLAINTEXT", java_sasl("SCRAM-SHA-256"))
    copy(kafka.listener("sasl"), target, topic, option)
    assert target.topic_config(topic)["max.message.bytes"] == "123456"
    assert target.committed(group, topic) == {0: 3, 1: 3}
    kafka.commit(group, topic, 4)
    promote(kafka.listener("sasl"), target, topic, option)
    assert target.committed(group, topic) == {0: 4, 1: 4}
    target.write(topic, LINES)


def test_copying_outlasts_the_sessions_that_the_source_allows(kafka, target, config):
    topic = kafka.create_topic()
    option = config("security.protocol=SASL_PLAINTEXT", java_sasl("SCRAM-SHA-512"))
    with Mirror(kafka.listener("brief"), target, topic, option) as mirror:
        # The tests' own client has no login.
        mirror.source = kafka
        for _ in range(4):
            kafka.write(topic, LINES)
            mirror.catch_up(topic)
            time.sleep(SESSION_SECONDS)
        mirror.stop()
    assert target.records(topic) == kafka.records(topic)
    assert "WARN" not in mirror.errors()


def test_a_tierlog_is_logged_in_to_as_well(target, config, tmp_path):
    with SecureTierlog(tmp_path / "source") as source:
        topic = source.create_topic()
        source.write(topic, LINES)
        copy(source, target, topic, config(*(f"{name}={value}" for name, value in source.login.items())))
        assert target.records(topic) == source.records(topic)
