// One page of a search, and the addresses of the pages beside it.
//
// By time, the address holds a cursor to read `after`, or one to read `before` in the opposite order. By offset
// the broker only reads forwards, so `cursor` lists those of all pages up to this one.

import { segment } from "./api.js";
import { askForRecords } from "./decoded.js";
import { FIRST_PAGE, limitOf, orderOf } from "./filters.js";
import { styleOf } from "./style.js";

/** Of the keys and values in a page. A tab that holds much more is ended by its browser. */
const PAGE_CHARACTERS = 256 << 20;

/**
 * @typedef {object} Found
 * @property {LogRecord[]} records
 * @property {SearchedRange} range
 * @property {number} start The number of the first record, from 1.
 * @property {Changes | null} previous The changes to the address for that page.
 * @property {Changes | null} next
 */

/** @typedef {(records: LogRecord[]) => void} Progress It is given all that have been found so far. */

/** @param {LogRecord} record */
const charactersOf = ({ key, key_base64, value, value_base64 }) =>
  (key ?? key_base64 ?? "").length + (value ?? value_base64 ?? "").length;

/**
 * Asks until it has `limit` records or there are no more. The broker bounds the work for each answer, so one can
 * be short or empty and still lead on.
 * @param {{name: string, signal: AbortSignal}} visit
 * @param {URLSearchParams} parameters
 * @param {{order: Order, limit: number, cursor?: string | null, decode?: boolean, progress?: Progress}} wanted
 */
export async function collect(
  { name, signal },
  parameters,
  { order, limit, cursor, decode = false, progress },
) {
  /** @type {LogRecord[]} */
  const records = [];
  const asked = new URLSearchParams(parameters);
  asked.set("order", order);
  let previous;
  for (;;) {
    asked.set("cursor", cursor ?? "");
    asked.set("limit", `${limit - records.length}`);
    /** @type {RecordPage} */
    const page = await askForRecords(`topics/${segment(name)}/records?${asked}`, { signal }, decode);
    records.push(...page.records);
    progress?.(records);
    previous ??= page.previous;
    cursor = page.next;
    if (!cursor || records.length >= limit) return { records, previous, next: cursor, range: page.range };
    if (records.reduce((sum, record) => sum + charactersOf(record), 0) > PAGE_CHARACTERS)
      throw new Error(
        `These records are too large for one page. Ask for ${records.length} or fewer per page.`,
      );
  }
}

/**
 * A record as it is stored, with nothing decoded.
 * @type {(visit: Visit, record: LogRecord) => Promise<LogRecord>}
 */
export async function storedRecord(visit, { partition, offset, timestamp }) {
  const place = new URLSearchParams({ partition: `${partition}`, from: `${offset}`, until: `${offset + 1}` });
  const [stored] = (await collect(visit, place, { order: "offset", limit: 1 })).records;
  // A log that lost the record gives its offset to another.
  if (stored?.timestamp !== timestamp) throw new Error("This record is no longer in the topic.");
  return stored;
}

/** @type {(visit: Visit, parameters: URLSearchParams, progress: Progress) => Promise<Found>} */
export async function findPage(visit, parameters, progress) {
  const { query } = visit;
  const order = orderOf(query);
  const limit = limitOf(query);
  const decode = styleOf(visit) === "decoded";
  if (order === "offset") return byOffset(visit, parameters, { limit, decode, progress });
  const before = query.get("before");
  const after = query.get("after");
  const opposite = order === "newest" ? "oldest" : "newest";
  /** @param {LogRecord[]} records */
  const inOrder = (records) => (before ? records.toReversed() : records);
  const found = await collect(visit, parameters, {
    order: before ? opposite : order,
    limit,
    cursor: before ?? after,
    decode,
    progress: (records) => progress(inOrder(records)),
  });

  const records = inOrder(found.records);
  const earlier = before ? found.next : after && found.previous;
  const later = before ? found.previous : found.next;
  const start = earlier ? Math.max(parseInt(query.get("start") ?? "") || 1, 1) : 1;
  return {
    records,
    range: found.range,
    start,
    previous: earlier ? { ...FIRST_PAGE, before: earlier, start: Math.max(start - limit, 1) } : null,
    next: later ? { ...FIRST_PAGE, after: later, start: start + records.length } : null,
  };
}

/**
 * @param {Visit} visit
 * @param {URLSearchParams} parameters
 * @param {{limit: number, decode: boolean, progress: Progress}} wanted
 * @returns {Promise<Found>}
 */
async function byOffset(visit, parameters, wanted) {
  const trail = visit.query.get("cursor")?.split(",") ?? [];
  const cursor = trail.at(-1);
  const { records, next, range } = await collect(visit, parameters, { ...wanted, order: "offset", cursor });
  // In this order a `next` does not promise another match.
  const beyond = next && (await collect(visit, parameters, { order: "offset", limit: 1, cursor: next }));
  /** @param {string[]} cursors */
  const pageAt = (cursors) => ({ ...FIRST_PAGE, order: "offset", cursor: cursors.join(",") });
  return {
    records,
    range,
    start: trail.length * wanted.limit + 1,
    previous: trail.length ? pageAt(trail.slice(0, -1)) : null,
    next: beyond && beyond.records.length ? pageAt([...trail, next]) : null,
  };
}
