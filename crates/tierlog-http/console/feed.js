// What a live tail holds: its position in the topic, its newest records, and what it has left out.
//
// It polls. A stream would hold one of the six connections that a browser allows itself to a broker, so six
// tails would stop every other page.

import { segment } from "./api.js";
import { askForRecords } from "./decoded.js";

export const KEPT = 200;
/** Of one poll's records. The newest is taken whatever its size. */
const POLL_CHARACTERS = 8 << 20;
/** Of the records that are kept. */
const KEPT_CHARACTERS = 64 << 20;
/** For how many polls a record is still merged by time with those that arrive after it. */
const MERGED_ROUNDS = 4;

/** @typedef {{record: LogRecord, round: number, characters: number}} Entry */

/**
 * The broker's order by time.
 * @type {(a: LogRecord, b: LogRecord) => boolean}
 */
const isNewer = (a, b) => (a.timestamp - b.timestamp || a.offset - b.offset || a.partition - b.partition) > 0;

export class Feed {
  /** @type {string | undefined} */
  position;
  /** @type {Entry[]} The newest first. */
  entries = [];
  /** How many records have matched. */
  seen = 0;
  /** False once a filter has matched more than a poll took, since the rest are not counted. */
  isSeenExact = true;
  expired = 0;
  lost = 0;
  /** While paused, polls count as one round. */
  isPaused = false;
  #round = 0;
  /** @type {string | undefined} The position at which it began. */
  #start;
  #topic;
  #parameters;
  #decode;
  #isFiltered;

  /**
   * @param {string} topic
   * @param {URLSearchParams} parameters
   * @param {boolean} decode
   */
  constructor(topic, parameters, decode) {
    this.#topic = topic;
    this.#parameters = parameters;
    this.#decode = decode;
    this.#isFiltered = [...parameters].some(([name, value]) => name !== "partition" && value);
  }

  /**
   * This feed, or if its records are in the other form, one that reads them again from where this began.
   * @param {boolean} decode
   */
  decoding(decode) {
    if (decode === this.#decode) return this;
    const feed = new Feed(this.#topic, this.#parameters, decode);
    feed.#start = this.#start;
    feed.position = this.#start;
    return feed;
  }

  /**
   * Takes in what has been written since the last poll. If it fails, nothing has changed.
   * @param {() => AbortSignal} deadline Gives the signal for each request.
   */
  async poll(deadline) {
    /** @type {Entry[]} */
    const fresh = [];
    let characters = 0;
    /** @type {Polled} */
    let answer;
    /** @type {{after?: string, cursor?: string | null}} */
    let from = { after: this.position };
    do {
      const path = `topics/${segment(this.#topic)}/tail?${this.#parameters}&limit=${KEPT - fresh.length}`;
      const request = { method: "POST", body: JSON.stringify(from), signal: deadline() };
      answer = await askForRecords(path, request, this.#decode);
      for (const record of answer.records) {
        const entry = { record, round: this.#round, characters: JSON.stringify(record).length };
        characters += entry.characters;
        fresh.push(entry);
      }
      from = { cursor: answer.next };
    } while (answer.next && fresh.length < KEPT && characters < POLL_CHARACTERS);

    this.position = answer.position;
    this.#start ??= answer.position;
    this.seen += this.#isFiltered ? fresh.length : answer.arrived;
    if (this.#isFiltered && answer.next) this.isSeenExact = false;
    this.expired += answer.expired;
    this.lost += answer.lost;
    this.#merge(fresh, Boolean(answer.next));
    if (!this.isPaused) this.#round++;
  }

  /**
   * New records go on top, so that one with an old timestamp is seen too. Only those of the last few polls may
   * stay above them: a poll can fall between the partitions of one write.
   * @param {Entry[]} fresh
   * @param {boolean} isCutShort Whether records older than the last of `fresh` were left out.
   */
  #merge(fresh, isCutShort) {
    const old = [...this.entries];
    const merged = [];
    for (const entry of fresh) {
      while (
        old.length &&
        old[0].round >= this.#round - MERGED_ROUNDS &&
        isNewer(old[0].record, entry.record)
      )
        merged.push(...old.splice(0, 1));
      merged.push(entry);
    }
    // Rows under a gap would pass for the records just before these.
    if (!isCutShort) merged.push(...old);
    let characters = 0;
    this.entries = merged
      .slice(0, KEPT)
      .filter((entry, index) => (characters += entry.characters) <= KEPT_CHARACTERS || index === 0);
  }
}
