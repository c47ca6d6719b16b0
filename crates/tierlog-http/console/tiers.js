// The picture of the log across disk and bucket: four stretches, oldest first, in two lanes.

import { h, note } from "./dom.js";
import { size } from "./format.js";

/**
 * @param {Totals} totals
 * @param {boolean} offload
 */
function stretches({ unshipped_bytes, unarchived_bytes, disk_bytes, record_bytes }, offload) {
  const copied = offload ? Math.max(disk_bytes - unarchived_bytes, 0) : 0;
  const tail = offload ? Math.max(unarchived_bytes - unshipped_bytes, 0) : 0;
  const cold = Math.max(record_bytes - copied, 0);
  const exposed = offload ? unshipped_bytes : disk_bytes;
  return [
    { kind: "archived", bytes: cold, title: "Archived, in the bucket only", bucket: "Archives" },
    {
      kind: "archived",
      bytes: copied,
      title: "Archived, and still on disk",
      bucket: "Archives",
      disk: "Copy",
    },
    { kind: "uploaded", bytes: tail, title: "Uploaded, to be archived", bucket: "Tail", disk: "Segments" },
    { kind: "exposed", bytes: exposed, title: "On disk only", disk: "Segments" },
  ];
}

/** @type {(totals: Totals, offload: boolean) => Child} */
export function picture(totals, offload) {
  const all = stretches(totals, offload);
  const total = all.reduce((sum, { bytes }) => sum + bytes, 1);
  const drawn = all.map(({ kind, bytes, title, disk, bucket }) => {
    /** @param {string} [label] */
    const lane = (label) =>
      h("div", { class: label ? (bytes ? kind : "vacant") : "", "aria-hidden": "true" }, label);
    const stretch = h("div", {}, lane(disk), lane(bucket), h("p", {}, h("b", {}, size(bytes)), title));
    stretch.style.flexGrow = (1 + (100 * bytes) / total).toFixed(0);
    return stretch;
  });
  const lanes = h(
    "div",
    { class: "lanes", "aria-hidden": "true" },
    h("div", {}, "Disk"),
    h("div", {}, "Bucket"),
  );
  return [
    h("div", { class: "tiers" }, lanes, drawn),
    note("The oldest records are on the left. Sizes are before the archives' compression."),
  ];
}
