// Transactional ids, and the open transactions that hold up a topic's consumers.

import { address } from "./address.js";
import { get, segment } from "./api.js";
import { badge, card, h, note } from "./dom.js";
import { duration, exactDuration } from "./format.js";
import { some } from "./groups.js";
import { allTiers } from "./health.js";
import { keepFresh } from "./refresh.js";
import { listing, minor, numeric } from "./table.js";
import { draw } from "./text.js";
import { topicLink } from "./topics.js";

/** When the alert on the same figure is raised. */
const OVERDUE_MS = 20 * 60_000;

/** @type {Record<string, string>} */
const STATES = {
  Empty: "None yet",
  Ongoing: "Open",
  PrepareCommit: "Committing",
  PrepareAbort: "Aborting",
  CompleteCommit: "Committed",
  CompleteAbort: "Aborted",
};

/** @param {Transaction} transaction */
function stateBadge({ state, age_ms, timeout_ms }) {
  const tone = age_ms === null ? "" : age_ms > timeout_ms ? "bad" : "good";
  return badge(STATES[state] ?? state, tone);
}

/** @type {Column<Transaction>[]} */
const COLUMNS = [
  { title: "Transactional id", order: (row) => row.id, cell: (row) => draw(row.id, "line") },
  { title: "Transaction", order: (row) => row.state, cell: stateBadge },
  minor({ title: "Topics", cell: (row) => h("p", {}, some(Object.keys(row.partitions).map(topicLink))) }),
  minor({ title: "User", order: (row) => row.user ?? "", cell: (row) => draw(row.user ?? "–", "line") }),
  minor(numeric("Timeout", (row) => row.timeout_ms, exactDuration)),
  numeric(
    "Open for",
    (row) => row.age_ms ?? -1,
    (age) => (age < 0 ? "–" : duration(age)),
  ),
];

/** @param {Visit} visit */
export async function transactionsView({ signal }) {
  const transactions = listing({
    columns: COLUMNS,
    sort: "-Open for",
    text: (row) => [row.id, row.user, ...Object.keys(row.partitions)].join(" "),
    empty: note("No producer has a transactional.id."),
  });
  await keepFresh(signal, 5000, async () => transactions.show(await get("transactions", signal)));
  return [h("h1", {}, "Transactions"), h("div", { class: "card" }, transactions.element)];
}

/**
 * A line for the top of a page.
 * @param {Situation} situation
 */
export function overdueTransaction(situation) {
  const age = Math.max(0, ...allTiers(situation).map((tiers) => tiers.open_transaction_age_ms));
  const link = h("a", { href: address(["transactions"]) }, "A transaction");
  const rest = ` has been open for ${duration(age)}, and holds up read_committed consumers.`;
  return age > OVERDUE_MS && h("p", { class: "problem warning", role: "status" }, link, rest);
}

/** @param {OpenTransaction} row */
function holder({ id, producer_id, hanging }) {
  if (id !== null) return h("a", { href: address(["transactions"], { filter: id }) }, draw(id, "line"));
  return [h("i", {}, `producer ${producer_id}`), hanging && [" ", badge("Hanging", "bad")]];
}

/** @type {Column<OpenTransaction>[]} */
const OPEN_COLUMNS = [
  { title: "Partition", order: (row) => row.partition, cell: (row) => row.partition },
  { title: "Transactional id", order: (row) => row.id ?? "", cell: holder },
  minor(numeric("First offset", (row) => row.first, String)),
  numeric("Open for", (row) => row.age_ms, duration),
];

/** @type {(name: string, signal: AbortSignal) => Promise<OpenTransaction[]>} */
export const getOpenTransactions = (name, signal) => get(`topics/${segment(name)}/transactions`, signal);

/**
 * The part of a topic's page that is seen only while transactions are open in it.
 * @param {string} name
 */
export function openTransactionsCard(name) {
  const open = listing({
    columns: OPEN_COLUMNS,
    sort: "-Open for",
    empty: null,
    pageRows: 10,
    prefix: "open-",
  });
  const command = h("code", {}, `tierlog transaction abort --hanging-in ${name}`);
  const advice = note("A hanging transaction never ends by itself. ", command, " ends it.");
  const element = card("Open transactions", advice, open.element);
  return {
    element,
    /** @param {OpenTransaction[]} rows */
    show(rows) {
      element.hidden = rows.length === 0;
      advice.hidden = !rows.some((row) => row.hanging);
      open.show(rows);
    },
  };
}
