// Records by key, tag, time or offset, a page at a time.

import { hereWith } from "./address.js";
import { explain, get, segment } from "./api.js";
import { fill, h, note, problem } from "./dom.js";
import { count } from "./format.js";
import { filters, PAGE_RECORDS, recordHeadings, recordRow } from "./record.js";
import { topicHeading } from "./topic.js";

/** @param {Visit} visit */
export function searchView({ name, query, signal }) {
  const { form, parameters } = filters(query, ["key", "tag", "partition", "from", "until"], "Search");
  const rows = h("div", { class: "records", hidden: true }, recordHeadings());
  const outcome = h("div", { class: "outcome", role: "status" }, note("Searching…"));

  async function search() {
    const started = performance.now();
    /** @type {HTMLDetailsElement[]} */
    const found = [];
    let cursor = query.get("cursor");
    // The broker bounds the work for each answer, so one can be short or empty and still lead on.
    do {
      if (cursor) parameters.set("cursor", cursor);
      parameters.set("limit", `${PAGE_RECORDS - found.length}`);
      /** @type {RecordPage} */
      const page = await get(`topics/${segment(name)}/records?${parameters}`, signal);
      found.push(...page.records.map((record) => recordRow(name, record)));
      rows.append(...found.filter((row) => !row.parentNode));
      rows.hidden = found.length === 0;
      cursor = page.next;
    } while (cursor && found.length < PAGE_RECORDS);

    if (found.length === 1) found[0].open = true;
    const took = `in ${Math.ceil(performance.now() - started)} ms`;
    const order = found.length > 1 ? ", by partition and offset" : "";
    const none = query.has("cursor") ? "There are no more records." : "No record matches.";
    fill(
      outcome,
      note(found.length ? `Found ${count(found.length, "record")} ${took}${order}.` : none),
      cursor && h("a", { class: "button", href: hereWith({ cursor }) }, "Next page"),
    );
  }

  search().catch((error) => fill(outcome, problem(explain(error))));
  return [topicHeading(name, "Records"), h("div", { class: "card" }, form, outcome, rows)];
}
