"""`--decode` in the commands and the HTTP API, on records from confluent-kafka's serializers."""

import json
import urllib.request

import pytest

from harness import serialized
from harness.authority import Authority
from harness.broker import unique
from harness.process import Process, attempt
from harness.registry import SchemaRegistry
from harness.serialized import Sample
from harness.tierlog import TIERLOG, Tierlog
from harness.web import respond

pytestmark = [pytest.mark.own_tierlog, pytest.mark.alone, pytest.mark.xdist_group("decode")]

LOGIN = ("ann", "the-password-of-the-registry")
KINDS = (
    serialized.avro_orders,
    serialized.protobuf_orders,
    serialized.protobuf_others,
    serialized.json_orders,
)


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """The broker's, with TLS and a login."""
    with SchemaRegistry(LOGIN, Authority(tmp_path_factory.mktemp("registry"))) as started:
        yield started


@pytest.fixture(scope="module")
def tierlog(tmp_path_factory, registry):
    with Tierlog(tmp_path_factory.mktemp("broker"), registry.broker_settings()) as started:
        yield started


@pytest.fixture
def plain_registry():
    """Another, for a command's `--registry`."""
    with SchemaRegistry(LOGIN) as started:
        yield started


def topic_of(tierlog, samples):
    topic = tierlog.create_topic()
    serialized.write(tierlog, topic, samples)
    return topic


def of_every_kind(registry):
    return [sample for kind in KINDS for sample in kind(registry, unique("subject"))]


def of_a_new_schema(registry):
    """No cache has its schema."""
    schema = serialized.avro_record(unique("New").replace("-", "_"), n="int")
    return Sample(
        None, serialized.Serializers(registry, unique("subject")).avro(schema)({"n": 1}), None, {"n": 1}
    )


def parsed(output):
    return [json.loads(line) for line in output.splitlines()]


def consume(tierlog, topic, *options):
    return tierlog.ask("consume", topic, "--from", "earliest", *options)


def replay(tierlog, topic, *options):
    return tierlog.command("replay", topic, "--bucket", tierlog.settings["bucket.url"], *options)


def get_records(tierlog, topic, query=""):
    """The status and the body."""
    with respond(
        urllib.request.Request(f"{tierlog.url}/v1/topics/{topic}/records?from=earliest{query}")
    ) as answer:
        return answer.status, json.load(answer)


def schema_id(framed):
    return framed and int.from_bytes(framed[1:5])


def assert_decoded(records, samples):
    """As text, so that the order of fields counts, and 1 is not 1.0."""
    assert [json.dumps([r.get("key"), r["value"]]) for r in records] == [
        json.dumps([sample.key_json, sample.value_json]) for sample in samples
    ]
    assert [(r.get("key_schema_id"), r["value_schema_id"], r.get("decode_error")) for r in records] == [
        (schema_id(sample.key), schema_id(sample.value), None) for sample in samples
    ]


@pytest.mark.parametrize("protobuf_as_text", [True, False], ids=["text", "descriptors"])
def test_consume_shows_every_kind_and_fetches_each_schema_once(tierlog, plain_registry, protobuf_as_text):
    plain_registry.protobuf_as_text = protobuf_as_text
    samples = of_every_kind(plain_registry) * 2
    topic = topic_of(tierlog, samples)
    decode = ("--decode", "--registry", plain_registry.url_with_login())

    plain_registry.requests.clear()
    assert_decoded(parsed(consume(tierlog, topic, *decode, "--format", "jsonl")), samples)
    ids = {schema_id(framed) for sample in samples for framed in (sample.key, sample.value) if framed}
    by_id = [request for request in plain_registry.requests if "/ids/" in request]
    assert sorted(by_id) == sorted(f"GET /schemas/ids/{number}" for number in ids)

    assert parsed(consume(tierlog, topic, *decode)) == [sample.value_json for sample in samples]


def test_the_api_and_replay_use_the_settings(tierlog, registry):
    samples = of_every_kind(registry)
    topic = topic_of(tierlog, samples)
    status, page = get_records(tierlog, topic, "&decode=true")
    assert status == 200
    assert_decoded(page["records"], samples)

    tierlog.offload()
    settings = [f"--set={name}={value}" for name, value in registry.broker_settings().items()]
    assert_decoded(parsed(replay(tierlog, topic, "--decode", "--format", "jsonl", *settings)), samples)
    assert LOGIN[1] not in tierlog.process.errors()


def test_what_cannot_be_decoded_is_shown_as_it_is(tierlog, plain_registry):
    nulls = serialized.Serializers(plain_registry, "nulls").avro({"type": "array", "items": "null"})([])
    order = serialized.avro_orders(plain_registry, "orders")[0]
    unframed = [
        Sample(b"k", b"text"),
        Sample(b"k", None),
        Sample(bytes(8), b"\x00\x01"),
        Sample(None, b"\xff" * 9),
    ]
    undecodable = {
        "no schema 999": b"\x00" + (999).to_bytes(4) + b"x",
        "ends before": order.value[:-3],
        "limit": nulls[:5] + b"\xfe\xff\xff\xff\xff\xff\xff\x7f\x00",
    }
    samples = [*unframed, *(Sample(None, value) for value in undecodable.values()), order]
    topic = topic_of(tierlog, samples)

    raw = parsed(consume(tierlog, topic, "--format", "jsonl"))
    decode = ("--decode", "--registry", plain_registry.url_with_login())
    *shown, last = parsed(consume(tierlog, topic, "--format", "jsonl", *decode))
    for record, reason in zip(shown[len(unframed) :], undecodable, strict=True):
        assert reason in record.pop("decode_error")
    assert shown == raw[:-1]
    assert_decoded([last], [order])


def test_the_api_answers_503_while_the_registry_is_away(tierlog, registry):
    sample = of_a_new_schema(registry)
    topic = topic_of(tierlog, [sample])
    registry.stop()
    try:
        status, refusal = get_records(tierlog, topic, "&decode=true")
        assert status == 503
        assert registry.url in json.dumps(refusal)
        assert get_records(tierlog, topic)[0] == 200
    finally:
        registry.start()
    assert_decoded(get_records(tierlog, topic, "&decode=true")[1]["records"], [sample])


def test_a_command_waits_for_the_registry(tierlog, plain_registry, tmp_path):
    sample = of_a_new_schema(plain_registry)
    topic = topic_of(tierlog, [sample])
    plain_registry.failing_with = 503
    plain_registry.requests.clear()
    command = [TIERLOG, "consume", topic, "--from", "earliest", "--server", tierlog.url]
    with Process(
        "consume", [*command, "--decode", "--registry", plain_registry.url_with_login()], tmp_path
    ) as reader:
        reader.until(lambda: len(plain_registry.requests) >= 2, "it has asked again")
        assert reader.lines == []
        plain_registry.failing_with = None
        assert [json.loads(line) for line in reader.finish()] == [sample.value_json]
        assert LOGIN[1] not in reader.errors()


@pytest.mark.slow
def test_a_command_gives_up_on_a_registry_that_stays_down(tierlog, plain_registry):
    topic = topic_of(tierlog, [of_a_new_schema(plain_registry)])
    plain_registry.stop()
    decode = ("--decode", "--registry", plain_registry.url_with_login())
    done = tierlog.attempt("consume", topic, "--from", "earliest", *decode)
    assert (done.returncode, done.stdout) == (1, "")
    assert plain_registry.url in done.stderr
    assert LOGIN[1] not in done.stderr


def test_decoding_needs_a_registry(tierlog):
    topic = topic_of(tierlog, [Sample(None, b"text")])
    tierlog.offload()
    done = attempt(TIERLOG, "replay", topic, "--bucket", tierlog.settings["bucket.url"], "--decode")
    assert done.returncode != 0
    assert "--registry" in done.stderr
