// Building elements. Strings become text nodes or attribute values, and are never parsed as HTML.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child != null && child !== false) element.append(child);
  }
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const classes = (flags) => Object.keys(flags).filter((name) => flags[name]).join(" ");
const sum = (items, part) => items.reduce((total, item) => total + (part(item) ?? 0), 0);
const most = (items, part) => items.reduce((top, item) => Math.max(top, part(item) ?? top), -Infinity);
const least = (items, part) => items.reduce((low, item) => Math.min(low, part(item) ?? low), Infinity);

// Numbers.

const UNKNOWN = "–";
const whole = (x) => (x == null ? UNKNOWN : Math.round(x).toLocaleString("en"));
const rounded = (x) => String(Number(x.toPrecision(3))).replace("-", "−");
const counted = (n, noun) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

function scaled(x, unit) {
  if (!Number.isFinite(x)) return UNKNOWN;
  const prefixes = ["n", "µ", "m", "", "k", "M", "G", "T", "P"];
  const near = Number(x.toPrecision(3));
  const power = near > 0 ? Math.floor(Math.log10(near) / 3) : 0;
  const step = Math.max(unit === "s" ? -3 : 0, Math.min(power, unit === "s" ? 0 : 5));
  return `${rounded(near / 1000 ** step)} ${prefixes[step + 3]}${unit}`.trim();
}

function percent(share) {
  if (!Number.isFinite(share)) return UNKNOWN;
  if (share > 0 && share < 1e-5) return "<0.001%";
  return `${share >= 0.0995 ? whole(100 * share) : Number((100 * share).toPrecision(2))}%`;
}

// Parts of the page.

const shortened = (text, limit = 200) =>
  text.length > limit ? `${text.slice(0, limit / 2)}…${text.slice(-limit / 2)}` : text;

const clipped = (text) => html("span", { class: "name clip", title: shortened(text) }, shortened(text));
const lines = (texts) => (texts?.length ? texts.map((text) => html("div", { class: "name" }, text)) : null);
const names = (texts) => texts?.length > 0 && texts.map((text, i) => [i > 0 && ", ", html("code", {}, text)]);
const caption = (...text) => html("p", { class: "caption" }, text);

const section = (id, title, note, ...body) =>
  html("section", { id, "aria-label": title },
    html("header", {}, html("h2", {}, title), note && caption(note)), body);

function bar(label, share) {
  const width = 100 * Math.min(Math.max(share || 0, 0), 1);
  return html("div", { class: "bar" }, html("span", {}, label),
    html("span", { class: "track" }, html("i", { style: `width: ${width}%` })));
}

// Scrolls a box, and not the page, until it shows one of its elements.
function reveal(box, element) {
  const HEADING = 32;
  const [outer, inner] = [box, element].map((each) => each.getBoundingClientRect());
  if (inner.top < outer.top + HEADING || inner.bottom > outer.bottom) {
    box.scrollTop += inner.top - outer.top - outer.height / 2;
  }
  if (inner.width < outer.width && (inner.left < outer.left || inner.right > outer.right + 1)) {
    box.scrollLeft += inner.left - outer.left;
  }
}

// One stop for the Tab key, with arrow keys within it. `across` is how far left and right go.
function navigable(box, list, across = 0) {
  let current = list()[0];
  if (current) current.tabIndex = 0;
  box.addEventListener("focusin", ({ target }) => {
    if (!target.hasAttribute("tabindex") || target === box) return;
    current.tabIndex = -1;
    (current = target).tabIndex = 0;
  });
  box.addEventListener("keydown", (event) => {
    const items = list();
    const step = { ArrowDown: 1, ArrowUp: -1, ArrowRight: across, ArrowLeft: -across, PageDown: 20,
      PageUp: -20, End: items.length, Home: -items.length }[event.key];
    if (!step || event.target !== current) return;
    event.preventDefault();
    const next = items[Math.min(Math.max(items.indexOf(current) + step, 0), items.length - 1)];
    next.focus();
    next.click();
  });
}
