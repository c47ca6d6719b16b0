"""Several keys, headers, the size of a page, Base64, and records that are decoded by their schemas."""

import base64
import json
import re

from harness.serialized import LARGEST_UINT64, Sample, Serializers, avro_record, protobuf_orders
from pages import MARCH_4, cells, enter, follow, inspect, live, load, replacing_the_view, sees

MARKUP = '<img src=x onerror="alert(1)">'
# What would end a string, an object or a record early, for one who cuts JSON up carelessly.
PUNCTUATION = '\\"}],"value":{[\\'
PASTE = """(field, text) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/plain", text);
  field.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
}"""


def keys(page):
    return cells(page, 4).all_text_contents()


def values(page):
    return cells(page, 6).all_text_contents()


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def show_as(page, style):
    with replacing_the_view(page):
        page.get_by_label("Show as").select_option(style)


def encoded(data):
    return None if data is None else base64.b64encode(data).decode()


def write(broker, samples):
    records = [{"key_base64": encoded(it.key), "value_base64": encoded(it.value)} for it in samples]
    broker.post_records("t", records)


def visits(first, last):
    """Every second one is from the region `eu=west`, and every third has a trace."""
    return [
        {
            "key": f"k{n}",
            "value": "é",
            "timestamp": MARCH_4 + n,
            "headers": {"region": "us" if n % 2 else "eu=west"} | ({} if n % 3 else {"trace": f"{n}"}),
        }
        for n in range(first, last + 1)
    ]


def test_several_keys_headers_the_size_of_a_page_and_base64_are_kept_in_the_address(servers, visit):
    broker = servers.open_broker()
    odd = [{"key_base64": "/wA=", "timestamp": MARCH_4 - 1}, {"key": "", "value": "", "timestamp": 1}]
    broker.post_records("t", [*odd, *visits(1, 12)])
    page = visit(broker, "topics/t/records")
    page.get_by_label("Key", exact=True).evaluate(PASTE, "k\n" * 101)
    assert page.locator(".several input").count() == 2, "too long a list is refused"
    page.get_by_label("Key", exact=True).evaluate(PASTE, "k1\r\nhex: ff 00\nk6\n")
    press(page, "Add a key")
    enter(page, "hex:", "Enter")
    sees(page, "Found 4 records")
    assert keys(page) == ["k6", "k1", "hex: ff 00", "empty"]
    assert page.url.endswith("?key=k1&key=k6&key_hex=ff00&empty_key=true")
    assert page.get_by_label("Show as").locator("option").all_text_contents() == ["Text or hex", "Base64"]

    page.get_by_label("Per page").fill("1")
    page.keyboard.press("Enter")
    follow(page, "Next page")
    sees(page, "Records 2 to 2, more follow")
    show_as(page, "Base64")
    page.reload()
    sees(page, "Records 2 to 2, more follow")
    sees(page, "Show as hex")
    assert keys(page) + values(page) == ["azE=", "w6k="]
    assert page.locator("pre").all_text_contents() == ["azE=", "w6k=", "us"]
    page.get_by_label("Per page").fill("")
    page.get_by_label("Key 2").fill("")
    page.keyboard.press("Enter")
    sees(page, "Found 3 records")
    assert keys(page) == ["azE=", "/wA=", "empty"]
    assert values(page) == ["w6k=", "null", "empty"]

    load(page, broker, "topics/t/tail?key=k18&key=k20&key=k21&key=k24")
    page.get_by_label("Header", exact=True).fill("region=eu=west")
    press(page, "Add a header")
    with replacing_the_view(page):
        enter(page, "trace", "Enter")
    live(page).wait_for()
    broker.post_records("t", visits(13, 30))
    sees(page, "2 records so far")
    assert keys(page) == ["k24", "k18"]

    load(page, broker, "topics/t/records?header=region=eu=west&header=trace&limit=3&order=offset")
    follow(page, "Next page")
    sees(page, "Records 4 to 5 of 5")
    assert keys(page) == ["k24", "k30"]


def test_decoded_records_keep_every_digit_stay_text_and_are_found_by_their_keys_bytes(servers, visit):
    registry = servers.registry()
    broker = servers.open_broker(registry.broker_settings())
    serializers = Serializers(registry, "odd")
    key = serializers.avro({"type": "long"}, key=True)
    value = serializers.avro(avro_record("Odd", value="string", counts={"type": "map", "values": "long"}))
    odd = {"value": MARKUP + PUNCTUATION, "counts": {"2": 2**63 - 1, "1": -(2**63)}}
    write(
        broker,
        [
            *protobuf_orders(registry, "t", count=1),
            Sample(key(2**53 + 1), value(odd)),
            Sample(key(2**53), value(odd)[:8]),
            Sample(b"plain", b"text"),
        ],
    )
    page = visit(broker, "topics/t/records?order=offset")
    sees(page, "Found 4 records")
    assert keys(page) == ['{"id":0}', f"{2**53 + 1}", f"{2**53}", "plain"]
    assert f'"serial":{LARGEST_UINT64},' in values(page)[0]
    assert values(page)[1] == json.dumps(odd, separators=(",", ":"))
    assert [text.startswith("Not decoded") for text in values(page)] == [False, False, True, False]

    whole, cut_short = page.locator("details").all()[1:3]
    for row in [whole, cut_short]:
        row.locator("summary").click()
    sees(cut_short, "Could not decode the value")
    sees(whole, f"Decoded with schema {int.from_bytes(value(odd)[1:5])}")
    assert whole.locator("pre").last.text_content() == json.dumps(odd, indent=2)
    assert page.locator("main img").count() == 0
    inspect(page, "records-decoded")
    press(whole, "Show as hex")
    sees(whole, re.compile(f"0000 +{key(2**53 + 1).hex(' ')}"))

    press(whole, "Records with this key")
    sees(page, "Found 1 record")
    assert page.url.endswith(f"?key_hex={key(2**53 + 1).hex()}")
    broker.post("topics/t/partitions/0/trim", {"before": 2})
    press(page, "Show as hex")
    sees(page, "This record is no longer in the topic")

    write(broker, [Sample(key(7), None)])
    load(page, broker, "topics/t/records?key=7")
    sees(page, "are found by their bytes")


def test_while_the_registry_is_down_a_search_and_a_tail_say_so_and_offer_the_records_undecoded(
    servers, visit
):
    registry = servers.registry()
    broker = servers.open_broker(registry.broker_settings())
    broker.post("topics", {"name": "t", "partitions": 1})
    framed = Serializers(registry, "t").avro({"type": "string"})("a")
    registry.stop()
    tail = visit(broker, "topics/t/tail")
    live(tail).wait_for()
    write(broker, [Sample(None, framed)])
    search = visit(broker, "topics/t/records")
    for page in [search, tail]:
        sees(page, re.compile("cannot be decoded for now.*schema registry"))
        assert live(page).count() == 0
        follow(page, "Show them undecoded")
        sees(page, f"hex: {framed.hex(' ')}")

    registry.start()
    for page in [search, tail]:
        show_as(page, "Decoded")
        sees(page, '"a"')
    sees(tail, "1 record so far")
