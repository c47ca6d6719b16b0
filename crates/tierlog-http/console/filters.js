// The form that chooses records. What it holds is kept in the address.

import { hereWith } from "./address.js";
import { h } from "./dom.js";
import { reopen } from "./refresh.js";
import { forTyped, typedFor } from "./term.js";

const FIELDS = {
  key: ["Key", "text, or hex: 00 ff"],
  tag: ["Tag", "text, or hex: 00 ff"],
  partition: ["Partition", "all"],
  from: ["From", "offset, date or age (2h)"],
  until: ["Until", "offset, date or age"],
};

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

/** @type {(name: string) => name is "key" | "tag"} */
const isTerm = (name) => name === "key" || name === "tag";

/** @type {(name: keyof typeof FIELDS | "order", query: URLSearchParams) => HTMLInputElement | HTMLSelectElement} */
function control(name, query) {
  if (name === "order") {
    const option = (/** @type {[string, string]} */ [value, label]) =>
      h("option", { value, selected: value === orderOf(query) }, label);
    return h("select", { id: name }, Object.entries(ORDERS).map(option));
  }
  const value = isTerm(name) ? typedFor(name, query) : (query.get(name) ?? "");
  return h("input", {
    id: name,
    value,
    placeholder: FIELDS[name][1],
    autocomplete: "off",
    spellcheck: "false",
  });
}

/** @type {(control: {id: string, value: string}) => Record<string, string>} */
function parametersOf({ id, value }) {
  if (isTerm(id)) return forTyped(id, value);
  return { [id]: id === "order" && value === "newest" ? "" : value.trim() };
}

/**
 * The form, and the API's parameters for what the address holds.
 * @param {URLSearchParams} query
 * @param {(keyof typeof FIELDS | "order")[]} names
 * @param {string} action
 */
export function filters(query, names, action) {
  const controls = names.map((name) => control(name, query));
  const labelled = names.map((name, at) =>
    h("label", { class: name }, name === "order" ? "Order" : FIELDS[name][0], controls[at]),
  );
  const form = h(
    "form",
    { class: "filters" },
    labelled,
    h("button", { id: "submit", class: "primary" }, action),
  );
  form.onsubmit = (event) => {
    event.preventDefault();
    const wanted = hereWith(Object.assign({}, ...controls.map(parametersOf), FIRST_PAGE));
    if (wanted === location.hash) reopen();
    else location.hash = wanted;
  };
  form.querySelector("select")?.addEventListener("change", () => form.requestSubmit());
  const known = controls.flatMap((control) => Object.keys(parametersOf(control)));
  return { form, parameters: new URLSearchParams([...query].filter(([name]) => known.includes(name))) };
}
