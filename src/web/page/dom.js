// Builds elements, and brings the page up to date with them. Text only ever becomes text nodes and attribute values.

const SVG_TAGS = new Set(["svg", "path", "text", "circle"]);

/** `el("p.note", { title: "…" }, "text", child)`. The attributes may be left out, and so may any child. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (isPresent(value)) setAttribute(element, name, value);
  }
  element.append(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

function setAttribute(element, name, value) {
  // The page's policy forbids the attribute, but not the property.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** Changes only what differs, so that focus, selection and scrolling survive. */
export function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName) return shown.replaceWith(wanted);
  if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) !== value) setAttribute(shown, name, value);
  }
  const [before, after] = [[...shown.childNodes], [...wanted.childNodes]];
  after.forEach((child, index) => (before[index] ? patch(before[index], child) : shown.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

export const tag = (text, tone = "") => el(`span.tag.${tone}`, text);

/** A bar whose parts are `[fraction, tone]`. */
export function meter(...parts) {
  const part = ([fraction, tone]) => el(`i.${tone}`, { style: `width: ${(100 * (fraction || 0)).toFixed(1)}%` });
  return el("span.meter", parts.map(part));
}

export function panel(id, title, note, ...content) {
  return el("section.panel", { id }, el("header", el("h2", title), note && el("span.note", note)), content);
}

/** Each column is `[heading, cell of an item, class]`. One that is false is left out. */
export function table(columns, items, rowClass = () => "") {
  const shown = columns.filter(Boolean);
  const headings = shown.map(([heading, , kind = "number"]) => el(`th.${kind}`, { scope: "col" }, heading));
  const row = (item, index) =>
    el(
      `tr.${rowClass(item)}`,
      shown.map(([, cell, kind = "number"]) => el(`td.${kind}`, cell(item, index))),
    );
  return el("div.scrolls", el("table", el("thead", el("tr", headings)), el("tbody", items.map(row))));
}
