// What is wrong, and what could be lost, on this broker or anywhere in its cluster. Nothing is green on doubt.

import { get, isRefusal } from "./api.js";
import { figure, h, problem, prose } from "./dom.js";
import { duration, sentence, size } from "./format.js";

/** When the alert on the same figure starts to count. */
const LATE_MS = 60_000;

/**
 * The broker's status and its cluster's, which it gives whatever else is wrong.
 * @param {AbortSignal} signal
 * @returns {Promise<Situation>}
 */
export async function getSituation(signal) {
  /** @type {Status} */
  const status = await get("status", signal);
  // Storage that is still opening has no cluster yet, and a standalone broker never has.
  /** @type {Cluster | null} */
  const cluster =
    status.tiers &&
    (await get("cluster", signal).catch((error) =>
      isRefusal(error, "unsupported") ? null : Promise.reject(error),
    ));
  return { status, cluster };
}

/** @param {Situation} situation */
function problems({ status, cluster }) {
  if (cluster) return cluster.health.problems;
  const setAside = status.tiers?.disk.set_aside.map((path) => `a failover set records aside in ${path}`);
  const [first, ...rest] = [...status.problems, ...(setAside ?? [])];
  if (status.ready) return first ? [first, ...rest] : [];
  return [first ? `the broker is not ready: ${first}` : "the broker is not ready", ...rest];
}

/**
 * What failovers may have lost. The cluster never forgets that, so a loss stops being a problem, and stays a warning,
 * once its log has changed leader again.
 * @param {Situation} situation
 */
function losses({ cluster }) {
  const logs = cluster?.logs.filter((log) => log.may_have_lost) ?? [];
  /** @param {Log} log */
  const line = ({ log, may_have_lost }) => `log ${log}: ${may_have_lost}`;
  return {
    recent: logs.filter((log) => log.lossy_epoch === log.epoch).map(line),
    earlier: logs.filter((log) => log.lossy_epoch !== log.epoch).map(line),
  };
}

/** @param {string} line */
const alarm = (line) => problem(sentence(line));

/** @param {string} line */
export const warning = (line) => h("p", { class: "problem warning", role: "status" }, prose(sentence(line)));

/**
 * The lines that go on top of a page.
 * @param {Situation} situation
 */
export function notices(situation) {
  const { recent, earlier } = losses(situation);
  const lines = [
    ...[...problems(situation), ...recent].map(alarm),
    ...[...earlier, ...(situation.cluster?.health.warnings ?? [])].map(warning),
  ];
  return lines.length > 0 && h("div", { class: "notices" }, lines);
}

/**
 * The figures of all brokers together.
 * @type {(tiers: Tiers, cluster: Cluster | null) => Totals}
 */
export const totals = ({ disk, bucket, ...tiers }, cluster) =>
  cluster?.health.totals ?? { ...tiers, ...bucket, disk_bytes: disk.bytes };

/**
 * Those of each broker that has reported.
 * @param {Situation} situation
 */
export function allTiers({ status, cluster }) {
  const reports = cluster ? cluster.health.brokers.map((broker) => broker.report) : [status];
  return reports.flatMap((report) => report?.tiers ?? []);
}

/**
 * What the loss of a disk would lose.
 * @param {Situation} situation
 */
export function safety(situation) {
  const { status, cluster } = situation;
  const title = "Not in the bucket yet";
  if (!status.tiers) return figure(title, "Unknown", "The storage is not open yet.", "warn");
  const { unshipped_bytes, unshipped_age_ms, disk_bytes } = totals(status.tiers, cluster);
  if (!status.tiers.bucket.offload)
    return figure(title, size(disk_bytes), "Offload is off: records stay on this disk.", "warn");

  const age = `The oldest of it is ${duration(unshipped_age_ms)} old.`;
  const doubts = cluster?.health.doubts ?? [];
  if (doubts.length > 0) {
    const why = sentence(doubts.join("; "));
    return unshipped_bytes
      ? figure(title, `At least ${size(unshipped_bytes)}`, `${age} ${why}`, "bad")
      : figure(title, "Unknown", why, "warn");
  }
  const troubles = [problems(situation), losses(situation).recent, cluster?.health.warnings ?? []];
  const isWell = troubles.flat().length === 0;
  if (!unshipped_bytes) {
    const detail = `Losing ${cluster ? "any broker's" : "the"} disk would lose no record.`;
    return figure(title, "Nothing", detail, isWell ? "good" : "");
  }
  if (unshipped_age_ms > LATE_MS)
    return figure(title, size(unshipped_bytes), `Uploads are behind. ${age}`, "bad");
  return figure(title, size(unshipped_bytes), age, isWell ? "good" : "warn");
}
