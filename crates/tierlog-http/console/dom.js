// Building the page. A string only ever becomes a text node, and the page's policy forbids parsing one as HTML.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false)
      element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const child of children) {
    if (Array.isArray(child)) filled(element, {}, child);
    else if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @type {(tag: string, attributes: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * Replaces what an element holds, if that changes anything. The focus stays on the link or button it was on.
 * @param {HTMLElement} parent
 * @param {Child[]} children
 */
export function fill(parent, ...children) {
  const [old, fresh] = [[...parent.childNodes], [...h("div", {}, children).childNodes]];
  if (old.length === fresh.length && old.every((node, index) => node.isEqualNode(fresh[index]))) return;
  /** @param {Element | null} control */
  const identity = (control) => control?.getAttribute("href") ?? control?.textContent;
  const focused = document.activeElement;
  const hadFocus = focused !== parent && parent.contains(focused);
  parent.replaceChildren(...fresh);
  if (!hadFocus) return;
  const controls = /** @type {HTMLElement[]} */ ([...parent.querySelectorAll("a, button")]);
  controls.find((control) => identity(control) === identity(focused))?.focus({ preventScroll: true });
}

/** @type {(label: string, act: () => void, attributes?: Attributes) => HTMLButtonElement} */
export const button = (label, act, attributes = {}) =>
  Object.assign(h("button", { type: "button", ...attributes }, label), { onclick: act });

/** @type {(title: string, ...children: Child[]) => HTMLElement} */
export const card = (title, ...children) =>
  h("section", { class: "card", "aria-label": title }, h("h2", {}, title), children);

/** @type {(...children: Child[]) => HTMLElement} */
export const columns = (...children) => h("div", { class: "columns" }, children);

/** @type {(...children: Child[]) => HTMLElement} */
export const note = (...children) => h("p", { class: "note" }, children);

/**
 * Text that has commands between backticks, as the broker writes them.
 * @param {string} text
 */
export const prose = (text) =>
  text.split(/`([^`]+)`/).map((piece, index) => (index % 2 ? h("code", {}, piece) : piece));

/** @type {(message: string) => HTMLElement} */
export const problem = (message) => h("p", { class: "problem", role: "alert" }, prose(message));

/** @type {(text: string, tone: string) => HTMLElement} */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/**
 * A figure in large type.
 * @type {(title: string, value: Child, detail?: Child, tone?: string) => HTMLElement}
 */
export const figure = (title, value, detail, tone = "") =>
  h(
    "section",
    { class: `card figure ${tone}`, "aria-label": title },
    h("h2", {}, title),
    h("strong", {}, value),
    detail && note(detail),
  );

/** @type {(pairs: [Child, Child][]) => HTMLElement} */
export const facts = (pairs) =>
  h(
    "dl",
    {},
    pairs.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );

/** @type {(links: [label: string, href: string][], current: string) => HTMLElement[]} */
export const tabs = (links, current) =>
  links.map(([label, href]) => h("a", { href, "aria-current": label === current && "page" }, label));
