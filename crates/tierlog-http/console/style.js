// How keys and values are shown: decoded by their schemas, as they are, or in Base64. It is `show` in the address.

import { hereWith } from "./address.js";
import { h } from "./dom.js";

/** @type {Record<Style, string>} */
export const STYLES = { decoded: "Decoded", plain: "Text or hex", base64: "Base64" };

/**
 * The styles that this broker can give. The first is the default.
 * @type {(visit: Visit) => Style[]}
 */
export const stylesFor = ({ identity }) =>
  identity.schema_registry ? ["decoded", "plain", "base64"] : ["plain", "base64"];

/** @param {Visit} visit */
export function styleOf(visit) {
  const styles = stylesFor(visit);
  return styles.find((style) => style === visit.query.get("show")) ?? styles[0];
}

/**
 * What keeps the style in a link to other records.
 * @param {Visit} visit
 */
export const sameStyle = ({ query }) => ({ show: query.get("show") ?? "" });

export const undecodedLink = () => h("a", { href: hereWith({ show: "plain" }) }, "Show them undecoded");
