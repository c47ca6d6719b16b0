// Consumer groups, and how far behind each is.

import { address } from "./address.js";
import { get, segment } from "./api.js";
import { badge, card, columns, figure, fill, h, note } from "./dom.js";
import { count, number } from "./format.js";
import { keepFresh } from "./refresh.js";
import { listing, minor, numeric, table } from "./table.js";
import { draw } from "./text.js";
import { topicLink } from "./topics.js";

const NAMED = 4;

/** @param {string} state */
const stateName = (state) => ({ Stable: "Stable", Empty: "No members" })[state] ?? "Rebalancing";

/** @param {string} state */
const stateBadge = (state) => badge(stateName(state), { Stable: "good", Empty: "" }[state] ?? "warn");

/** A member with no commit may have started at the end, and offsets may be markers, aborted, compacted or erased. */
const upTo = () => h("span", { class: "note" }, "up to ");

/** @param {Child[]} items */
export const some = (items) => [
  items.slice(0, NAMED).map((item, index) => [index > 0 && ", ", item]),
  items.length > NAMED && ` and ${number(items.length - NAMED)} more`,
];

/** @param {Visit} visit */
export async function groupsView({ signal }) {
  /** @param {GroupSummary} group */
  const link = ({ name }) => h("a", { href: address(["groups", name]) }, draw(name, "line"));
  /** @type {Column<GroupSummary>[]} */
  const shown = [
    { title: "Group", order: (group) => group.name, cell: link },
    { title: "State", order: (group) => group.state, cell: (group) => stateBadge(group.state) },
    minor({ title: "Topics", cell: (group) => h("p", {}, some(group.topics.map(topicLink))) }),
    minor(numeric("Members", (group) => group.members)),
    numeric(
      "Lag",
      (group) => group.lag + group.backlog,
      (lag, group) => [(group.backlog > 0 || group.upper_bound) && upTo(), number(lag)],
    ),
  ];
  const groups = listing({
    columns: shown,
    sort: "-Lag",
    text: (group) => [group.name, ...group.topics].join(" "),
    empty: [
      note("No group reads your topics. One appears when a consumer joins or commits:"),
      h("code", {}, "tierlog consume greetings --group readers"),
    ],
  });
  await keepFresh(signal, 5000, async () => groups.show(await get("groups", signal)));
  return [h("h1", {}, "Groups"), h("div", { class: "card" }, groups.element)];
}

/** @type {Column<Member>[]} */
const MEMBER_COLUMNS = [
  { title: "Client", cell: (member) => draw(member.client_id, "line") },
  minor({ title: "Host", cell: (member) => member.host }),
  {
    title: "Reads",
    cell: (member) =>
      h("p", {}, some(member.assignment.map(([topic, own]) => [topicLink(topic), " (", some(own), ")"]))),
  },
  minor({ title: "Member id", cell: (member) => draw(member.member_id, "line") }),
];

/**
 * The partitions that a group has a commit in, and those that are only assigned to it.
 * @param {Group} group
 * @returns {GroupPartition[]}
 */
function partitionsOf({ offsets, without_commit, members }) {
  const readers = new Map(
    members.flatMap(({ client_id, assignment }) =>
      assignment.flatMap(([topic, own]) => own.map((partition) => [`${partition} ${topic}`, client_id])),
    ),
  );
  const rows = [
    ...offsets.map((place) => ({ ...place, isCommitted: true })),
    ...without_commit.map((place) => ({
      ...place,
      offset: place.first,
      lag: place.backlog,
      isCommitted: false,
    })),
  ];
  return rows.map((row) => ({ ...row, reader: readers.get(`${row.partition} ${row.topic}`) }));
}

/** @param {GroupPartition} row */
function unread({ topic, partition, offset, lag }) {
  const href = address(["topics", topic, "records"], { partition, from: offset, order: "offset" });
  return lag > 0 && h("a", { href }, "Unread");
}

/** @type {Column<GroupPartition>[]} */
const PARTITION_COLUMNS = [
  { title: "Topic", order: (row) => row.topic, cell: (row) => topicLink(row.topic) },
  numeric("Partition", (row) => row.partition, String),
  minor({
    title: "Read by",
    order: (row) => row.reader ?? "",
    cell: (row) => draw(row.reader ?? "", "line"),
  }),
  numeric(
    "Committed",
    (row) => (row.isCommitted ? row.offset : -1),
    (offset, row) => (row.isCommitted ? String(offset) : h("i", {}, "none")),
  ),
  minor(numeric("Next offset", (row) => row.end, String)),
  numeric(
    "Lag",
    (row) => row.lag,
    (lag, row) => [(!row.isCommitted || row.upper_bound) && lag > 0 && upTo(), number(lag)],
  ),
  minor({ title: "Records", numeric: true, cell: unread }),
];

/** @param {Group} group */
function lagFigure({ lag, backlog, without_commit, upper_bound }) {
  const total = count(lag + backlog, "record");
  if (backlog === 0) return figure("Lag", upper_bound ? `Up to ${total}` : total);
  const where = count(without_commit.filter((place) => place.backlog > 0).length, "assigned partition");
  const detail = `${number(backlog)} in ${where} with no commit, counted from the first record that is kept.`;
  return figure("Lag", `Up to ${total}`, detail, "warn");
}

/** @param {Visit} visit */
export async function groupView({ name, signal }) {
  const totals = columns();
  const members = h("div");
  const empty = note("It has no commit, and no partition is assigned to it.");
  const partitions = listing({ columns: PARTITION_COLUMNS, sort: "-Lag", empty, text: (row) => row.topic });
  await keepFresh(signal, 5000, async () => {
    /** @type {Group} */
    const group = await get(`groups/${segment(name)}`, signal);
    fill(totals, lagFigure(group), figure("State", stateName(group.state)));
    partitions.show(partitionsOf(group));
    fill(
      members,
      group.members.length ? table(MEMBER_COLUMNS, group.members) : note("No consumer is connected."),
    );
  });
  return [
    h("h1", {}, draw(name, "line")),
    totals,
    card("Partitions", partitions.element),
    card("Members", members),
  ];
}
