// A field of a form that can be given several times. One that is left empty is gone after the form is sent.

import { button, h } from "./dom.js";

/** The broker's limit, on keys and on headers. */
const MOST = 100;

/** @type {(id: string, value: string, attributes: import("./dom.js").Attributes) => HTMLInputElement} */
export const textField = (id, value, attributes) =>
  h("input", { id, value, autocomplete: "off", spellcheck: "false", ...attributes });

/**
 * @param {string} name
 * @param {{label: string, placeholder: string, joiner: string}} words `joiner` stands before each but the first.
 * @param {string[]} values
 */
export function several(name, { label, placeholder, joiner }, values) {
  const fields = [textField(name, values[0] ?? "", { placeholder })];
  const list = h("div", {}, fields[0]);
  const more = button("+ Add", () => add("").focus(), { class: "link", "aria-label": `Add a ${name}` });

  /** @param {string} value */
  function add(value) {
    const number = fields.length + 1;
    const field = textField(`${name}-${number}`, value, { placeholder, "aria-label": `${label} ${number}` });
    fields.push(field);
    list.append(h("div", {}, h("span", {}, joiner), field));
    more.hidden = fields.length >= MOST;
    return field;
  }

  // A field would join the lines of a pasted list into one.
  list.onpaste = (event) => {
    const field = /** @type {HTMLInputElement} */ (event.target);
    const lines = (event.clipboardData?.getData("text") ?? "").split(/[\r\n]/).filter(Boolean);
    if (lines.length < 2) return;
    event.preventDefault();
    if (fields.length - 1 + lines.length > MOST)
      return refuse(field, `A search takes at most ${MOST} ${name}s.`);
    field.value = lines[0];
    lines.slice(1).map(add).at(-1)?.focus();
  };

  values.slice(1).forEach(add);
  return {
    element: h("div", { class: "several" }, h("label", { for: name }, label), more, list),
    values: () => fields.map(({ value }) => value).filter(Boolean),
  };
}

/**
 * Shows a message at a field, until the user goes on.
 * @type {(field: HTMLInputElement, message: string) => void}
 */
function refuse(field, message) {
  field.setCustomValidity(message);
  field.reportValidity();
  field.onkeydown = field.oninput = field.onblur = () => field.setCustomValidity("");
}
