// The form that chooses records. What it holds is kept in the address.

import { hereWith } from "./address.js";
import { h } from "./dom.js";
import { reopen } from "./refresh.js";
import { several, textField } from "./several.js";
import { styleOf, STYLES, stylesFor } from "./style.js";
import { forTyped, typedFor } from "./term.js";

const PAGE_RECORDS = 50;
const MOST_PAGE_RECORDS = 1000;
const TEXT_OR_HEX = "text, or hex: 00 ff";
/** The parts of an address that say how records are shown, and not which ones match. */
const PRESENTATION = ["order", "limit", "show"];

/** @type {Record<Order, string>} */
export const ORDERS = { newest: "Newest first", oldest: "Oldest first", offset: "By partition and offset" };

/** The changes to an address that lead to the first page of its search. */
export const FIRST_PAGE = { after: "", before: "", cursor: "", start: "" };

/**
 * @param {URLSearchParams} query
 * @returns {Order}
 */
export function orderOf(query) {
  const order = query.get("order");
  if (order === "oldest" || order === "offset") return order;
  return query.has("cursor") ? "offset" : "newest";
}

/**
 * How many records make a page.
 * @param {URLSearchParams} query
 */
export function limitOf(query) {
  const limit = parseInt(query.get("limit") ?? "");
  return limit > 0 ? Math.min(limit, MOST_PAGE_RECORDS) : PAGE_RECORDS;
}

/** @typedef {{element: HTMLElement, read: () => Changes}} Control */

/** @type {(label: string, field: HTMLElement, read: () => Changes) => Control} */
const labelled = (label, field, read) => ({ element: h("label", { class: field.id }, label, field), read });

/** @type {(name: string, label: string, placeholder: string, query: URLSearchParams) => Control} */
function trimmed(name, label, placeholder, query) {
  const field = textField(name, query.get(name) ?? "", { placeholder });
  return labelled(label, field, () => ({ [name]: field.value.trim() }));
}

/**
 * The first option is the default, which an address leaves out.
 * @type {(name: string, label: string, options: [string, string][], chosen: string) => Control}
 */
function choice(name, label, options, chosen) {
  const field = h(
    "select",
    { id: name },
    options.map(([value, text]) => h("option", { value, selected: value === chosen }, text)),
  );
  return labelled(label, field, () => ({ [name]: field.selectedIndex ? field.value : "" }));
}

/** @satisfies {Record<string, (visit: Visit) => Control>} */
const CONTROLS = {
  key({ query }) {
    const words = { label: "Key", placeholder: TEXT_OR_HEX, joiner: "or" };
    const { element, values } = several("key", words, typedFor("key", query));
    return { element, read: () => forTyped("key", values()) };
  },
  tag({ query }) {
    const field = textField("tag", typedFor("tag", query)[0] ?? "", { placeholder: TEXT_OR_HEX });
    return labelled("Tag", field, () => forTyped("tag", [field.value]));
  },
  header({ query }) {
    const words = { label: "Header", placeholder: "name=value, or name", joiner: "and" };
    const { element, values } = several("header", words, query.getAll("header"));
    return { element, read: () => ({ header: values() }) };
  },
  partition: ({ query }) => trimmed("partition", "Partition", "all", query),
  from: ({ query }) => trimmed("from", "From", "offset, date or age (2h)", query),
  until: ({ query }) => trimmed("until", "Until", "offset, date or age", query),
  order: ({ query }) => choice("order", "Order", Object.entries(ORDERS), orderOf(query)),
  limit({ query }) {
    const range = { type: "number", min: 1, max: MOST_PAGE_RECORDS, placeholder: PAGE_RECORDS };
    const field = textField("limit", query.has("limit") ? `${limitOf(query)}` : "", range);
    return labelled("Per page", field, () => ({ limit: field.valueAsNumber || "" }));
  },
  show(visit) {
    /** @type {[string, string][]} */
    const options = stylesFor(visit).map((style) => [style, STYLES[style]]);
    return choice("show", "Show as", options, styleOf(visit));
  },
};

/**
 * The form, and the API's parameters for the records that the address asks for.
 * @param {Visit} visit
 * @param {(keyof typeof CONTROLS)[][]} lines
 * @param {string} action
 */
export function filters(visit, lines, action) {
  const controls = lines.map((names) => names.map((name) => CONTROLS[name](visit)));
  const drawn = controls.map((line) => h("div", {}, ...line.map(({ element }) => element)));
  drawn.at(-1)?.append(h("button", { id: "submit", class: "primary" }, action));
  const form = h("form", { class: "filters" }, drawn);
  /** @type {() => Changes} */
  const read = () => Object.assign({}, ...controls.flat().map((control) => control.read()));

  form.onsubmit = (event) => {
    event.preventDefault();
    const { show, ...search } = read();
    const isOnlyRestyled = hereWith(search) === hereWith({}) && hereWith({ show }) !== hereWith({});
    const wanted = hereWith({ ...search, show, ...(isOnlyRestyled ? {} : FIRST_PAGE) });
    if (wanted === location.hash) reopen();
    else location.hash = wanted;
  };
  for (const select of form.querySelectorAll("select")) select.onchange = () => form.requestSubmit();
  const known = Object.keys(read()).filter((name) => !PRESENTATION.includes(name));
  return { form, parameters: new URLSearchParams([...visit.query].filter(([name]) => known.includes(name))) };
}
