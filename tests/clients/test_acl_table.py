"""Every Kafka API, HTTP route and call of the journal: with no rights, with the least, and with a deny."""

import json
import re
import struct

import pytest
from confluent_kafka import KafkaError

from acl_http_table import HTTP_ROWS, JOURNAL, JOURNAL_ROWS
from acl_kafka_table import KAFKA_ROWS, LOGIN
from acl_rows import HIDDEN, OK, Scene
from harness.acls import (
    EVERYTHING,
    ApacheKafkaWithAcls,
    TierlogWithAcls,
    allow,
    connect,
    deny,
    send,
    set_acls,
)
from harness.messages import error_codes

pytestmark = [pytest.mark.own_broker, pytest.mark.alone, pytest.mark.xdist_group("acl-table")]


@pytest.fixture(scope="module")
def broker(pytestconfig, tmp_path_factory):
    kind = ApacheKafkaWithAcls if pytestconfig.getoption("kafka") else TierlogWithAcls
    with kind(tmp_path_factory.mktemp("broker")) as started:
        yield started


@pytest.fixture(scope="module")
def users(broker):
    with connect(broker, "root") as root, connect(broker, "ana") as ana, connect(broker, "boss") as boss:
        yield {"root": root, "ana": ana, "boss": boss}


@pytest.fixture(scope="module")
def erasure(broker):
    broker.post_records("erased", [{"key": "key", "value": "value"}])
    broker.post("topics/erased/erase", {"keys": ["key"]})


@pytest.fixture(scope="module")
def mirrored_topics(broker):
    for name in ("mirrored", "promoted"):
        broker.post("topics", {"name": name, "partitions": 1, "settings": {"mirror": "true"}})


def check(row, scene, root, ask, refusal_for):
    """`ask(user)` makes the call. It gives its error or OK, and the text of the answer."""
    needs, instead = scene.fill(row.needs), scene.fill(row.instead)

    def expect(expected, user, acls, having):
        set_acls(root, acls)
        outcome, text = ask(user)
        if row.lists and outcome == OK and scene.fill(row.lists) not in text:
            outcome = HIDDEN
        assert outcome in expected.split("|"), f"{row}, {having}: {text[:1000]}"

    def refusal(right):
        return row.refused or (HIDDEN if row.lists else refusal_for(right))

    before = scene.state()
    if needs:
        expect(refusal(needs[0]), "ana", [], "with no rights")
    for right in needs:
        if others := [other for other in needs if other != right]:
            expect(refusal(right), "ana", allow("ana", others), f"with all but {right}")
        wide = allow("boss", EVERYTHING) + deny("boss", [right, *instead])
        expect(refusal(right), "boss", wide, f"with a deny of {right}")
    assert scene.state() == before, "a refused call has changed something"
    expect(row.allowed, "ana", allow("ana", needs), "with the least rights")


def kafka_refusal(right):
    return f"{right.resource_type.upper().replace('-', '_')}_AUTHORIZATION_FAILED"


@pytest.mark.parametrize("pick", [min, max], ids=["oldest", "newest"])
@pytest.mark.parametrize("row", KAFKA_ROWS, ids=str)
def test_kafka(users, row, pick):
    scene = Scene(users["root"])
    version = pick(version for version in users["root"].apis[row.call] if version in row.versions)

    def ask(user):
        answer = users[user].call(row.call, version, scene.fill(row.body))
        errors = sorted(KafkaError(code).name() for code in error_codes(answer))
        return "+".join(errors) or OK, f"version {version}: {answer}"

    check(row, scene, users["root"], ask, kafka_refusal)


def http_outcome(answer):
    """A call for several partitions succeeds, and has an error for each."""
    with answer:
        text = answer.read().decode(errors="replace")
    error = re.search(r'"error":\s*{[^{}]*?"code":\s*"(\w+)"', text)
    assert error or answer.status < 300, text
    return error[1] if error else OK, text


def framed(head, tail):
    text = json.dumps(head).encode()
    return struct.pack(">I", len(text)) + text + tail


def first_append(topic, batch):
    fetched = {"after": {"offset": 0}, "from": 0, "bytes": len(batch)}
    return framed([{"topic": topic, "partition": 0, "fetched": fetched}], batch)


@pytest.mark.own_tierlog
@pytest.mark.usefixtures("erasure", "mirrored_topics")
@pytest.mark.parametrize("row", HTTP_ROWS, ids=str)
def test_http(broker, users, row):
    scene = Scene(users["root"])
    scene.parts["batch_for_0"] = bytes(4) + scene.parts["batch"]
    scene.parts["mirrored_batch"] = first_append("mirrored", scene.parts["batch"])
    # A route is known by its shape, so the name in its path must be a part.
    scene.parts["promoted"] = "promoted"

    def ask(user):
        return http_outcome(send(broker, user, scene.fill(row.call), scene.fill(row.body)))

    check(row, scene, users["root"], ask, lambda _: "forbidden")


def call_journal(broker, user, request, tail=b""):
    return send(broker, user, JOURNAL, framed(request, tail))


@pytest.mark.own_tierlog
@pytest.mark.parametrize("row", JOURNAL_ROWS, ids=str)
def test_journal(broker, users, row):
    scene = Scene(users["root"])
    with call_journal(broker, "root", {"topic": {"name": scene.parts["topic"]}}) as answer:
        topic = json.loads(answer.read()[4:])
    scene.parts |= {"journal_id": topic["id"], "shard": topic["partitions"][0]["id"]}
    request = row.call if row.body is None else {row.call: scene.fill(row.body)}
    tail = scene.parts["batch"] if row.call == "append" else b""

    def ask(user):
        return http_outcome(call_journal(broker, user, request, tail))

    check(row, scene, users["root"], ask, lambda _: "forbidden")


@pytest.mark.own_tierlog
def test_every_api_has_a_row(users):
    assert set(users["root"].apis) == {row.call for row in KAFKA_ROWS} | LOGIN


@pytest.mark.own_tierlog
def test_every_route_has_a_row(broker):
    def shape(route):
        return re.sub(r"{\w+}|(?<=/)0(?=/)", "*", route.partition("?")[0])

    paths = json.loads(broker.fetch("openapi.json"))["paths"]
    routes = {
        f"{method.upper()} {path}" for path in paths for method in paths[path] if method != "parameters"
    }
    assert set(map(shape, routes)) == {shape(row.call) for row in HTTP_ROWS} | {JOURNAL}


@pytest.mark.own_tierlog
def test_every_call_of_the_journal_has_a_row(broker):
    _, text = http_outcome(call_journal(broker, "root", "no_such_call"))
    known = re.findall(r"`(\w+)`", text.partition("expected one of")[2])
    assert set(known) == {row.call for row in JOURNAL_ROWS}, text
