import assert from "node:assert/strict";
import { test } from "node:test";

import { inspect, logIn, sees, startBroker, type, visit } from "./harness.js";

const MARKUP = `<img src=x onerror="alert(1)"><b id="injected">&amp;</b>`;

const orders = (count) =>
  Array.from({ length: count }, (_, n) => ({
    key: `order-${n}`,
    tag: n % 10 ? "placed" : "refunded",
    timestamp: Date.UTC(2026, 2, 4) + n * 60_000,
    value: { order: n, total: n * 1.25, items: [{ sku: `sku-${n % 7}`, count: 2 }], gift: false },
  }));

const rows = (page) => page.locator("tbody tr");
const keys = (page) => page.locator("summary span:nth-child(4)").allTextContents();

test("a user logs in by keyboard, finds a cold record by key, and can come back to it", async (t) => {
  const broker = await startBroker(t);
  await broker.api("topics", { name: "shop.orders", partitions: 3 });
  await broker.write("shop.orders", orders(3000));
  broker.run(["offload", "--evict"]);
  const misses = () => JSON.parse(broker.run(["status", "--json"])).tiers.cache.misses;
  const before = misses();

  const page = await visit(t, broker, "topics");
  await logIn(page, "ada", "wrong");
  await page.locator("form [role=alert]").waitFor();
  await inspect(page, "login");
  await page.reload();
  await logIn(page, "ada");
  await sees(page, "shop.orders");
  await page.keyboard.press("/");
  await page.keyboard.insertText("orders");
  for (const link of ["shop.orders", "Records"]) {
    await page.getByRole("link", { name: link, exact: true }).waitFor();
    for (let presses = 0; (await page.evaluate(() => document.activeElement.text)) !== link; presses++) {
      assert(presses < 20, `Tab does not reach ${link}`);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  }
  await sees(page, "Records 1 to 50, more follow");
  await page.keyboard.press("/");
  await type(page, "order-2718", "Enter");
  await sees(page, "Found 1 record");
  await sees(page.locator("pre"), '"sku-2"');
  assert(misses() > before, "it came from the bucket");
  assert.match(page.url(), /#\/topics\/shop\.orders\/records\?key=order-2718$/);
  await inspect(page, "record");

  await page.getByRole("link", { name: /^Partition \d, offset/ }).click();
  await page.reload();
  await sees(page, "Found 1 record");
  assert.deepEqual(await keys(page), ["order-2718"]);
});

test("records are found by tag, time and offset, a page at a time", async (t) => {
  const broker = await startBroker(t);
  await broker.write("t", orders(120));
  const page = await visit(t, broker, "topics/t/records?order=oldest", "ada");
  await sees(page, "Records 1 to 50, more follow");
  await inspect(page, "records");
  for (const first of ["order-50", "order-100"]) {
    await page.getByRole("link", { name: "Next page" }).click();
    await sees(page, first);
    assert.equal((await keys(page))[0], first);
  }
  async function search(fields, outcome) {
    for (const name of ["Tag", "From", "Until"]) await page.getByLabel(name).fill(fields[name] ?? "");
    await page.keyboard.press("Enter");
    await sees(page, outcome);
    return keys(page);
  }
  assert.deepEqual(await search({ Tag: "refunded", From: "100" }, "Found 2 records"), [
    "order-100",
    "order-110",
  ]);
  assert.deepEqual(await search({ From: "2026-03-04 01:05", Until: "2026-03-04 01:06" }, "Found 1 record"), [
    "order-65",
  ]);
  assert.deepEqual(await search({ Tag: "none" }, "No record matches"), []);
  await inspect(page, "records-none");
  await search({ From: "03/04/2026" }, /03\/04\/2026/);
  await inspect(page, "records-refused");
});

test("a tail shows only new records, keeps the newest, pauses, and says when it ends", async (t) => {
  const broker = await startBroker(t);
  await broker.write("t", { key: "old" });
  const page = await visit(t, broker, "topics/t/tail", "ada");
  await sees(page, "Waiting for new records");
  await inspect(page, "tail-empty");
  await broker.write("t", orders(12));
  await sees(page, "12 records so far");
  assert.deepEqual(
    await keys(page),
    orders(12)
      .map(({ key }) => key)
      .reverse(),
  );
  await inspect(page, "tail");

  await page.getByRole("button", { name: "Pause" }).click();
  await broker.write("t", orders(5000));
  await sees(page, "5,012 records so far");
  assert.equal((await keys(page)).length, 12);
  await page.getByRole("button", { name: "Resume" }).click();
  await sees(page, "order-4999");
  assert.equal((await keys(page)).length, 200);
  broker.run(["topic", "delete", "t", "--yes"]);
  await sees(page, "Press Follow to start again");
});

test("users' text stays text, and JSON keeps every digit", async (t) => {
  const broker = await startBroker(t);
  await broker.write("t", [
    { key: MARKUP, tag: MARKUP, value: MARKUP, headers: { [MARKUP]: MARKUP } },
    { key: "a+b &c=#%", value: `{"2":12345678901234567890,"1":[],"1":${JSON.stringify(MARKUP)}}` },
    { key: "\u202eabc", value_base64: "AP8KQQ==", timestamp: 9e15 },
    { key: "", value: null },
  ]);
  const page = await visit(t, broker, "topics/t/records?order=offset", "ada");
  await sees(page, "Found 4 records");
  assert.deepEqual(await keys(page), [MARKUP, "a+b &c=#%", "\\u202eabc", "empty"]);
  for (const row of await page.locator("summary").all()) await row.press("Enter");
  await sees(page, "Partition 0, offset 3");
  const laidOut = await page.locator("pre").allTextContents();
  const json = `{\n  "2": 12345678901234567890,\n  "1": [],\n  "1": ${JSON.stringify(MARKUP)}\n}`;
  assert.deepEqual([laidOut[0], laidOut[1], laidOut[5]], [MARKUP, MARKUP, json]);
  assert.match(laidOut.at(-1), /^0000 {2}00 ff 0a 41 +\.\.\.A$/);
  assert.equal(await page.locator("main img, #injected").count(), 0);
  await inspect(page, "records-odd");
  await page.getByLabel("Key").fill("a+b &c=#%");
  await page.keyboard.press("Enter");
  await sees(page, "Found 1 record");

  for (const group of [MARKUP, "..", "a/b?c#d%"]) {
    broker.run(["consume", "t", "--group", group, "--limit", "1"]);
    await page.getByRole("link", { name: "Groups" }).click();
    await page.getByRole("link", { name: group, exact: true }).click();
    await sees(page, "3 records");
    assert.equal(await page.locator("h1").textContent(), group);
  }
});

test("a user sees only its topics, until it logs out or is removed", async (t) => {
  const broker = await startBroker(t);
  for (const topic of ["shop.orders", "payroll"]) await broker.write(topic, { value: "x" });
  const page = await visit(t, broker, "topics/payroll/records", "bob");
  await sees(page, "lacks the read role");
  await page.getByRole("link", { name: "Topics" }).click();
  await sees(page, "shop.orders");
  assert.equal(await rows(page).count(), 1);

  await page.getByRole("button", { name: "Log out" }).click();
  await page.reload();
  await logIn(page, "bob");
  await page.getByRole("link", { name: "Overview" }).click();
  await sees(page, "Not in the bucket yet");
  broker.run(["user", "remove", "bob", "--file", "users.toml", "--yes"]);
  await page.getByRole("heading", { name: "Log in" }).waitFor();
});

test("every view has an address, empty and full, and old figures are marked as old", async (t) => {
  const broker = await startBroker(t, "bucket.ship_interval=off", "cost.storage_per_gib_month=100000");
  const page = await visit(t, broker, "", "ada");
  await sees(page, "Log out");
  async function tour(state, views) {
    for (const [address, texts] of Object.entries(views)) {
      await page.goto(`${broker.url}/#/${address}`);
      await page.reload();
      for (const text of [texts].flat()) await sees(page, text);
      await inspect(page, `${address.replace("/", "-") || "overview"}-${state}`);
    }
  }
  await tour("empty", {
    "": "No segment has been sealed yet",
    topics: "There are no topics",
    groups: "No group reads",
    cost: "PUT and LIST",
    "topics/absent": "There is no topic",
    constructor: "no page at this address",
  });

  await broker.api("topics", { name: "orders", partitions: 3, settings: { "retention.ms": "90d" } });
  await broker.write("orders", orders(3000));
  broker.run(["consume", "orders", "--group", "billing", "--limit", "1200"]);
  broker.run(["offload"]);
  await broker.write("orders", orders(100));
  await tour("full", {
    topics: /\d\.\d to 1/,
    "topics/orders": ["3,100", "(90 days)"],
    groups: "1,900",
    "groups/billing": "1,900 records",
    brokers: broker.kafka,
    cost: /^\$[1-9]/,
    "": /The oldest of it is .* old/,
  });
  await broker.stop();
  await sees(page, /The broker does not answer\. These figures are from/);
});

test("ten thousand topics are paged, sorted and filtered, in the address", async (t) => {
  const broker = await startBroker(t, "storage.storage_type=memory");
  let made = 0;
  const make = async () => {
    while (made < 10_000) await broker.api("topics", { name: `topic-${made++}` });
  };
  await Promise.all(Array.from({ length: 8 }, make));
  await broker.write("topic-7777", orders(3));
  const page = await visit(t, broker, "topics?page=200", "ada");
  await sees(page, "9,951–10,000 of 10,000");
  assert.equal(await rows(page).count(), 50);
  assert.match(await rows(page).last().textContent(), /^topic-9999/);

  await page.getByRole("button", { name: "Records" }).press("Enter");
  await page.getByLabel("Filter").fill("777");
  await page.reload();
  await sees(page, "topic-7777");
  assert.match(await rows(page).first().textContent(), /^topic-7777/);
  assert.equal(await rows(page).count(), 19);
  await page.getByRole("link", { name: "Overview" }).click();
  await sees(page, "1–10 of 10,000");
  await inspect(page, "overview-memory");
});
