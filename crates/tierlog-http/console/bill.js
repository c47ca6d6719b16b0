// The bill by topic, and then all that is no one topic's, so that the rows add up to it.

import { h, note } from "./dom.js";
import { compression, count, money, size } from "./format.js";
import { minor, table } from "./table.js";
import { nameAndState, topicLink } from "./topics.js";

/** How many of the largest topics get a row of their own. */
const TOPICS_SHOWN = 20;

/** @typedef {{name: Child, stored?: number, ratio?: string, amount?: number}} Share */

/** @type {(topics: TopicSummary[], field: keyof Sizes) => number} */
const sum = (topics, field) => topics.reduce((total, topic) => total + topic[field], 0);

/** @type {(name: Child, topics: TopicSummary[]) => Share} */
function ofTopics(name, topics) {
  const stored = sum(topics, "stored_bytes");
  return { name, stored, ratio: compression(sum(topics, "archived_bytes"), stored) };
}

/**
 * @param {Cost} cost
 * @param {TopicSummary[]} topics Those that the user may read.
 * @param {number} topicCount How many there are in all.
 */
export function shares({ stored, storage, monthly, prices }, topics, topicCount) {
  const sorted = topics.toSorted((first, second) => second.stored_bytes - first.stored_bytes);
  const rest = sorted.slice(TOPICS_SHOWN);
  const areAllListed = topics.length >= topicCount && topics.every((it) => !it.unavailable_partitions);
  const others = [
    {
      name: areAllListed ? "Expired records" : "Expired records, and partitions not listed",
      stored: Math.max(stored.topics - sum(topics, "stored_bytes"), 0),
    },
    { name: "Deleted topics", stored: stored.deleted_topics },
    { name: "Tail, not archived yet", stored: stored.tail },
    { name: "Index", stored: stored.index },
    { name: "Metadata", stored: stored.metadata },
    { name: "To be deleted", stored: stored.to_be_deleted },
  ];
  /** @type {Share[]} */
  const rows = [
    ...sorted.slice(0, TOPICS_SHOWN).map((topic) => ofTopics(nameAndState(topic), [topic])),
    ...(rest.length > 0 ? [ofTopics(count(rest.length, "other topic"), rest)] : []),
    ...others.filter((row) => row.stored > 0),
    { name: "Requests and downloads", amount: monthly - storage.monthly },
    { name: h("b", {}, "Total"), stored: storage.quantity, amount: monthly },
  ];
  /** @param {Share} row */
  const charge = ({ stored = 0, amount }) => amount ?? (stored / 2 ** 30) * prices.storage_per_gib_month;
  /** @type {Column<Share>[]} */
  const shown = [
    { title: "Topic", cell: ({ name }) => name },
    { title: "In the bucket", numeric: true, cell: ({ stored }) => stored !== undefined && size(stored) },
    minor({ title: "Compression", numeric: true, cell: ({ ratio }) => ratio }),
    { title: "Cost", numeric: true, cell: (row) => money(charge(row), prices) },
  ];
  return [
    table(shown, rows),
    stored.shares_are_estimated &&
      note("Topics' shares are estimates, until the broker has read every archive's directory."),
  ];
}

/**
 * Names the topics whose durability is behind the requests, if those are most of the bill.
 * @param {Cost} cost
 */
export const requestsCause = ({ bucket_durability_topics: names }) =>
  names.length > 0 &&
  h(
    "p",
    { class: "problem warning" },
    "Requests are most of the bill, and writes to ",
    names.map((name, index) => [index > 0 && ", ", topicLink(name)]),
    " wait for a PUT, as at bucket durability. A lower bucket.commit_budget makes fewer.",
  );
