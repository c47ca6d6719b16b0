// The list of topics.

import { address } from "./address.js";
import { get, maySeeCluster } from "./api.js";
import { badge, h, note } from "./dom.js";
import { compression, money, number, size, visible } from "./format.js";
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

/** @type {(visit: Visit, options: {sort: string, pageRows?: number}) => HTMLElement} */
export function topicListing({ identity, signal }, options) {
  const hasPrices = maySeeCluster(identity);
  /** @type {Prices} */
  let prices;
  /** @type {Column<TopicSummary>[]} */
  const columns = [
    { title: "Topic", order: (topic) => topic.name, cell: nameAndState },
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
    topics.show(await get("topics", signal));
    return topics.element;
  });
}

/** @param {Visit} visit */
export const topicsView = (visit) => [
  h("h1", {}, "Topics"),
  h("div", { class: "card" }, topicListing(visit, { sort: "Topic" })),
];
