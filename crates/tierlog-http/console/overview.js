// The first page: whether the data is safe, where it is, how fast it moves, and what it costs.

import { address } from "./address.js";
import { get } from "./api.js";
import { chart } from "./chart.js";
import { scope } from "./cluster.js";
import { card, columns, figure, fill, h, note } from "./dom.js";
import { compression, count, money, size } from "./format.js";
import { getSituation, notices, safety, totals } from "./health.js";
import { keepFresh } from "./refresh.js";
import { picture } from "./tiers.js";
import { topicListing } from "./topics.js";

/** @param {Visit} visit */
export async function overview({ signal }) {
  const state = h("div", { class: "stack" });
  const clients = chart([
    ["Written", "written_bytes"],
    ["Read", "read_bytes"],
  ]);
  const bucket = chart([
    ["Uploaded", "uploaded_bytes"],
    ["Downloaded", "downloaded_bytes"],
  ]);
  const bucketTraffic = card("Traffic with the bucket", bucket.element);
  const whose = h("div", { hidden: true });

  await keepFresh(signal, 2000, async () => {
    /** @type {[Situation, Throughput]} */
    const [situation, rates] = await Promise.all([getSituation(signal), get("throughput", signal)]);
    const { status, cluster } = situation;
    /** @type {Cost | null} */
    const cost = status.tiers && (await get("cost", signal));
    fill(state, notices(situation), cluster && scope(cluster), figures(situation, cost));
    bucketTraffic.hidden = !status.tiers;
    whose.hidden = !cluster;
    fill(whose, cluster && note(`The traffic is that of broker ${cluster.node_id} alone.`));
    for (const each of [clients, bucket]) each.show(rates);
  });
  const charts = columns(card("Traffic with clients", clients.element), bucketTraffic);
  const topics = card("Topics", topicListing(signal, { sort: "-Size", pageRows: 10 }));
  return [h("h1", { class: "unseen" }, "Overview"), state, charts, whose, topics];
}

/** @type {(situation: Situation, cost: Cost | null) => Child} */
function figures(situation, cost) {
  const { tiers, storage_type } = situation.status;
  if (!tiers || !cost) {
    return storage_type
      ? figure("Storage", storage_type, "This back end has no bucket, and so no bill.")
      : safety(situation);
  }
  const sums = totals(tiers, situation.cluster);
  const isInDoubt = Boolean(situation.cluster?.health.doubts.length);
  return [
    columns(safety(situation), holdings(sums, isInDoubt), bill(cost.cluster ?? cost)),
    // With a log left out, the picture could show nothing on disk only while much is.
    !isInDoubt && card(situation.cluster ? "The logs" : "The log", picture(sums, tiers.bucket.offload)),
  ];
}

/** @type {(totals: Totals, isInDoubt: boolean) => Child} */
function holdings({ archives, record_bytes, stored_bytes }, isInDoubt) {
  if (!archives) {
    return isInDoubt
      ? figure("Archived", "Unknown")
      : figure("Archived", size(0), "No segment has been sealed yet.");
  }
  const packed = `Stored as ${size(stored_bytes)} in ${count(archives, "archive")}`;
  const detail = `${packed}: ${compression(record_bytes, stored_bytes)}.`;
  return figure("Archived", `${isInDoubt ? "At least " : ""}${size(record_bytes)}`, detail);
}

/** @param {Cost} cost */
function bill({ monthly, storage, prices, doubts, bucket_durability_topics }) {
  const cause = bucket_durability_topics.length > 0 ? ", with writes at bucket durability" : "";
  const requests = `${money(monthly - storage.monthly, prices)} in requests${cause}`;
  return figure(
    "The month's bill, estimated",
    `${doubts.length > 0 ? "At least " : ""}${money(monthly, prices)}`,
    [
      `${money(storage.monthly, prices)} to store, ${requests}. `,
      h("a", { href: address(["cost"]) }, "Details"),
    ],
  );
}
