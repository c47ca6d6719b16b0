// Tables. A listing shows a page of its rows, so it costs the same with ten thousand as with fifty.

import { here, hereWith } from "./address.js";
import { button, fill, h, note } from "./dom.js";
import { number } from "./format.js";

const PAGE_ROWS = 50;
const NATURAL = new Intl.Collator("en", { numeric: true });

/** @type {(column: {numeric?: boolean, minor?: boolean}) => string | undefined} */
const classes = ({ numeric, minor }) =>
  [numeric && "numeric", minor && "minor"].filter(Boolean).join(" ") || undefined;

/**
 * A column that a narrow screen leaves out, so that the others stay in view.
 * @template Row
 * @param {Column<Row>} column
 * @returns {Column<Row>}
 */
export const minor = (column) => ({ ...column, minor: true });

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(column: Column<Row>) => {content: Child, sorted?: string}} heading
 */
export function table(columns, rows, heading = ({ title }) => ({ content: title })) {
  const head = columns.map((column) => {
    const { content, sorted } = heading(column);
    return h("th", { scope: "col", class: classes(column), "aria-sort": sorted }, content);
  });
  /** @param {Row} row */
  const cells = (row) =>
    columns.map((column) =>
      h("td", { class: classes(column), "data-title": column.title }, column.cell(row)),
    );
  const body = rows.map((row) => h("tr", {}, cells(row)));
  return h(
    "div",
    { class: "table" },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)),
  );
}

/**
 * A column of numbers.
 * @template Row
 * @param {string} title
 * @param {(row: Row) => number} order
 * @param {(value: number, row: Row) => Child} show
 * @returns {Column<Row>}
 */
export const numeric = (title, order, show = number) => ({
  title,
  order,
  numeric: true,
  cell: (row) => show(order(row), row),
});

/**
 * A table with a filter, sorting and pages, all of which are kept in the address.
 * @template Row
 * @param {object} options
 * @param {Column<Row>[]} options.columns
 * @param {string} options.sort The title of the column that it starts in order of; with `-` in front, descending.
 * @param {Child} options.empty
 * @param {(row: Row) => string} [options.text] What the filter looks in.
 * @param {number} [options.pageRows]
 * @param {string} [options.prefix] Of its parameters in the address, if the view has another listing.
 */
export function listing({ columns, sort, empty, text, pageRows = PAGE_ROWS, prefix = "" }) {
  /** @type {Row[]} */
  let rows = [];
  const { query } = here();
  const state = {
    filter: query.get(`${prefix}filter`) ?? "",
    sort: query.get(`${prefix}sort`) ?? "",
    page: query.get(`${prefix}page`) ?? "",
  };
  const filter = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    value: state.filter,
  });
  const [body, pages] = [h("div"), h("div", { class: "pages" })];
  const tools = h("div", { class: "tools" }, text && filter, pages);

  /** @param {Partial<typeof state>} changes */
  function change(changes) {
    Object.assign(state, { page: "" }, changes);
    const parameters = Object.entries(state).map(([name, value]) => [prefix + name, value]);
    history.replaceState(null, "", hereWith(Object.fromEntries(parameters)));
    draw();
  }

  const sorting = () => state.sort || sort;
  /** @param {Column<Row>} column */
  const sortsBy = (column) => sorting().replace(/^-/, "") === column.title;

  /** @param {Column<Row>} column */
  function heading(column) {
    const descending = sorting().startsWith("-");
    const nextDescends = sortsBy(column) ? !descending : column.numeric;
    const resort = () => change({ sort: (nextDescends ? "-" : "") + column.title });
    return {
      content: column.order ? button(column.title, resort) : column.title,
      sorted: sortsBy(column) ? (descending ? "descending" : "ascending") : undefined,
    };
  }

  function matching() {
    const wanted = state.filter.trim().toLowerCase();
    const found = rows.filter((row) => !text || text(row).toLowerCase().includes(wanted));
    const order = columns.find(sortsBy)?.order ?? (() => 0);
    const sign = sorting().startsWith("-") ? -1 : 1;
    return found.sort((first, second) => {
      const [a, b] = [order(first), order(second)];
      return sign * (typeof a === "string" ? NATURAL.compare(a, String(b)) : a - Number(b));
    });
  }

  const page = () => Math.min(Math.max(parseInt(state.page) || 1, 1), lastPage);
  let lastPage = 1;

  function draw() {
    const found = matching();
    lastPage = Math.max(Math.ceil(found.length / pageRows), 1);
    const start = (page() - 1) * pageRows;
    const shown = found.slice(start, start + pageRows);
    /** @type {(label: string, step: number, atEnd: boolean) => Child} */
    const turn = (label, step, atEnd) =>
      button(label, () => change({ page: `${Math.max(page() + step, 1)}` }), { "aria-disabled": `${atEnd}` });
    fill(
      pages,
      lastPage > 1 && [
        `${number(start + 1)}–${number(start + shown.length)} of ${number(found.length)}`,
        turn("Previous", -1, page() === 1),
        turn("Next", 1, page() === lastPage),
      ],
    );
    tools.hidden = rows.length === 0 || (!text && lastPage === 1);
    const nothing = rows.length ? note("Nothing matches the filter.") : empty;
    fill(body, shown.length ? table(columns, shown, heading) : h("div", { class: "empty" }, nothing));
  }

  filter.oninput = () => change({ filter: filter.value });
  return {
    element: h("div", {}, tools, body),
    /** @param {Row[]} fresh */
    show(fresh) {
      rows = fresh;
      draw();
    },
  };
}
