// The range of a search: how it is read, how it is told, and why nothing is in it.

import { get, segment } from "./api.js";
import { time } from "./format.js";
import { collect } from "./pages.js";
import { NO_TIMESTAMP } from "./record.js";

const TIME_OF_DAY = /^\d\d:\d\d/;
const DAY = /^\d{4}[-/.]\d\d[-/.]\d\d/;

/**
 * Gives a bare time of day the date of the range's other end. The broker would take it for a time of today.
 * @param {URLSearchParams} parameters
 */
export function shareDay(parameters) {
  for (const [name, other] of [
    ["until", "from"],
    ["from", "until"],
  ]) {
    const typed = parameters.get(name) ?? "";
    const day = parameters.get(other)?.match(DAY)?.[0];
    if (day && TIME_OF_DAY.test(typed)) parameters.set(name, `${day} ${typed}`);
  }
}

/** @param {number} ms */
const moment = (ms) => time(ms).replace(/\.000$/, "");

/**
 * The range in a sentence, unless it is the whole topic.
 * @param {SearchedRange} range
 */
export function describeRange({ from_ms, until_ms, from_offset, until_offset }) {
  const times = [
    from_ms !== null && `from ${moment(from_ms)}`,
    until_ms !== null && `until ${moment(until_ms)}`,
  ];
  const offsets = [
    from_offset !== null && `from offset ${from_offset}`,
    until_offset && `${from_offset === null ? "" : "and "}before offset ${until_offset}`,
  ];
  const parts = [times.some(Boolean) && [...times, "UTC"], offsets.some(Boolean) && offsets];
  const told = parts.flatMap((words) => (words ? [words.filter(Boolean).join(" ")] : [])).join(", ");
  return told && `Searched ${told}.`;
}

/** @type {(visit: Visit, parameters: URLSearchParams) => Promise<Partition[]>} */
async function partitionsSearched({ name, signal }, parameters) {
  /** @type {Topic} */
  const { partitions } = await get(`topics/${segment(name)}`, signal);
  const only = parameters.get("partition");
  return partitions.filter(({ partition }) => !only || partition === Number(only));
}

/**
 * Says so if the range starts among deleted records.
 * @type {(partitions: Partition[], range: SearchedRange) => string | undefined}
 */
function deleted(partitions, { from_offset }) {
  const trimmed = partitions.filter(({ first }) => first > (from_offset ?? 0));
  if (trimmed.length === 0) return undefined;
  const { partition, first } = trimmed[0];
  const others = trimmed.length > 1 ? ", and other partitions have been trimmed too" : "";
  return `Retention or a trim has deleted partition ${partition}'s records before offset ${first}${others}.`;
}

/**
 * What a search that found records leaves out of its range.
 * @type {(visit: Visit, parameters: URLSearchParams, range: SearchedRange) => Promise<string | undefined>}
 */
export async function whatIsMissing(visit, parameters, range) {
  if (range.from_offset === null) return undefined;
  return deleted(await partitionsSearched(visit, parameters), range);
}

/**
 * Why a search found nothing, as far as its range tells.
 * @type {(visit: Visit, parameters: URLSearchParams, range: SearchedRange) => Promise<string | undefined>}
 */
export async function whyEmpty(visit, parameters, range) {
  const fromOffset = range.from_offset ?? 0;
  const untilOffset = range.until_offset ?? Infinity;
  const fromMs = range.from_ms ?? -Infinity;
  const untilMs = range.until_ms ?? Infinity;
  if (parameters.get("from")?.toLowerCase() === "latest")
    return "Latest is the place after the last record. The live tail shows what comes next.";
  if (fromMs > untilMs || fromOffset > untilOffset) return "From is after Until.";
  if (fromMs === untilMs || fromOffset === untilOffset)
    return "The range is empty, since it ends just before Until.";

  const partitions = await partitionsSearched(visit, parameters);
  const subject = parameters.get("partition") ? "The partition" : "The topic";
  const highest = partitions.reduce((most, { end }) => Math.max(most, end), 0);
  if (highest === 0) return `${subject} has had no records yet.`;
  if (fromOffset >= highest) return `${subject}'s highest offset is ${highest - 1}.${asDate(fromOffset)}`;
  const isKept = partitions.some(
    ({ first, end }) => Math.max(first, fromOffset) < Math.min(end, untilOffset),
  );
  const gone = deleted(partitions, range);
  if (!isKept) return gone;

  const hasTimes = range.from_ms !== null || range.until_ms !== null;
  const held = hasTimes && (await timesHeld(visit, parameters));
  return [held && `${subject}'s ${held}.`, gone].filter(Boolean).join(" ");
}

/** @param {number} offset */
function asDate(offset) {
  const digits = String(offset);
  if (digits.length === 13) return ` A number is an offset: for milliseconds, write @${digits}.`;
  const date = digits.match(/^(20\d\d)([01]\d)([0-3]\d)$/);
  return date ? ` A number is an offset: for a date, write ${date.slice(1).join("-")}.` : "";
}

/** @type {(visit: Visit, parameters: URLSearchParams) => Promise<string | undefined>} */
async function timesHeld(visit, parameters) {
  const dated = new URLSearchParams({
    partition: parameters.get("partition") ?? "",
    from: `@${NO_TIMESTAMP + 1}`,
  });
  /** @param {Order} order */
  const first = async (order) => (await collect(visit, dated, { order, limit: 1 })).records.at(0)?.timestamp;
  const [oldest, newest] = await Promise.all([first("oldest"), first("newest")]);
  if (oldest === undefined || newest === undefined) return "records have no timestamps";
  return `records run from ${moment(oldest)} to ${moment(newest)} UTC`;
}
