"""HTTP requests to servers on this machine, which never go through a proxy."""

import functools
import http.client
import ssl
import urllib.error
import urllib.request

from .process import DEADLINE_SECONDS


@functools.cache
def _opener(tls: ssl.SSLContext | None) -> urllib.request.OpenerDirector:
    direct = urllib.request.ProxyHandler({})
    return urllib.request.build_opener(direct, urllib.request.HTTPSHandler(context=tls))


def fetch(
    request: str | urllib.request.Request,
    tls: ssl.SSLContext | None = None,
    timeout: float | None = DEADLINE_SECONDS,
) -> str:
    """The body of the answer. Any status but a success raises an OSError."""
    try:
        with _opener(tls).open(request, timeout=timeout) as answer:
            return str(answer.read().decode())
    except urllib.error.HTTPError as error:
        error.add_note(error.read().decode(errors="replace"))
        raise


def respond(request: urllib.request.Request) -> http.client.HTTPResponse | urllib.error.HTTPError:
    """The answer, whatever its status, with its body still to be read."""
    try:
        answer: http.client.HTTPResponse = _opener(None).open(request, timeout=DEADLINE_SECONDS)
    except urllib.error.HTTPError as error:
        return error
    return answer


def answers(url: str, tls: ssl.SSLContext | None = None) -> bool:
    try:
        fetch(url, tls, timeout=10)
    except OSError:
        return False
    return True
