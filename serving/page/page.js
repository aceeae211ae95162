// Asks the public API for a list with its reasons, and shows them. Nothing here writes, and all text is set as text.

const SEARCH_PAUSE_MS = 150;
const VISITOR_ITEMS = 50;
const FEW = 6; // a longer list of removals starts folded
const SOURCES = {
  profile: "There is no positive event to go on, so these are popular with similar profiles.",
  popular: "There is no positive event to go on, so these are popular items.",
  external: "An experiment gives this user your own recommender's list.",
  fallback: "The online store is down, so this is the fallback list of popular items.",
};
const RULES = {
  seen: "Seen already",
  variety: "Too like the others",
  hidden: "Hidden",
  blocklist: "On the blocklist",
  excluded: "Excluded by the request",
  filters: "Outside the filters",
};

let key = ""; // kept in memory only
let sampledUsers = [];
let asker = { history: [] }; // or { user_id }: the body of the next request
const titles = new Map();

const $ = (id) => document.getElementById(id);
const nameOf = (id) => titles.get(id) || id;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}
const span = (className, text) => element("span", { className }, text);

// The API

async function call(path, body) {
  const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(body && { "Content-Type": "application/json" }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer. Is `shortlist serve` still running?");
  });
  if (response.status === 401) {
    $("key-form").hidden = false;
    $("key").focus();
    throw new Error(key ? "That key is wrong. Use the one in the server's SHORTLIST_READ_KEY." : "");
  }
  const reply = await response.json().catch(() => null);
  if (!response.ok || !reply) throw new Error(reply?.detail ?? `The server answered with status ${response.status}.`);
  return reply;
}

async function findItems(q, limit) {
  const { items } = await call(`items?${new URLSearchParams({ q, limit })}`);
  learnTitles(items);
  return items;
}

function learnTitles(items) {
  for (const item of items) titles.set(item.item_id, item.title);
}

async function explainedList(request) {
  const answer = await call("recommend", { ...request, explain: true });
  const { history = [], routes = {}, removed = [] } = answer.trace ?? {};
  learnTitles([...answer.items, ...history, ...removed, ...Object.values(routes).flat()]);
  // A reason can lie further back than the history that comes with the answer. Failing a title, its id will do.
  const reasons = new Set(answer.items.flatMap((item) => item.explanation?.because_of ?? []));
  await Promise.allSettled([...reasons].filter((id) => !titles.has(id)).map((id) => findItems(id, 1)));
  return { ...answer, trace: { ...answer.trace, history, routes, removed } };
}

// Makes an action that shows a failure as a notice, and drops a reply that a later one has overtaken.
function latestOnly(load, show) {
  let turn = 0;
  return async (...given) => {
    const mine = ++turn;
    try {
      const loaded = await load(...given);
      if (mine !== turn) return;
      showError("");
      show(loaded);
    } catch (error) {
      if (mine === turn) showError(error.message);
    }
  };
}

// What is shown

function showError(text) {
  Object.assign($("error"), { textContent: text, hidden: !text });
  document.querySelector("main").ariaBusy = "false";
}

function showAnswer(answer) {
  const { items, trace, source } = answer;
  const isVisitor = "history" in asker;
  const focused = document.activeElement;
  document.querySelector("main").hidden = false;
  $("release").textContent = `Release ${answer.release} ·`;
  $("list-heading").textContent = `Top ${items.length} for ${isVisitor ? "a visitor" : `user ${asker.user_id}`}`;
  const ranked = `The best of ${trace.candidates} candidates; arrows show where recall had them.`;
  $("list-note").textContent = [
    items.length || source === "external" ? (SOURCES[source] ?? ranked) : "No item is left to offer.",
    isVisitor ? "Click any item to add it to the visit." : "Click any item to start a visit with it.",
    "Nothing is recorded.",
  ].join(" ");
  $("list").replaceChildren(...items.map(listEntry));
  showHistory(trace.history, isVisitor);
  showRoutes(trace.routes, items);
  showRemoved(trace.removed);
  if (!focused.isConnected) $("list-heading").focus({ preventScroll: true }); // or the keyboard would lose its place
}

function itemButton(id) {
  const onclick = () => ask({ history: [...without(id), id].slice(-VISITOR_ITEMS) });
  return element("button", { className: "item", title: `Item ${id}`, onclick }, nameOf(id));
}

function listEntry({ item_id, score, explanation }, at) {
  const entry = element("li", {}, span("place", `${at + 1}`), itemButton(item_id));
  if (explanation) entry.append(move(explanation.recall_rank, at + 1), reasons(explanation, score, at + 1));
  return entry;
}

function move(from, to) {
  if (from === null || from === to) return span("move quiet", from === null ? "" : "stayed");
  return from > to ? span("move up", `▲ from ${from}`) : span("move down", `▼ from ${from}`);
}

function reasons({ routes, recall_rank, ranker_rank, because_of, contributions }, score, place) {
  const summary = because_of.length
    ? `Because of ${because_of.slice(0, 2).map(nameOf).join(" and ")}`
    : `Found by ${Object.keys(routes).join(", ")}`;
  const path = `Recall put it at ${recall_rank}, the ranker at ${ranker_rank}, the rules at ${place}.`;
  const chips = Object.entries(routes).map(([route, rank]) => span("chip", `${route} #${rank}`));
  const largest = Math.max(...Object.values(contributions).map(Math.abs));
  const pushes = Object.entries(contributions).map(([feature, value]) => push(feature, value, largest));
  const body = element(
    "div",
    { className: "reasons" },
    element("p", {}, `${path} Score ${score.toFixed(3)}.`),
    element("p", {}, ...chips),
    pushes.length && element("div", {}, span("quiet", "What moved its score most, in log-odds"), ...pushes),
  );
  return element("details", { open: place === 1 }, element("summary", {}, summary), body);
}

function push(feature, value, largest) {
  const direction = value > 0 ? "up" : "down";
  const bar = element("i", { className: direction });
  bar.style.width = `${(100 * Math.abs(value)) / largest}%`;
  const amount = `${value > 0 ? "+" : "−"}${Math.abs(value).toFixed(2)}`;
  return element("div", { className: "push" }, span("", feature), bar, span(direction, amount));
}

function showHistory(history, isVisitor) {
  const undo = (id) => {
    const properties = { className: "item quiet", ariaLabel: `Remove ${nameOf(id)}` };
    return element("button", { ...properties, onclick: () => ask({ history: without(id) }) }, "Remove");
  };
  const row = ({ item_id }) => element("li", {}, span("", nameOf(item_id)), isVisitor && undo(item_id));
  const whenEmpty = isVisitor ? "Empty so far." : "No event of this user is known.";
  $("history-note").textContent = history.length ? "The latest items, newest first." : whenEmpty;
  $("history").replaceChildren(...history.map(row));
}

function showRoutes(routes, items) {
  const listed = new Set(items.map((item) => item.item_id));
  const row = ({ item_id }) => element("li", { className: listed.has(item_id) ? "listed" : "" }, itemButton(item_id));
  const group = ([route, nominated]) => {
    const found = items.filter((item) => route in item.explanation.routes).length;
    return folded(route, `found ${found} of the ${items.length}`, nominated.map(row), false);
  };
  $("routes").replaceChildren(...Object.entries(routes).map(group));
}

function showRemoved(removed) {
  const group = (rule) => {
    const rows = removed.filter((item) => item.rule === rule).map((item) => element("li", {}, nameOf(item.item_id)));
    return folded(RULES[rule] ?? rule, `${rows.length}`, rows, rows.length <= FEW);
  };
  $("removed-note").textContent = removed.length ? "These would have stood near the top." : "None near the top.";
  $("removed").replaceChildren(...[...new Set(removed.map((item) => item.rule))].map(group));
}

function folded(title, note, rows, open) {
  const summary = element("summary", {}, `${title} `, span("quiet", note));
  return element("details", { open }, summary, element("ol", { className: "rows" }, ...rows));
}

function showFound(items) {
  $("search-note").textContent = items && !items.length ? "No item matches." : "";
  $("found").replaceChildren(...(items ?? []).map((item) => element("li", {}, itemButton(item.item_id))));
}

// What can be done

const without = (id) => (asker.history ?? []).filter((other) => other !== id);
const refresh = latestOnly(explainedList, showAnswer);
const search = latestOnly((text) => (text.trim() ? findItems(text, 8) : null), showFound);
const start = latestOnly(
  () => call("users/sample?limit=50"),
  ({ users }) => {
    sampledUsers = users.map((user) => user.user_id);
    $("sampled-users").replaceChildren(...users.map((user) => new Option(`${user.events} events`, user.user_id)));
    if (!$("key-form").hidden) $("user").focus();
    $("key-form").hidden = true;
    askNextUser();
  },
);

function ask(someone) {
  asker = someone;
  $("user").value = someone.user_id ?? "";
  document.querySelector("main").ariaBusy = "true";
  refresh(someone);
}

function askNextUser() {
  const next = sampledUsers[(sampledUsers.indexOf(asker.user_id) + 1) % sampledUsers.length];
  ask(next === undefined ? { history: [] } : { user_id: next });
}

let searchTimer;
$("search").oninput = () => {
  clearTimeout(searchTimer);
  searchTimer = setTimeout(search, SEARCH_PAUSE_MS, $("search").value);
};
$("user-form").onsubmit = (event) => {
  event.preventDefault();
  ask({ user_id: $("user").value.trim() });
};
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  key = $("key").value.trim();
  start();
};
$("next-user").onclick = askNextUser;
$("visit").onclick = () => ask({ history: [] });
start();
