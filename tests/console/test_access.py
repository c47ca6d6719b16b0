"""What a user with only ACLs is offered, logins by token and certificate, and the lists of rules."""

import pytest

from harness.issuer import Issuer
from harness.process import require, run
from pages import inspect, load, log_in, sees

MARKUP = '<img src=x onerror="alert(1)">'


@pytest.fixture
def issuer(tmp_path):
    with Issuer(tmp_path) as started:
        yield started


def sections(page):
    return page.get_by_role("navigation", name="Sections").get_by_role("link").all_text_contents()


def cells(page):
    return [row.locator("td").all_text_contents() for row in page.locator("tbody tr").all()]


def allow(broker, user, *options):
    broker.ask("acl", "add", "--user", user, "--allow", *options)


def test_a_user_with_only_acls_is_offered_what_they_allow_and_is_refused_nothing(servers, visit):
    broker = servers.broker()
    page = visit(broker, "", "ana")
    sees(page, "There are no topics that you can see")
    assert sections(page) == ["Topics", "Groups", "Transactions"]
    assert page.get_by_text("tierlog produce").count() == 0

    for topic in ["orders", "orders-pii", "payroll"]:
        broker.post_records(topic, {"key": f"key of {topic}"})
    allow(broker, "ana", "read", "--topic", "orders")
    allow(broker, "ana", "describe,describe-configs", "--topic", "payroll")
    page.reload()
    sees(page, "payroll")
    assert [row[0] for row in cells(page)] == ["orders", "payroll"]
    page.get_by_role("link", name="payroll").click()
    sees(page, "retention.ms")
    assert page.locator("main a").count() == 0, "nothing leads to its records"
    load(page, broker, "topics/orders")
    sees(page, "Seeing them takes DescribeConfigs")
    page.get_by_role("link", name="Newest").click()
    sees(page, "key of orders")
    for link, text in {
        "Live tail": "Waiting for new",
        "Groups": "No group",
        "Transactions": "No producer",
    }.items():
        page.get_by_role("link", name=link).click()
        sees(page, text)
    assert "\ntierlog_denied_operations_total 0\n" in broker.metrics()

    load(page, broker, "acls")
    sees(page.get_by_role("alert"), 'The user "ana" lacks')
    allow(broker, "ana", "describe", "--cluster")
    load(page, broker, "")
    sees(page, "Not in the bucket yet")
    assert sections(page) == ["Overview", "Topics", "Groups", "Transactions", "Brokers", "Cost", "Access"]
    page.get_by_role("link", name="Access").click()
    sees(page, "User:ana")
    assert page.get_by_role("link", name="Quotas").count() == 0


def test_an_admin_sees_acls_and_quotas_with_names_as_text(servers, visit):
    broker = servers.broker()
    allow(broker, MARKUP, "read", "--group-prefix", "\u202ea ", "--host", "10.0.0.0/8")
    broker.ask("acl", "add", "--user", "bob", "--deny", "write", "--topic", "*")
    broker.ask("quota", "set", "--user", MARKUP, "--fetch", "20MiB", "--bucket", "5MiB")
    broker.ask("quota", "set", "--default-user", "--client-id", "http", "--produce", "1GiB")
    page = visit(broker, "", "ada")
    page.get_by_role("link", name="Access").click()
    sees(page, "User:bob")
    assert cells(page) == [
        [f"User:{MARKUP}", "Allow", "Read", "Group", "starts with \\u202ea ", "10.0.0.0/8"],
        ["User:bob", "Deny", "Write", "Topic", "all", "any"],
    ]
    inspect(page, "acls")
    page.get_by_label("Filter").fill("deny")
    assert [row[0] for row in cells(page)] == ["User:bob"]
    page.get_by_role("link", name="Quotas").click()
    sees(page, "20.0 MiB/s")
    assert cells(page) == [
        ["each, by default", "http", "1.0 GiB/s", "\N{EN DASH}", "\N{EN DASH}"],
        [MARKUP, "all together", "\N{EN DASH}", "20.0 MiB/s", "5.0 MiB/s"],
    ]
    inspect(page, "quotas")

    page = visit(broker, "", "bob")
    sees(page, "Not in the bucket yet")
    assert "Access" not in sections(page)


def test_a_pasted_token_logs_in_and_a_bad_one_is_told_why_not(issuer, servers, visit):
    broker = servers.broker(issuer.broker_settings())
    broker.post_records("orders", {"key": "order-1"})
    allow(broker, MARKUP, "read", "--topic", "orders")
    page = visit(broker, "topics/orders/records")

    def paste(token):
        page.get_by_label("token").fill(token)
        page.keyboard.press("Enter")

    for token, reason in {
        "☃": "three parts",
        issuer.token(MARKUP, exp=1000): "has expired",
        issuer.token(MARKUP, aud="billing"): "another audience",
    }.items():
        paste(token)
        sees(page.locator("form [role=alert]"), reason)
    paste(f" Bearer {issuer.token(MARKUP, padding='x' * 12_000)} ")
    sees(page, "order-1")
    assert page.locator(".who").text_content() == MARKUP
    page.get_by_role("button", name="Log out").click()
    page.reload()
    page.get_by_role("heading", name="Log in").wait_for()


def test_a_certificate_logs_in_with_no_form_and_again_when_another_login_ends(servers, visit, tmp_path):
    def certificate(name, *options):
        cert, key = (str(tmp_path / f"{name}.{kind}") for kind in ["pem", "key"])
        request = [
            "openssl",
            "req",
            "-x509",
            "-nodes",
            "-newkey",
            "ec",
            "-pkeyopt",
            "ec_paramgen_curve:P-256",
        ]
        run(*request, "-subj", f"/O=Acme/CN={name}", "-out", cert, "-keyout", key, *options)
        return cert, key

    require("openssl")
    ca, ca_key = certificate("ca", "-addext", "keyUsage=keyCertSign")
    signed = ["-CA", ca, "-CAkey", ca_key, "-addext", "basicConstraints=CA:FALSE"]
    cert, key = certificate("logs", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    broker = servers.broker({"tls.cert": cert, "tls.key": key, "tls.client_ca": ca}, trusting=ca)
    own = dict(zip(["certPath", "keyPath"], certificate("ana", *signed), strict=True))

    page = visit(broker, "", client_certificates=[{"origin": broker.url, **own}], ignore_https_errors=True)
    sees(page.locator(".who"), "CN=ana,O=Acme")
    page.get_by_role("button", name="Switch user").click()
    log_in(page, "bob")
    sees(page.locator(".who"), "bob read shop.*")
    page.get_by_role("link", name="Overview").click()
    sees(page, "Not in the bucket yet")
    broker.command("user", "remove", "bob", "--file", str(servers.users_file), "--yes")
    sees(page.locator(".who"), "CN=ana,O=Acme")
