// Calls the public API. Nothing here writes.

import { $ } from "./dom.js";

let key = ""; // kept in memory only

export class KeyError extends Error {}

export function useKey(given) {
  key = given;
}

export async function call(path, body) {
  const headers = { ...(key && { Authorization: `Bearer ${key}` }), ...(body && { "Content-Type": "application/json" }) };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server does not answer. Is `shortlist serve` still running?");
  });
  if (response.status === 401) {
    $("key-form").hidden = false;
    $("key").focus();
    throw new KeyError(key ? "That key is wrong. Use the one in the server's SHORTLIST_READ_KEY." : "");
  }
  const reply = await response.json().catch(() => null);
  if (!response.ok || !reply) throw new Error(reply?.detail ?? `The server answered with status ${response.status}.`);
  return reply;
}

// Makes an action that drops its outcome if a later call has overtaken it.
export function latestOnly(load, show, fail) {
  let turn = 0;
  return async (...given) => {
    const mine = ++turn;
    const [outcome] = await Promise.allSettled([load(...given)]);
    if (mine !== turn) return;
    if (outcome.status === "fulfilled") show(outcome.value, ...given);
    else fail(outcome.reason, ...given);
  };
}
