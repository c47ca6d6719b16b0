// Mirrored topics: how far each copy is behind its source, and why one has stopped.

import { address } from "./address.js";
import { get, isRefusal, segment } from "./api.js";
import { badge, card, h, note } from "./dom.js";
import { count, duration, number, sentence } from "./format.js";
import { listing, minor, numeric } from "./table.js";

/** When the alert on the same figure starts to count. */
const FAR_BEHIND_SECONDS = 300;
/** When the broker takes it that no mirror runs. */
const SILENT_MS = 10_000;
const NAMED_TOPICS = 3;

/** @type {Record<string, [label: string, tone: string]>} */
const STATES = {
  waiting: ["Waiting", "warn"],
  copying: ["Copying", "good"],
  stopped: ["Stopped", "bad"],
  promoted: ["Promoted", ""],
  unavailable: ["Unavailable", "bad"],
};

/**
 * The mirrored topics that the user may describe.
 * @param {AbortSignal} signal
 * @returns {Promise<Mirror[]>}
 */
export const getMirrors = (signal) => get("mirror", signal);

/**
 * Null, on a back end that cannot be a mirror's target.
 * @type {(name: string, signal: AbortSignal) => Promise<Mirror | null>}
 */
export const getMirror = (name, signal) =>
  get(`topics/${segment(name)}/mirror`, signal).catch((error) =>
    isRefusal(error, "unsupported") ? null : Promise.reject(error),
  );

/** @param {MirroredPartition} row */
const isStopped = (row) => row.state === "stopped";

/** @param {MirroredPartition} row */
const isFollowing = (row) => row.state === "waiting" || row.state === "copying";

/** @param {MirroredPartition} row */
const isFarBehind = (row) => isFollowing(row) && row.lag_seconds > FAR_BEHIND_SECONDS;

/** @param {Mirror} mirror */
export function mirrorBadge({ partitions }) {
  const stopped = partitions.filter(isStopped).length;
  if (stopped > 0) return badge(`Mirrored, ${number(stopped)} stopped`, "bad");
  return partitions.some(isFarBehind) ? badge("Mirrored, behind", "warn") : badge("Mirrored", "");
}

/**
 * A line for the partitions that have one kind of trouble, with links to the first of their topics.
 * @type {(mirrors: Mirror[], isTroubled: (row: MirroredPartition) => boolean, trouble: string) => Child}
 */
function troubleLine(mirrors, isTroubled, trouble) {
  const topics = mirrors.filter(({ partitions }) => partitions.some(isTroubled));
  if (topics.length === 0) return null;
  const troubled = topics.flatMap(({ partitions }) => partitions.filter(isTroubled));
  const links = topics
    .slice(0, NAMED_TOPICS)
    .map(({ topic }, index) => [index > 0 && ", ", h("a", { href: address(["topics", topic]) }, topic)]);
  const others = topics.length - NAMED_TOPICS;
  return h(
    "p",
    { class: "problem", role: "alert" },
    `The mirror ${trouble} in ${count(troubled.length, "partition")} of `,
    links,
    others > 0 ? ` and ${number(others)} more.` : ".",
  );
}

/**
 * The lines that go on top of a page.
 * @param {Mirror[]} mirrors
 */
export const mirrorProblems = (mirrors) => [
  troubleLine(mirrors, isStopped, "has stopped"),
  troubleLine(mirrors, isFarBehind, `is over ${duration(FAR_BEHIND_SECONDS * 1000)} behind`),
];

/** @param {MirroredPartition} row */
function silence({ state, reported_ms_ago }) {
  if (state !== "waiting") return null;
  if (reported_ms_ago === null) return note("No mirror has reported yet.");
  return reported_ms_ago >= SILENT_MS && note(`No mirror has reported for ${duration(reported_ms_ago)}.`);
}

/** @param {MirroredPartition} row */
function state(row) {
  const [label, tone] = STATES[row.state] ?? [row.state, ""];
  return [
    badge(label, isFarBehind(row) ? "warn" : tone),
    silence(row),
    row.problem && note(sentence(row.problem)),
  ];
}

/**
 * A column of figures that may be unknown.
 * @param {string} title
 * @param {(row: MirroredPartition) => number | null} figure
 * @param {(value: number) => string} show
 */
const ifKnown = (title, figure, show) =>
  numeric(
    title,
    (/** @type {MirroredPartition} */ row) => (row.state === "unavailable" ? null : figure(row)) ?? -1,
    (value) => (value < 0 ? "–" : show(value)),
  );

/** @type {Column<MirroredPartition>[]} */
const COLUMNS = [
  { title: "Partition", order: (row) => row.partition, cell: (row) => row.partition },
  { title: "State", order: (row) => (isStopped(row) ? "" : row.state), cell: state },
  minor(ifKnown("Source's next offset", (row) => row.source_end, String)),
  ifKnown("Lag", (row) => row.lag_records, number),
  ifKnown(
    "Behind by",
    (row) => row.lag_seconds,
    (seconds) => (seconds ? duration(seconds * 1000) : "0 s"),
  ),
];

/** The part of a topic's page that is seen only while the topic is mirrored. Stopped partitions come first. */
export function mirrorCard() {
  const partitions = listing({ columns: COLUMNS, sort: "State", empty: null, prefix: "mirror-" });
  const readOnly = note(
    "Only the mirror writes to this topic. Other writers are refused until ",
    h("code", {}, "tierlog mirror promote"),
    " opens it.",
  );
  const element = card("Mirror", readOnly, partitions.element);
  return {
    element,
    /** @param {Mirror | null} mirror */
    show(mirror) {
      element.hidden = !mirror?.mirrored;
      partitions.show(mirror?.mirrored ? mirror.partitions : []);
    },
  };
}
