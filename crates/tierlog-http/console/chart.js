// A chart of rates over time. Its legend gives the newest values, or those that the pointer or the arrow keys are at.

import { fill, h, svg } from "./dom.js";
import { clock, size } from "./format.js";

const [WIDTH, HEIGHT] = [600, 100];
const LEAST_SPAN_MS = 60_000;

/** @param {number} bytes */
const rate = (bytes) => `${size(bytes).replace(".0 ", " ")}/s`;

/** @param {[label: string, field: keyof Throughput][]} series */
export function chart(series) {
  /** @type {Throughput} */
  let data;
  /** @type {number | undefined} The time that is pointed at. */
  let pointed;
  const label = `${series.map(([label]) => label).join(" and ")}, in bytes a second`;
  const plot = h("div", { class: "plot", tabindex: 0, role: "img", "aria-label": label });
  const [legend, times] = [h("div", { class: "legend" }), h("div", { class: "times" })];

  const end = () => data.times_ms.at(-1) ?? Date.now();
  const span = () => Math.max(end() - (data.times_ms[0] ?? end()), LEAST_SPAN_MS);
  const index = () => data.times_ms.findIndex((ms) => ms >= Math.min(pointed ?? Infinity, end()));

  function draw() {
    const top = 2 ** Math.ceil(Math.log2(Math.max(1024, ...series.flatMap(([, field]) => data[field]))));
    const xs = data.times_ms.map((ms) => (WIDTH * (1 - (end() - ms) / span())).toFixed(1));
    const lines = series.map(([, field], number) => {
      const points = data[field].map((value, at) => `${xs[at]},${(HEIGHT * (1 - value / top)).toFixed(1)}`);
      return svg(
        "g",
        { class: `series-${number}` },
        svg("polygon", { points: `${xs[0]},${HEIGHT} ${points.join(" ")} ${WIDTH},${HEIGHT}` }),
        svg("polyline", { points: points.join(" ") }),
      );
    });
    const x = xs[index()];
    const cursor = pointed !== undefined && svg("line", { x1: x, x2: x, y1: 0, y2: HEIGHT });
    const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none" };
    fill(
      plot,
      xs.length < 2 ? h("p", {}, "Measuring…") : svg("svg", box, lines, cursor),
      [top, top / 2, 0].map((value) => h("span", {}, value ? rate(value) : "0")),
    );
    fill(
      legend,
      series.map(([label, field], number) =>
        h(
          "span",
          { class: `series-${number}` },
          `${label} `,
          h("b", {}, x ? rate(data[field][index()]) : "–"),
        ),
      ),
      x && pointed !== undefined && `at ${clock(data.times_ms[index()])}`,
    );
    fill(times, h("span", {}, clock(end() - span())), h("span", {}, `${clock(end())} UTC`));
  }

  /** @param {number} [ms] */
  function point(ms) {
    pointed = ms;
    draw();
  }

  plot.onpointermove = ({ clientX }) => {
    const { right, width } = plot.getBoundingClientRect();
    point(end() - (span() * (right - clientX)) / width);
  };
  plot.onpointerleave = plot.onblur = () => point();
  plot.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) point(data.times_ms[Math.max(index() + step, 0)]);
  };
  return {
    element: h("div", { class: "chart" }, legend, plot, times),
    /** @param {Throughput} fresh */
    show(fresh) {
      data = fresh;
      draw();
    },
  };
}
