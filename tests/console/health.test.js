// What the console, the commands and the metrics say of safety and cost, above all while something is wrong.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";

import { inspect, sees, startBroker, startBucket, startCluster, startEtcd, until, visit } from "./harness.js";

/** Records of 64 KiB that do not compress. */
const noise = (count) =>
  Array.from({ length: count }, () => ({ value: randomBytes(48 << 10).toString("base64") }));
const repetitive = (count) =>
  Array.from({ length: count }, () => ({ value: '{"state":"placed","gift":false},'.repeat(2048) }));

const region = (page, name) => page.getByRole("region", { name, exact: true });
const safety = (page) => region(page, "Not in the bucket yet");
const isGreen = async (page) => (await page.locator(".figure.good").count()) > 0;
const problems = (page) => page.locator(".notices [role=alert]").allTextContents();
const amount = (text) => Number(text.replace(/[^\d.]/g, ""));

async function cells(within) {
  const rows = await within.locator("tbody tr").all();
  return Promise.all(rows.map((row) => row.locator("td").allTextContents()));
}

async function open(page, broker, address) {
  await page.goto(`${broker.url}/#/${address}`);
  await page.reload();
}

/** Fails unless the column can be seen on a phone without scrolling sideways. */
async function assertInView(page, heading) {
  const size = page.viewportSize();
  await page.setViewportSize({ width: 400, height: 800 });
  const headings = await page.getByRole("columnheader", { name: heading }).all();
  assert(headings.length > 0, `no column is named ${heading}`);
  for (const each of headings) {
    const { x, width } = await each.boundingBox();
    assert(x + width <= 400, `${heading} ends at ${x + width} px`);
  }
  await page.setViewportSize(size);
}

test("each topic is billed for its own bytes, in rows that add up to the bill", async (t) => {
  const broker = await startBroker(t, "cost.storage_per_gib_month=1000000");
  await broker.write("json", repetitive(56));
  await broker.write("random", noise(16));
  await broker.write("gone", noise(4));
  broker.run(["offload"]);
  broker.run(["topic", "delete", "gone", "--yes"]);
  await broker.write("random", noise(2));
  await until(async () => (await broker.get("status")).tiers.unshipped_bytes === 0);

  const page = await visit(t, broker, "cost", "ada");
  const byTopic = region(page, "By topic");
  await sees(byTopic, "Deleted topics");
  await sees(byTopic, "Tail, not archived yet");
  await byTopic.getByText("are estimates").waitFor({ state: "detached" });
  const rows = await cells(byTopic);
  const [dearest, cheapest] = rows;
  assert.deepEqual([dearest[0], cheapest[0]], ["random", "json"]);
  assert(parseFloat(dearest[2]) < 1.5 && parseFloat(cheapest[2]) > 20, `${dearest} ${cheapest}`);
  const amounts = rows.map((row) => amount(row[3]));
  const total = amounts.pop();
  assert(Math.abs(amounts.reduce((sum, each) => sum + each) - total) < 0.1, `${rows.join("\n")}`);
  assert.match(
    String(broker.run(["status"])),
    /\nrandom .*\njson .*\n(\(.*\n)*\(deleted topics\).*\n\(tail\)/,
  );
  await assertInView(page, "Cost");
  await inspect(page, "cost-shares");
});

test("bucket durability is named where it drives the requests", async (t) => {
  const broker = await startBroker(t);
  await broker.api("topics", { name: "payments", settings: { durability: "bucket" } });
  await broker.write("clicks", { value: "x" });
  for (let count = 0; count < 10; count++) await broker.write("payments", { value: "x" });
  const page = await visit(t, broker, "cost", "ada");
  await sees(page, "writes to payments wait for a PUT, as at bucket durability");
  assert.match(String(broker.run(["status"])), /writes to payments wait for a PUT/);
  await inspect(page, "cost-durability");
});

test("an outage of the bucket is one plain line, and refused connections are not billed", async (t) => {
  const link = await (await startBucket(t)).link();
  const broker = await startBroker(t, ...link.settings);
  await broker.write("t", { value: "x" });
  const page = await visit(t, broker, "", "ada");
  await until(() => isGreen(page));

  link.cut();
  await broker.write("t", noise(2));
  // That sets more jobs to work, each of which fails.
  broker.api("offload", {}).catch(() => {});
  await sees(page, /^Waiting for the bucket: s3:\/\/console .*is unreachable/);
  const requests = async () => (await broker.get("status")).tiers.bucket.requests;
  const before = await requests();
  await until(async () => (await requests()).failed > before.failed + 10);
  assert.equal((await problems(page)).length, 1);
  assert(!(await isGreen(page)));
  assert.equal((await broker.command("status")).match(/^Problem/gm).length, 1);
  await inspect(page, "overview-outage");
  assert.deepEqual({ ...(await requests()), failed: 0 }, { ...before, failed: 0 });

  await link.mend();
  await until(() => isGreen(page));
  link.stall();
  await broker.write("t", noise(2));
  await sees(page, /^Waiting for the bucket: s3:\/\/console .*gave no answer/);
  assert.equal((await problems(page)).length, 1);
  await sees(safety(page), /^128\.\d KiB/);
  assert(!(await isGreen(page)));
});

test("a broker that loses the bucket and then etcd does not call its records safe", async (t) => {
  const etcd = await startEtcd(t);
  const link = await (await startBucket(t)).link();
  const broker = await startBroker(t, etcd.setting, "cluster.followers=0", ...link.settings);
  await broker.api("topics", { name: "t", settings: { durability: "async" } });
  const page = await visit(t, broker, "", "ada");
  await until(() => isGreen(page));

  link.cut();
  await broker.write("t", noise(32));
  etcd.freeze();
  await until(async () => !(await broker.get("status")).ready);
  await sees(page, "has no lease in etcd");
  await sees(safety(page), "At least 2.0 MiB");
  assert(!(await isGreen(page)));
  assert.match(await broker.command("status"), /Not in the bucket +at least 2\.0 MiB/);
  assert.match(await broker.metrics(), /^tierlog_unshipped_bytes 2\d{6}$/m);
  await inspect(page, "overview-no-etcd");

  etcd.thaw();
  await link.mend();
  await until(() => isGreen(page));
  await sees(safety(page), "Nothing");
});

test("any broker shows another's outage, its death, and the whole bill", async (t) => {
  const etcd = await startEtcd(t);
  const bucket = await startBucket(t);
  const shared = [
    etcd.setting,
    "cluster.followers=2",
    "cluster.lease=6s",
    "cost.storage_per_gib_month=100000",
  ];
  const links = [];
  const brokers = [];
  for (const id of [1, 2, 3]) {
    links.push(await bucket.link());
    const own = [`cluster.node_id=${id}`, `cluster.zone=zone-${id}`, ...links.at(-1).settings];
    brokers.push(await startBroker(t, ...shared, ...own));
  }
  const [first, second, third] = brokers;
  await first.api("topics", { name: "orders", partitions: 3 });
  const leaders = (await first.get("topics/orders")).partitions.map(({ broker }) => broker);
  const onFirst = (records) => records.map((record) => ({ ...record, partition: leaders.indexOf(1) }));
  await first.write("orders", onFirst(noise(16)));
  await first.command("offload");
  const page = await visit(t, third, "", "ada");
  await sees(page, "3 of 3 brokers up");
  await until(() => isGreen(page));
  await sees(region(page, "Archived"), "1.0 MiB");
  await inspect(page, "overview-cluster");
  const { storage, cluster } = await third.get("cost");
  assert(storage.quantity < 100_000 && cluster.storage.quantity > 700_000);

  links[0].cut();
  await first.write("orders", onFirst(noise(32)));
  await sees(page, /^Broker 1: waiting for the bucket/);
  await sees(safety(page), "2.0 MiB");
  assert(!(await isGreen(page)));
  await inspect(page, "overview-cut-off");

  await first.stop("SIGKILL");
  const down = /broker 1 is down, since \d{4}-.* UTC; its log 0, with 1 partition, moved to broker [23]/i;
  await sees(page, down);
  await sees(page, "2 of 3 brokers up");
  await inspect(page, "overview-down");
  assert.match(await second.command("status"), down);
  assert.match(await second.command("status"), /2 brokers up, 1 down; 3 of 3 logs served/);
  assert.match(await second.command("cluster status"), /^1 +DOWN +zone-1/m);
  assert.match(await second.metrics(), /^tierlog_cluster_brokers_down 1$/m);
  await page.getByRole("link", { name: "2 of 3 brokers up" }).click();
  await sees(region(page, "The cluster"), "Down");
  assert.match((await cells(region(page, "The cluster")))[0].join(" "), /^1 Down.*since .* zone-1/);
  await sees(region(page, "Logs"), "Short of followers");
  await inspect(page, "brokers-down");

  await open(page, third, "topics/orders");
  await page.getByRole("columnheader", { name: "Leader" }).waitFor();
  const moved = await until(async () => {
    const partition = (await third.get("topics/orders")).partitions[leaders.indexOf(1)];
    return partition.isr.length === 2 && partition;
  });
  assert.deepEqual(
    [moved.replicas.toSorted(), moved.isr.toSorted()],
    [
      [1, 2, 3],
      [2, 3],
    ],
  );
});

test("pages work while a log is not served, recover by themselves, and tell of a loss", async (t) => {
  const [first, second] = await startCluster(t, 2, "cluster.takeover_after=1h", "cluster.lease=6s");
  await first.api("topics", { name: "shop.orders", partitions: 2, settings: { durability: "async" } });
  await first.write("shop.orders", noise(4));
  await first.stop("SIGKILL");
  await until(async () => (await second.get("cluster")).logs.some(({ serving }) => !serving));

  const page = await visit(t, second, "cost", "ada");
  await sees(page, "Log 0 is not served");
  await sees(page, "The bill may be higher");
  await sees(region(page, "By topic"), "shop.orders");
  await inspect(page, "cost-unserved");
  await open(page, second, "");
  await sees(page, "Log 0 is not served");
  await sees(safety(page), "Unknown");
  await sees(page, "1 of 2 unavailable");
  assert.equal(await page.getByText("On disk only").count(), 0);
  await inspect(page, "overview-unserved");
  assert.match(await second.command("status"), /Not in the bucket +unknown: no broker serves log 0/);
  assert.match(await second.command("topic list"), /2 \(1 unavailable\)/);
  assert.match(await second.command("topic describe shop.orders"), /^\d +- +- +- +unavailable/m);
  await assert.rejects(second.command("consume shop.orders"), /not served/);
  const unavailable = (await second.get("topics/shop.orders")).partitions.find((it) => it.unavailable);
  assert(!("end" in unavailable), "an older client would take it for empty");

  await first.start();
  await until(() => isGreen(page));
  await page.getByText("unavailable").waitFor({ state: "detached" });

  await first.stop("SIGKILL");
  await until(() => second.command("cluster takeover 0 --accept-loss"));
  await sees(page, /may have lost .*"shop.orders" partition \d from offset/);
  assert(!(await isGreen(page)));
  await inspect(page, "overview-loss");
  assert.match(await second.metrics(), /^tierlog_cluster_lossy_epoch\{log="0"\} [1-9]/m);
  const limited = await visit(t, second, "", "bob");
  await sees(limited, "a takeover may have lost records");
});

test("a setting is not rounded, a phone shows cost and lag, and logging out needs no answer", async (t) => {
  const broker = await startBroker(t);
  const name = "shop.orders.europe.placed";
  await broker.api("topics", { name, settings: { "retention.ms": "60h" } });
  await broker.write(name, noise(3));
  broker.run(["consume", name, "--group", "billing-service.europe", "--limit", "1"]);
  const page = await visit(t, broker, `topics/${name}`, "ada");
  await sees(page, "(60 h)");
  for (const [address, heading] of [
    ["topics", "Storage a month"],
    ["groups", "Lag"],
    ["groups/billing-service.europe", "Lag"],
  ]) {
    await open(page, broker, address);
    await sees(page.locator("tbody"), /europe/);
    await assertInView(page, heading);
  }

  broker.freeze();
  await page.getByRole("button", { name: "Log out" }).click();
  await page.getByRole("heading", { name: "Log in" }).waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});
