// A record as a row that opens, and the form that chooses records.

import { address, hereWith } from "./address.js";
import { facts, h } from "./dom.js";
import { time, visible } from "./format.js";
import { reopen } from "./refresh.js";
import { hex, hexDump, laidOut } from "./value.js";

export const PAGE_RECORDS = 50;
const PREVIEW_CHARACTERS = 200;

const FILTERS = {
  key: ["Key", "any"],
  tag: ["Tag", "any"],
  partition: ["Partition", "all"],
  from: ["From", "offset, date or age (2h)"],
  until: ["Until", "offset, date or age"],
};

/** @type {(fields: Fields, name: "key" | "value" | "tag", whole?: boolean) => Child} */
function field(fields, name, whole = false) {
  const [text, base64] = [fields[name], fields[`${name}_base64`]];
  if (base64 && whole) return h("pre", {}, hexDump(atob(base64)));
  if (base64) return [h("i", {}, "bytes "), hex(atob(base64.slice(0, PREVIEW_CHARACTERS)))];
  if (!text) return h("i", {}, text === "" ? "empty" : "null");
  return whole ? h("pre", {}, laidOut(text)) : visible(text.slice(0, PREVIEW_CHARACTERS));
}

/** @type {(topic: string, record: LogRecord) => Child} */
function details(topic, record) {
  const { partition, offset, headers } = record;
  const href = address(["topics", topic, "records"], { partition, from: offset, until: offset + 1 });
  const listed = facts(headers.map((header) => [field(header, "key"), field(header, "value", true)]));
  return facts([
    ["Key", field(record, "key", true)],
    ["Value", field(record, "value", true)],
    ["Headers", headers.length ? listed : h("i", {}, "none")],
    ["Link", h("a", { href }, `Partition ${partition}, offset ${offset}`)],
  ]);
}

/** @type {(...cells: Child[]) => Child} */
const cells = (...cells) => cells.map((cell) => h("span", {}, cell));

export const recordHeadings = () =>
  h(
    "div",
    { class: "headings", "aria-hidden": "true" },
    cells("Part.", "Offset", "Time (UTC)", "Key", "Tag", "Value"),
  );

/** @type {(topic: string, record: LogRecord) => HTMLDetailsElement} */
export function recordRow(topic, record) {
  const { partition, offset, timestamp } = record;
  const previews = [field(record, "key"), field(record, "tag"), field(record, "value")];
  const row = h("details", {}, h("summary", {}, cells(partition, offset, time(timestamp), ...previews)));
  row.addEventListener("toggle", () => row.append(h("div", {}, details(topic, record))), { once: true });
  return row;
}

/**
 * The form, and the API's parameters for what the address holds.
 * @param {URLSearchParams} query
 * @param {(keyof typeof FILTERS)[]} names
 * @param {string} action
 */
export function filters(query, names, action) {
  const inputs = names.map((name) => {
    const attributes = { placeholder: FILTERS[name][1], autocomplete: "off", spellcheck: "false" };
    return h("input", { id: name, value: query.get(name) ?? "", ...attributes });
  });
  const labelled = inputs.map((input, at) => h("label", { class: input.id }, FILTERS[names[at]][0], input));
  const form = h(
    "form",
    { class: "filters" },
    labelled,
    h("button", { id: "submit", class: "primary" }, action),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const wanted = hereWith({
      ...Object.fromEntries(inputs.map(({ id, value }) => [id, value])),
      cursor: "",
    });
    if (wanted === location.hash) reopen();
    else location.hash = wanted;
  };
  const given = [...query].filter(([name]) => names.some((known) => known === name));
  return { form, parameters: new URLSearchParams(given) };
}
