// Drawing a record's text so that what differs looks different, and what comes first is on the left.
//
// Characters that would not be seen are spelled out in a `mark`, which text that merely looks like an escape
// lacks. Each run of right-to-left words is isolated, or it would pull the digits and punctuation around it
// into its own order.

import { h } from "./dom.js";

const RIGHT_TO_LEFT = String.raw`(?:(?!\p{Cf})[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\u{10800}-\u{10fff}\u{1e800}-\u{1efff}])`;
const WORDS = String.raw`(?<words>${RIGHT_TO_LEFT}(?:(?:[,.;!?]? )?${RIGHT_TO_LEFT}){0,4096})`;
const UNSEEN = String.raw`(?<unseen>(?! )[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}])`;
/** Emoji and several scripts need these to take their shape. */
const JOINERS = String.raw`\u200c|\u200d|\ufe0f`;
/** One space between two words is plain to see, and no others are. */
const SPACES = String.raw`(?<spaces> {2,}|(?<!\S) | (?!\S))`;

/** @param {string[]} choices */
const anyOf = (...choices) => new RegExp(choices.join("|"), "gu");

/** What stands out in each kind of text. */
const KINDS = {
  key: anyOf(SPACES, UNSEEN, WORDS),
  /** A key with accents apart from their letters, which draws like the key that has them joined. */
  decomposed: anyOf(SPACES, UNSEEN, String.raw`(?<accent>[\u0300-\u036f\u3099\u309a])`, WORDS),
  line: anyOf(`(?!${JOINERS})${UNSEEN}`, WORDS),
  lines: anyOf(String.raw`(?!\n|\t|${JOINERS})${UNSEEN}`, WORDS),
};

/** @type {Record<string, string>} */
const ESCAPES = { "\n": "\\n", "\r": "\\r", "\t": "\\t" };
/** Each is an element, and a browser takes seconds to lay out many more. */
const MOST_MARKS = 20_000;

/** @param {string} character */
function spelled(character) {
  const digits = Number(character.codePointAt(0)).toString(16).padStart(4, "0");
  return ESCAPES[character] ?? (digits.length > 4 ? `\\u{${digits}}` : `\\u${digits}`);
}

/**
 * The text that is drawn as `typed`, if its escapes are marks.
 * @param {string} typed
 */
export const unspelled = (typed) =>
  typed.replace(/\\(?:[nrt]|u([0-9a-f]{4})|u\{([0-9a-f]{5})\})/g, (escape, short, long) =>
    short || long ? String.fromCodePoint(parseInt(short ?? long, 16)) : JSON.parse(`"${escape}"`),
  );

/**
 * @param {string} text
 * @param {"key" | "line" | "lines"} kind
 * @returns {{drawn: Child[], rest: string}} `rest` is the end of the text, if there was too much to draw.
 */
export function drawStart(text, kind) {
  const pattern = kind === "key" && text !== text.normalize() ? KINDS.decomposed : KINDS[kind];
  /** @type {Child[]} */
  const drawn = [];
  let at = 0;
  let marks = 0;
  for (const { 0: found, index, groups } of text.matchAll(pattern)) {
    if (marks++ === MOST_MARKS) return { drawn, rest: text.slice(at) };
    drawn.push(text.slice(at, index));
    if (groups?.words) drawn.push(h("bdi", {}, found));
    else if (groups?.spaces) drawn.push(h("mark", { class: "spaces" }, found));
    else drawn.push(h("mark", {}, spelled(found)));
    at = index + found.length;
  }
  drawn.push(text.slice(at));
  return { drawn, rest: "" };
}

/** @type {(text: string, kind: "key" | "line") => Child} */
export function draw(text, kind) {
  const { drawn, rest } = drawStart(text, kind);
  return [drawn, rest && h("i", {}, "…")];
}

/**
 * Whether text is more likely a number or a structure in binary, that happens to be valid UTF-8.
 * @param {string} text
 */
export function looksBinary(text) {
  const start = text.slice(0, 256);
  const controls = start.match(/(?![\n\r\t])\p{Cc}/gu) ?? [];
  return controls.length > 0 && controls.length >= start.length / 4;
}

/**
 * Whether a key is drawn just as one would type it.
 * @param {string} text
 */
export const isPlain = (text) =>
  text === text.normalize() && [...text.matchAll(KINDS.key)].every(({ groups }) => groups?.words);
