// The brokers, a cluster's logs, and the disk and cache of the one that answers.

import { get } from "./api.js";
import { brokersCard, logsCard } from "./cluster.js";
import { badge, card, columns, facts, fill, h, prose } from "./dom.js";
import { duration, number, size, time } from "./format.js";
import { getSituation, notices } from "./health.js";
import { keepFresh } from "./refresh.js";

/** @param {Tiers["bucket"]} bucket */
function bucketFormat({ format, newest_format }) {
  return format < newest_format
    ? prose(`${format}; \`tierlog upgrade\` raises it to ${newest_format}`)
    : format;
}

/**
 * @param {Broker} broker
 * @param {Tiers | null} tiers
 */
function describe(broker, tiers) {
  const state = broker.ready
    ? badge(broker.read_only ? "Read-only" : "Ready", "good")
    : badge("Not ready", "bad");
  const age = duration(Math.max(Date.now() - broker.started_ms, 0));
  return card(
    `Broker ${broker.node_id}`,
    facts([
      ["State", state],
      ["Kafka", broker.kafka.join(", ")],
      ["HTTP", broker.http],
      ["Started", `${time(broker.started_ms).slice(0, 19)} UTC, ${age} ago`],
      ["Version", broker.version],
      ["Storage", broker.storage_type],
      ["Bucket format", tiers ? bucketFormat(tiers.bucket) : "–"],
      ["Default durability", broker.durability],
      ["Partitions", number(broker.partitions)],
      ["Connections", broker.connections === null ? "–" : number(broker.connections)],
      ["Leader epoch", broker.epoch],
      ["Cluster id", broker.cluster_id],
    ]),
  );
}

/** @param {Tiers} tiers */
function resources({ disk, cache, unsynced_bytes, backlog_bytes }) {
  const lookups = cache.hits + cache.misses;
  return columns(
    card(
      "Disk",
      facts([
        ["Directory", disk.path],
        ["Log", size(disk.bytes)],
        ["Free", `${size(disk.free_bytes)} of ${size(disk.capacity_bytes)}`],
        ["Not fsynced", size(unsynced_bytes)],
        ["Sealed, not archived", size(backlog_bytes)],
      ]),
    ),
    card(
      "Cache of the bucket",
      facts([
        ["In memory", size(cache.memory_bytes)],
        ["On disk", size(cache.disk_bytes)],
        ["Hits", lookups ? `${number((100 * cache.hits) / lookups)}% of ${number(lookups)}` : "–"],
      ]),
    ),
  );
}

/** @param {Visit} visit */
export async function brokersView({ signal }) {
  const body = h("div", { class: "stack" });
  await keepFresh(signal, 5000, async () => {
    const situation = await getSituation(signal);
    const { status, cluster } = situation;
    /** @type {Broker[]} */
    const brokers = status.storage_type ? await get("brokers", signal) : [];
    const own = brokers.filter(({ node_id }) => !cluster || node_id === cluster.node_id);
    fill(
      body,
      notices(situation),
      cluster && [brokersCard(cluster), logsCard(cluster)],
      own.map((broker) => describe(broker, status.tiers)),
      status.tiers && resources(status.tiers),
    );
  });
  return [h("h1", {}, "Brokers"), body];
}
