"""Mirrored topics, with a second tierlog as the source."""

from harness.process import Process
from harness.tierlog import Tierlog
from pages import eventually, inspect, load, sees

HOSTILE = "<img src=x onerror=alert(1)>\u202e"


def states(broker):
    return {topic["topic"]: {row["state"] for row in topic["partitions"]} for topic in broker.get("mirror")}


def problems(page):
    sees(page, "The mirror")
    return page.locator(".notices [role=alert]").all_text_contents()


def cells(page):
    rows = page.get_by_role("region", name="Mirror").locator("tbody tr").all()
    return [row.locator("td").all_text_contents() for row in rows]


def test_a_copy_is_shown_until_it_is_promoted_and_a_stopped_one_is_a_problem(servers, visit, tmp_path):
    target = servers.open_broker()
    target.post_records("own", {"value": "x"})
    with Tierlog(tmp_path / "source") as source:
        for topic in ("orders", "clicks"):
            source.post("topics", {"name": topic, "partitions": 1})
            source.post_records(topic, [{"value": "x"}] * 7)
        command = [target.cli, "mirror", "run", "--from", source.address, "--topics", ".*"]
        target.ask(*command[1:], "--until-caught-up")
        source.ask("topic", "delete", "clicks", "--yes")
        source.post("topics", {"name": "clicks", "partitions": 1})
        with Process("mirror", [*command, "--server", target.url], tmp_path):
            wanted = {"orders": {"copying"}, "clicks": {"stopped"}}
            eventually(lambda: states(target) == wanted, "one topic is stopped")

            page = visit(target, "")
            assert problems(page) == ["The mirror has stopped in 1 partition of clicks."]
            names = page.get_by_role("region", name="Topics").locator("td:first-child").all_text_contents()
            assert sorted(names) == ["clicks Mirrored, 1 stopped", "orders Mirrored", "own"]
            inspect(page, "mirror-overview")

            page.get_by_role("alert").get_by_role("link").click()
            sees(page, "made again")
            inspect(page, "mirror-stopped")

            load(page, target, "topics/orders")
            sees(page, "Other writers are refused")
            assert cells(page)[0][:4] == ["0", "Copying", "7", "0"]

    target.ask("mirror", "promote", "--topics", "orders", "--force", "--yes")
    load(page, target, "topics/orders")
    sees(page, "Next offset")
    assert page.get_by_role("region", name="Mirror").is_hidden()


def test_a_copy_that_is_far_behind_is_a_problem_and_the_sources_words_stay_text(servers, visit):
    """The broker's answer is made up, since the lag would take minutes to grow."""
    broker = servers.open_broker()
    broker.post("topics", {"name": "orders", "partitions": 4, "settings": {"mirror": "true"}})
    (mirror,) = broker.get("mirror")
    copying = {"state": "copying", "source_end": 52_000, "lag_records": 52_000, "reported_ms_ago": 900}
    mirror["partitions"][0] |= copying | {"lag_seconds": 299}
    mirror["partitions"][1] |= copying | {"lag_seconds": 600, "state": "waiting", "reported_ms_ago": 600_000}
    mirror["partitions"][3] |= copying | {"lag_seconds": 900, "state": "stopped", "problem": HOSTILE}
    page = visit(broker, "groups")
    page.route("**/v1/mirror", lambda route: route.fulfill(json=[mirror]))
    page.route("**/v1/topics/orders/mirror", lambda route: route.fulfill(json=mirror))

    load(page, broker, "")
    assert problems(page) == [
        "The mirror has stopped in 1 partition of orders.",
        "The mirror is over 5 min behind in 1 partition of orders.",
    ]
    load(page, broker, "topics/orders")
    sees(page, "Stopped")
    stopped, behind, silent, waiting = cells(page)
    assert stopped[:2] == ["3", "Stopped<img src=x onerror=alert(1)>\\u202e."]
    assert behind == ["0", "Copying", "52000", "52,000", "5 min"]
    assert silent[1] == "WaitingNo mirror has reported for 10 min."
    assert waiting[:4] == ["2", "WaitingNo mirror has reported yet.", "\N{EN DASH}", "\N{EN DASH}"]
    inspect(page, "mirror-behind")
