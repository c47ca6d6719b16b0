"""A certificate authority, made with OpenSSL."""

import ssl
import time
from pathlib import Path

from .broker import unique
from .process import require, run

DAY_SECONDS = 86_400
NEW_KEY = ("-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256")
CONFIG = """
[ca]
default_ca = own
[own]
database = {home}/issued
new_certs_dir = {home}
certificate = {home}/ca.pem
private_key = {home}/ca-key.pem
rand_serial = yes
unique_subject = no
default_md = sha256
policy = any_subject
x509_extensions = leaf
[any_subject]
[leaf]
basicConstraints = CA:FALSE
subjectAltName = IP:127.0.0.1
"""


class Authority:
    """Every one has the same name, so only its key tells it from another. `file` is its certificate."""

    def __init__(self, directory: Path) -> None:
        require("openssl")
        self._home = directory / unique("authority")
        self._home.mkdir()
        self.file = str(self._home / "ca.pem")
        self._config = self._home / "config"
        self._config.write_text(CONFIG.format(home=self._home))
        (self._home / "issued").touch()
        run(
            *("openssl", "req", "-x509", *NEW_KEY, "-out", self.file, "-keyout", self._home / "ca-key.pem"),
            *("-subj", "/CN=Test CA", "-addext", "keyUsage=keyCertSign"),
        )

    def issue(self, subject: str, life_seconds: int = DAY_SECONDS) -> str:
        """Gives a file with a certificate and its key, for a client or for a server on 127.0.0.1.

        The subject is in OpenSSL's form, such as /O=Acme/CN=ann.
        """
        file = self._home / f"{unique('holder')}.pem"
        request = file.with_suffix(".csr")
        run("openssl", "req", *NEW_KEY, "-utf8", "-subj", subject, "-keyout", file, "-out", request)
        certificate = run(
            *("openssl", "ca", "-batch", "-notext", "-preserveDN", "-config", self._config, "-in", request),
            *("-startdate", _from_now(-DAY_SECONDS), "-enddate", _from_now(life_seconds)),
        )
        file.write_text(certificate + file.read_text())
        return str(file)

    def tls(self, certificate: str | None = None) -> ssl.SSLContext:
        """For a Python client that trusts this authority, and may have a certificate."""
        context = ssl.create_default_context(cafile=self.file)
        if certificate:
            context.load_cert_chain(certificate)
        return context

    def login(self, certificate: str) -> dict[str, str]:
        """The same for a Kafka client."""
        return {
            "security.protocol": "SSL",
            "ssl.ca.location": self.file,
            "ssl.certificate.location": certificate,
            "ssl.key.location": certificate,
        }


def _from_now(seconds: int) -> str:
    return time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + seconds))
