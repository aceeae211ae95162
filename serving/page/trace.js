// The panels around the list: the history, the cart, each route's candidates, and what the rules removed.

import { $, counted, element, folded, span } from "./dom.js";
import { itemButton, nameOf, removeButton } from "./items.js";
import { meaning } from "./list.js";

const FEW = 6; // a longer list of removals starts folded
const RULES = {
  hidden: "Hidden",
  blocklist: "On the blocklist",
  excluded: "Excluded by the request",
  filters: "Outside the filters",
  cart: "In the cart",
  seen: "Seen already",
  unseen: "Not chosen before",
  max_per: "Over the cap for one attribute value",
  near_copies: "Nearly a copy of a listed item",
  variety: "Too like the others",
  displaced: "Displaced by a pin, a boost, a new item or exploration",
};

// A fallback list and a failed request have no trace. `placement` has the defaults of the one that was asked for.
export function showTrace({ items = [], trace }, view, placement) {
  showHistory(trace, view);
  showCart(trace?.cart ?? [], view.cart);
  showRoutes(trace, items);
  showRemoved(trace?.removed ?? [], placement?.seen === "only");
  for (const id of ["routes", "removed"]) $(id).closest("section").hidden = !trace;
}

function showHistory(trace, { user, visit }) {
  const { history = [], events = 0 } = trace ?? {};
  const whenEmpty = user === null ? "Empty so far." : "No event of this user is known.";
  const extent = events > history.length ? `The latest ${history.length} of ${counted(events, "event")}` : counted(events, "event");
  const whenUnread = user === null && visit.length ? `${counted(visit.length, "item")} in this visit.` : "Not available.";
  $("history-note").textContent = !trace ? whenUnread : events ? `${extent}, newest first.` : whenEmpty;
  const row = (event) =>
    element("li", {}, span("name", nameOf(event)), user === null ? removeButton(event, "visit") : factsOf(event));
  $("history").replaceChildren(...history.map(row));
}

function factsOf({ timestamp, positive, event_type, rating }) {
  const facts = [`${timestamp.slice(0, 16).replace("T", " ")} UTC`, event_type, rating !== null && `rated ${rating}`];
  const text = [...facts, !positive && "counts only as seen"].filter(Boolean).join(" · ");
  return span(`facts ${positive ? "quiet" : "down"}`, text);
}

function showCart(known, ids) {
  const items = ids.map((item_id) => known.find((item) => item.item_id === item_id) ?? { item_id });
  $("cart").replaceChildren(...items.map((item) => element("li", {}, span("", nameOf(item)), removeButton(item, "cart"))));
  $("cart").closest("section").hidden = !ids.length;
}

function showRoutes(trace, items) {
  const group = ([route, first]) => {
    const listed = items.filter((item) => route in item.explanation.routes);
    const byRank = new Map(first.map((item, at) => [at + 1, item]));
    for (const item of listed) byRank.set(item.explanation.routes[route], item);
    const row = ([rank, item]) =>
      element("li", { className: listed.includes(item) ? "listed" : "" }, itemButton(item), span("quiet", `#${rank}`));
    const summary = [meaning(trace.descriptions[route], route), span("quiet", `found ${listed.length} of the ${items.length}`)];
    return folded(summary, [...byRank].sort(([a], [b]) => a - b).map(row), false);
  };
  $("routes").replaceChildren(...Object.entries(trace?.routes ?? {}).map(group));
}

function showRemoved(removed, onlySeen) {
  const group = (rule) => {
    const rows = removed.filter((item) => item.rule === rule).map((item) => element("li", {}, nameOf(item)));
    const title = RULES[rule === "seen" && onlySeen ? "unseen" : rule] ?? rule;
    return folded([`${title} `, span("quiet", `${rows.length}`)], rows, rows.length <= FEW);
  };
  $("removed-note").textContent = removed.length ? "Without the rule, these would stand near the top." : "None near the top.";
  $("removed").replaceChildren(...[...new Set(removed.map((item) => item.rule))].map(group));
}
