// A record as a row that opens.

import { address } from "./address.js";
import { button, facts, fill, h } from "./dom.js";
import { time } from "./format.js";
import { forRecord, HEX_PREFIX } from "./term.js";
import { draw, looksBinary } from "./text.js";
import { hex, hexDump, laidOut, utf8 } from "./value.js";

const PREVIEW_CHARACTERS = 200;
/** What Kafka's producers send for a record with no timestamp. */
export const NO_TIMESTAMP = -1;

/** @typedef {"key" | "value" | "tag"} Name */

/** @param {string | null | undefined} text */
const nothing = (text) => h("i", {}, text === "" ? "empty" : "null");

/** @type {(fields: Fields, name: Name) => Child} */
function preview(fields, name) {
  const base64 = fields[`${name}_base64`];
  // The cut must not leave half of a character.
  const text = fields[name]?.slice(0, PREVIEW_CHARACTERS).replace(/\p{Cs}$/u, "");
  /** @param {string} bytes */
  const asHex = (bytes) => [h("i", {}, `${HEX_PREFIX} `), hex(bytes)];
  if (base64) return asHex(atob(base64.slice(0, PREVIEW_CHARACTERS)));
  if (!text) return nothing(text);
  return looksBinary(text) ? asHex(utf8(text)) : draw(text, name === "value" ? "line" : "key");
}

/** @type {(fields: Fields, name: Name, inHex: boolean) => Child} */
function whole(fields, name, inHex) {
  const base64 = fields[`${name}_base64`];
  const text = fields[name];
  if (base64) return hexDump(atob(base64));
  if (!text) return nothing(text);
  if (inHex || looksBinary(text)) return hexDump(utf8(text));
  return h("pre", {}, laidOut(text, name === "value" ? "lines" : "key"));
}

/** @type {(record: LogRecord, inHex: boolean) => Child} */
function contents(record, inHex) {
  const headers = facts(
    record.headers.map((header) => [preview(header, "key"), whole(header, "value", inHex)]),
  );
  return facts([
    ["Key", whole(record, "key", inHex)],
    ["Value", whole(record, "value", inHex)],
    ["Headers", record.headers.length ? headers : h("i", {}, "none")],
  ]);
}

/** @type {(topic: string, record: LogRecord) => HTMLElement} */
function details(topic, record) {
  const { partition, offset } = record;
  /** @type {(label: string, query: Record<string, string | number> | null) => Child} */
  const link = (label, query) =>
    query && h("a", { href: address(["topics", topic, "records"], query) }, label);
  const shown = h("div", {}, contents(record, false));
  let inHex = false;
  const toggle = button("Show as hex", () => {
    inHex = !inHex;
    fill(toggle, inHex ? "Show as text" : "Show as hex");
    fill(shown, contents(record, inHex));
  });
  const actions = [
    toggle,
    link("Records with this key", forRecord("key", record)),
    link("Records with this tag", forRecord("tag", record)),
    link(`Partition ${partition}, offset ${offset}`, { partition, from: offset, until: offset + 1 }),
  ];
  return h("div", {}, shown, h("div", { class: "actions" }, actions));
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
  const when = timestamp === NO_TIMESTAMP ? h("i", {}, "no timestamp") : time(timestamp);
  const previews = [preview(record, "key"), preview(record, "tag"), preview(record, "value")];
  const row = h("details", {}, h("summary", {}, cells(partition, offset, when, ...previews)));
  row.addEventListener("toggle", () => row.append(details(topic, record)), { once: true });
  return row;
}
