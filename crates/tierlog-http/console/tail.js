// A topic's new records as they arrive, the newest on top.

import { explain, isRefusal, Refusal, segment, stream } from "./api.js";
import { badge, button, fill, h, note, problem } from "./dom.js";
import { count } from "./format.js";
import { filters, recordHeadings, recordRow } from "./record.js";
import { reopen } from "./refresh.js";
import { topicHeading } from "./topic.js";

const KEPT = 200;
/** Of records that wait to be drawn. The newest always does. */
const WAITING_CHARACTERS = 8 << 20;
const DRAW_MS = 200;

/** @param {Visit} visit */
export function tailView({ name, query, signal }) {
  const { form, parameters } = filters(query, ["key", "tag", "partition"], "Follow");
  const [rows, state] = [h("div"), h("div", { class: "state" }, note("Connecting…"))];
  const records = h("div", { class: "records", hidden: true }, recordHeadings(), rows);
  /** @type {string[]} Lines are parsed only when they are drawn, which on a busy topic most never are. */
  let waiting = [];
  let [seen, paused] = [0, false];

  const pause = button("Pause", () => {
    paused = !paused;
    fill(pause, paused ? "Resume" : "Pause");
  });

  function draw() {
    const shown = seen > KEPT ? `; the newest ${KEPT} are shown` : "";
    const told = seen ? `${count(seen, "record")} so far${shown}.` : "Waiting for new records.";
    fill(state, paused ? badge("Paused", "warn") : badge("Live", "good"), note(told));
    if (paused) return;
    rows.prepend(
      ...waiting
        .splice(0)
        .map((line) => recordRow(name, JSON.parse(line)))
        .reverse(),
    );
    while (rows.childElementCount > KEPT) rows.lastElementChild?.remove();
    records.hidden = !rows.hasChildNodes();
  }

  /** @param {string[]} lines */
  function take(lines) {
    seen += lines.length;
    waiting = waiting.concat(lines).slice(-KEPT);
    let characters = waiting.reduce((sum, line) => sum + line.length, 0);
    while (characters > WAITING_CHARACTERS && waiting.length > 1) characters -= waiting.shift()?.length ?? 0;
  }

  async function follow() {
    parameters.set("from", "latest");
    const pieces = await stream(`topics/${segment(name)}/stream?${parameters}`, signal);
    const timer = setInterval(draw, DRAW_MS);
    try {
      for await (const lines of pieces) {
        const failure = lines.at(-1)?.startsWith('{"error"') && lines.pop();
        take(lines);
        if (failure) throw new Refusal(JSON.parse(failure).error);
      }
    } finally {
      clearInterval(timer);
      draw();
    }
  }

  /** @param {unknown} [error] */
  function ended(error) {
    if (isRefusal(error, "unauthorized") && !signal.aborted) reopen();
    pause.hidden = true;
    const cause = error instanceof Refusal ? explain(error) : "The connection was lost";
    fill(state, problem(`${cause}. Press Follow to start again.`));
  }

  follow().then(ended, ended);
  const outcome = h("div", { class: "outcome" }, state, pause);
  return [topicHeading(name, "Live tail"), h("div", { class: "card" }, form, outcome, records)];
}
