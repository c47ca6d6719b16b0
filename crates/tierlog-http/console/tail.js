// A topic's new records as they arrive, the newest on top.

import { address, allOf, hereWith } from "./address.js";
import { explain, isRefusal, Refusal } from "./api.js";
import { NO_SCHEMAS } from "./decoded.js";
import { badge, button, fill, h, note, problem } from "./dom.js";
import { Feed } from "./feed.js";
import { filters } from "./filters.js";
import { clock, count, number } from "./format.js";
import { recordList } from "./record.js";
import { reopen } from "./refresh.js";
import { sameStyle, styleOf, undecodedLink } from "./style.js";
import { topicHeading } from "./topic.js";

const POLL_MS = 500;
const RETRY_MS = 1000;
/** After this long with no answer, the tail is not called live. */
const PATIENCE_MS = 3000;
/** After this long it asks again, in case the connection is dead. */
const DEADLINE_MS = 30_000;
/** The refusals that asking again cannot mend. */
const FINAL = ["unknown_topic", "unknown_partition", "forbidden", "invalid_request", "invalid_name"];

/**
 * A tail whose view is being opened again, by Follow, for a login or in another style, with its topic and filters.
 * @type {{subject: string, feed: Feed} | undefined}
 */
let interrupted;

/** @param {number} ms */
const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));

/** @type {(feed: Feed, recordsHref: string) => Child} */
function tally({ seen, isSeenExact, entries, isPaused }, recordsHref) {
  if (seen === 0) return "Waiting for new records.";
  const total = `${isSeenExact ? "" : "Over "}${count(seen, "record")} so far`;
  const dropped = seen - entries.length;
  if (isPaused || (dropped === 0 && isSeenExact)) return `${total}.`;
  const older = isSeenExact ? `${number(dropped)} older` : "the older ones";
  return [
    `${total}; the newest ${number(entries.length)} are shown, and ${older} dropped from this view. `,
    h("a", { href: recordsHref }, "See all"),
  ];
}

/** @param {Feed} feed */
const losses = ({ expired, lost }) => [
  expired > 0 &&
    problem(`Retention or a trim deleted ${count(expired, "record")} before this tail read them.`),
  lost > 0 &&
    problem(
      `The log lost ${count(lost, "record")} that this tail had passed. New records reuse their offsets.`,
    ),
];

/** @param {Visit} visit */
export function tailView(visit) {
  const { name, signal } = visit;
  const { form, parameters } = filters(visit, [["key", "tag", "header", "partition", "show"]], "Follow");
  parameters.sort();
  const subject = address([name], allOf(parameters));
  const decode = styleOf(visit) === "decoded";
  const feed =
    interrupted?.subject === subject ? interrupted.feed.decoding(decode) : new Feed(name, parameters, decode);
  interrupted = undefined;
  feed.isPaused = false;
  let hasEnded = false;
  const unstyledAddress = () => hereWith({ show: "" });
  const ownAddress = unstyledAddress();
  signal.addEventListener("abort", () => {
    if (!hasEnded && unstyledAddress() === ownAddress) interrupted = { subject, feed };
  });

  const state = h("div", { class: "state" }, note("Connecting…"));
  const warnings = h("div", { class: "findings" });
  const rows = recordList(visit);
  const recordsHref = address(["topics", name, "records"], { ...allOf(parameters), ...sameStyle(visit) });
  /**
   * When the broker last answered this view. Until then no record is drawn, since an interrupted tail may have
   * been another user's.
   * @type {number | undefined}
   */
  let answeredAt;
  /** @type {string | undefined} */
  let trouble;
  let lacksSchemas = false;

  const pause = button("Pause", () => {
    feed.isPaused = !feed.isPaused;
    fill(pause, feed.isPaused ? "Resume" : "Pause");
    draw();
  });

  function draw() {
    if (trouble) {
      const since = answeredAt ? ` Nothing has come since ${clock(answeredAt)} UTC.` : "";
      const resumes = feed.position ? " The tail will resume where it was." : "";
      const told = `${trouble}.${since}${resumes}`;
      if (lacksSchemas) fill(state, badge("Waiting", "bad"), note(told, " ", undecodedLink()));
      else fill(state, badge("Reconnecting", "bad"), note(told));
    } else if (answeredAt) {
      fill(
        state,
        feed.isPaused ? badge("Paused", "warn") : badge("Live", "good"),
        note(tally(feed, recordsHref)),
      );
    }
    if (!answeredAt) return;
    fill(warnings, losses(feed));
    if (!feed.isPaused) rows.show(feed.entries.map(({ record }) => record));
  }

  /** @param {string | undefined} cause */
  function report(cause) {
    trouble = cause;
    draw();
  }

  async function follow() {
    const deadline = () => AbortSignal.any([signal, AbortSignal.timeout(DEADLINE_MS)]);
    while (!signal.aborted) {
      const started = performance.now();
      const slow = setTimeout(() => report(trouble ?? "The broker is slow to answer"), PATIENCE_MS);
      try {
        await feed.poll(deadline).finally(() => clearTimeout(slow));
        answeredAt = Date.now();
        lacksSchemas = false;
        report(undefined);
        // A topic that is dear to poll is polled less often.
        await sleep(Math.min(Math.max(POLL_MS, performance.now() - started), PATIENCE_MS));
      } catch (error) {
        if (signal.aborted) return;
        if (isRefusal(error, "unauthorized")) return reopen();
        if (isRefusal(error, ...FINAL)) return end(error);
        lacksSchemas = isRefusal(error, NO_SCHEMAS);
        report(error instanceof Refusal ? explain(error) : "The connection was lost");
        await sleep(RETRY_MS);
      }
    }
  }

  /** @param {unknown} error */
  function end(error) {
    hasEnded = true;
    pause.hidden = true;
    fill(state, problem(`${explain(error)}. Press Follow to start again.`));
  }

  follow();
  const outcome = h("div", { class: "outcome" }, state, pause);
  return [
    topicHeading(name, "Live tail"),
    h("div", { class: "card" }, form, outcome, warnings, rows.element),
  ];
}
