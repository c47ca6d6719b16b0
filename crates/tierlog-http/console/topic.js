// One topic: its partitions and settings.

import { address } from "./address.js";
import { get, segment } from "./api.js";
import { badge, card, columns, facts, figure, fill, h, note, problem, tabs } from "./dom.js";
import { count, exactDuration, number, size, visible } from "./format.js";
import { getMirror, mirrorCard } from "./mirror.js";
import { keepFresh } from "./refresh.js";
import { listing, minor, numeric } from "./table.js";
import { SIZE_COLUMNS } from "./topics.js";
import { getOpenTransactions, openTransactionsCard } from "./transactions.js";

const NAMED_PARTITIONS = 8;
/** Kafka's way to say "never", as in `max.compaction.lag.ms`. */
const LARGEST_VALUE = "9223372036854775807";

/** @type {(name: string, current: string) => Child} */
export function topicHeading(name, current) {
  /** @type {[string, string][]} */
  const links = [
    ["Partitions and settings", address(["topics", name])],
    ["Records", address(["topics", name, "records"])],
    ["Live tail", address(["topics", name, "tail"])],
  ];
  return [
    h("h1", {}, visible(name)),
    h("nav", { class: "tabs", "aria-label": "Topic" }, tabs(links, current)),
  ];
}

/**
 * A setting that is in milliseconds or bytes, in larger units.
 * @type {(key: string, value: string) => string | undefined}
 */
function meaning(key, value) {
  const show = key.endsWith(".ms") ? exactDuration : key.endsWith(".bytes") ? size : null;
  if (show && (value === "-1" || value === LARGEST_VALUE)) return "no limit";
  return /^\d{4,}$/.test(value) ? show?.(Number(value)) : undefined;
}

/** @param {Partition} row */
function leader({ unavailable, broker, replicas = [], isr = [] }) {
  if (unavailable) return badge("Unavailable", "bad");
  return [broker, isr.length < replicas.length && [" ", badge("Under-replicated", "warn")]];
}

/** @type {Column<Partition>[]} */
const CLUSTER_COLUMNS = [
  { title: "Leader", order: (row) => row.broker ?? -1, cell: leader },
  minor({ title: "Replicas", cell: (row) => row.replicas?.join(", ") }),
  minor({ title: "ISR", cell: (row) => row.isr?.join(", ") }),
];

/**
 * A column of figures that an unavailable partition lacks.
 * @type {(column: Column<Partition>) => Column<Partition>}
 */
const ifAvailable = ({ cell, order, ...column }) => ({
  ...column,
  cell: (row) => (row.unavailable ? "–" : cell(row)),
  order: order && ((row) => (row.unavailable ? -1 : order(row))),
});

/** @type {(name: string, isInCluster: boolean, mayRead: boolean) => Column<Partition>[]} */
function partitionColumns(name, isInCluster, mayRead) {
  /** @param {Partition} row */
  const newest = ({ partition, first, end }) =>
    end > first && h("a", { href: address(["topics", name, "records"], { partition }) }, "Newest");
  const [bytes, ...archived] = SIZE_COLUMNS;
  /** @type {Column<Partition>[]} */
  const figures = [
    minor(numeric("First offset", (row) => row.first, String)),
    numeric("Next offset", (row) => row.end, String),
    { ...bytes, minor: isInCluster },
    ...archived.map(minor),
    ...(mayRead ? [{ title: "Records", numeric: true, minor: isInCluster, cell: newest }] : []),
  ];
  return [
    { title: "Partition", order: (row) => row.partition, cell: (row) => row.partition },
    ...(isInCluster ? CLUSTER_COLUMNS : []),
    ...figures.map(ifAvailable),
  ];
}

/** @param {Partition[]} unavailable */
function outage(unavailable) {
  if (unavailable.length === 0) return null;
  const named = unavailable
    .slice(0, NAMED_PARTITIONS)
    .map((row) => row.partition)
    .join(", ");
  const others = unavailable.length - NAMED_PARTITIONS;
  const which = others > 0 ? `${named} and ${number(others)} more` : named;
  const subject = unavailable.length === 1 ? `Partition ${which} is` : `Partitions ${which} are`;
  return problem(`${subject} unavailable: ${unavailable[0].unavailable}.`);
}

/**
 * Whether `cleanup.policy=compact` removes this topic's records. Nothing, for a topic without that policy.
 * @param {Record<string, string>} settings
 */
function compaction(settings) {
  if (!settings["cleanup.policy"]?.includes("compact")) return null;
  return settings.compaction === "true"
    ? note(badge("Compacted", "good"), " An archived record goes once its key has a later one.")
    : note(badge("Kept whole", "warn"), " Nothing is compacted until the topic gets compaction=true.");
}

/**
 * Only its settings could rule it out, and not every user sees them.
 * @param {Topic} topic
 */
const mayBeMirrored = ({ settings, authorized_operations }) =>
  settings.mirror === "true" || !authorized_operations.includes("DescribeConfigs");

/** @param {Visit} visit */
export async function topicView({ name, signal }) {
  /** @type {ReturnType<typeof listing<Partition>> | undefined} */
  let partitions;
  const problems = h("div");
  const policy = h("div");
  const totals = columns();
  const settings = h("div");
  const mirror = mirrorCard();
  const transactions = openTransactionsCard(name);
  let mayRead = false;

  await keepFresh(signal, 5000, async () => {
    /** @type {Topic} */
    const topic = await get(`topics/${segment(name)}`, signal);
    mirror.show(mayBeMirrored(topic) ? await getMirror(name, signal) : null);
    mayRead = topic.authorized_operations.includes("Read");
    const available = topic.partitions.filter((row) => !row.unavailable);
    const unavailable = topic.partitions.filter((row) => row.unavailable);
    fill(problems, outage(unavailable));
    problems.hidden = unavailable.length === 0;
    /** @type {(part: (row: Partition) => number, show: (total: number) => string) => string} */
    const total = (part, show) => {
      const sum = show(available.reduce((sum, row) => sum + part(row), 0));
      return unavailable.length ? `${sum} or more` : sum;
    };
    const records = total((row) => row.records ?? row.end - row.first, number);
    const heldBack = available.filter((row) => row.high_watermark !== undefined).length;
    // Listing them needs every partition and every coordinator, and the rest of the page must not fail with those.
    const canList = heldBack > 0 && mayRead && unavailable.length === 0;
    transactions.show(canList ? await getOpenTransactions(name, signal).catch(() => []) : []);
    const isUpperBound = available.some((row) => row.upper_bound);
    const remarks = [
      isUpperBound && "Transactions, compaction and erasures leave offsets with no record.",
      heldBack > 0 && `Open transactions hold back later records in ${count(heldBack, "partition")}.`,
    ];
    const inForce = { ...topic.defaults, ...topic.settings };
    fill(
      totals,
      figure("Records", isUpperBound ? `Up to ${records}` : records, remarks.filter(Boolean).join(" ")),
      figure(
        "Size",
        total((row) => row.bytes, size),
      ),
      figure(
        "In archives, compressed",
        total((row) => row.stored_bytes, size),
      ),
    );
    fill(policy, compaction(inForce));
    policy.hidden = !policy.hasChildNodes();
    const isInCluster = topic.partitions.some((row) => row.broker !== undefined || row.unavailable);
    partitions ??= listing({
      columns: partitionColumns(name, isInCluster, mayRead),
      sort: "Partition",
      empty: note("It has no partitions."),
    });
    partitions.show(topic.partitions);
    const all = Object.entries(inForce).sort();
    /** @type {(key: string, value: string) => Child} */
    const remark = (key, value) => {
      const text = [meaning(key, value), !(key in topic.settings) && "default"].filter(Boolean).join(", ");
      return text && h("span", { class: "note" }, ` (${text})`);
    };
    fill(
      settings,
      topic.authorized_operations.includes("DescribeConfigs")
        ? facts(all.map(([key, value]) => [key, [visible(value), remark(key, value)]]))
        : note("Seeing them takes DescribeConfigs on this topic."),
    );
  });
  return [
    mayRead ? topicHeading(name, "Partitions and settings") : h("h1", {}, visible(name)),
    problems,
    policy,
    totals,
    mirror.element,
    transactions.element,
    card("Partitions", partitions?.element),
    card("Settings", settings),
  ];
}
