// A key or a tag to search for: as it is typed, and as the address and the API take it.
//
// What is typed is text, unless it is `hex:` and pairs of digits, which is how a row shows bytes.

import { isPlain, unspelled } from "./text.js";
import { hex, utf8 } from "./value.js";

export const HEX_PREFIX = "hex:";
const PAIRS = /^ *(?:[0-9a-f]{2} *)*$/i;

/** @typedef {"key" | "tag"} Term */

/**
 * The parameters for some bytes. Those that are empty remove the term's other forms from an address.
 * @type {(term: Term, digits: string) => Record<string, string>}
 */
function forHex(term, digits) {
  const compact = digits.replaceAll(" ", "");
  return { [term]: "", [`${term}_hex`]: compact, [`empty_${term}`]: compact ? "" : "true" };
}

/** @type {(term: Term, text: string) => Record<string, string>} */
const forText = (term, text) => ({ [term]: text, [`${term}_hex`]: "", [`empty_${term}`]: "" });

/** @param {string} typed */
const isHex = (typed) => typed.startsWith(HEX_PREFIX) && PAIRS.test(typed.slice(HEX_PREFIX.length));

/** @type {(term: Term, typed: string) => Record<string, string>} */
export const forTyped = (term, typed) =>
  isHex(typed) ? forHex(term, typed.slice(HEX_PREFIX.length)) : forText(term, typed);

/**
 * The parameters that find a record's own key or tag.
 * @type {(term: Term, record: Fields) => Record<string, string> | null}
 */
export function forRecord(term, record) {
  const base64 = record[`${term}_base64`];
  if (base64) return forHex(term, hex(atob(base64)));
  const text = record[term];
  if (typeof text !== "string") return null;
  return text && isPlain(text) && !isHex(text) ? forText(term, text) : forHex(term, hex(utf8(text)));
}

/**
 * What the field holds for an address.
 * @type {(term: Term, query: URLSearchParams) => string}
 */
export function typedFor(term, query) {
  const text = query.get(term) ?? "";
  // A field drops line breaks, so sending the form again would search for something else.
  if (isHex(text) || /[\r\n]/.test(text)) return `${HEX_PREFIX} ${hex(utf8(text))}`;
  const digits = query.get(`${term}_hex`);
  if (digits) return `${HEX_PREFIX} ${digits.replace(/(\w\w)(?=\w)/g, "$1 ")}`;
  return query.has(`empty_${term}`) ? HEX_PREFIX : text;
}

/**
 * Another reading of a text that found nothing, in case it was copied from a row.
 * @type {(term: Term, query: URLSearchParams) => {label: string, parameters: Record<string, string>} | null}
 */
export function otherReading(term, query) {
  const text = query.get(term) ?? "";
  if (text.trim() && PAIRS.test(text))
    return { label: `Read the ${term} as hexadecimal`, parameters: forHex(term, text) };
  if (unspelled(text) !== text)
    return { label: `Read the ${term}'s escapes`, parameters: forHex(term, hex(utf8(unspelled(text)))) };
  return null;
}
