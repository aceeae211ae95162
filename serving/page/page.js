// Asks for the list that the address describes, and asks again when the address, the release or the store changes.

import { call, KeyError, latestOnly, useKey } from "./api.js";
import { $, counted } from "./dom.js";
import { entries, noteOn } from "./list.js";
import { loadOptions, placements, showOptions } from "./options.js";
import "./search.js";
import { showTrace } from "./trace.js";
import { addressWith, currentView, go, requestFor } from "./view.js";

const WATCH_MS = 2000;

const main = document.querySelector("main");
let sampledUsers = [];
let server; // the served release and the store's state, as they were last seen

function showNotice(id, text) {
  Object.assign($(id), { textContent: text, hidden: !text });
}

const whose = ({ user, cart }) => `${user === null ? "a visitor" : `user ${user}`}${cart.length ? ", with a cart" : ""}`;

// Without an answer, nothing of the last one may stay: it would pass for this user's.
function show(view, answer, error = "") {
  const focused = document.activeElement;
  Object.assign(main, { hidden: false, ariaBusy: "false" });
  showNotice("error", error);
  $("release").textContent = answer ? `Release ${answer.release} ·` : "";
  $("list-heading").textContent = `${answer ? `Top ${answer.items.length}` : "No list"} for ${whose(view)}`;
  $("list-note").textContent = answer ? noteOn(answer) : "";
  $("hint").textContent = `Click an item to ${view.user === null ? "add it to the visit" : "start a visit with it"}. No event is recorded.`;
  $("list").replaceChildren(...(answer ? entries(answer) : []));
  showTrace(answer ?? {}, view, placements[view.placement]);
  showOther(view, answer ? "Loading…" : "");
  compare(view, answer);
  if (!focused.isConnected) $("list-heading").focus({ preventScroll: true }); // or the keyboard would lose its place
}

function showOther(view, note, rows = []) {
  main.classList.toggle("comparing", Boolean(view.compare));
  $("other").hidden = !view.compare;
  $("other-heading").textContent = `Release ${view.compare}`;
  $("other-note").textContent = note;
  $("other-list").replaceChildren(...rows);
}

const compare = latestOnly(
  (view, answer) => answer && view.compare && call("recommend", { ...requestFor(view), release: view.compare }),
  (other, view, answer) => {
    if (!other) return;
    const shared = other.items.filter((item) => answer.items.some((mine) => mine.item_id === item.item_id));
    showOther(view, `${noteOn(other)} The two lists share ${counted(shared.length, "item")}.`, entries(other, answer));
    $("list").replaceChildren(...entries(answer, other));
  },
  (error, view) => showOther(view, error.message),
);

const refresh = latestOnly(
  (view) => call("recommend", requestFor(view)),
  (answer, view) => {
    if (server && answer.source === "fallback") server.store = "down"; // even an outage between two looks has an end
    show(view, answer);
  },
  (error, view) => show(view, null, error.message),
);

function ask() {
  const view = currentView();
  $("user").value = view.user ?? "";
  showOptions(view);
  main.ariaBusy = "true";
  refresh(view);
}

function nextUser() {
  const user = sampledUsers[(sampledUsers.indexOf(currentView().user) + 1) % sampledUsers.length];
  return { user: user ?? null, visit: [] };
}

async function loadUsers() {
  const { users } = await call("users/sample?limit=50").catch(() => ({ users: [] })); // the store may be down
  sampledUsers = users.map((user) => user.user_id);
  $("sampled-users").replaceChildren(...users.map((user) => new Option(counted(user.events, "event"), user.user_id)));
}

async function start() {
  try {
    server = await call("ready");
    await Promise.all([loadOptions(), loadUsers()]);
  } catch (error) {
    if (error instanceof KeyError) server = undefined;
    return showNotice("error", error.message);
  }
  if (!$("key-form").hidden) $("user").focus();
  $("key-form").hidden = true;
  if (!location.hash) history.replaceState(null, "", addressWith(nextUser()));
  ask();
}

async function watch() {
  const now = server && !document.hidden && (await call("ready").catch(() => null));
  if (now && (now.release !== server.release || now.store !== server.store)) {
    if (now.release !== server.release) showNotice("news", `Release ${now.release} is now served, in place of ${server.release}.`);
    await start();
  }
  setTimeout(watch, WATCH_MS);
}

onhashchange = () => {
  showNotice("news", "");
  ask();
};
$("user-form").onsubmit = (event) => {
  event.preventDefault();
  go({ user: $("user").value.trim(), visit: [] });
};
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  useKey($("key").value.trim());
  start();
};
$("next-user").onclick = () => go(nextUser());
$("visit").onclick = () => go({ user: null, visit: [] });
start().then(watch);
