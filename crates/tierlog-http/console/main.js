// The frame around the views: which one an address means, who is logged in, and the theme.

import { aclsView, quotasView, rulesFor } from "./access.js";
import { address, here } from "./address.js";
import { explain, forgetToken, get, hasToken, isRefusal, logOut, maySeeCluster } from "./api.js";
import { brokersView } from "./brokers.js";
import { costView } from "./cost.js";
import { button, byId, fill, h, note, problem, tabs } from "./dom.js";
import { visible } from "./format.js";
import { groupsView, groupView } from "./groups.js";
import { loginView } from "./login.js";
import { overview } from "./overview.js";
import { RETRY_MS } from "./refresh.js";
import { searchView } from "./search.js";
import { tailView } from "./tail.js";
import { topicView } from "./topic.js";
import { topicsView } from "./topics.js";
import { transactionsView } from "./transactions.js";

const SECTIONS = {
  "": "Overview",
  topics: "Topics",
  groups: "Groups",
  transactions: "Transactions",
  brokers: "Brokers",
  cost: "Cost",
  acls: "Access",
  quotas: "Access",
};
/** The refusals that end by themselves, after which a view is opened again. */
const PASSING = [
  "unreachable",
  "unavailable",
  "not_owner",
  "closed",
  "fenced",
  "busy",
  "too_slow",
  "internal",
];
const THEME = "tierlog-theme";
const SYSTEM_IS_DARK = matchMedia("(prefers-color-scheme: dark)");

/** @type {Map<string, (visit: Visit) => Child | Promise<Child>>} */
const VIEWS = new Map(
  Object.entries({
    "": overview,
    topics: topicsView,
    "topics/*": topicView,
    "topics/*/records": searchView,
    "topics/*/tail": tailView,
    groups: groupsView,
    "groups/*": groupView,
    transactions: transactionsView,
    brokers: brokersView,
    cost: costView,
    acls: aclsView,
    quotas: quotasView,
  }),
);

let leaving = new AbortController();

async function open() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const { parts, query } = here();
  const [section, name = ""] = parts;
  const view = VIEWS.get([section, name && "*", parts[2]].filter(Boolean).join("/"));
  const label = new Map(Object.entries(SECTIONS)).get(section) ?? "Not found";
  document.title = `${visible(name) || label} · tierlog`;
  byId("view").ariaBusy = "true";

  let content;
  try {
    /** @type {Identity} */
    const identity = await get("session", signal);
    if (section === "" && !maySeeCluster(identity)) return location.replace(address(["topics"]));
    showFrame(label, identity);
    content = view
      ? await view({ name, query, identity, signal })
      : [h("h1", {}, "Not found"), note("The console has no page at this address.")];
  } catch (error) {
    if (signal.aborted) return;
    if (isRefusal(error, "unauthorized")) return hasToken() ? openWithoutToken() : askForLogin();
    content = [h("h1", {}, visible(name) || label), problem(explain(error))];
    if (isRefusal(error, ...PASSING)) setTimeout(() => signal.aborted || open(), RETRY_MS);
  }
  if (!signal.aborted) show(content);
}

/** A token that has ended would hide the browser's certificate. */
function openWithoutToken() {
  forgetToken();
  open();
}

/** Shows the form without asking the broker anything, so that it comes at once even if that hangs. */
function askForLogin() {
  leaving.abort();
  for (const id of ["sections", "user"]) fill(byId(id));
  show(loginView());
}

function leave() {
  logOut();
  askForLogin();
}

/** @param {Child} content */
function show(content) {
  const main = byId("view");
  // A search that is sent again keeps the field that it was sent from.
  const field = document.activeElement?.closest("main form") && document.activeElement.id;
  main.replaceChildren(...h("div", {}, content).childNodes);
  main.ariaBusy = "false";
  const wanted = (field && byId(field)) || main.querySelector("[autofocus]");
  (wanted instanceof HTMLElement ? wanted : main).focus({ preventScroll: true });
  scrollTo(0, 0);
}

/** @type {(identity: Identity) => (keyof typeof SECTIONS)[]} */
function sectionsFor(identity) {
  const own = /** @type {const} */ (["topics", "groups", "transactions"]);
  const access = rulesFor(identity).slice(0, 1);
  return maySeeCluster(identity) ? ["", ...own, "brokers", "cost", ...access] : [...own, ...access];
}

/** @param {User} user */
const roleOf = ({ role, topics }) =>
  role === "none" ? "" : visible(["", role, ...topics.map((prefix) => `${prefix}*`)].join(" "));

/** @type {(current: string, identity: Identity) => void} */
function showFrame(current, identity) {
  /** @type {[string, string][]} */
  const links = sectionsFor(identity).map((section) => [SECTIONS[section], address([section])]);
  fill(byId("sections"), tabs(links, current));
  const { user } = identity;
  fill(
    byId("user"),
    user && [
      h("span", { class: "who" }, h("b", {}, visible(user.name)), roleOf(user)),
      button(hasToken() ? "Log out" : "Switch user", hasToken() ? leave : askForLogin, { class: "quiet" }),
    ],
  );
}

function applyTheme() {
  const chosen = localStorage.getItem(THEME);
  if (chosen) document.documentElement.dataset.theme = chosen;
  const dark = chosen ? chosen === "dark" : SYSTEM_IS_DARK.matches;
  fill(byId("theme"), dark ? "Light theme" : "Dark theme");
  byId("theme").onclick = () => {
    localStorage.setItem(THEME, dark ? "light" : "dark");
    applyTheme();
  };
}

addEventListener("keydown", (event) => {
  const field = byId("view").querySelector("input");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement) return;
  if (field) event.preventDefault();
  field?.focus();
});
addEventListener("hashchange", open);
byId("skip").onclick = () => byId("view").focus();
SYSTEM_IS_DARK.onchange = applyTheme;
applyTheme();
open();
