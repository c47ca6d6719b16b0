// The views of records, the live tail, a topic's partitions and a group's backlog.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { rmSync } from "node:fs";
import { test } from "node:test";

import {
  inspect,
  logIn,
  sees,
  startBroker,
  startBucket,
  startCluster,
  startOpenBroker,
  until,
  visit,
} from "./harness.js";

const MARCH_4 = Date.UTC(2026, 2, 4);

/** The numbers from `first` to `last`, up or down. */
const run = (first, last) =>
  Array.from({ length: Math.abs(last - first) + 1 }, (_, n) => (first < last ? first + n : first - n));

/** One a minute, dealt to three partitions in turn. */
const events = (first, last) =>
  run(first, last).map((n) => ({
    partition: n % 3,
    key: `event-${n}`,
    tag: n % 2 ? "odd" : "even",
    timestamp: MARCH_4 + n * 60_000,
    value: { event: n, note: "paid in full", items: [{ sku: `sku-${n % 7}`, count: 2 }] },
  }));

const cells = (page, column) => page.locator(`summary > span:nth-child(${column})`);
const numbers = async (page) => (await cells(page, 4).allTextContents()).map((key) => Number(key.slice(6)));
const follow = (page, name) => page.getByRole("link", { name, exact: true }).click();
const isLive = (page) => page.getByText("Live", { exact: true }).waitFor();

async function withTopic(starting) {
  const broker = await starting;
  await broker.api("topics", { name: "t", partitions: 3 });
  return broker;
}

/** Sends the form, and waits until the view has been replaced. */
async function search(page, fields) {
  for (const input of await page.locator("form input").all()) await input.fill("");
  for (const [name, value] of Object.entries(fields))
    await page.getByLabel(name, { exact: true }).fill(value);
  const form = await page.locator("form").elementHandle();
  await page.keyboard.press("Enter");
  await form.waitForElementState("hidden");
}

async function fitsAPhone(page, locator) {
  const size = page.viewportSize();
  await page.setViewportSize({ width: 360, height: 800 });
  const { x, width } = await locator.boundingBox();
  assert(width > 0 && x + width <= 360, `it ends at ${x + width} px`);
  await page.setViewportSize(size);
}

/** Whether the first place of each piece of an element's text is drawn to the right of the piece before. */
const runsLeftToRight = (locator, pieces) =>
  locator.evaluate((element, pieces) => {
    const nodes = [];
    const walker = element.ownerDocument.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) nodes.push(walker.currentNode);
    const lefts = pieces.map((piece) => {
      const node = nodes.find(({ data }) => data.includes(piece));
      const range = new Range();
      range.setStart(node, node.data.indexOf(piece));
      range.setEnd(node, node.data.indexOf(piece) + piece.length);
      return range.getBoundingClientRect().left;
    });
    return lefts.every((left, index) => index === 0 || left > lefts[index - 1]);
  }, pieces);

test("records come newest first across partitions and tiers, in numbered pages that go both ways", async (t) => {
  const broker = await withTopic(startOpenBroker(t));
  await broker.write("t", events(0, 199));
  broker.run(["offload", "--evict"]);
  await broker.write("t", events(200, 275));
  const page = await visit(t, broker, "topics/t/records");
  await sees(page, "Records 1 to 50, more follow");
  assert.deepEqual(await numbers(page), run(275, 226));
  await fitsAPhone(page, cells(page, 6).first());

  const even = run(137, 0).map((n) => n * 2);
  async function turn(link, text, start) {
    await follow(page, link);
    await sees(page, text);
    assert.deepEqual(await numbers(page), even.slice(start, start + 50));
  }
  await search(page, { Tag: "even" });
  await turn("Next page", "Records 51 to 100, more follow", 50);
  await inspect(page, "records-page-2");
  await turn("Next page", "Records 101 to 138 of 138", 100);
  assert.equal(await page.getByText("Next page").count(), 0);
  await broker.write("t", events(276, 276));
  await page.reload();
  await turn("Previous page", "Records 51 to 100, more follow", 50);
  await turn("Previous page", "Records 1 to 50, more follow", 0);
  await follow(page, "First page");
  await sees(page, "event-276");

  await page.getByLabel("Order").selectOption("Oldest first");
  await sees(page, "more follow. Oldest first");
  assert.deepEqual((await numbers(page)).slice(0, 3), [0, 2, 4]);
  await page.getByLabel("Order").selectOption("By partition and offset");
  await sees(page, "more follow. By partition");
  await follow(page, "Next page");
  await sees(page, "Records 51 to 100, more follow");
  await follow(page, "Previous page");
  await sees(page, "Records 1 to 50, more follow");
  assert.deepEqual((await numbers(page)).slice(0, 3), [0, 6, 12]);
});

test("a search shows the range that it used, and says why it is empty", async (t) => {
  const broker = await withTopic(startOpenBroker(t));
  const page = await visit(t, broker, "topics/t/records");
  await sees(page, "The topic has had no records yet");
  await broker.write("t", events(590, 709));
  await broker.api("topics/t/partitions/0/trim", { before: 3 });

  await search(page, { From: "2026-03-04 10:00", Until: "10:30" });
  await sees(page, "Searched from 2026-03-04 10:00:00 until 2026-03-04 10:30:00 UTC");
  assert.deepEqual(await numbers(page), run(629, 600));
  for (const [fields, reason] of [
    [{ From: "2026-03-04 11:00", Until: "2026-03-04 10:00" }, "From is after Until"],
    [{ From: "20", Until: "10" }, "From is after Until"],
    [{ From: "5", Until: "5" }, "it ends just before Until"],
    [{ From: "latest" }, "after the last record"],
    [{ From: "20260304" }, "highest offset is 39. A number is an offset: for a date, write 2026-03-04"],
    [{ Partition: "0", From: "1", Until: "2" }, "has deleted partition 0's records before offset 3"],
    [{ From: "2026-03-05" }, "records run from 2026-03-04 09:50:00 to 2026-03-04 11:49:00 UTC"],
  ]) {
    await search(page, fields);
    await sees(page, reason);
    await sees(page, "No record matches");
  }
  await inspect(page, "records-why-empty");
  await search(page, { Partition: "0", From: "1", Until: "5" });
  await sees(page, "Found 2 records");
  await sees(page, "has deleted partition 0's records before offset 3");
});

test("keys and values are drawn truly, and every key on screen can be searched for", async (t) => {
  const broker = await startOpenBroker(t);
  const keys = [
    ["\0\0\0\n", "hex: 00 00 00 0a"],
    ["a b", "a b"],
    ["a  b", "a  b"],
    ["a b ", "a b "],
    ["a\u00a0b", "a\\u00a0b"],
    ["a\nb", "a\\nb"],
    ["\u200f100 - 5\u200f", "\\u200f100 - 5\\u200f"],
    ["caf\u00e9", "caf\u00e9"],
    ["cafe\u0301", "cafe\\u0301"],
    ["hex: 61", "hex: 61"],
    ["", "empty"],
  ];
  const hebrew = '{"שם":"דוד","גיל":41}';
  const records = keys.map(([key], n) => ({ key, value: hebrew, timestamp: MARCH_4 - n }));
  await broker.write("t", [...records, { key_base64: "/wA=", value: "x", timestamp: -1 }]);
  const page = await visit(t, broker, "topics/t/records");
  await sees(page, "Found 12 records");
  const drawn = [...keys.map(([, shown]) => shown), "hex: ff 00"];
  assert.deepEqual(await cells(page, 4).allInnerTexts(), drawn);
  assert.equal(await cells(page, 4).nth(3).locator("mark").count(), 1, "a space at the end is marked");
  assert.equal(await cells(page, 3).last().textContent(), "no timestamp");
  assert(await runsLeftToRight(cells(page, 4).nth(6), ["100", "5"]));
  assert(await runsLeftToRight(cells(page, 6).first(), ["{", "שם", "דוד", "גיל", "41"]));

  await page.locator("summary").nth(1).click();
  assert(await runsLeftToRight(page.locator("pre").nth(1), ["שם", ":", "דוד"]));
  await inspect(page, "records-true");
  await page.getByRole("button", { name: "Show as hex" }).click();
  await sees(page, /0000 +61 20 62 +a b/);
  await inspect(page, "records-hex");

  for (const [index, shown] of drawn.entries()) {
    await page.goto(`${broker.url}/#/topics/t/records`);
    await sees(page, "Found 12 records");
    const row = page.locator("details").nth(index);
    if ((await row.getAttribute("open")) === null) await row.locator("summary").click();
    await follow(row, "Records with this key");
    await sees(page, "Found 1 record");
    const form = await page.locator("form").elementHandle();
    await page.getByRole("button", { name: "Search" }).click();
    await form.waitForElementState("hidden");
    await sees(page, "Found 1 record");
    assert.deepEqual(await cells(page, 4).allInnerTexts(), [shown]);
  }

  await search(page, { Key: "hex: 00 00 00 0a" });
  await sees(page, "Found 1 record");
  for (const [typed, link] of [
    ["00 00 00 0a", "Read the key as hexadecimal"],
    ["a\\u00a0b", "Read the key's escapes"],
  ]) {
    await search(page, { Key: typed });
    await follow(page, link);
    await sees(page, "Found 1 record");
  }
});

test("the newest records need no bucket, and a search for older ones waits for it and says so", async (t) => {
  const link = await (await startBucket(t)).link();
  const broker = await withTopic(startOpenBroker(t, ...link.settings));
  await broker.write("t", events(0, 99));
  await broker.command("offload --evict");
  await broker.write("t", events(100, 399));
  link.stall();
  const page = await visit(t, broker, "topics/t/records");
  await sees(page, "Records 1 to 50, more follow");
  await follow(page, "Next page");
  await sees(page, "Records 51 to 100, more follow");

  await search(page, { Until: "2026-03-04 00:10" });
  await sees(page, "the bucket, which may be slow or out of reach");
  link.cut();
  await page.locator(".problem").waitFor({ timeout: 90_000 });
  await inspect(page, "records-no-bucket");
  await link.mend();
  await sees(page, "Found 10 records");
  assert.deepEqual(await numbers(page), run(9, 0));
});

test("a tail is not called live while the broker is frozen, and resumes after a restart", async (t) => {
  const broker = await withTopic(startBroker(t));
  const page = await visit(t, broker, "topics/t/tail", "ada");
  await isLive(page);
  await broker.write("t", events(1, 3));
  await sees(page, "3 records so far");

  broker.freeze();
  await sees(page, "The broker is slow to answer");
  assert.equal(await page.getByText("Live", { exact: true }).count(), 0);
  await inspect(page, "tail-frozen");
  broker.thaw();
  await isLive(page);

  // The restart ends the login, so these are written while the tail is away.
  await broker.stop();
  await sees(page, "The tail will resume where it was");
  await broker.start();
  await broker.write("t", events(4, 9));
  await logIn(page, "ada");
  await sees(page, "9 records so far");
  assert.deepEqual(await numbers(page), run(9, 1));

  await page.getByRole("button", { name: "Follow" }).click();
  await broker.write("t", events(10, 10));
  await sees(page, "10 records so far");

  await page.getByRole("button", { name: "Log out" }).click();
  await logIn(page, "bob");
  await sees(page, "lacks the read role");
  assert.deepEqual(await numbers(page), []);
});

test("a tail that falls behind shows the newest by time, and says what it dropped", async (t) => {
  const broker = await withTopic(startOpenBroker(t));
  const page = await visit(t, broker, "topics/t/tail");
  await isLive(page);
  await page.context().setOffline(true);
  await sees(page, "Reconnecting");
  await broker.write("t", events(0, 2999));
  await broker.api("topics/t/partitions/0/trim", { before: 10 });
  await page.context().setOffline(false);
  await sees(page, "2,990 records so far; the newest 200 are shown, and 2,790 older dropped");
  await sees(page, "deleted 10 records before this tail read them");
  assert.deepEqual(await numbers(page), run(2999, 2800));
  await inspect(page, "tail-dropped");

  await search(page, { Tag: "odd" });
  await sees(page, "Waiting for new records");
  await broker.write("t", events(3000, 4999));
  await sees(page, /Over \d+ records so far; the newest 200 are shown/);
  const newest = run(199, 0).map((n) => 4601 + n * 2);
  await until(async () => String(await numbers(page)) === String(newest));
});

test("a tail says when the log has lost records that it showed, and reads their offsets again", async (t) => {
  const broker = await withTopic(startOpenBroker(t, "bucket.ship_interval=off"));
  const page = await visit(t, broker, "topics/t/tail");
  await isLive(page);
  await broker.write("t", events(1, 6));
  await sees(page, "6 records so far");
  await page.context().setOffline(true);
  await broker.stop("SIGKILL");
  rmSync(`${broker.directory}/data`, { recursive: true });
  await broker.start();
  await broker.write("t", events(7, 15));
  await page.context().setOffline(false);
  await sees(page, "The log lost 6 records that this tail had passed");
  assert.deepEqual(await numbers(page), run(15, 1));
});

test("eight tails leave the browser a connection for other pages", async (t) => {
  const broker = await withTopic(startOpenBroker(t));
  const first = await visit(t, broker, "topics/t/tail");
  const tails = [first];
  while (tails.length < 8) {
    tails.push(await first.context().newPage());
    await tails.at(-1).goto(first.url());
    await isLive(tails.at(-1));
  }
  await broker.write("t", events(1, 1));
  for (const tail of tails) await sees(tail, "1 record so far");
});

test("a member that has committed little or nothing shows its partitions' backlog", async (t) => {
  const broker = await withTopic(startOpenBroker(t));
  await broker.write("t", events(1, 300));
  await broker.api("groups/billing/offsets", [{ topic: "t", partition: 0, offset: 90 }]);
  const settings = ["-X", "enable.auto.commit=false", "-X", "enable.auto.offset.store=false"];
  const member = spawn("kcat", ["-b", broker.kafka, ...settings, "-G", "billing", "t"], { stdio: "ignore" });
  t.after(() => member.kill("SIGKILL"));
  await until(async () => (await broker.get("groups/billing")).state === "Stable");

  const page = await visit(t, broker, "groups");
  await sees(page, "up to 210");
  await fitsAPhone(page, page.getByText("up to 210"));
  await inspect(page, "groups-backlog");
  await follow(page, "billing");
  await sees(page, "Up to 210 records");
  const rows = page.getByRole("region", { name: "Partitions" }).locator("tbody tr");
  assert.deepEqual(
    (await rows.allInnerTexts()).map((row) => row.split("\t").slice(1, 6)),
    [
      ["1", "rdkafka", "none", "100", "up to 100"],
      ["2", "rdkafka", "none", "100", "up to 100"],
      ["0", "rdkafka", "90", "100", "10"],
    ],
  );
  await fitsAPhone(page, page.getByText("up to 100").first());
  await inspect(page, "group-backlog");
  await follow(rows.last(), "Unread");
  await sees(page, "Found 10 records");
});

test("in a cluster, records are merged across brokers, and a topic shows leaders and outages", async (t) => {
  const [first, second] = await startCluster(t, 2, "cluster.takeover_after=1h", "cluster.lease=6s");
  await first.api("topics", { name: "t", partitions: 3, settings: { durability: "async" } });
  await first.write("t", events(0, 59));
  await first.command("offload --evict");
  const leaders = async () => (await first.get("topics/t")).partitions.map(({ broker }) => broker);
  await first.api("cluster/move", { topic: "t", partition: 0, to: 3 - (await leaders())[0] });
  await first.api("cluster/move", { topic: "t", partition: 1, to: (await leaders())[0] === 1 ? 2 : 1 });
  await second.write("t", events(60, 79));

  const page = await visit(t, first, "topics/t/records", "ada");
  await sees(page, "Records 1 to 50, more follow");
  assert.deepEqual(await numbers(page), run(79, 30));
  await search(page, { Tag: "odd", Until: "2026-03-04 01:04" });
  await sees(page, "Found 32 records");
  assert.deepEqual((await numbers(page)).slice(0, 4), [63, 61, 59, 57]);
  await follow(page, "Live tail");
  await isLive(page);
  await second.write("t", events(80, 85));
  await sees(page, "6 records so far");
  assert.deepEqual(await numbers(page), run(85, 80));

  await follow(page, "Partitions and settings");
  await sees(page, "Leader");
  const shown = await page.locator("tbody td:nth-child(2)").allTextContents();
  assert.deepEqual(shown.map(Number), await leaders());
  await second.stop("SIGKILL");
  await sees(page, /Partitions? [\d, ]+ (is|are) unavailable: /);
  await sees(page, /\d+ or more/);
  await fitsAPhone(page, page.getByText("Unavailable", { exact: true }).first());
  await inspect(page, "topic-unavailable");
});
