// Keys or a tag to search for: as they are typed, and as the address and the API take them.
//
// What is typed is text, unless it is `hex:` and pairs of digits, which is how a row shows bytes.

import { isPlain, unspelled } from "./text.js";
import { hex, utf8 } from "./value.js";

export const HEX_PREFIX = "hex:";
const PAIRS = /^ *(?:[0-9a-f]{2} *)*$/i;

/** @typedef {"key" | "tag"} Term */

/** @param {string} typed */
const isHex = (typed) => typed.startsWith(HEX_PREFIX) && PAIRS.test(typed.slice(HEX_PREFIX.length));

/** @param {string} bytes One character for each. */
const typedInHex = (bytes) => `${HEX_PREFIX} ${hex(bytes)}`;

/**
 * The parameters for what is typed. Those that are empty remove the term's other forms from an address.
 * @type {(term: Term, typed: string[]) => Changes}
 */
export function forTyped(term, typed) {
  const digits = typed.filter(isHex).map((one) => one.slice(HEX_PREFIX.length).replaceAll(" ", ""));
  return {
    [term]: typed.filter((one) => !isHex(one)),
    [`${term}_hex`]: digits,
    [`empty_${term}`]: digits.includes("") ? "true" : "",
  };
}

/**
 * The parameters that find a record's own key or tag. The key must not be a decoded one.
 * @type {(term: Term, record: Fields) => Changes | null}
 */
export function forRecord(term, record) {
  const base64 = record[`${term}_base64`];
  if (base64) return forTyped(term, [typedInHex(atob(base64))]);
  const text = record[term];
  if (typeof text !== "string") return null;
  return forTyped(term, [text && isPlain(text) && !isHex(text) ? text : typedInHex(utf8(text))]);
}

/**
 * What the fields hold for an address.
 * @type {(term: Term, query: URLSearchParams) => string[]}
 */
export function typedFor(term, query) {
  /** @param {string} name */
  const given = (name) => query.getAll(name).filter(Boolean);
  return [
    // A field drops line breaks, so sending the form again would search for something else.
    ...given(term).map((text) => (isHex(text) || /[\r\n]/.test(text) ? typedInHex(utf8(text)) : text)),
    ...given(`${term}_hex`).map((digits) => `${HEX_PREFIX} ${digits.replace(/(\w\w)(?=\w)/g, "$1 ")}`),
    ...(query.has(`empty_${term}`) ? [HEX_PREFIX] : []),
  ];
}

/**
 * Another reading of texts that found nothing, in case they were copied from rows.
 * @type {(term: Term, query: URLSearchParams) => {label: string, parameters: Changes} | null}
 */
export function otherReading(term, query) {
  const typed = typedFor(term, query);
  /** @type {(label: string, read: (text: string) => string) => ReturnType<typeof otherReading>} */
  const reading = (label, read) =>
    typed.some((text) => read(text) !== text) ? { label, parameters: forTyped(term, typed.map(read)) } : null;
  /** @param {string} text */
  const asHex = (text) => (text.trim() && PAIRS.test(text) ? HEX_PREFIX + text : text);
  /** @param {string} text */
  const asEscapes = (text) => (unspelled(text) === text ? text : typedInHex(utf8(unspelled(text))));
  const isOne = typed.length === 1;
  return (
    reading(`Read the ${term}${isOne ? "" : "s"} as hexadecimal`, asHex) ??
    reading(`Read the ${term}${isOne ? "'s" : "s'"} escapes`, asEscapes)
  );
}
