"""An issuer of JSON Web Tokens on loopback. OpenSSL makes its keys and signatures."""

import base64
import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from .broker import unique
from .process import require

AUDIENCE = "tierlog"
KEY_OPTIONS = {
    "RS256": ["-algorithm", "RSA"],
    "ES256": ["-algorithm", "EC", "-pkeyopt", "ec_paramgen_curve:P-256"],
    "EdDSA": ["-algorithm", "ED25519"],
}


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def signed_part(header: dict[str, str], claims: dict[str, object]) -> str:
    """A token without its last dot and its signature."""
    return ".".join(base64url(json.dumps(part).encode()) for part in (header, claims))


def _openssl(*arguments: str | Path) -> bytes:
    require("openssl")
    return subprocess.run(["openssl", *arguments], capture_output=True, check=True).stdout


class SigningKey:
    def __init__(self, directory: Path, algorithm: str = "RS256") -> None:
        self.id = unique("key")
        self.algorithm = algorithm
        self._file = directory / f"{self.id}.pem"
        _openssl("genpkey", *KEY_OPTIONS[algorithm], "-out", self._file)
        self.public_pem = _openssl("pkey", "-in", self._file, "-pubout")

    def jwk(self) -> dict[str, str]:
        # The numbers of each kind of key have fixed places at the end of its DER.
        der = base64.b64decode(b"".join(self.public_pem.splitlines()[1:-1]))
        numbers = {
            "RS256": {"kty": "RSA", "n": base64url(der[-261:-5]), "e": base64url(der[-3:])},
            "ES256": {"kty": "EC", "crv": "P-256", "x": base64url(der[-64:-32]), "y": base64url(der[-32:])},
            "EdDSA": {"kty": "OKP", "crv": "Ed25519", "x": base64url(der[-32:])},
        }
        return {"kid": self.id, "use": "sig", "alg": self.algorithm, **numbers[self.algorithm]}

    def sign(self, claims: dict[str, object]) -> str:
        text = signed_part({"alg": self.algorithm, "typ": "JWT", "kid": self.id}, claims)
        file = self._file.with_name(unique("token"))
        file.write_text(text)
        signature = _openssl("pkeyutl", "-sign", "-rawin", "-inkey", self._file, "-in", file)
        return f"{text}.{base64url(_side_by_side(signature) if self.algorithm == 'ES256' else signature)}"


def _side_by_side(der: bytes) -> bytes:
    """The two numbers of an ECDSA signature, as a token has them."""
    first_end = 4 + der[3]
    return b"".join(int.from_bytes(n).to_bytes(32) for n in (der[4:first_end], der[first_end + 2 :]))


class Issuer:
    """It publishes `keys` and signs with the last. A client's token is for the user that its id names."""

    def __init__(self, directory: Path) -> None:
        self.keys = [SigningKey(directory)]
        # Of the tokens that clients ask for.
        self.life_seconds = 3600
        self.is_down = False
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.jwks_url = f"{self.url}/keys"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def jwks(self) -> dict[str, object]:
        return {"keys": [key.jwk() for key in self.keys]}

    def claims(self, user: str, life_seconds: int = 3600, **changes: object) -> dict[str, object]:
        """A change to None leaves that claim out."""
        now = int(time.time())
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": user, "iat": now, "exp": now + life_seconds}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def token(self, user: str, life_seconds: int = 3600, **changes: object) -> str:
        return self.keys[-1].sign(self.claims(user, life_seconds, **changes))

    def broker_settings(self) -> dict[str, str]:
        """With these a tierlog takes its tokens."""
        return {
            "auth.oauth_jwks": self.jwks_url,
            "auth.oauth_issuer": self.url,
            "auth.oauth_audience": AUDIENCE,
        }

    def login(self, user: str) -> dict[str, str]:
        """With these a client gets its tokens here."""
        return {
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "OAUTHBEARER",
            "sasl.oauthbearer.method": "oidc",
            "sasl.oauthbearer.token.endpoint.url": f"{self.url}/token",
            "sasl.oauthbearer.client.id": user,
            "sasl.oauthbearer.client.secret": "unchecked",
        }


class _Server(ThreadingHTTPServer):
    def __init__(self, issuer: Issuer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.issuer = issuer


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_GET(self) -> None:
        self._answer(self.server.issuer.jwks())

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        user, _ = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode().split(":")
        issuer = self.server.issuer
        self._answer({"access_token": issuer.token(user, issuer.life_seconds), "token_type": "Bearer"})

    def _answer(self, content: object) -> None:
        if self.server.issuer.is_down:
            return
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
