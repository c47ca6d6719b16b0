// The first page: whether the data is safe, where it is, how fast it moves, and what it costs.

import { address } from "./address.js";
import { get, isRefusal } from "./api.js";
import { chart } from "./chart.js";
import { scope } from "./cluster.js";
import { badge, card, columns, facts, figure, fill, h, note, prose } from "./dom.js";
import { compression, count, duration, money, number, size } from "./format.js";
import { allTiers, getSituation, notices, safety, totals } from "./health.js";
import { mirrorProblems } from "./mirror.js";
import { keepFresh, part } from "./refresh.js";
import { minor, numeric, table } from "./table.js";
import { picture } from "./tiers.js";
import { topicLink, topicListing } from "./topics.js";
import { overdueTransaction } from "./transactions.js";

const LISTED_ERASURES = 10;

/** @param {Visit} visit */
export async function overview(visit) {
  const { signal } = visit;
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
  const removing = removals(signal);

  await keepFresh(signal, 2000, async () => {
    /** @type {[Situation, Throughput]} */
    const [situation, rates] = await Promise.all([getSituation(signal), get("throughput", signal)]);
    const { status, cluster } = situation;
    /** @type {Cost | null} */
    const cost = status.tiers && (await get("cost", signal));
    fill(
      state,
      notices(situation),
      overdueTransaction(situation),
      cluster && scope(cluster),
      status.tiers && oldFormat(status.tiers),
      figures(situation, cost),
    );
    removing.show(situation);
    bucketTraffic.hidden = !status.tiers;
    whose.hidden = !cluster;
    fill(whose, cluster && note(`The traffic is that of broker ${cluster.node_id} alone.`));
    for (const each of [clients, bucket]) each.show(rates);
  });
  const charts = columns(card("Traffic with clients", clients.element), bucketTraffic);
  const mirroring = h("div", { class: "notices", hidden: true });
  const largest = topicListing(visit, { sort: "-Size", pageRows: 10 }, (mirrors) => {
    fill(mirroring, mirrorProblems(mirrors));
    mirroring.hidden = !mirroring.hasChildNodes();
  });
  const topics = card("Topics", largest);
  return [
    h("h1", { class: "unseen" }, "Overview"),
    mirroring,
    state,
    charts,
    whose,
    topics,
    removing.element,
  ];
}

/** @param {Tiers} tiers */
function oldFormat({ bucket: { format, newest_format } }) {
  const line = `The bucket is in format ${format}. \`tierlog upgrade --dry-run\` says what format ${newest_format} enables.`;
  return format < newest_format && note(prose(line));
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

/** @type {(value: number, show: (value: number) => string) => string} */
const atLeast = (value, show) => (value ? `At least ${show(value)}` : "Unknown");

/**
 * What waits to be taken out of the archives.
 * @param {AbortSignal} signal
 */
function removals(signal) {
  const sizes = h("div");
  const stack = h("div", { class: "stack" }, sizes);
  const element = card("Waiting to be removed", stack);
  /** @type {{element: HTMLElement, shown: AbortController} | undefined} */
  let list;

  /** @param {Situation} situation */
  function show(situation) {
    element.hidden = !situation.status.tiers?.bucket.offload;
    const all = allTiers(situation);
    const isInDoubt = Boolean(situation.cluster?.health.doubts.length);
    /** @type {(bytes: (tiers: Tiers) => number, remark: string) => Child} */
    const total = (bytes, remark) => {
      const sum = all.reduce((sum, tiers) => sum + bytes(tiers), 0);
      return [isInDoubt ? atLeast(sum, size) : size(sum), h("span", { class: "note" }, ` (${remark})`)];
    };
    // Several brokers may count the same erasure.
    const counts = all.map((tiers) => tiers.pending_erasures).filter(Boolean);
    const pending = Math.max(0, ...counts);
    fill(
      sizes,
      facts([
        [
          "Dead records",
          total((tiers) => tiers.bucket.dead_bytes, "deleted, trimmed or expired, in live archives"),
        ],
        [
          "Compaction backlog",
          total((tiers) => tiers.compaction_backlog_bytes, "archived, and not compacted yet"),
        ],
        ["Pending erasures", isInDoubt || counts.length > 1 ? atLeast(pending, number) : number(pending)],
      ]),
    );

    // In a cluster the list costs requests to the bucket, so it is read only while there is something in it.
    if (pending && !list) {
      const shown = new AbortController();
      const whileShown = AbortSignal.any([signal, shown.signal]);
      // A read-only broker counts them, and cannot list them.
      const load = () =>
        get("erasures", signal).then(erasures, (error) =>
          isRefusal(error, "unsupported") ? null : Promise.reject(error),
        );
      list = { shown, element: part(whileShown, 10_000, load) };
      stack.append(list.element);
    } else if (!pending && list) {
      list.shown.abort();
      list.element.remove();
      list = undefined;
    }
  }
  return { element, show };
}

/** @type {Column<Erasure>[]} */
const ERASURE_COLUMNS = [
  minor({ title: "Erasure", cell: (row) => row.id }),
  { title: "Topic", cell: (row) => (row.topic === null ? "Deleted since" : topicLink(row.topic)) },
  {
    title: "State",
    cell: (row) => (row.rewritten ? badge("Awaiting deletion", "") : badge("To be rewritten", "warn")),
  },
  minor(numeric("Keys", (row) => row.keys)),
  numeric("Age", (row) => row.age_ms, duration),
];

/**
 * The oldest, with those that are not rewritten first.
 * @param {Erasure[]} pending
 */
function erasures(pending) {
  if (pending.length === 0) return note("None of them is in a topic that you can read.");
  const sorted = [...pending].sort((a, b) => Number(a.rewritten) - Number(b.rewritten));
  const others = pending.length - LISTED_ERASURES;
  return [
    table(ERASURE_COLUMNS, sorted.slice(0, LISTED_ERASURES)),
    others > 0 && note(`And ${number(others)} more.`),
    note("No read shows their records. The old archives are deleted after bucket.delete_grace."),
  ];
}
