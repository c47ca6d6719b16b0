// One page of a search, and the addresses of the pages beside it.
//
// By time, the address holds a cursor to read `after`, or one to read `before` in the opposite order. By offset
// the broker only reads forwards, so `cursor` lists those of all pages up to this one.

import { get, segment } from "./api.js";
import { FIRST_PAGE, orderOf } from "./filters.js";

const PAGE_RECORDS = 50;

/**
 * @typedef {object} Found
 * @property {LogRecord[]} records
 * @property {SearchedRange} range
 * @property {number} start The number of the first record, from 1.
 * @property {Record<string, string | number> | null} previous The changes to the address for that page.
 * @property {Record<string, string | number> | null} next
 */

/**
 * Asks until it has `limit` records or there are no more. The broker bounds the work for each answer, so one can
 * be short or empty and still lead on.
 * @param {{name: string, signal: AbortSignal}} visit
 * @param {URLSearchParams} parameters
 * @param {{order: Order, limit: number, cursor?: string | null}} wanted
 */
export async function collect({ name, signal }, parameters, { order, limit, cursor }) {
  /** @type {LogRecord[]} */
  const records = [];
  const asked = new URLSearchParams(parameters);
  asked.set("order", order);
  let previous;
  for (;;) {
    asked.set("cursor", cursor ?? "");
    asked.set("limit", `${limit - records.length}`);
    /** @type {RecordPage} */
    const page = await get(`topics/${segment(name)}/records?${asked}`, signal);
    records.push(...page.records);
    previous ??= page.previous;
    cursor = page.next;
    if (!cursor || records.length >= limit) return { records, previous, next: cursor, range: page.range };
  }
}

/** @type {(visit: Visit, parameters: URLSearchParams) => Promise<Found>} */
export async function findPage(visit, parameters) {
  const { query } = visit;
  const order = orderOf(query);
  if (order === "offset") return byOffset(visit, parameters);
  const before = query.get("before");
  const after = query.get("after");
  const opposite = order === "newest" ? "oldest" : "newest";
  const wanted = { limit: PAGE_RECORDS, cursor: before ?? after };
  const found = await collect(visit, parameters, { ...wanted, order: before ? opposite : order });

  const records = before ? found.records.toReversed() : found.records;
  const earlier = before ? found.next : after && found.previous;
  const later = before ? found.previous : found.next;
  const start = earlier ? Math.max(parseInt(query.get("start") ?? "") || 1, 1) : 1;
  return {
    records,
    range: found.range,
    start,
    previous: earlier ? { ...FIRST_PAGE, before: earlier, start: Math.max(start - PAGE_RECORDS, 1) } : null,
    next: later ? { ...FIRST_PAGE, after: later, start: start + records.length } : null,
  };
}

/** @type {(visit: Visit, parameters: URLSearchParams) => Promise<Found>} */
async function byOffset(visit, parameters) {
  const trail = visit.query.get("cursor")?.split(",") ?? [];
  const wanted = { limit: PAGE_RECORDS, cursor: trail.at(-1) };
  const { records, next, range } = await collect(visit, parameters, { ...wanted, order: "offset" });
  // In this order a `next` does not promise another match.
  const beyond = next && (await collect(visit, parameters, { order: "offset", limit: 1, cursor: next }));
  /** @param {string[]} cursors */
  const pageAt = (cursors) => ({ ...FIRST_PAGE, order: "offset", cursor: cursors.join(",") });
  return {
    records,
    range,
    start: trail.length * PAGE_RECORDS + 1,
    previous: trail.length ? pageAt(trail.slice(0, -1)) : null,
    next: beyond && beyond.records.length ? pageAt([...trail, next]) : null,
  };
}
