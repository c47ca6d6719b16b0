// Numbers, times and users' text, as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const CENTS = new Intl.NumberFormat("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** @param {number} value */
export const number = (value) => WHOLE.format(value);

/** @type {(value: number, noun: string) => string} */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {number} bytes */
export function size(bytes) {
  const unit = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), UNITS.length - 1);
  return `${(bytes / 1024 ** unit).toFixed(unit ? 1 : 0)} ${UNITS[unit]}`;
}

/** @type {(plain: number, stored: number) => string} */
export const compression = (plain, stored) => (stored ? `${(plain / stored).toFixed(1)} to 1` : "–");

/** @type {(amount: number, prices: Prices) => string} */
export const money = (amount, { currency }) =>
  amount > 0 && amount < 0.005 ? `<${currency}0.01` : currency + CENTS.format(amount);

/**
 * An age, rounded.
 * @param {number} ms
 */
export function duration(ms) {
  if (ms < 1000) return `${number(ms)} ms`;
  if (ms < 120e3) return `${number(ms / 1000)} s`;
  if (ms < 7200e3) return `${number(ms / 60e3)} min`;
  return ms < 172_800e3 ? `${number(ms / 3600e3)} h` : count(Math.round(ms / 86_400e3), "day");
}

/**
 * A setting, in the largest unit that holds it exactly. A retention of 60 h must not read as 3 days.
 * @param {number} ms
 */
export function exactDuration(ms) {
  if (ms > 0 && ms % 86_400e3 === 0) return count(ms / 86_400e3, "day");
  if (ms > 0 && ms % 3600e3 === 0) return `${number(ms / 3600e3)} h`;
  if (ms > 0 && ms % 60e3 === 0) return `${number(ms / 60e3)} min`;
  return ms % 1000 === 0 ? `${number(ms / 1000)} s` : `${number(ms)} ms`;
}

/**
 * A line from the broker with a capital, unless it starts with a URL or a setting.
 * @param {string} line
 */
export const capitalized = (line) =>
  /^\w+(:\/\/|\.\w)/.test(line) ? line : line.charAt(0).toUpperCase() + line.slice(1);

/**
 * A line from the broker, as a sentence.
 * @param {string} line
 */
export const sentence = (line) => `${visible(capitalized(line))}.`;

/**
 * A time in UTC, in a form that the search takes back. A producer can send one that no calendar has.
 * @param {number} ms
 */
export const time = (ms) => new Date(ms).toJSON()?.replace("T", " ").replace("Z", "") ?? `@${ms}`;

/** @param {number} ms */
export const clock = (ms) => time(ms).slice(11, 19);

/**
 * Spells out the characters that would be invisible, or would reorder their neighbours. The two joiners stay, as
 * Persian and emoji are spelt with them.
 * @param {string} text
 */
export const visible = (text) =>
  text.replace(/(?![\n\t\u200c\u200d])[\p{Cc}\p{Cf}]/gu, (character) => {
    const code = (character.codePointAt(0) ?? 0).toString(16);
    return code.length > 4 ? `\\u{${code}}` : `\\u${code.padStart(4, "0")}`;
  });
