// What is being asked lives in the address, after the #, so that a reload, Back and a link all show the same.

const CONTEXT = "context.";

export function currentView() {
  const fields = new URLSearchParams(location.hash.slice(1));
  const context = [...fields].filter(([name]) => name.startsWith(CONTEXT));
  return {
    user: fields.get("user"), // null for a visitor
    visit: fields.getAll("item"),
    cart: fields.getAll("cart"),
    placement: fields.get("placement") ?? "",
    compare: fields.get("compare") ?? "",
    context: Object.fromEntries(context.map(([name, value]) => [name.slice(CONTEXT.length), value])),
  };
}

export function addressWith(changes) {
  const { user, visit, cart, placement, compare, context } = { ...currentView(), ...changes };
  const fields = [
    ...(user === null ? visit.map((id) => ["item", id]) : [["user", user]]),
    ...cart.map((id) => ["cart", id]),
    ["placement", placement],
    ...Object.entries(context).map(([name, value]) => [CONTEXT + name, value]),
    ["compare", compare],
  ];
  return `#${`${new URLSearchParams(fields.filter(([, value]) => value))}` || "visitor"}`;
}

export function go(changes) {
  const address = addressWith(changes);
  if (address === location.hash) dispatchEvent(new HashChangeEvent("hashchange")); // asks again
  else location.hash = address;
}

export function requestFor({ user, visit, cart, placement, context }) {
  return {
    ...(user === null ? { history: visit } : { user_id: user }),
    ...(cart.length && { cart }),
    ...(placement && { placement }),
    context,
    explain: true,
  };
}
