// The search box. Enter takes the first match, and the arrow keys move through the matches.

import { call, latestOnly } from "./api.js";
import { $, element } from "./dom.js";
import { cartButton, itemButton } from "./items.js";

const PAUSE_MS = 150;

const matches = () => [...$("found").querySelectorAll(".item")];

function show(note, items = []) {
  $("search-note").textContent = note;
  $("found").replaceChildren(...items.map((item) => element("li", {}, itemButton(item), cartButton(item))));
}

const search = latestOnly(
  async (q) => (q.trim() ? (await call(`items?${new URLSearchParams({ q, limit: 8 })}`)).items : null),
  (items, _, takeFirst) => {
    show(items?.length === 0 ? "No item matches." : "", items ?? []);
    if (takeFirst) matches()[0]?.click();
  },
  (error) => show(error.message),
);

let timer;
$("search").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(search, PAUSE_MS, $("search").value);
};

$("search").closest("section").onkeydown = (event) => {
  if (event.key === "Enter" && event.target === $("search") && !event.isComposing) {
    clearTimeout(timer);
    search($("search").value, true);
  }
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const stops = [$("search"), ...matches()];
  stops[stops.indexOf(event.target.closest("li")?.firstChild ?? event.target) + step]?.focus();
};
