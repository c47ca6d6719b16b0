// A cluster's brokers and logs.

import { address } from "./address.js";
import { badge, card, h, note } from "./dom.js";
import { count, size, time } from "./format.js";
import { minor, numeric, table } from "./table.js";

/** @param {BrokerHealth} broker */
function brokerState({ state, leaving, report, down_since_ms }) {
  const since = down_since_ms !== null && note(`since ${time(down_since_ms).slice(0, 19)} UTC`);
  if (state === "down") return [badge("Down", "bad"), since];
  if (state === "silent") return badge("No answer", "bad");
  if (!report) return badge("Unknown", "warn");
  if (report.problems.length > 0) return badge("In trouble", "bad");
  return leaving ? badge("Leaving", "warn") : badge("Up", "good");
}

/** @param {Cluster} cluster */
export function brokersCard({ health, logs }) {
  /** @param {BrokerHealth} broker */
  const partitions = ({ node_id }) =>
    logs.reduce((sum, log) => sum + (log.serving && log.owner === node_id ? log.partitions : 0), 0);
  /** @type {Column<BrokerHealth>[]} */
  const shown = [
    { title: "Broker", cell: ({ node_id }) => node_id },
    { title: "State", cell: brokerState },
    minor({ title: "Zone", cell: ({ zone }) => zone || "–" }),
    minor({ title: "Kafka", cell: ({ kafka }) => kafka.join(", ") || "–" }),
    minor({ title: "HTTP", cell: ({ http }) => http || "–" }),
    minor({ title: "Version", cell: ({ version }) => version || "–" }),
    minor(numeric("Partitions", partitions)),
    {
      title: "Not in the bucket",
      numeric: true,
      cell: ({ report }) => (report ? size(report.tiers.unshipped_bytes) : "unknown"),
    },
  ];
  return card("The cluster", table(shown, health.brokers));
}

/** @param {Log} log */
function logState({ serving, owner, home, in_sync, wanted_followers }) {
  if (!serving) return badge("Not served", "bad");
  if (in_sync.length < wanted_followers) return badge("Short of followers", "warn");
  return owner === home ? badge("Serving", "good") : badge("Moved", "warn");
}

/** @param {number[]} brokers */
const ids = (brokers) => brokers.join(", ") || "–";

/** @type {Column<Log>[]} */
const LOG_COLUMNS = [
  { title: "Log", cell: ({ log }) => log },
  { title: "State", cell: logState },
  { title: "Leader", cell: ({ serving, owner }) => (serving ? owner : "–") },
  { title: "Preferred leader", cell: ({ home }) => home ?? "–" },
  minor({ title: "Followers", cell: ({ followers }) => ids(followers) }),
  minor({ title: "In sync", cell: ({ in_sync }) => ids(in_sync) }),
  minor(numeric("Partitions", ({ partitions }) => partitions)),
  minor(numeric("Epoch", ({ epoch }) => epoch)),
];

/** @param {Cluster} cluster */
export const logsCard = ({ logs }) => card("Logs", table(LOG_COLUMNS, logs));

/**
 * Says that a page's figures are those of the whole cluster.
 * @param {Cluster} cluster
 */
export function scope({ node_id, health, logs }) {
  const up = health.brokers.filter(({ state }) => state === "up").length;
  const served = logs.filter(({ serving }) => serving).length;
  return note(
    `The whole cluster, as broker ${node_id} sees it: `,
    h("a", { href: address(["brokers"]) }, `${up} of ${count(health.brokers.length, "broker")} up`),
    `, ${served} of ${count(logs.length, "log")} served.`,
  );
}
