// The list of topics.

import { address } from "./address.js";
import { get, maySeeCluster } from "./api.js";
import { badge, h, note } from "./dom.js";
import { compression, money, number, size, visible } from "./format.js";
import { getMirrors, mirrorBadge } from "./mirror.js";
import { part } from "./refresh.js";
import { listing, minor, numeric } from "./table.js";

/** @param {string} name */
export const topicLink = (name) => h("a", { href: address(["topics", name]) }, visible(name));

/**
 * What follows a topic's figure if that leaves out partitions.
 * @param {Sizes | TopicSummary} row
 */
const orMore = (row) => ("unavailable_partitions" in row && row.unavailable_partitions > 0 ? " or more" : "");

/**
 * A column of sizes, which a partition that is not served lacks.
 * @type {(title: string, field: keyof Sizes) => Column<Sizes>}
 */
const sizes = (title, field) =>
  numeric(
    title,
    (row) => row[field] ?? 0,
    (bytes, row) => (field in row ? size(bytes) + orMore(row) : "–"),
  );

/** @type {Column<Sizes>[]} */
export const SIZE_COLUMNS = [
  sizes("Size", "bytes"),
  minor(sizes("In archives", "stored_bytes")),
  minor(
    numeric(
      "Compression",
      (row) => (row.stored_bytes ? row.archived_bytes / row.stored_bytes : 0),
      (_, row) => compression(row.archived_bytes, row.stored_bytes),
    ),
  ),
];

/** @param {TopicSummary} topic */
export const nameAndState = ({ name, partitions, unavailable_partitions: unavailable }) => [
  topicLink(name),
  unavailable > 0 && [" ", badge(`${number(unavailable)} of ${number(partitions)} unavailable`, "bad")],
];

/**
 * @param {Visit} visit
 * @param {{sort: string, pageRows?: number}} options
 * @param {(mirrors: Mirror[]) => void} [onMirrors] Is given the mirrored topics whenever the list is refreshed.
 */
export function topicListing({ identity, signal }, options, onMirrors) {
  const hasPrices = maySeeCluster(identity);
  /** @type {Prices} */
  let prices;
  /** @type {Map<string, Mirror>} */
  let mirrored;
  /** @param {TopicSummary} topic */
  const nameAndBadges = (topic) => {
    const mirror = mirrored.get(topic.name);
    return [nameAndState(topic), mirror && [" ", mirrorBadge(mirror)]];
  };
  /** @type {Column<TopicSummary>[]} */
  const columns = [
    { title: "Topic", order: (topic) => topic.name, cell: nameAndBadges },
    minor(numeric("Partitions", (topic) => topic.partitions)),
    minor(
      numeric(
        "Records",
        (topic) => topic.records,
        (records, topic) => (topic.upper_bound ? "up to " : "") + number(records) + orMore(topic),
      ),
    ),
    ...SIZE_COLUMNS,
  ];
  if (hasPrices) {
    columns.push(
      numeric(
        "Storage a month",
        (topic) => (topic.stored_bytes / 2 ** 30) * prices.storage_per_gib_month,
        (amount) => money(amount, prices),
      ),
    );
  }
  const empty = identity.cluster_operations.includes("Create")
    ? [
        note("There are no topics that you can see. Writing to one creates it:"),
        h("code", {}, "echo hello | tierlog produce greetings"),
      ]
    : note("There are no topics that you can see.");
  const topics = listing({ columns, empty, text: (topic) => topic.name, ...options });
  return part(signal, 10_000, async () => {
    if (hasPrices) prices ??= /** @type {Cost} */ (await get("cost", signal)).prices;
    /** @type {[TopicSummary[], Mirror[]]} */
    const [summaries, mirrors] = await Promise.all([get("topics", signal), getMirrors(signal)]);
    mirrored = new Map(mirrors.map((mirror) => [mirror.topic, mirror]));
    topics.show(summaries);
    onMirrors?.(mirrors);
    return topics.element;
  });
}

/** @param {Visit} visit */
export const topicsView = (visit) => [
  h("h1", {}, "Topics"),
  h("div", { class: "card" }, topicListing(visit, { sort: "Topic" })),
];
