// All that is shown goes through here as text nodes, so nothing from a job is ever taken for markup.

// h("td.number", {title: "..."}, children...). The properties may be left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const properties = children[0]?.constructor === Object ? children.shift() : {};
  const { style, ...others } = properties;
  Object.assign(element.style, style);
  return fill(Object.assign(element, others), children);
}

// The same for SVG, with attributes in place of properties.
export function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((it) => it || it === 0));
  return element;
}

// Returns a function that redraws the element only if its data has changed, so that a selection,
// the focus or a click is not lost to a refresh.
export function redrawn(element, draw) {
  let last;
  return (data) => {
    const text = JSON.stringify(data);
    if (text !== last) fill(element, draw(data));
    last = text;
  };
}

// A place for the error of the latest action. `attempt` takes a promise, and says whether it succeeded.
export function errorBanner() {
  const element = h("p.card.notice.bad", { hidden: true, role: "alert" });
  async function attempt(call) {
    const error = await call.then(() => null, (it) => it);
    Object.assign(element, { hidden: !error, textContent: error?.message });
    return !error;
  }
  return { element, attempt };
}

export const spacer = () => h("span.spacer");
export const card = (title, ...children) => h("section.card", h("div.bar", h("h2", title)), children);
export const tile = (label, value, note) =>
  h("div.card", h("span.quiet", label), h("b", value), note && h("span.quiet", note));
export const stateBadge = (state) => h(`span.state.${state}`, state[0] + state.slice(1).toLowerCase());
export const meter = (share) => h("span.meter", h("i", { style: { width: `${100 * Math.min(share, 1)}%` } }));
export const dot = (colour) => h("i.dot", { style: { background: colour } });
export const runLink = (run) => h("a", { href: `#/run/${run.id}` }, run.name);

// A row of tiles. `show` takes the arguments of each.
export function tileRow() {
  const element = h("div.tiles");
  return { element, show: redrawn(element, (list) => list.map((it) => tile(...it))) };
}

// A heading that starts with ">" makes a column of numbers.
export function table(headings, rows) {
  const kind = (column) => (headings[column]?.[0] === ">" ? ".number" : "");
  return h(
    "table",
    h("thead", h("tr", headings.map((it, i) => h(`th${kind(i)}`, kind(i) ? it.slice(1) : it)))),
    h("tbody", rows.map((row) => h("tr", row.map((cell, i) => h(`td${kind(i)}`, cell))))),
  );
}
