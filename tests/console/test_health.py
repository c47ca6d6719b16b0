"""What the console, the commands and the metrics say of safety and cost, above all during a fault."""

import base64
import contextlib
import http.client
import os
import re
import threading

from pages import PHONE_WIDTH, eventually, inspect, load, narrowed, sees


def noise(count):
    """Records of 64 KiB that do not compress."""
    return [{"value": base64.b64encode(os.urandom(48 << 10)).decode()} for _ in range(count)]


def repetitive(count):
    return [{"value": '{"state":"placed","gift":false},' * 2048}] * count


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def safety(page):
    return region(page, "Not in the bucket yet")


def is_green(page):
    return page.locator(".figure.good").count() > 0


def turns_green(page):
    eventually(lambda: is_green(page), "the page calls the records safe")


def problems(page):
    return page.locator(".notices [role=alert]").all_text_contents()


def amount(text):
    return float(re.sub(r"[^\d.]", "", text))


def ratio(text):
    return float(re.match(r"[\d.]+", text)[0])


def cells(within):
    return [row.locator("td").all_text_contents() for row in within.locator("tbody tr").all()]


def assert_in_view(page, heading):
    """Fails unless the column can be seen on a phone without scrolling sideways."""
    with narrowed(page, PHONE_WIDTH):
        headings = page.get_by_role("columnheader", name=heading).all()
        assert headings, f"no column is named {heading}"
        for each in headings:
            box = each.bounding_box()
            assert box["x"] + box["width"] <= PHONE_WIDTH, heading


def test_each_topic_is_billed_for_its_own_bytes_in_rows_that_add_up_to_the_bill(servers, visit):
    broker = servers.broker({"cost.storage_per_gib_month": "1000000"})
    broker.post_records("json", repetitive(56))
    broker.post_records("random", noise(16))
    broker.post_records("gone", noise(4))
    broker.offload()
    broker.ask("topic", "delete", "gone", "--yes")
    broker.post_records("random", noise(2))
    eventually(lambda: broker.get("status")["tiers"]["unshipped_bytes"] == 0, "the tail is uploaded")

    page = visit(broker, "cost", "ada")
    by_topic = region(page, "By topic")
    sees(by_topic, "Deleted topics")
    sees(by_topic, "Tail, not archived yet")
    by_topic.get_by_text("are estimates").wait_for(state="detached")
    rows = cells(by_topic)
    dearest, cheapest = rows[:2]
    assert [dearest[0], cheapest[0]] == ["random", "json"]
    assert ratio(dearest[2]) < 1.5
    assert ratio(cheapest[2]) > 20
    *amounts, total = (amount(row[3]) for row in rows)
    assert abs(sum(amounts) - total) < 0.1, rows
    totals = page.get_by_role("row").filter(has_text="Total").locator("td:last-child").all_text_contents()
    assert totals[0] == totals[1]
    assert re.search(r"\nrandom .*\njson .*\n(\(.*\n)*\(deleted topics\).*\n\(tail\)", broker.ask("status"))
    assert_in_view(page, "Cost")
    inspect(page, "cost-shares")


def test_bucket_durability_is_named_where_it_drives_the_requests(servers, visit):
    broker = servers.broker()
    broker.post("topics", {"name": "payments", "settings": {"durability": "bucket"}})
    broker.post_records("clicks", {"value": "x"})
    for _ in range(10):
        broker.post_records("payments", {"value": "x"})
    page = visit(broker, "cost", "ada")
    sees(page, "writes to payments wait for a PUT, as at bucket durability")
    assert "writes to payments wait for a PUT" in broker.ask("status")
    inspect(page, "cost-durability")


def test_an_outage_of_the_bucket_is_one_plain_line_and_refused_connections_are_not_billed(servers, visit):
    link, settings = servers.link_to_bucket()
    broker = servers.broker(settings)

    def offload_in_vain():
        with contextlib.suppress(OSError, http.client.HTTPException):
            broker.post("offload", {})

    def requests():
        return broker.get("status")["tiers"]["bucket"]["requests"]

    broker.post_records("t", {"value": "x"})
    page = visit(broker, "", "ada")
    turns_green(page)

    link.cut()
    broker.post_records("t", noise(2))
    # That sets more jobs to work, each of which fails.
    threading.Thread(target=offload_in_vain, daemon=True).start()
    sees(page, re.compile("^Waiting for the bucket: s3://console .*is unreachable"))
    before = requests()
    eventually(lambda: requests()["failed"] > before["failed"] + 10, "ten more requests have failed")
    assert len(problems(page)) == 1
    assert not is_green(page)
    assert len(re.findall("(?m)^Problem", broker.ask("status"))) == 1
    inspect(page, "overview-outage")
    assert requests() | {"failed": 0} == before | {"failed": 0}

    link.mend()
    turns_green(page)
    link.stall()
    broker.post_records("t", noise(2))
    sees(page, re.compile("^Waiting for the bucket: s3://console .*gave no answer"))
    assert len(problems(page)) == 1
    sees(safety(page), re.compile(r"^128\.\d KiB"))
    assert not is_green(page)


def test_a_broker_that_loses_the_bucket_and_then_etcd_does_not_call_its_records_safe(servers, visit):
    etcd = servers.etcd()
    link, settings = servers.link_to_bucket()
    broker = servers.broker({"cluster.etcd": etcd.url, "cluster.followers": "0"} | settings)
    broker.post("topics", {"name": "t", "settings": {"durability": "async"}})
    page = visit(broker, "", "ada")
    turns_green(page)

    link.cut()
    broker.post_records("t", noise(32))
    etcd.freeze()
    eventually(lambda: not broker.get("status")["ready"], "its lease has lapsed")
    sees(page, "has no lease in etcd")
    sees(safety(page), "At least 2.0 MiB")
    assert not is_green(page)
    assert re.search(r"Not in the bucket +at least 2\.0 MiB", broker.ask("status"))
    assert re.search(r"(?m)^tierlog_unshipped_bytes 2\d{6}$", broker.metrics())
    inspect(page, "overview-no-etcd")

    etcd.thaw()
    link.mend()
    turns_green(page)
    sees(safety(page), "Nothing")


def test_any_broker_shows_anothers_outage_its_death_and_the_whole_bill(servers, visit):
    shared = {"cluster.followers": "2", "cluster.lease": "6s", "cost.storage_per_gib_month": "100000"}
    links, own_settings = zip(*(servers.link_to_bucket() for _ in range(3)), strict=True)
    first, second, third = servers.cluster(shared, own_settings)
    first.post("topics", {"name": "orders", "partitions": 3})
    led_by_first = [partition["broker"] for partition in first.get("topics/orders")["partitions"]].index(1)

    def write_to_first(records):
        first.post_records("orders", [record | {"partition": led_by_first} for record in records])

    write_to_first(noise(16))
    first.offload()
    page = visit(third, "", "ada")
    sees(page, "3 of 3 brokers up")
    turns_green(page)
    sees(region(page, "Archived"), "1.0 MiB")
    inspect(page, "overview-cluster")
    cost = third.get("cost")
    assert cost["storage"]["quantity"] < 100_000
    assert cost["cluster"]["storage"]["quantity"] > 700_000

    links[0].cut()
    write_to_first(noise(32))
    sees(page, re.compile("^Broker 1: waiting for the bucket"))
    sees(safety(page), "2.0 MiB")
    assert not is_green(page)
    inspect(page, "overview-cut-off")

    first.kill()
    down = re.compile(
        r"broker 1 is down, since \d{4}-.* UTC; its log 0, with 1 partition, moved to broker [23]",
        re.IGNORECASE,
    )
    sees(page, down)
    sees(page, "2 of 3 brokers up")
    inspect(page, "overview-down")
    assert down.search(second.ask("status"))
    assert "2 brokers up, 1 down; 3 of 3 logs served" in second.ask("status")
    assert re.search("(?m)^1 +DOWN +zone-1", second.ask("cluster", "status"))
    assert re.search("(?m)^tierlog_cluster_brokers_down 1$", second.metrics())
    page.get_by_role("link", name="2 of 3 brokers up").click()
    sees(region(page, "The cluster"), "Down")
    assert re.match("1 Down.*since .* zone-1", " ".join(cells(region(page, "The cluster"))[0]))
    sees(region(page, "Logs"), "Short of followers")
    inspect(page, "brokers-down")

    load(page, third, "topics/orders")
    page.get_by_role("columnheader", name="Leader").wait_for()

    def with_two_in_sync():
        partition = third.get("topics/orders")["partitions"][led_by_first]
        return partition if len(partition.get("isr", [])) == 2 else None

    moved = eventually(with_two_in_sync, "the ISR has two brokers")
    assert sorted(moved["replicas"]) == [1, 2, 3]
    assert sorted(moved["isr"]) == [2, 3]


def test_pages_work_while_a_log_is_not_served_recover_by_themselves_and_tell_of_a_loss(servers, visit):
    first, second = servers.cluster({"cluster.takeover_after": "1h", "cluster.lease": "6s"})
    first.post("topics", {"name": "shop.orders", "partitions": 2, "settings": {"durability": "async"}})
    first.post_records("shop.orders", noise(4))
    first.kill()
    eventually(
        lambda: not all(log["serving"] for log in second.get("cluster")["logs"]), "a log is not served"
    )

    page = visit(second, "cost", "ada")
    sees(page, "Log 0 is not served")
    sees(page, "The bill may be higher")
    sees(region(page, "By topic"), "shop.orders")
    inspect(page, "cost-unserved")
    load(page, second, "")
    sees(page, "Log 0 is not served")
    sees(safety(page), "Unknown")
    sees(page, "1 of 2 unavailable")
    assert page.get_by_text("On disk only").count() == 0
    sees(region(page, "Waiting to be removed"), "Unknown")
    inspect(page, "overview-unserved")
    assert re.search("Not in the bucket +unknown: no broker serves log 0", second.ask("status"))
    assert "2 (1 unavailable)" in second.ask("topic", "list")
    assert re.search(r"(?m)^\d +- +- +- +unavailable", second.ask("topic", "describe", "shop.orders"))
    assert "not served" in second.refusal("consume", "shop.orders")
    unavailable = next(it for it in second.get("topics/shop.orders")["partitions"] if it.get("unavailable"))
    assert "end" not in unavailable, "an older client would take it for empty"

    first.start()
    turns_green(page)
    page.get_by_text("unavailable").wait_for(state="detached")

    first.kill()
    eventually(lambda: second.ask("cluster", "takeover", "0", "--accept-loss"), "the failover is accepted")
    sees(page, re.compile(r'may have lost .*"shop.orders" partition \d from offset'))
    assert not is_green(page)
    inspect(page, "overview-loss")
    assert re.search(r'(?m)^tierlog_cluster_lossy_epoch\{log="0"\} [1-9]', second.metrics())
    limited = visit(second, "", "bob")
    sees(limited, "a failover may have lost records")


def test_a_setting_is_not_rounded_a_phone_shows_cost_and_lag_and_logging_out_needs_no_answer(servers, visit):
    broker = servers.broker()
    name = "shop.orders.europe.placed"
    broker.post("topics", {"name": name, "settings": {"retention.ms": "60h"}})
    broker.post_records(name, noise(3))
    broker.ask("consume", name, "--group", "billing-service.europe", "--limit", "1")
    page = visit(broker, f"topics/{name}", "ada")
    sees(page, "(60 h)")
    headings = {"topics": "Storage a month", "groups": "Lag", "groups/billing-service.europe": "Lag"}
    for address, heading in headings.items():
        load(page, broker, address)
        sees(page.locator("tbody"), re.compile("europe"))
        assert_in_view(page, heading)

    broker.freeze()
    page.get_by_role("button", name="Log out").click()
    page.get_by_role("heading", name="Log in").wait_for()
    assert page.evaluate("sessionStorage.length") == 0
