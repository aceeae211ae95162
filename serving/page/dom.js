// Builds elements. All text is set as text.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const span = (className, text) => element("span", { className }, text);
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function folded(summary, rows, open) {
  return element("details", { open }, element("summary", {}, ...summary), element("ol", { className: "rows" }, ...rows));
}
