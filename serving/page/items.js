// The buttons that put an item into the visit or the cart, and take it out again.

import { element } from "./dom.js";
import { currentView, go } from "./view.js";

const MOST_ITEMS = 50;

export const nameOf = ({ item_id, title }) => title || item_id;

const without = (list, id) => currentView()[list].filter((other) => other !== id);
const withLast = (list, id) => [...without(list, id), id].slice(-MOST_ITEMS);

export function itemButton(item) {
  const onclick = () => go({ user: null, visit: withLast("visit", item.item_id) });
  return element("button", { className: "item", title: `Item ${item.item_id}`, onclick }, nameOf(item));
}

export function cartButton(item) {
  const onclick = () => go({ cart: withLast("cart", item.item_id) });
  return element("button", { className: "small", ariaLabel: `Add ${nameOf(item)} to the cart`, onclick }, "+ Cart");
}

// `list` is "visit" or "cart".
export function removeButton(item, list) {
  const onclick = () => go({ [list]: without(list, item.item_id) });
  return element("button", { className: "small", ariaLabel: `Remove ${nameOf(item)} from the ${list}`, onclick }, "Remove");
}
