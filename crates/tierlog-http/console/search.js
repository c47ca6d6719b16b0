// Records by key, tag, time or offset, a page at a time.

import { hereWith } from "./address.js";
import { explain, isRefusal } from "./api.js";
import { fill, h, note, problem } from "./dom.js";
import { filters, FIRST_PAGE, orderOf, ORDERS } from "./filters.js";
import { count, number } from "./format.js";
import { findPage } from "./pages.js";
import { describeRange, shareDay, whatIsMissing, whyEmpty } from "./range.js";
import { recordHeadings, recordRow } from "./record.js";
import { reopen } from "./refresh.js";
import { otherReading } from "./term.js";
import { topicHeading } from "./topic.js";

const PATIENCE_MS = 3000;
const RETRY_MS = 2000;
const SLOW = "Still searching. Older records come from the bucket, which may be slow or out of reach.";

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

/** @type {(label: string, changes: Record<string, string | number> | null) => Child} */
const pageLink = (label, changes) => changes && h("a", { class: "button", href: hereWith(changes) }, label);

/** @param {URLSearchParams} query */
const otherReadings = (query) =>
  [otherReading("key", query), otherReading("tag", query)].map(
    (other) => other && note(h("a", { href: hereWith(other.parameters) }, other.label)),
  );

/** @param {Visit} visit */
export function searchView(visit) {
  const { name, query, signal } = visit;
  const { form, parameters } = filters(
    query,
    ["key", "tag", "partition", "from", "until", "order"],
    "Search",
  );
  shareDay(parameters);
  const findings = h("div", { class: "findings", role: "status" }, note("Searching…"));
  const pages = h("div", { class: "pages" });
  const rows = h("div", { class: "records", hidden: true });

  /** @type {(found: import("./pages.js").Found, tookMs: number) => Promise<void>} */
  async function show(found, tookMs) {
    const { records, range, start, previous, next } = found;
    const drawn = records.map((record) => recordRow(name, record));
    if (drawn.length === 1) drawn[0].open = true;
    fill(rows, recordHeadings(), drawn);
    rows.hidden = drawn.length === 0;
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
    const explanation = records.length ? whatIsMissing : whyEmpty;
    const remark = await explanation(visit, parameters, range).catch(() => undefined);
    if (remark) findings.append(h("p", {}, remark));
  }

  async function search() {
    const started = performance.now();
    const slow = setTimeout(
      () => findings.querySelector(".problem") ?? fill(findings, note(SLOW)),
      PATIENCE_MS,
    );
    try {
      const found = await findPage(visit, parameters).finally(() => clearTimeout(slow));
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
      );
      fill(findings, problem(explain(error)), mayPass && note("Trying again…"));
      if (mayPass) setTimeout(search, RETRY_MS);
    }
  }

  search();
  const outcome = h("div", { class: "outcome" }, findings, pages);
  return [topicHeading(name, "Records"), h("div", { class: "card" }, form, outcome, rows)];
}
