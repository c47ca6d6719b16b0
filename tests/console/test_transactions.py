"""Open transactions, and a bucket whose format has none yet."""

import shutil

from harness.process import DEADLINE_SECONDS, ROOT
from pages import follow, inspect, load, sees

MARKUP = "<b>billing</b>"


def cells(within):
    return [row.locator("td").all_text_contents() for row in within.locator("tbody tr").all()]


def test_a_topic_names_the_transaction_that_holds_it_back(servers, visit):
    broker = servers.open_broker()
    broker.post("topics", {"name": "orders", "partitions": 2})
    broker.post_records("orders", [{"value": "x", "partition": 1}] * 3)
    producer = broker.producer({"transactional.id": MARKUP, "transaction.timeout.ms": 600_000})
    producer.init_transactions(DEADLINE_SECONDS)
    producer.begin_transaction()
    producer.produce("orders", "undecided", partition=1)
    assert producer.flush(DEADLINE_SECONDS) == 0

    page = visit(broker, "topics/orders")
    card = page.get_by_role("region", name="Open transactions")
    sees(card, MARKUP)
    assert [row[:3] for row in cells(card)] == [["1", MARKUP, "3"]]
    assert card.get_by_text("never ends by itself").is_hidden()
    follow(card, MARKUP)
    sees(page, "Timeout")
    assert [row[:5] for row in cells(page)] == [[MARKUP, "Open", "orders", "\N{EN DASH}", "10 min"]]
    inspect(page, "transactions-open")

    producer.commit_transaction(DEADLINE_SECONDS)
    broker.await_markers("orders")
    load(page, broker, "topics/orders")
    sees(page, "Next offset")
    assert card.is_hidden()


def test_one_that_hangs_is_on_the_first_page_and_comes_with_its_cure(servers, visit):
    """The broker's answers are made up, since it takes a forced takeover and 20 minutes."""
    broker = servers.open_broker()
    broker.post_records("orders", {"value": "x"})
    age_ms = 25 * 60_000
    status = broker.get("status")
    status["tiers"]["open_transaction_age_ms"] = age_ms
    topic = broker.get("topics/orders")
    topic["partitions"][0]["high_watermark"] = 9
    hanging = {"partition": 0, "first": 1, "age_ms": age_ms, "producer_id": "7", "id": None, "hanging": True}
    page = visit(broker, "")
    sees(page, "Not in the bucket yet")
    assert page.get_by_text("has been open for").count() == 0
    page.route("**/v1/status", lambda route: route.fulfill(json=status))
    page.route("**/v1/topics/orders", lambda route: route.fulfill(json=topic))
    page.route("**/v1/topics/orders/transactions", lambda route: route.fulfill(json=[hanging]))

    load(page, broker, "")
    sees(page, "A transaction has been open for 25 min")
    load(page, broker, "topics/orders")
    card = page.get_by_role("region", name="Open transactions")
    sees(card, "tierlog transaction abort --hanging-in orders")
    assert cells(card) == [["0", "producer 7 Hanging", "1", "25 min"]]
    inspect(page, "topic-hanging")


def test_the_first_page_points_to_the_upgrade_until_it_is_made(servers, visit, tmp_path):
    shutil.copytree(ROOT / "tests/formats/1/bucket", tmp_path / "bucket")
    broker = servers.open_broker()
    page = visit(broker, "")
    sees(page, "The bucket is in format 1. tierlog upgrade --dry-run says what format 2 enables.")
    broker.ask("upgrade", "--yes")
    load(page, broker, "")
    sees(page, "Not in the bucket yet")
    assert page.get_by_text("tierlog upgrade").count() == 0
