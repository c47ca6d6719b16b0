// A record's bytes, laid out in full: JSON indented, other text as it is, and anything else in hexadecimal.

import { h } from "./dom.js";
import { size, visible } from "./format.js";

/** Longer JSON is shown as plain text, since each token is an element. */
const JSON_CHARACTERS = 256 << 10;
const TEXT_CHARACTERS = 1 << 20;
const HEX_BYTES = 16 << 10;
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
    return h("span", { class: kind }, visible(token));
  });
}

/** @type {(rest: string) => Child} */
const more = (rest) => h("i", {}, `\n… and ${rest} more, which tierlog consume prints`);

/** @param {string} text */
export function laidOut(text) {
  if (isJson(text)) return indented(text);
  const rest = new Blob([text.slice(TEXT_CHARACTERS)]).size;
  return [visible(text.slice(0, TEXT_CHARACTERS)), rest > 0 && more(size(rest))];
}

/** @param {string} bytes One character for each. */
export const hex = (bytes) =>
  [...bytes].map((byte) => byte.charCodeAt(0).toString(16).padStart(2, "0")).join(" ");

/** @param {string} bytes One character for each. */
export function hexDump(bytes) {
  const lines = (bytes.slice(0, HEX_BYTES).match(/.{1,16}/gs) ?? []).map((line, index) => {
    const offset = (index * 16).toString(16).padStart(4, "0");
    return `${offset}  ${hex(line).padEnd(47)}  ${line.replace(/[^ -~]/g, ".")}`;
  });
  return [lines.join("\n"), bytes.length > HEX_BYTES && more(size(bytes.length - HEX_BYTES))];
}
