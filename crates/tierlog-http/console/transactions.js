// Transactional ids, with the oldest open transaction first.

import { get } from "./api.js";
import { badge, h, note } from "./dom.js";
import { duration, exactDuration } from "./format.js";
import { some } from "./groups.js";
import { keepFresh } from "./refresh.js";
import { listing, minor, numeric } from "./table.js";
import { draw } from "./text.js";
import { topicLink } from "./topics.js";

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
    text: (row) => [row.id, ...Object.keys(row.partitions)].join(" "),
    empty: note("No producer has a transactional.id."),
  });
  await keepFresh(signal, 5000, async () => transactions.show(await get("transactions", signal)));
  return [h("h1", {}, "Transactions"), h("div", { class: "card" }, transactions.element)];
}
