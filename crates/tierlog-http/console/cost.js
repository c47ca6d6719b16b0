// The estimate of the bill, line by line, and what it is made from.

import { get } from "./api.js";
import { requestsCause, shares } from "./bill.js";
import { scope } from "./cluster.js";
import { card, columns, facts, fill, h, note } from "./dom.js";
import { compression, count, duration, money, number, size } from "./format.js";
import { getSituation, notices, totals, warning } from "./health.js";
import { keepFresh, part } from "./refresh.js";
import { minor, table } from "./table.js";

/** @param {Cost} cost */
function estimate({ storage, puts, gets, downloads, monthly, window_seconds, prices }) {
  /** @type {(amount: number, unit: string) => string} */
  const price = (amount, unit) => `${prices.currency}${amount} ${unit}`;
  /** @param {number} amount */
  const cost = (amount) => money(amount, prices);
  /** @type {Child[][]} */
  const rows = [
    ["Storage", size(storage.quantity), price(prices.storage_per_gib_month, "a GiB"), cost(storage.monthly)],
    [
      "PUT and LIST",
      count(puts.quantity, "request"),
      price(prices.put_per_1000, "for 1,000"),
      cost(puts.monthly),
    ],
    ["GET", count(gets.quantity, "request"), price(prices.get_per_1000, "for 1,000"), cost(gets.monthly)],
    ["Downloads", size(downloads.quantity), price(prices.download_per_gib, "a GiB"), cost(downloads.monthly)],
    [h("b", {}, "Total"), "", "", h("b", {}, cost(monthly))],
  ];
  /** @type {Column<Child[]>[]} */
  const shown = ["Item", "In a month", "Price", "Cost"].map((title, index) => ({
    title,
    numeric: index > 0,
    cell: (row) => row[index],
  }));
  shown[2] = minor(shown[2]);
  const window = duration(window_seconds * 1000);
  return card(
    "The month's bill, estimated",
    table(shown, rows),
    note(
      `If the bucket stays this size, and requests go on as in the last ${window}. The prices are the cost.* settings.`,
    ),
  );
}

/** @type {(tiers: Tiers, cluster: Cluster | null, cost: Cost) => Child} */
function usage(tiers, cluster, { stored }) {
  const { archives, stored_bytes, record_bytes } = totals(tiers, cluster);
  const all = cluster?.health.brokers.flatMap(({ report }) => (report ? [report.tiers] : [])) ?? [tiers];
  /** @param {keyof Requests} field */
  const sum = (field) => all.reduce((total, { bucket }) => total + bucket.requests[field], 0);
  return columns(
    card(
      "In the bucket",
      facts([
        ["Bucket", tiers.bucket.url],
        ["Archives", archives ? `${number(archives)}, of ${size(stored_bytes)} together` : "None"],
        ["Records in them", size(record_bytes)],
        ["Compression", compression(record_bytes, stored_bytes)],
        ["Index", size(stored.index)],
        ["To be deleted", size(stored.to_be_deleted)],
      ]),
    ),
    card(
      "Requests since the start",
      facts([
        ["PUT", `${number(sum("put"))}, with ${size(sum("uploaded_bytes"))}`],
        ["GET", `${number(sum("get"))}, with ${size(sum("downloaded_bytes"))}`],
        ["LIST", number(sum("list"))],
        ["DELETE", number(sum("delete"))],
        ["Failed", number(sum("failed"))],
      ]),
    ),
  );
}

/**
 * The bill of the broker, or of its whole cluster.
 * @param {AbortSignal} signal
 */
async function getCost(signal) {
  /** @type {Cost} */
  const cost = await get("cost", signal);
  return cost.cluster ?? cost;
}

/**
 * The bill by item and by topic. Both tables are drawn from one estimate, so that their totals agree.
 * @param {AbortSignal} signal
 */
function bills(signal) {
  const byItem = h("div", { hidden: true });
  const rows = h("div");
  /** @type {{topics: TopicSummary[], count: number} | undefined} */
  let listed;

  /** @param {Cost | null} cost */
  function show(cost) {
    byItem.hidden = byTopic.hidden = !cost;
    fill(byItem, cost && estimate(cost));
    fill(rows, cost && listed && shares(cost, listed.topics, listed.count));
  }

  async function list() {
    // The listing comes first, since it has the broker work out each topic's share.
    /** @type {TopicSummary[]} */
    const topics = await get("topics", signal);
    /** @type {[Cost, Status]} */
    const [cost, status] = await Promise.all([getCost(signal), get("status", signal)]);
    listed = { topics, count: status.topics };
    show(status.tiers && cost);
    return rows;
  }

  const byTopic = card("By topic", part(signal, 5000, list));
  return { elements: [byItem, byTopic], show };
}

/** @param {Visit} visit */
export async function costView({ signal }) {
  const top = h("div", { class: "stack" });
  const bottom = h("div");
  const tables = bills(signal);
  await keepFresh(signal, 5000, async () => {
    const situation = await getSituation(signal);
    const { status, cluster } = situation;
    const cost = status.tiers && (await getCost(signal));
    fill(
      top,
      notices(situation),
      cluster && scope(cluster),
      cost?.doubts.length ? warning(`the bill may be higher: ${cost.doubts.join("; ")}`) : null,
      cost && requestsCause(cost),
      !cost && status.storage_type && note("This back end has no bucket, and so no bill."),
    );
    top.hidden = !top.hasChildNodes();
    tables.show(cost);
    fill(bottom, status.tiers && cost && usage(status.tiers, cluster, cost));
  });
  return [h("h1", {}, "Cost"), top, tables.elements, bottom];
}
