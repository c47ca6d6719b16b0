// Consumer groups, and how far behind each is.

import { address } from "./address.js";
import { get, segment } from "./api.js";
import { badge, card, columns, figure, fill, h, note } from "./dom.js";
import { count, number, visible } from "./format.js";
import { keepFresh } from "./refresh.js";
import { listing, numeric, table } from "./table.js";
import { topicLink } from "./topics.js";

const NAMED = 4;

/** @param {string} state */
const stateName = (state) => ({ Stable: "Reading", Empty: "No members" })[state] ?? "Rebalancing";

/** @param {string} state */
const stateBadge = (state) => badge(stateName(state), { Stable: "good", Empty: "" }[state] ?? "warn");

/** @param {Child[]} items */
const some = (items) => [
  items.slice(0, NAMED).map((item, index) => [index > 0 && ", ", item]),
  items.length > NAMED && ` and ${number(items.length - NAMED)} more`,
];

/** @param {Visit} visit */
export async function groupsView({ signal }) {
  /** @param {GroupSummary} group */
  const link = ({ name }) => h("a", { href: address(["groups", name]) }, visible(name));
  /** @type {Column<GroupSummary>[]} */
  const shown = [
    { title: "Group", order: (group) => group.name, cell: link },
    { title: "State", order: (group) => group.state, cell: (group) => stateBadge(group.state) },
    { title: "Topics", cell: (group) => some(group.topics.map(topicLink)) },
    numeric("Members", (group) => group.members),
    numeric("Lag", (group) => group.lag),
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
  { title: "Client", cell: (member) => visible(member.client_id) },
  { title: "Host", cell: (member) => member.host },
  {
    title: "Reads",
    cell: (member) => some(member.assignment.map(([topic, own]) => [topicLink(topic), " (", some(own), ")"])),
  },
  { title: "Member id", cell: (member) => visible(member.member_id) },
];

/** @param {Place} place */
const unread = ({ topic, partition, offset, lag }) =>
  lag > 0 && h("a", { href: address(["topics", topic, "records"], { partition, from: offset }) }, "Unread");

/** @type {Column<Place>[]} */
const PLACE_COLUMNS = [
  { title: "Topic", order: (place) => place.topic, cell: (place) => topicLink(place.topic) },
  numeric("Partition", (place) => place.partition, String),
  numeric("Committed", (place) => place.offset, String),
  numeric("Next offset", (place) => place.end, String),
  numeric("Lag", (place) => place.lag),
  { title: "Records", numeric: true, cell: unread },
];

/** @param {Visit} visit */
export async function groupView({ name, signal }) {
  const [totals, members] = [columns(), h("div")];
  const empty = note("It has committed nothing.");
  const places = listing({ columns: PLACE_COLUMNS, sort: "-Lag", empty, text: (place) => place.topic });
  await keepFresh(signal, 5000, async () => {
    /** @type {Group} */
    const group = await get(`groups/${segment(name)}`, signal);
    fill(totals, figure("Lag", count(group.lag, "record")), figure("State", stateName(group.state)));
    places.show(group.offsets);
    fill(
      members,
      group.members.length ? table(MEMBER_COLUMNS, group.members) : note("No consumer is connected."),
    );
  });
  return [h("h1", {}, visible(name)), totals, card("Commits", places.element), card("Members", members)];
}
