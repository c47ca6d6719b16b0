"""Brokers with users, and browser pages that fail the test on a script error or a request elsewhere."""

import contextlib
import os
import shutil
import ssl

import pytest
from playwright.sync_api import sync_playwright

pytest.register_assert_rewrite("pages")

from harness.clusters import TierlogCluster  # noqa: E402
from harness.link import Link  # noqa: E402
from harness.process import require  # noqa: E402
from harness.registry import SchemaRegistry  # noqa: E402
from harness.services import Etcd, Minio  # noqa: E402
from harness.tierlog import Tierlog  # noqa: E402
from pages import PASSWORD, log_in  # noqa: E402


class Servers:
    """Starts what a test needs, and kills it when the test ends."""

    def __init__(self, directory, stack):
        self.users_file = directory / "users.toml"
        self._directory = directory
        self._start = stack.enter_context
        self._minio = None

    def broker(self, settings=None, trusting=None):
        """`ada` is an admin, `bob` may read the topics under `shop.`, and `ana` has no role.

        A restart ends their logins. `trusting` is the CA file of one that speaks TLS.
        """
        broker = Tierlog(self._directory, settings, segment_size=None)
        if trusting:
            broker.url = broker.url.replace("http:", "https:")
            broker.tls = ssl.create_default_context(cafile=trusting)
        self._prepare(broker)
        return self._start(broker)

    def open_broker(self, settings=None):
        """It has no users, so that a page needs no login, even after a restart."""
        broker = Tierlog(self._directory, settings, segment_size=None)
        broker.flags = ["--dev"]
        return self._start(broker)

    def cluster(self, settings, own_settings=({}, {})):
        """The brokers of a cluster, one for each of `own_settings`, each in a zone of its own."""
        cluster = TierlogCluster(self._directory, settings, size=len(own_settings))
        for node_id, own in zip(cluster.ids(), own_settings, strict=True):
            broker = cluster.broker(node_id)
            broker.settings |= {"cluster.zone": f"zone-{node_id}", "storage.segment_size": "16MiB"} | own
            self._prepare(broker)
        return self._start(cluster).brokers

    def etcd(self):
        return self._start(Etcd(self._directory))

    def registry(self):
        return self._start(SchemaRegistry())

    def link_to_bucket(self):
        """A new link to the test's MinIO, and the settings of a broker that uses it."""
        if not self._minio:
            self._minio = self._start(Minio(self._directory))
        link = self._start(Link(self._minio.port))
        return link, self._minio.settings_through(link.port, "console")

    def _add_users(self, broker):
        add = ["user", "add", "--file", str(self.users_file), "--password-stdin"]
        for user in ["ada --role admin", "bob --role read --topics shop.", "ana --role none"]:
            broker.command(*add, *user.split(), stdin=PASSWORD)

    def _prepare(self, broker):
        if not self.users_file.exists():
            self._add_users(broker)
        broker.flags = ["--dev"]
        broker.settings["auth.users_file"] = str(self.users_file)
        broker.user = "ada"
        broker.password = PASSWORD


@pytest.fixture
def servers(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Servers(tmp_path, stack)


@pytest.fixture(scope="session")
def browser():
    program = os.environ.get("CHROMIUM", "chromium")
    require(program)
    arguments = ["--disable-quic", "--disable-background-networking"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which(program), args=arguments) as launched,
    ):
        yield launched


@pytest.fixture
def visit(browser):
    """Opens an address, and logs in by keyboard if a user is given."""
    contexts = []
    faults = []

    def on_dialog(dialog):
        faults.append(f"a dialog: {dialog.message}")
        dialog.dismiss()

    def on_console(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    def opened(broker, address, user=None, **options):
        def on_request(request):
            if not request.url.startswith(broker.url):
                faults.append(request.url)

        context = browser.new_context(viewport={"width": 1280, "height": 800}, **options)
        contexts.append(context)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", on_dialog)
        page.on("request", on_request)
        page.on("console", on_console)
        page.goto(f"{broker.url}/#/{address}")
        if user:
            log_in(page, user)
        return page

    yield opened
    for context in contexts:
        context.close()
    assert faults == []
