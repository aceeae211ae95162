// The request's placement and context, and a second release to compare with. Each shows only where there is a choice.

import { call } from "./api.js";
import { $, element } from "./dom.js";
import { currentView, go } from "./view.js";

export let placements = {};

export async function loadOptions() {
  const [{ releases }, reply] = await Promise.all([call("releases"), call("placements")]);
  const context = releases.find((release) => release.served)?.context ?? [];
  const others = releases.filter((release) => !release.served).map((release) => release.id);
  const view = currentView();
  placements = reply.placements;
  // What the address asks for gets a field even if it is gone, or there would be no way to take it out.
  const unknown = Object.keys(view.context).filter((name) => !context.some((field) => field.name === name));
  $("options").replaceChildren(
    ...choice("placement", "Placement", "None", [...Object.keys(placements), view.placement]),
    ...[...context.filter((field) => !field.per_item), ...unknown.map((name) => ({ name, values: [] }))].map(contextField),
    ...choice("compare", "Compare with release", "None", [...others, view.compare]),
  );
  $("options").hidden = !$("options").children.length;
  showOptions(view);
}

export function showOptions(view) {
  for (const select of $("options").querySelectorAll("select")) select.value = view[select.id];
  for (const input of $("options").querySelectorAll("input")) input.value = view.context[input.name] ?? "";
}

function choice(id, label, none, values) {
  const options = [...new Set(values.filter(Boolean))].map((value) => new Option(value, value));
  const select = element("select", { id, onchange: () => go({ [id]: select.value }) }, new Option(none, ""), ...options);
  return options.length ? [element("div", {}, element("label", { htmlFor: id }, label), select)] : [];
}

function contextField({ name, kind, values }, at) {
  const onchange = () => go({ context: { ...currentView().context, [name]: input.value.trim() } });
  const input = element("input", { id: `context-${at}`, name, autocomplete: "off", onchange });
  const suggestions = (kind === "flag" ? ["true", "false"] : values).map((value) => new Option(value));
  input.setAttribute("list", `values-${at}`);
  const label = element("label", { htmlFor: input.id }, `Context: ${name}`);
  return element("div", {}, label, input, element("datalist", { id: `values-${at}` }, ...suggestions));
}
