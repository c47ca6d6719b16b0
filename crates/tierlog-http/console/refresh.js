// Keeping a view up to date, and saying so when it is not: old figures must never pass for present ones.

import { explain, isRefusal } from "./api.js";
import { byId, fill, h, note, problem } from "./dom.js";
import { clock } from "./format.js";

const PATIENCE_MS = 10_000;
export const RETRY_MS = 2000;

/** @type {Map<object, string>} */
const troubles = new Map();

/** @type {(job: object, trouble?: string) => void} */
function report(job, trouble) {
  if (trouble) troubles.set(job, trouble);
  else troubles.delete(job);
  const [first] = troubles.values();
  fill(byId("stale"), first);
  byId("view").classList.toggle("stale", troubles.size > 0);
}

/** Opens the present address again, which asks for a login if one is needed. */
export const reopen = () => void dispatchEvent(new HashChangeEvent("hashchange"));

/**
 * Runs `update` now, where a failure is the caller's, and then again and again while the page can be seen.
 * @param {AbortSignal} signal
 * @param {number} pauseMs
 * @param {() => Promise<void>} update
 */
export async function keepFresh(signal, pauseMs, update) {
  await update();
  let [asOf, running] = [Date.now(), false];
  /** @param {string} cause */
  const fail = (cause) =>
    signal.aborted || report(update, `${cause}. These figures are from ${clock(asOf)} UTC.`);
  const again = async () => {
    if (signal.aborted) clearInterval(timer);
    if (signal.aborted || running || document.hidden) return;
    running = true;
    const slow = setTimeout(fail, PATIENCE_MS, "The broker is slow to answer");
    try {
      await update();
      asOf = Date.now();
      report(update);
    } catch (error) {
      if (isRefusal(error, "unauthorized") && !signal.aborted) reopen();
      else fail(explain(error));
    }
    clearTimeout(slow);
    running = false;
  };
  const timer = setInterval(again, pauseMs);
  document.addEventListener("visibilitychange", again, { signal });
  signal.addEventListener("abort", () => report(update));
}

/**
 * A part of a view that loads by itself, so that the rest neither waits for it nor fails with it. While it cannot be
 * had it says why, and it comes back when it can.
 * @param {AbortSignal} signal
 * @param {number} pauseMs
 * @param {() => Promise<Child>} load
 */
export function part(signal, pauseMs, load) {
  const element = h("div", {}, note("Loading…"));
  async function update() {
    if (signal.aborted) return;
    if (document.hidden) return document.addEventListener("visibilitychange", update, { once: true, signal });
    const slow = setTimeout(() => element.classList.add("stale"), PATIENCE_MS);
    let nextMs = pauseMs;
    try {
      const content = await load();
      // Putting an element back where it is would take the focus from a field in it.
      if (content !== element.firstChild) fill(element, content);
    } catch (error) {
      if (isRefusal(error, "unauthorized") && !signal.aborted) reopen();
      fill(element, problem(explain(error)));
      nextMs = RETRY_MS;
    }
    clearTimeout(slow);
    element.classList.remove("stale");
    setTimeout(update, nextMs);
  }
  update();
  return element;
}
