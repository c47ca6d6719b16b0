// Asking for records that the broker decodes by their schemas.
//
// A decoded key or value is kept as the text of its JSON. Parsing would round 64-bit integers, and move the
// names that look like numbers to the front.

import { explain, isRefusal, Refusal, textOf } from "./api.js";
import { visible } from "./format.js";

/** The code of the console's own refusal, for records that can be read but whose schemas cannot. */
export const NO_SCHEMAS = "no_schemas";

/**
 * The text of each item of a list, or of an object's names and values in turn.
 * @param {string} json It must be valid.
 */
function partsOf(json) {
  const parts = [];
  let depth = 0;
  let start = 0;
  for (let at = 0; at < json.length; at++) {
    const character = json[at];
    if (character === '"') {
      for (at++; json[at] !== '"'; at++) if (json[at] === "\\") at++;
    } else if (character === "{" || character === "[") {
      depth++;
      if (depth === 1) start = at + 1;
    } else if (",:]}".includes(character)) {
      if (depth === 1) {
        parts.push(json.slice(start, at).trim());
        start = at + 1;
      }
      if (character === "}" || character === "]") depth--;
    }
  }
  return parts;
}

/** @type {(object: string, name: string) => string} */
function member(object, name) {
  const parts = partsOf(object);
  return parts[parts.findIndex((part, index) => index % 2 === 0 && part === `"${name}"`) + 1];
}

/** @type {(record: LogRecord, name: "key" | "value") => boolean} */
export const isDecoded = (record, name) => record[`${name}_schema_id`] !== undefined;

/** @param {string} json */
function withDecodedAsText(json) {
  const answer = JSON.parse(json);
  const sources = partsOf(member(json, "records"));
  for (const [index, record] of answer.records.entries()) {
    if (isDecoded(record, "key")) record.key = member(sources[index], "key");
    if (isDecoded(record, "value")) record.value = member(sources[index], "value");
  }
  return answer;
}

/**
 * Sends a request whose answer has `records`.
 * @template {{records: LogRecord[]}} Answer
 * @param {string} path It has a query.
 * @param {RequestInit} options
 * @param {boolean} decode
 * @returns {Promise<Answer>}
 */
export async function askForRecords(path, options, decode) {
  if (!decode) return JSON.parse(await textOf(path, options));
  try {
    return withDecodedAsText(await textOf(`${path}&decode=true`, options));
  } catch (error) {
    if (!isRefusal(error, "unavailable", "misconfigured", "unsupported")) throw error;
    // A bucket or a leader that is down has the same code. Only if this works is the registry to blame.
    await textOf(path, options);
    const message = `the records cannot be decoded for now. ${visible(explain(error))}`;
    throw new Refusal({ code: NO_SCHEMAS, message });
  }
}
