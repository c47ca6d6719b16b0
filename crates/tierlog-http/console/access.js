// The ACLs and the quotas, each in a view of its own.

import { address } from "./address.js";
import { get } from "./api.js";
import { badge, h, note, prose, tabs } from "./dom.js";
import { size } from "./format.js";
import { keepFresh } from "./refresh.js";
import { listing, numeric } from "./table.js";
import { draw } from "./text.js";

/** There may be 100,000 of them, in one answer. */
const REFRESH_MS = 30_000;
const TITLES = { acls: "ACLs", quotas: "Quotas" };

/**
 * The lists that a user is sure to be given. A role below admin for all topics describes the cluster, and yet may not
 * see them.
 * @param {Identity} identity
 */
export function rulesFor({ user, cluster_operations: operations }) {
  const isOnlyByRole = user && user.role !== "none" && (user.role !== "admin" || user.topics.length > 0);
  /** @type {(toSee: string, toChange: string) => boolean} */
  const may = (toSee, toChange) =>
    operations.includes(toSee) && (!isOnlyByRole || operations.includes(toChange));
  return /** @type {(keyof typeof TITLES)[]} */ (
    [may("Describe", "Alter") && "acls", may("DescribeConfigs", "AlterConfigs") && "quotas"].filter(Boolean)
  );
}

/** @param {string} name */
const exactly = (name) => draw(name, "key");

/**
 * Words of the console's, which must not pass for a name.
 * @param {string} words
 */
const aside = (words) => h("i", {}, words);

/** @param {Acl} acl */
function resource({ resource_type, name, pattern }) {
  if (resource_type === "Cluster") return null;
  if (pattern === "Prefixed") return [aside("starts with "), exactly(name)];
  return name === "*" ? aside("all") : exactly(name);
}

/** @type {Column<Acl>[]} */
const ACL_COLUMNS = [
  { title: "Principal", order: (acl) => acl.principal, cell: (acl) => exactly(acl.principal) },
  {
    title: "Permission",
    order: (acl) => acl.permission,
    cell: ({ permission }) => badge(permission, permission === "Deny" ? "bad" : "good"),
  },
  { title: "Operation", order: (acl) => acl.operation, cell: (acl) => acl.operation },
  { title: "Type", order: (acl) => acl.resource_type, cell: (acl) => acl.resource_type },
  { title: "Name", order: (acl) => acl.name, cell: resource },
  { title: "Host", order: (acl) => acl.host, cell: ({ host }) => (host === "*" ? aside("any") : host) },
];

/** @type {(title: string, field: "user" | "client_id") => Column<Quotas>} */
const holder = (title, field) => ({
  title,
  order: (quotas) => quotas[field] ?? "",
  cell(quotas) {
    const name = quotas[field];
    return name === null
      ? aside(quotas[`default_${field}`] ? "each, by default" : "all together")
      : exactly(name);
  },
});

/** @type {(title: string, key: string) => Column<Quotas>} */
const rate = (title, key) =>
  numeric(
    title,
    (quotas) => quotas.rates[key] ?? 0,
    (bytes) => (bytes ? `${size(bytes)}/s` : "–"),
  );

const QUOTA_COLUMNS = [
  holder("User", "user"),
  holder("Client id", "client_id"),
  rate("Writes", "producer_byte_rate"),
  rate("Reads", "consumer_byte_rate"),
  rate("From the bucket", "bucket_byte_rate"),
];

/**
 * @template Row
 * @param {Visit} visit
 * @param {keyof typeof TITLES} route
 * @param {ReturnType<typeof listing<Row>>} rules
 * @param {string} remark
 */
async function rulesView({ identity, signal }, route, rules, remark) {
  await keepFresh(signal, REFRESH_MS, async () => rules.show(await get(route, signal)));
  /** @type {[string, string][]} */
  const links = rulesFor(identity).map((other) => [TITLES[other], address([other])]);
  return [
    h("h1", {}, "Access"),
    links.length > 0 && h("nav", { class: "tabs", "aria-label": "Access" }, tabs(links, TITLES[route])),
    h("div", { class: "card stacked" }, rules.element),
    note(prose(remark)),
  ];
}

/** @param {Visit} visit */
export function aclsView(visit) {
  const acls = listing({
    columns: ACL_COLUMNS,
    sort: "Principal",
    text: (acl) => Object.values(acl).join(" "),
    empty: note("There are no ACLs."),
  });
  const remark = visit.identity.user
    ? "ACLs add to a user's role, and a deny wins. They are changed with `tierlog acl`."
    : "This broker has no way to log in, so ACLs have no effect on it.";
  return rulesView(visit, "acls", acls, remark);
}

/** @param {Visit} visit */
export function quotasView(visit) {
  const quotas = listing({
    columns: QUOTA_COLUMNS,
    sort: "User",
    text: ({ user, client_id }) => [user, client_id].join(" "),
    empty: note("There are no quotas."),
  });
  return rulesView(
    visit,
    "quotas",
    quotas,
    "Each broker applies a quota by itself. Quotas are changed with `tierlog quota`.",
  );
}
