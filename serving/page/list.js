// One answer's items, each with its reasons.

import { element, span } from "./dom.js";
import { cartButton, itemButton } from "./items.js";

const SOURCES = {
  profile: "There is no positive event to go on, so these are popular with similar profiles.",
  popular: "There is no positive event to go on, so these are popular items.",
  external: "An experiment gives this user your own recommender's list.",
  fallback: "The online store is down, so this is the fallback list of popular items.",
};
const ORDERS = {
  ranker: "ordered by the ranker",
  recall: "in the order in which recall found them",
  popularity: "ordered by popularity",
  most_bought: "with the user's most frequent items first, and then popular ones",
};

export function noteOn({ items, source, trace, arm, degraded = [] }) {
  if (!items.length && source !== "external") return "No item is left to offer.";
  return [
    SOURCES[source] ?? `The best of ${trace.candidates} candidates, ${ORDERS[trace.order]}.`,
    arm && `This user is in the arm ${arm} of an experiment.`,
    ...degraded.map((view) => `The store of the view ${view} is down.`),
  ]
    .filter(Boolean)
    .join(" ");
}

// Beside `other`, a second answer, each item says where that has it. Alone, it says where recall had it.
export function entries({ items, trace }, other) {
  return items.map((item, at) => {
    const { explanation } = item;
    const marker = other ? placeIn(other, item, at) : move(explanation?.recall_rank, at + 1);
    const entry = element("li", {}, span("place", `${at + 1}`), itemButton(item), marker, cartButton(item));
    if (explanation) entry.append(reasons(item, trace, at + 1, !other && at === 0));
    return entry;
  });
}

function placeIn(other, { item_id }, here) {
  const at = other.items.findIndex((item) => item.item_id === item_id);
  return at < 0 ? span("move up", "only here") : span("move quiet", at === here ? "same" : `other: ${at + 1}`);
}

function move(from, to) {
  if (!from || from === to) return span("move quiet", from ? "stayed" : "");
  const marker = from > to ? span("move up", `▲ from ${from}`) : span("move down", `▼ from ${from}`);
  return Object.assign(marker, { title: `Recall had it at ${from}` });
}

function reasons({ explanation, score, probability }, trace, place, open) {
  const { reason, routes, recall_rank, ranker_rank, contributions, meanings, rules } = explanation;
  const stages = [
    recall_rank ? `Recall put it at ${recall_rank}` : "Recall did not find it",
    trace.order === "ranker" && `the ranker at ${ranker_rank}`,
    `and it ends at ${place}${rules.length ? ` (${rules.join(", ")})` : ""}.`,
  ];
  const figures = [
    trace.order === "ranker" && `Score ${score.toFixed(3)}.`,
    probability !== null && `Chance of a click ${(100 * probability).toFixed(1)}%.`,
  ];
  const found = Object.entries(routes).map(([route, rank]) =>
    element("div", { className: "found" }, meaning(trace.descriptions[route], route), span("", `#${rank}`)),
  );
  const largest = Math.max(...Object.values(contributions).map(Math.abs));
  const pushes = Object.entries(contributions).map(([name, value]) => push(meaning(meanings[name], name), value, largest));
  const body = element(
    "div",
    { className: "reasons" },
    element("p", {}, [stages.filter(Boolean).join(", "), ...figures].filter(Boolean).join(" ")),
    found.length && element("div", {}, element("h3", {}, "Its place in each route that found it"), ...found),
    pushes.length && element("div", {}, element("h3", {}, "What moved its score most, in log-odds"), ...pushes),
  );
  return element("details", { open }, element("summary", {}, reason), body);
}

// The plain words first. The name is what the settings and the report use.
export function meaning(words, name) {
  return element("span", {}, words && `${words.replaceAll("`", "").replace(/\.$/, "")} `, element("code", {}, name));
}

function push(label, value, largest) {
  const direction = value > 0 ? "up" : "down";
  const bar = element("i", { className: direction });
  bar.style.width = `${(100 * Math.abs(value)) / largest}%`;
  const amount = `${value > 0 ? "+" : "−"}${Math.abs(value).toFixed(2)}`;
  return element("div", { className: "push" }, label, bar, span(direction, amount));
}
