"""Logging in, finding records, and each view of one broker."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

from pages import MARCH_4, enter, inspect, load, log_in, sees

MARKUP = '<img src=x onerror="alert(1)"><b id="injected">&amp;</b>'


def orders(count):
    return [
        {
            "key": f"order-{n}",
            "tag": "placed" if n % 10 else "refunded",
            "timestamp": MARCH_4 + n * 60_000,
            "value": {
                "order": n,
                "total": n * 1.25,
                "items": [{"sku": f"sku-{n % 7}", "count": 2}],
                "gift": False,
            },
        }
        for n in range(count)
    ]


def rows(page):
    return page.locator("tbody tr")


def keys(page):
    return page.locator("summary span:nth-child(4)").all_text_contents()


def follow_by_keyboard(page, link):
    page.get_by_role("link", name=link, exact=True).wait_for()
    presses = 0
    while page.evaluate("document.activeElement.text") != link:
        assert presses < 20, f"Tab does not reach {link}"
        page.keyboard.press("Tab")
        presses += 1
    page.keyboard.press("Enter")


def test_a_user_logs_in_by_keyboard_finds_a_cold_record_by_key_and_can_come_back_to_it(servers, visit):
    broker = servers.broker()
    broker.post("topics", {"name": "shop.orders", "partitions": 3})
    broker.post_records("shop.orders", orders(3000))
    broker.offload("--evict")

    def misses():
        return json.loads(broker.ask("status", "--json"))["tiers"]["cache"]["misses"]

    before = misses()

    page = visit(broker, "topics")
    log_in(page, "ada", "wrong")
    page.locator("form [role=alert]").wait_for()
    inspect(page, "login")
    page.reload()
    log_in(page, "ada")
    sees(page, "shop.orders")
    page.keyboard.press("/")
    page.keyboard.insert_text("orders")
    follow_by_keyboard(page, "shop.orders")
    follow_by_keyboard(page, "Records")
    sees(page, "Records 1 to 50, more follow")
    page.keyboard.press("/")
    enter(page, "order-2718", "Enter")
    sees(page, "Found 1 record")
    sees(page.locator("pre"), '"sku-2"')
    assert misses() > before, "it came from the bucket"
    assert page.url.endswith("#/topics/shop.orders/records?key=order-2718")
    inspect(page, "record")

    page.get_by_role("link", name=re.compile(r"^Partition \d, offset")).click()
    page.reload()
    sees(page, "Found 1 record")
    assert keys(page) == ["order-2718"]


def test_records_are_found_by_tag_time_and_offset_a_page_at_a_time(servers, visit):
    broker = servers.broker()
    broker.post_records("t", orders(120))
    page = visit(broker, "topics/t/records?order=oldest", "ada")
    sees(page, "Records 1 to 50, more follow")
    inspect(page, "records")
    for first in ["order-50", "order-100"]:
        page.get_by_role("link", name="Next page").click()
        sees(page, first)
        assert keys(page)[0] == first

    def search(fields, outcome):
        for name in ["Tag", "From", "Until"]:
            page.get_by_label(name).fill(fields.get(name, ""))
        page.keyboard.press("Enter")
        sees(page, outcome)
        return keys(page)

    assert search({"Tag": "refunded", "From": "100"}, "Found 2 records") == ["order-100", "order-110"]
    assert search({"From": "2026-03-04 01:05", "Until": "2026-03-04 01:06"}, "Found 1 record") == ["order-65"]
    assert search({"Tag": "none"}, "No record matches") == []
    inspect(page, "records-none")
    search({"From": "03/04/2026"}, "03/04/2026")
    inspect(page, "records-refused")


def test_a_tail_shows_only_new_records_keeps_the_newest_pauses_and_says_when_it_ends(servers, visit):
    broker = servers.broker()
    broker.post_records("t", {"key": "old"})
    page = visit(broker, "topics/t/tail", "ada")
    sees(page, "Waiting for new records")
    inspect(page, "tail-empty")
    broker.post_records("t", orders(12))
    sees(page, "12 records so far")
    assert keys(page) == [order["key"] for order in reversed(orders(12))]
    inspect(page, "tail")

    page.get_by_role("button", name="Pause").click()
    broker.post_records("t", orders(5000))
    sees(page, "5,012 records so far")
    assert len(keys(page)) == 12
    page.get_by_role("button", name="Resume").click()
    sees(page, "order-4999")
    assert len(keys(page)) == 200
    broker.ask("topic", "delete", "t", "--yes")
    sees(page, "Press Follow to start again")


def test_users_text_stays_text_and_json_keeps_every_digit(servers, visit):
    broker = servers.broker()
    quoted = json.dumps(MARKUP)
    records = [
        {"key": MARKUP, "tag": MARKUP, "value": MARKUP, "headers": {MARKUP: MARKUP}},
        {"key": "a+b &c=#%", "value": f'{{"2":12345678901234567890,"1":[],"1":{quoted}}}'},
        {"key": "\u202eabc", "value_base64": "AP8KQQ==", "timestamp": 9 * 10**15},
        {"key": "", "value": None},
    ]
    broker.post_records("t", records)
    page = visit(broker, "topics/t/records?order=offset", "ada")
    sees(page, "Found 4 records")
    assert keys(page) == [MARKUP, "a+b &c=#%", "\\u202eabc", "empty"]
    for row in page.locator("summary").all():
        row.press("Enter")
    sees(page, "Partition 0, offset 3")
    laid_out = page.locator("pre").all_text_contents()
    assert laid_out[:2] == [MARKUP, MARKUP]
    assert laid_out[5] == f'{{\n  "2": 12345678901234567890,\n  "1": [],\n  "1": {quoted}\n}}'
    assert re.fullmatch(r"0000 {2}00 ff 0a 41 +\.\.\.A", laid_out[-1])
    assert page.locator("main img, #injected").count() == 0
    inspect(page, "records-odd")
    page.get_by_label("Key", exact=True).fill("a+b &c=#%")
    page.keyboard.press("Enter")
    sees(page, "Found 1 record")

    for group in [MARKUP, "..", "a/b?c#d%"]:
        broker.ask("consume", "t", "--group", group, "--limit", "1")
        page.get_by_role("link", name="Groups").click()
        page.get_by_role("link", name=group, exact=True).click()
        sees(page, "3 records")
        assert page.locator("h1").text_content() == group


def test_a_user_sees_only_its_topics_until_it_logs_out_or_is_removed(servers, visit):
    broker = servers.broker()
    for topic in ["shop.orders", "payroll"]:
        broker.post_records(topic, {"value": "x"})
    page = visit(broker, "topics/payroll/records", "bob")
    sees(page, "lacks the read role")
    page.get_by_role("link", name="Topics").click()
    sees(page, "shop.orders")
    assert rows(page).count() == 1

    page.get_by_role("button", name="Log out").click()
    page.reload()
    log_in(page, "bob")
    page.get_by_role("link", name="Overview").click()
    sees(page, "Not in the bucket yet")
    broker.command("user", "remove", "bob", "--file", str(servers.users_file), "--yes")
    page.get_by_role("heading", name="Log in").wait_for()


def test_every_view_has_an_address_empty_and_full_and_old_figures_are_marked_as_old(servers, visit):
    broker = servers.broker({"bucket.ship_interval": "off", "cost.storage_per_gib_month": "100000"})
    page = visit(broker, "", "ada")
    sees(page, "Log out")

    def tour(state, views):
        for address, texts in views.items():
            load(page, broker, address)
            for text in texts:
                sees(page, text)
            inspect(page, f"{address.replace('/', '-') or 'overview'}-{state}")

    empty = {
        "": ["No segment has been sealed yet"],
        "topics": ["There are no topics"],
        "groups": ["No group reads"],
        "transactions": ["No producer has a transactional.id"],
        "cost": ["PUT and LIST"],
        "topics/absent": ["There is no topic"],
        "constructor": ["no page at this address"],
    }
    tour("empty", empty)

    broker.post("topics", {"name": "orders", "partitions": 3, "settings": {"retention.ms": "90d"}})
    broker.post_records("orders", orders(3000))
    broker.ask("consume", "orders", "--group", "billing", "--limit", "1200")
    broker.offload()
    broker.post_records("orders", orders(100))
    full = {
        "topics": [re.compile(r"\d\.\d to 1")],
        "topics/orders": ["3,100", "(90 days)"],
        "groups": ["1,900"],
        "groups/billing": ["1,900 records"],
        "brokers": [broker.address],
        "cost": [re.compile(r"^\$[1-9]")],
        "": [re.compile("The oldest of it is .* old")],
    }
    tour("full", full)
    broker.stop()
    sees(page, re.compile(r"The broker does not answer\. These figures are from"))


def test_what_waits_to_be_removed_is_shown_and_a_topic_says_whether_it_is_compacted(servers, visit):
    broker = servers.broker({"storage.segment_age": "1s"})
    compact = {"cleanup.policy": "compact"}
    for name, settings in {
        "shop.orders": {},
        "payroll": {},
        "counters": compact,
        "young": compact | {"min.compaction.lag.ms": "86400000"},
        "ledger": compact | {"compaction": "false"},
    }.items():
        broker.post("topics", {"name": name, "partitions": 4, "settings": settings})
    page = visit(broker, "", "ada")
    waiting = page.get_by_role("region", name="Waiting to be removed")
    sees(waiting, "Pending erasures")
    assert [text.split()[0] for text in waiting.locator("dd").all_text_contents()] == ["0", "0", "0"]

    broker.post_records("counters", [{"key": "hits", "value": n} for n in range(12_000)])
    broker.compact("counters")
    for name in "young", "payroll", "shop.orders":
        broker.post_records(name, orders(400))
    broker.offload()
    broker.ask("topic", "trim", "shop.orders", "--partition=0", "--before=latest")
    for nth in range(2):
        sees(waiting.locator("dd").nth(nth), re.compile(r"^[1-9]"))
    broker.ask("erase", "payroll", "--key=order-1", "--key=order-2")
    sees(waiting.get_by_role("row").filter(has_text="payroll"), "Awaiting deletion")
    assert waiting.locator("dd").last.text_content() == "1"
    assert "order-1" not in page.content()
    inspect(page, "overview-removals")
    sees(visit(broker, "", "bob"), "None of them is in a topic that you can read")

    load(page, broker, "topics/counters")
    sees(page, re.compile("^Compacted$"))
    sees(page.get_by_role("region", name="Records"), "Up to 12,000")
    sees(page, "Transactions, compaction and erasures leave offsets with no record")
    inspect(page, "topic-compacted")
    load(page, broker, "topics/ledger")
    sees(page, "Kept whole")
    load(page, broker, "topics/payroll")
    sees(page.get_by_role("region", name="Records"), "398")
    assert page.get_by_text(re.compile("Compacted|Kept whole")).count() == 0


def test_ten_thousand_topics_are_paged_sorted_and_filtered_in_the_address(servers, visit):
    broker = servers.broker({"storage.storage_type": "memory"})
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: broker.post("topics", {"name": f"topic-{n}"}), range(10_000)))
    broker.post_records("topic-7777", orders(3))
    page = visit(broker, "topics?page=200", "ada")
    sees(page, "9,951\N{EN DASH}10,000 of 10,000")
    assert rows(page).count() == 50
    assert rows(page).last.text_content().startswith("topic-9999")

    page.get_by_role("button", name="Records").press("Enter")
    page.get_by_label("Filter").fill("777")
    page.reload()
    sees(page, "topic-7777")
    assert rows(page).first.text_content().startswith("topic-7777")
    assert rows(page).count() == 19
    page.get_by_role("link", name="Overview").click()
    sees(page, "1\N{EN DASH}10 of 10,000")
    inspect(page, "overview-memory")
