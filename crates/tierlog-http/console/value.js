// A record's bytes, laid out in full: JSON indented, other text as it is, and anything else in hexadecimal.

import { h } from "./dom.js";
import { size } from "./format.js";
import { draw, drawStart } from "./text.js";

/** Longer JSON is shown as plain text, since each token is an element. */
const JSON_CHARACTERS = 256 << 10;
const TEXT_CHARACTERS = 1 << 20;
const HEX_BYTES = 16 << 10;
const IS_NARROW = matchMedia("(width < 45rem)");
const DEEPEST_INDENT = 32;
const TOKENS = /"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g;

/** @param {string} text */
function isJson(text) {
  try {
    return text.length <= JSON_CHARACTERS && typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

/**
 * It works on the tokens, since parsing would round large numbers, reorder keys and drop repeated ones.
 * @param {string} text
 */
function indented(text) {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return (text.match(TOKENS) ?? []).map((token, index, tokens) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + newline();
    if (["}", "]"].includes(token)) return newline() + token;
    if (token === ":") return ": ";
    const kind = tokens[index + 1] === ":" ? "name" : token.startsWith('"') ? "string" : "literal";
    return h("span", { class: kind }, draw(token, "line"));
  });
}

/** @type {(rest: string) => Child} */
const more = (rest) => h("i", {}, `\n… and ${rest} more, which tierlog consume prints`);

/**
 * A key is never indented, since keys that differ only in their spaces are different keys.
 * @type {(text: string, kind: "key" | "lines") => Child}
 */
export function laidOut(text, kind) {
  if (kind === "lines" && isJson(text)) return indented(text);
  const { drawn, rest } = drawStart(text.slice(0, TEXT_CHARACTERS), kind);
  const restBytes = new Blob([rest, text.slice(TEXT_CHARACTERS)]).size;
  return [drawn, restBytes > 0 && more(size(restBytes))];
}

/**
 * A text's bytes, with one character for each.
 * @param {string} text
 */
export const utf8 = (text) =>
  Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");

/**
 * Up to `characters` of a field's Base64, which must be a multiple of 4, and how many bytes that leaves out.
 * @type {(fields: Fields, name: "key" | "value", characters: number) => {start: string, restBytes: number}}
 */
export function base64Start(fields, name, characters) {
  const most = (characters / 4) * 3;
  const given = fields[`${name}_base64`];
  if (given) return { start: given.slice(0, characters), restBytes: Math.max(atob(given).length - most, 0) };
  const bytes = new TextEncoder().encode(fields[name] ?? "");
  const start = Array.from(bytes.subarray(0, most), (byte) => String.fromCharCode(byte)).join("");
  return { start: btoa(start), restBytes: Math.max(bytes.length - most, 0) };
}

/** @type {(fields: Fields, name: "key" | "value") => HTMLElement} */
export function inBase64(fields, name) {
  const { start, restBytes } = base64Start(fields, name, TEXT_CHARACTERS);
  return h("pre", {}, start, restBytes > 0 && more(size(restBytes)));
}

/** @param {string} bytes One character for each. */
export const hex = (bytes) =>
  [...bytes].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");

/** @param {string} bytes One character for each. */
export function hexDump(bytes) {
  const width = IS_NARROW.matches ? 8 : 16;
  const lines = (bytes.slice(0, HEX_BYTES).match(new RegExp(`.{1,${width}}`, "gs")) ?? []).map(
    (line, index) => {
      const offset = (index * width).toString(16).padStart(4, "0");
      return `${offset}  ${hex(line).padEnd(width * 3 - 1)}  ${line.replace(/[^ -~]/g, ".")}`;
    },
  );
  const rest = bytes.length > HEX_BYTES && more(size(bytes.length - HEX_BYTES));
  return h("pre", { class: "hex", tabindex: 0 }, lines.join("\n"), rest);
}
