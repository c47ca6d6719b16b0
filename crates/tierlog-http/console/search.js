// Records by key, tag, header, time or offset, a page at a time.

import { hereWith } from "./address.js";
import { explain, isRefusal } from "./api.js";
import { isDecoded, NO_SCHEMAS } from "./decoded.js";
import { fill, h, note, problem } from "./dom.js";
import { filters, FIRST_PAGE, orderOf, ORDERS } from "./filters.js";
import { count, number } from "./format.js";
import { collect, findPage } from "./pages.js";
import { describeRange, shareDay, whatIsMissing, whyEmpty } from "./range.js";
import { recordList } from "./record.js";
import { reopen } from "./refresh.js";
import { styleOf, undecodedLink } from "./style.js";
import { otherReading } from "./term.js";
import { topicHeading } from "./topic.js";

const PATIENCE_MS = 3000;
const RETRY_MS = 2000;
const SLOW = "Still searching. Older records come from the bucket, which may be slow or out of reach.";
const SCANNING = "Still searching. Headers have no index: a key, a tag or a shorter range makes it quicker.";
const FRAMED_KEYS =
  "This topic's keys have a schema, and are found by their bytes. Open a record, and choose “Records with this key”.";

/** @type {(found: import("./pages.js").Found, order: Order, tookMs: number) => string} */
function tally({ records, start, previous, next }, order, tookMs) {
  const sorted = ORDERS[order].toLowerCase();
  if (!previous && !next) {
    const found = `Found ${count(records.length, "record")} in ${number(Math.ceil(tookMs))} ms`;
    return records.length > 1 ? `${found}, ${sorted}.` : `${found}.`;
  }
  const last = number(start + records.length - 1);
  return `Records ${number(start)} to ${last}${next ? ", more follow" : ` of ${last}`}. ${ORDERS[order]}.`;
}

/** @type {(label: string, changes: Changes | null) => Child} */
const pageLink = (label, changes) => changes && h("a", { class: "button", href: hereWith(changes) }, label);

/** @param {URLSearchParams} query */
const otherReadings = (query) =>
  [otherReading("key", query), otherReading("tag", query)].map(
    (other) => other && note(h("a", { href: hereWith(other.parameters) }, other.label)),
  );

/**
 * Warns one who typed a key as it is decoded, going by the newest record.
 * @type {(visit: Visit) => Promise<string | undefined>}
 */
async function keysAreFramed(visit) {
  if (styleOf(visit) !== "decoded" || !visit.query.get("key")) return undefined;
  const { records } = await collect(visit, new URLSearchParams(), {
    order: "newest",
    limit: 1,
    decode: true,
  });
  return records.some((record) => isDecoded(record, "key")) ? FRAMED_KEYS : undefined;
}

/** @param {Visit} visit */
export function searchView(visit) {
  const { name, query, signal } = visit;
  const { form, parameters } = filters(
    visit,
    [
      ["key", "tag", "header"],
      ["partition", "from", "until", "order", "limit", "show"],
    ],
    "Search",
  );
  shareDay(parameters);
  const findings = h("div", { class: "findings", role: "status" }, note("Searching…"));
  const pages = h("div", { class: "pages" });
  const rows = recordList(visit);

  /** @type {(found: import("./pages.js").Found, tookMs: number) => Promise<void>} */
  async function show(found, tookMs) {
    const { records, range, start, previous, next } = found;
    const drawn = rows.show(records);
    if (drawn.length === 1) drawn[0].open = true;
    const searched = describeRange(range) && note(describeRange(range));

    if (records.length === 0 && Object.keys(FIRST_PAGE).some((part) => query.has(part))) {
      fill(findings, note("There are no more records."), searched);
      fill(pages, pageLink("First page", FIRST_PAGE));
      return;
    }
    if (records.length === 0) fill(findings, note("No record matches."), searched, otherReadings(query));
    else fill(findings, note(tally(found, orderOf(query), tookMs)), searched);
    // What lies before record 1 has been written since the first page was shown.
    const back =
      previous && start === 1 ? pageLink("First page", FIRST_PAGE) : pageLink("Previous page", previous);
    fill(pages, back, pageLink("Next page", next));

    // The result stands without a remark, so a failure to find one is not shown.
    const explanations = records.length ? [whatIsMissing] : [whyEmpty, keysAreFramed];
    for (const explanation of explanations) {
      const remark = await explanation(visit, parameters, range).catch(() => undefined);
      if (remark) findings.append(h("p", {}, remark));
    }
  }

  async function search() {
    const started = performance.now();
    const slow = setTimeout(
      () => findings.querySelector(".problem") ?? fill(findings, note(query.get("header") ? SCANNING : SLOW)),
      PATIENCE_MS,
    );
    try {
      const found = await findPage(visit, parameters, rows.show).finally(() => clearTimeout(slow));
      await show(found, performance.now() - started);
    } catch (error) {
      if (signal.aborted) return;
      if (isRefusal(error, "unauthorized")) return reopen();
      const mayPass = isRefusal(
        error,
        "unreachable",
        "unavailable",
        "not_owner",
        "busy",
        "closed",
        "throttled",
        NO_SCHEMAS,
      );
      const offer = isRefusal(error, NO_SCHEMAS) && [" ", undecodedLink()];
      fill(findings, problem(explain(error)), mayPass && note("Trying again…", offer));
      if (mayPass) setTimeout(search, RETRY_MS);
    }
  }

  search();
  const outcome = h("div", { class: "outcome" }, findings, pages);
  return [topicHeading(name, "Records"), h("div", { class: "card" }, form, outcome, rows.element)];
}
