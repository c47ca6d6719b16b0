// The list of topics.

import { address } from "./address.js";
import { get } from "./api.js";
import { h, note } from "./dom.js";
import { compression, money, size, visible } from "./format.js";
import { keepFresh } from "./refresh.js";
import { listing, numeric } from "./table.js";

/** @param {string} name */
export const topicLink = (name) => h("a", { href: address(["topics", name]) }, visible(name));

/** @type {Column<Sizes>[]} */
export const SIZE_COLUMNS = [
  numeric("Size", (row) => row.bytes, size),
  numeric("In archives", (row) => row.stored_bytes, size),
  numeric(
    "Compression",
    (row) => row.archived_bytes / (row.stored_bytes || 1),
    (_, row) => compression(row.archived_bytes, row.stored_bytes),
  ),
];

/** @type {(signal: AbortSignal, options: {sort: string, pageRows?: number}) => Promise<HTMLElement>} */
export async function topicListing(signal, options) {
  /** @type {Cost} */
  const { prices } = await get("cost", signal);
  /** @type {Column<TopicSummary>[]} */
  const columns = [
    { title: "Topic", order: (topic) => topic.name, cell: (topic) => topicLink(topic.name) },
    numeric("Partitions", (topic) => topic.partitions),
    numeric("Records", (topic) => topic.records),
    ...SIZE_COLUMNS,
    numeric(
      "Storage a month",
      (topic) => (topic.stored_bytes / 2 ** 30) * prices.storage_per_gib_month,
      (amount) => money(amount, prices),
    ),
  ];
  const empty = [
    note("There are no topics that you can read. Writing to one creates it:"),
    h("code", {}, "echo hello | tierlog produce greetings"),
  ];
  const topics = listing({ columns, empty, text: (topic) => topic.name, ...options });
  await keepFresh(signal, 10_000, async () => topics.show(await get("topics", signal)));
  return topics.element;
}

/** @param {Visit} visit */
export async function topicsView({ signal }) {
  return [h("h1", {}, "Topics"), h("div", { class: "card" }, await topicListing(signal, { sort: "Topic" }))];
}
