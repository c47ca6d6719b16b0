// Each view's address, which is the part of the URL after `#`.

/** @type {(parts: string[], query?: Changes) => string} */
export function address(parts, query = {}) {
  const given = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().flatMap((value) => (value === "" ? [] : [[name, `${value}`]])),
  );
  return `#/${parts.map(encodeURIComponent).join("/")}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

export function here() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  /** @param {string} part */
  const decoded = (part) => {
    try {
      return decodeURIComponent(part);
    } catch {
      return part;
    }
  };
  return { parts: path.split("/").map(decoded), query: new URLSearchParams(query.join("?")) };
}

/** @type {(query: URLSearchParams) => Changes} */
export const allOf = (query) =>
  Object.fromEntries([...query.keys()].map((name) => [name, query.getAll(name)]));

/**
 * This view's address, with some parameters changed.
 * @param {Changes} changes
 */
export function hereWith(changes) {
  const { parts, query } = here();
  return address(parts, { ...allOf(query), ...changes });
}
