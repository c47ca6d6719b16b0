// Records as rows that open.

import { address } from "./address.js";
import { explain } from "./api.js";
import { isDecoded } from "./decoded.js";
import { badge, button, facts, fill, h, problem } from "./dom.js";
import { time, visible } from "./format.js";
import { storedRecord } from "./pages.js";
import { sameStyle, styleOf } from "./style.js";
import { forRecord, HEX_PREFIX } from "./term.js";
import { draw, looksBinary } from "./text.js";
import { base64Start, hex, hexDump, inBase64, laidOut, utf8 } from "./value.js";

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

/** @type {(record: LogRecord, name: "key" | "value") => boolean} */
const hasBytes = (record, name) => Boolean(record[name] || record[`${name}_base64`]);

/** @type {(record: LogRecord, name: "key" | "value", style: Style) => Child} */
function styledPreview(record, name, style) {
  if (style !== "base64" || !hasBytes(record, name)) return preview(record, name);
  return base64Start(record, name, PREVIEW_CHARACTERS).start;
}

/** @type {(record: LogRecord, name: "key" | "value", style: Style | "hex") => Child} */
function styledWhole(record, name, style) {
  if (isDecoded(record, name)) {
    const schema = h("p", { class: "note" }, `Decoded with schema ${record[`${name}_schema_id`]}`);
    return [h("pre", {}, laidOut(record[name] ?? "", "lines")), schema];
  }
  if (style === "base64" && hasBytes(record, name)) return inBase64(record, name);
  return whole(record, name, style === "hex");
}

/** @type {(record: LogRecord, style: Style | "hex") => Child} */
function contents(record, style) {
  const headers = facts(
    record.headers.map((header) => [preview(header, "key"), whole(header, "value", style === "hex")]),
  );
  return facts([
    ["Key", styledWhole(record, "key", style)],
    ["Value", styledWhole(record, "value", style)],
    ["Headers", record.headers.length ? headers : h("i", {}, "none")],
  ]);
}

/** @type {(visit: Visit, record: LogRecord) => HTMLElement} */
function details(visit, record) {
  const { partition, offset, decode_error } = record;
  const style = styleOf(visit);
  const shown = h("div", {}, contents(record, style));
  const failure = h("div");
  const isAnyDecoded = isDecoded(record, "key") || isDecoded(record, "value");
  let stored = isAnyDecoded ? undefined : record;

  /**
   * Decoded JSON does not tell what the bytes were, so they are fetched when they are first needed.
   * @param {(stored: LogRecord) => void} use
   */
  async function withStored(use) {
    fill(failure);
    try {
      stored ??= await storedRecord(visit, record);
      if (!visit.signal.aborted) use(stored);
    } catch (error) {
      fill(failure, problem(explain(error)));
    }
  }

  let inHex = false;
  const back = {
    decoded: isAnyDecoded ? "Show decoded" : "Show as text",
    plain: "Show as text",
    base64: "Show as Base64",
  };
  /** @param {LogRecord} stored */
  function turn(stored) {
    inHex = !inHex;
    fill(toggle, inHex ? back[style] : "Show as hex");
    fill(shown, inHex ? contents(stored, "hex") : contents(record, style));
  }
  const toggle = button("Show as hex", () => withStored(turn));

  /** @param {Changes | null} query */
  const search = (query) => address(["topics", visit.name, "records"], { ...query, ...sameStyle(visit) });
  /** @type {(label: string, query: Changes | null) => Child} */
  const link = (label, query) => query && h("a", { href: search(query) }, label);
  const searchForKey = () => withStored((stored) => location.assign(search(forRecord("key", stored))));
  const actions = [
    toggle,
    isDecoded(record, "key")
      ? button("Records with this key", searchForKey, { class: "link" })
      : link("Records with this key", forRecord("key", record)),
    link("Records with this tag", forRecord("tag", record)),
    link(`Partition ${partition}, offset ${offset}`, { partition, from: offset, until: offset + 1 }),
  ];
  const whyNot =
    decode_error && h("p", { class: "problem warning" }, `Could not decode ${visible(decode_error)}`);
  return h("div", {}, whyNot, shown, h("div", { class: "actions" }, actions), failure);
}

/** @type {(...cells: Child[]) => Child} */
const cells = (...cells) => cells.map((cell) => h("span", {}, cell));

/** @type {(visit: Visit, record: LogRecord) => HTMLDetailsElement} */
function recordRow(visit, record) {
  const { partition, offset, timestamp, decode_error } = record;
  const style = styleOf(visit);
  const when = timestamp === NO_TIMESTAMP ? h("i", {}, "no timestamp") : time(timestamp);
  const previews = [
    styledPreview(record, "key", style),
    preview(record, "tag"),
    [decode_error && [badge("Not decoded", "warn"), " "], styledPreview(record, "value", style)],
  ];
  const row = h("details", {}, h("summary", {}, cells(partition, offset, when, ...previews)));
  row.addEventListener("toggle", () => row.append(details(visit, record)), { once: true });
  return row;
}

/**
 * Rows under their headings, hidden while there are none.
 * @param {Visit} visit
 */
export function recordList(visit) {
  const titles = cells("Part.", "Offset", "Time (UTC)", "Key", "Tag", "Value");
  const headings = h("div", { class: "headings", "aria-hidden": "true" }, titles);
  const rows = h("div");
  const element = h("div", { class: "records", hidden: true }, headings, rows);
  /** @type {WeakMap<LogRecord, HTMLDetailsElement>} */
  const drawn = new WeakMap();

  /**
   * Rows that stay are not touched, so an open one keeps its focus and its selection.
   * @param {LogRecord[]} records
   */
  function show(records) {
    const wanted = records.map((record) => {
      const row = drawn.get(record) ?? recordRow(visit, record);
      drawn.set(record, row);
      return row;
    });
    const staying = new Set(/** @type {Element[]} */ (wanted));
    for (const row of [...rows.children]) if (!staying.has(row)) row.remove();
    wanted.forEach((row, index) => row.parentNode ?? rows.insertBefore(row, rows.children.item(index)));
    element.hidden = wanted.length === 0;
    return wanted;
  }

  return { element, show };
}
