"""The views of records, the live tail, a topic's partitions and a group's backlog."""

import re

from harness.process import Process, require
from pages import (
    MARCH_4,
    cells,
    eventually,
    follow,
    inspect,
    live,
    log_in,
    narrowed,
    replacing_the_view,
    sees,
)

SMALL_PHONE_WIDTH = 360
# Where the first place of each piece of an element's text is drawn.
LEFT_EDGES = """(element, pieces) => {
  const nodes = [];
  const walker = element.ownerDocument.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) nodes.push(walker.currentNode);
  return pieces.map((piece) => {
    const node = nodes.find(({ data }) => data.includes(piece));
    const range = new Range();
    range.setStart(node, node.data.indexOf(piece));
    range.setEnd(node, node.data.indexOf(piece) + piece.length);
    return range.getBoundingClientRect().left;
  });
}"""


def down(first, last):
    return list(range(first, last - 1, -1))


def events(first, last):
    """One a minute, dealt to three partitions in turn."""
    return [
        {
            "partition": n % 3,
            "key": f"event-{n}",
            "tag": "odd" if n % 2 else "even",
            "timestamp": MARCH_4 + n * 60_000,
            "value": {"event": n, "note": "paid in full", "items": [{"sku": f"sku-{n % 7}", "count": 2}]},
        }
        for n in range(first, last + 1)
    ]


def numbers(page):
    return [int(key.removeprefix("event-")) for key in cells(page, 4).all_text_contents()]


def with_topic(broker):
    broker.post("topics", {"name": "t", "partitions": 3})
    return broker


def search(page, **fields):
    for field in page.locator("form input").all():
        field.fill("")
    for name, value in fields.items():
        page.get_by_label(name, exact=True).fill(value)
    with replacing_the_view(page):
        page.keyboard.press("Enter")


def assert_fits_a_phone(page, locator):
    with narrowed(page, SMALL_PHONE_WIDTH):
        box = locator.bounding_box()
        assert box["width"] > 0
        assert box["x"] + box["width"] <= SMALL_PHONE_WIDTH


def assert_runs_left_to_right(locator, pieces):
    edges = locator.evaluate(LEFT_EDGES, pieces)
    assert edges == sorted(set(edges)), pieces


def test_records_come_newest_first_across_partitions_and_tiers_in_numbered_pages_that_go_both_ways(
    servers, visit
):
    broker = with_topic(servers.open_broker())
    broker.post_records("t", events(0, 199))
    broker.offload("--evict")
    broker.post_records("t", events(200, 275))
    page = visit(broker, "topics/t/records")
    sees(page, "Records 1 to 50, more follow")
    assert numbers(page) == down(275, 226)
    assert_fits_a_phone(page, cells(page, 6).first)

    even = down(274, 0)[::2]

    def turn(link, text, start):
        follow(page, link)
        sees(page, text)
        assert numbers(page) == even[start : start + 50]

    search(page, Tag="even")
    turn("Next page", "Records 51 to 100, more follow", 50)
    inspect(page, "records-page-2")
    turn("Next page", "Records 101 to 138 of 138", 100)
    assert page.get_by_text("Next page").count() == 0
    broker.post_records("t", events(276, 276))
    page.reload()
    turn("Previous page", "Records 51 to 100, more follow", 50)
    turn("Previous page", "Records 1 to 50, more follow", 0)
    follow(page, "First page")
    sees(page, "event-276")

    page.get_by_label("Order").select_option("Oldest first")
    sees(page, "more follow. Oldest first")
    assert numbers(page)[:3] == [0, 2, 4]
    page.get_by_label("Order").select_option("By partition and offset")
    sees(page, "more follow. By partition")
    follow(page, "Next page")
    sees(page, "Records 51 to 100, more follow")
    follow(page, "Previous page")
    sees(page, "Records 1 to 50, more follow")
    assert numbers(page)[:3] == [0, 6, 12]


def test_a_search_shows_the_range_that_it_used_and_says_why_it_is_empty(servers, visit):
    broker = with_topic(servers.open_broker())
    page = visit(broker, "topics/t/records")
    sees(page, "The topic has had no records yet")
    broker.post_records("t", events(590, 709))
    broker.post("topics/t/partitions/0/trim", {"before": 3})

    search(page, From="2026-03-04 10:00", Until="10:30")
    sees(page, "Searched from 2026-03-04 10:00:00 until 2026-03-04 10:30:00 UTC")
    assert numbers(page) == down(629, 600)
    for fields, reason in [
        ({"From": "2026-03-04 11:00", "Until": "2026-03-04 10:00"}, "From is after Until"),
        ({"From": "20", "Until": "10"}, "From is after Until"),
        ({"From": "5", "Until": "5"}, "it ends just before Until"),
        ({"From": "latest"}, "after the last record"),
        ({"From": "20260304"}, "highest offset is 39. A number is an offset: for a date, write 2026-03-04"),
        ({"Partition": "0", "From": "1", "Until": "2"}, "has deleted partition 0's records before offset 3"),
        ({"From": "2026-03-05"}, "records run from 2026-03-04 09:50:00 to 2026-03-04 11:49:00 UTC"),
    ]:
        search(page, **fields)
        sees(page, reason)
        sees(page, "No record matches")
    inspect(page, "records-why-empty")
    search(page, Partition="0", From="1", Until="5")
    sees(page, "Found 2 records")
    sees(page, "has deleted partition 0's records before offset 3")


def test_keys_and_values_are_drawn_truly_and_every_key_on_screen_can_be_searched_for(servers, visit):
    broker = servers.open_broker()
    shown_as = {
        "\0\0\0\n": "hex: 00 00 00 0a",
        "a b": "a b",
        "a  b": "a  b",
        "a b ": "a b ",
        "a\u00a0b": "a\\u00a0b",
        "a\nb": "a\\nb",
        "\u200f100 - 5\u200f": "\\u200f100 - 5\\u200f",
        "caf\u00e9": "caf\u00e9",
        "cafe\u0301": "cafe\\u0301",
        "hex: 61": "hex: 61",
        "": "empty",
    }
    hebrew = '{"שם":"דוד","גיל":41}'
    records = [{"key": key, "value": hebrew, "timestamp": MARCH_4 - n} for n, key in enumerate(shown_as)]
    broker.post_records("t", [*records, {"key_base64": "/wA=", "value": "x", "timestamp": -1}])
    page = visit(broker, "topics/t/records")
    sees(page, "Found 12 records")
    drawn = [*shown_as.values(), "hex: ff 00"]
    assert cells(page, 4).all_inner_texts() == drawn
    assert cells(page, 4).nth(3).locator("mark").count() == 1, "a space at the end is marked"
    assert cells(page, 3).last.text_content() == "no timestamp"
    assert_runs_left_to_right(cells(page, 4).nth(6), ["100", "5"])
    assert_runs_left_to_right(cells(page, 6).first, ["{", "שם", "דוד", "גיל", "41"])

    page.locator("summary").nth(1).click()
    assert_runs_left_to_right(page.locator("pre").nth(1), ["שם", ":", "דוד"])
    inspect(page, "records-true")
    page.get_by_role("button", name="Show as hex").click()
    sees(page, re.compile("0000 +61 20 62 +a b"))
    inspect(page, "records-hex")

    for index, shown in enumerate(drawn):
        page.goto(f"{broker.url}/#/topics/t/records")
        sees(page, "Found 12 records")
        row = page.locator("details").nth(index)
        if row.get_attribute("open") is None:
            row.locator("summary").click()
        follow(row, "Records with this key")
        sees(page, "Found 1 record")
        with replacing_the_view(page):
            page.get_by_role("button", name="Search").click()
        sees(page, "Found 1 record")
        assert cells(page, 4).all_inner_texts() == [shown]

    search(page, Key="hex: 00 00 00 0a")
    sees(page, "Found 1 record")
    for typed, link in [
        ("00 00 00 0a", "Read the key as hexadecimal"),
        ("a\\u00a0b", "Read the key's escapes"),
    ]:
        search(page, Key=typed)
        follow(page, link)
        sees(page, "Found 1 record")


def test_the_newest_records_need_no_bucket_and_a_search_for_older_ones_waits_for_it_and_says_so(
    servers, visit
):
    link, settings = servers.link_to_bucket()
    broker = with_topic(servers.open_broker(settings))
    broker.post_records("t", events(0, 99))
    broker.offload("--evict")
    broker.post_records("t", events(100, 399))
    link.stall()
    page = visit(broker, "topics/t/records")
    sees(page, "Records 1 to 50, more follow")
    follow(page, "Next page")
    sees(page, "Records 51 to 100, more follow")

    search(page, Until="2026-03-04 00:10")
    sees(page, "the bucket, which may be slow or out of reach")
    link.cut()
    page.locator(".problem").wait_for(timeout=90_000)
    assert "S3://" not in page.locator(".problem").text_content()
    inspect(page, "records-no-bucket")
    link.mend()
    sees(page, "Found 10 records")
    assert numbers(page) == down(9, 0)


def test_a_tail_is_not_called_live_while_the_broker_is_frozen_and_resumes_after_a_restart(servers, visit):
    broker = with_topic(servers.broker())
    page = visit(broker, "topics/t/tail", "ada")
    live(page).wait_for()
    broker.post_records("t", events(1, 3))
    sees(page, "3 records so far")

    broker.freeze()
    sees(page, "The broker is slow to answer")
    assert live(page).count() == 0
    inspect(page, "tail-frozen")
    broker.thaw()
    live(page).wait_for()

    # The restart ends the login, so these are written while the tail is away.
    broker.stop()
    sees(page, "The tail will resume where it was")
    broker.start()
    broker.post_records("t", events(4, 9))
    log_in(page, "ada")
    sees(page, "9 records so far")
    assert numbers(page) == down(9, 1)

    page.get_by_role("button", name="Follow").click()
    broker.post_records("t", events(10, 10))
    sees(page, "10 records so far")

    page.get_by_role("button", name="Log out").click()
    log_in(page, "bob")
    sees(page, "lacks the read role")
    assert numbers(page) == []


def test_a_tail_that_falls_behind_shows_the_newest_by_time_and_says_what_it_dropped(servers, visit):
    broker = with_topic(servers.open_broker())
    page = visit(broker, "topics/t/tail")
    live(page).wait_for()
    page.context.set_offline(True)
    sees(page, "Reconnecting")
    broker.post_records("t", events(0, 2999))
    broker.post("topics/t/partitions/0/trim", {"before": 10})
    page.context.set_offline(False)
    sees(page, "2,990 records so far; the newest 200 are shown, and 2,790 older dropped")
    sees(page, "deleted 10 records before this tail read them")
    assert numbers(page) == down(2999, 2800)
    inspect(page, "tail-dropped")

    search(page, Tag="odd")
    sees(page, "Waiting for new records")
    broker.post_records("t", events(3000, 4999))
    sees(page, re.compile(r"Over \d+ records so far; the newest 200 are shown"))
    eventually(lambda: numbers(page) == down(4999, 4601)[::2], "the newest 200 are shown")


def test_a_tail_says_when_the_log_has_lost_records_that_it_showed_and_reads_their_offsets_again(
    servers, visit
):
    broker = with_topic(servers.open_broker({"bucket.ship_interval": "off"}))
    page = visit(broker, "topics/t/tail")
    live(page).wait_for()
    broker.post_records("t", events(1, 6))
    sees(page, "6 records so far")
    page.context.set_offline(True)
    broker.lose_tail("t")
    broker.post_records("t", events(7, 15))
    page.context.set_offline(False)
    sees(page, "The log lost 6 records that this tail had passed")
    assert numbers(page) == down(15, 1)


def test_eight_tails_leave_the_browser_a_connection_for_other_pages(servers, visit):
    broker = with_topic(servers.open_broker())
    first = visit(broker, "topics/t/tail")
    tails = [first]
    while len(tails) < 8:
        tail = first.context.new_page()
        tail.goto(first.url)
        live(tail).wait_for()
        tails.append(tail)
    broker.post_records("t", events(1, 1))
    for tail in tails:
        sees(tail, "1 record so far")


def test_a_member_that_has_committed_little_or_nothing_shows_its_partitions_backlog(servers, visit):
    require("kcat")
    broker = with_topic(servers.open_broker())
    broker.post_records("t", events(1, 300))
    broker.post("groups/billing/offsets", [{"topic": "t", "partition": 0, "offset": 90}])
    settings = ["-X", "enable.auto.commit=false", "-X", "enable.auto.offset.store=false"]
    with Process("kcat", ["kcat", "-b", broker.address, *settings, "-G", "billing", "t"], broker.directory):
        eventually(lambda: broker.get("groups/billing")["state"] == "Stable", "kcat has joined")

        page = visit(broker, "groups")
        sees(page, "up to 210")
        assert_fits_a_phone(page, page.get_by_text("up to 210"))
        inspect(page, "groups-backlog")
        follow(page, "billing")
        sees(page, "Up to 210 records")
        rows = page.get_by_role("region", name="Partitions").locator("tbody tr")
        assert [row.split("\t")[1:6] for row in rows.all_inner_texts()] == [
            ["1", "rdkafka", "none", "100", "up to 100"],
            ["2", "rdkafka", "none", "100", "up to 100"],
            ["0", "rdkafka", "90", "100", "10"],
        ]
        assert_fits_a_phone(page, page.get_by_text("up to 100").first)
        inspect(page, "group-backlog")
        follow(rows.last, "Unread")
        sees(page, "Found 10 records")


def test_in_a_cluster_records_are_merged_across_brokers_and_a_topic_shows_leaders_and_outages(servers, visit):
    first, second = servers.cluster({"cluster.takeover_after": "1h", "cluster.lease": "6s"})

    def leaders():
        return [partition["broker"] for partition in first.get("topics/t")["partitions"]]

    first.post("topics", {"name": "t", "partitions": 3, "settings": {"durability": "async"}})
    first.post_records("t", events(0, 59))
    first.offload("--evict")
    # Partition 0 changes its leader, and partition 1 then goes to the other broker.
    for partition in [0, 1]:
        other = 2 if leaders()[0] == 1 else 1
        first.post("cluster/move", {"topic": "t", "partition": partition, "to": other})
    second.post_records("t", events(60, 79))

    page = visit(first, "topics/t/records", "ada")
    sees(page, "Records 1 to 50, more follow")
    assert numbers(page) == down(79, 30)
    search(page, Tag="odd", Until="2026-03-04 01:04")
    sees(page, "Found 32 records")
    assert numbers(page)[:4] == [63, 61, 59, 57]
    follow(page, "Live tail")
    live(page).wait_for()
    second.post_records("t", events(80, 85))
    sees(page, "6 records so far")
    assert numbers(page) == down(85, 80)

    follow(page, "Partitions and settings")
    sees(page, "Leader")
    shown = page.locator("tbody td:nth-child(2)").all_text_contents()
    assert [int(leader) for leader in shown] == leaders()
    second.kill()
    sees(page, re.compile(r"Partitions? [\d, ]+ (is|are) unavailable: "))
    sees(page, re.compile(r"\d+ or more"))
    assert_fits_a_phone(page, page.get_by_text("Unavailable", exact=True).first)
    inspect(page, "topic-unavailable")
