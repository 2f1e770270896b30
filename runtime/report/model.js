// The data, as units and nodes. A unit is what has a cost: a kernel, or a layer of an FPGA design.
// A node is a layer of the model, and knows its units. Choosing a unit marks it everywhere.

const data = JSON.parse(document.getElementById("data").textContent);
const { manifest, timing, roofline } = data;
const isDesign = Boolean(manifest.layers);
const COLOURS = 9;

function kernelUnits() {
  const total = sum(timing?.kernels ?? [], (kernel) => kernel.seconds);
  return manifest.kernels.map((kernel, number) => {
    const { flops, bytes, seconds, launches } = timing?.kernels[number] ?? kernel;
    return { number, kernel, bytes, seconds, launches, colour: number % COLOURS,
      plainFlops: flops, flops: flops && flops * (1 - (kernel.saved ?? 0)),
      share: timing && total > 0 ? seconds / total : null };
  });
}

function layerUnits() {
  const kinds = [...new Set(manifest.layers.map((layer) => layer.class))];
  const estimates = new Map((manifest.layer_estimates ?? []).map((each) => [each.name, each]));
  return manifest.layers.map((layer, number) => {
    const estimate = estimates.get(layer.name);
    estimates.delete(layer.name);
    return { number, layer, estimate, colour: kinds.indexOf(layer.class) % COLOURS };
  });
}

const units = isDesign ? layerUnits() : kernelUnits();

// A layer that passes merged into others is named by no kernel. It goes with the kernel whose result
// it leads up to, as a bias does; or else with the next layer that has one, as a step of a formula.
function placeMerged(nodes) {
  const makers = new Map(units.map((unit) => [unit.kernel.tensor, unit]));
  for (const node of [...nodes].reverse().filter((each) => !each.isPort)) {
    const maker = makers.get(node.tensor ?? node.name), unit = maker ?? node.next;
    if (node.units.includes(maker)) node.units = [...new Set([maker, ...node.units])];
    if (!node.units.length) Object.assign(node, { isMerged: true, units: unit ? [unit] : [] });
    for (const input of node.inputs) input.next = node.units[0] ?? input.next;
  }
}

function modelNodes() {
  const byLayer = new Map();
  for (const unit of units) {
    for (const name of unit.kernel.layers ?? []) {
      if (!byLayer.has(name)) byLayer.set(name, []);
      byLayer.get(name).unshift(unit); // the one that finishes it comes first
    }
  }
  const nodes = (manifest.graph ?? []).map((layer) => {
    const isPort = layer.op === "input" || layer.op === "output";
    return { ...layer, name: layer.name ?? "", isPort, units: (!isPort && byLayer.get(layer.name)) || [] };
  });
  for (const node of nodes) node.inputs = node.inputs.map((number) => nodes[number]);
  placeMerged(nodes);
  return nodes;
}

function designNodes() {
  const latest = new Map();
  return units.map((unit) => {
    const { name, inputs, shape } = unit.layer;
    const node = { name, op: unit.layer.class, type: `[${shape.join(",")}]`, units: [unit],
      inputs: [...new Set(inputs)].map((each) => latest.get(each)).filter(Boolean) };
    latest.set(name, node);
    return node;
  });
}

const nodes = isDesign ? designNodes() : modelNodes();

const colourOf = (unit) => `--c: var(--c${unit.colour})`;
const chip = (unit) => html("span", { class: "chip", style: colourOf(unit) }, String(unit.number));

// Choosing.

const choice = { unit: null, node: null, pointed: null, listeners: [] };
for (const unit of units) unit.elements = new Set();

function mark(unit, name, isOn) {
  for (const element of unit?.elements ?? []) {
    element.classList.toggle(name, isOn);
    if (name === "chosen" && element.hasAttribute("tabindex")) element.ariaSelected = String(isOn);
  }
}

function choose(unit, node = null) {
  if (unit !== choice.unit) {
    mark(choice.unit, "chosen", false);
    mark(unit, "chosen", true);
  }
  Object.assign(choice, { unit, node });
  for (const listener of choice.listeners) listener();
}

function pointAt(unit) {
  mark(choice.pointed, "pointed", false);
  mark((choice.pointed = unit), "pointed", true);
}

// Makes an element stand for some units, of which a click chooses the first.
function tie(element, owners, node = null) {
  const [unit] = owners;
  for (const owner of owners) owner.elements.add(element);
  if (unit) element.style.setProperty("--c", `var(--c${unit.colour})`);
  return fill(element, {
    click: () => choose(unit, node),
    keydown: (event) => event.key === "Enter" && choose(unit, node),
    pointerenter: () => pointAt(unit),
    pointerleave: () => pointAt(null),
  }, []);
}

// A row for each unit. A column is {title, cell, key, isNumber}, and sorts if it has a key.
function unitTable(columns) {
  columns = columns.filter(Boolean);
  const alignment = (column) => (column.isNumber ? "number" : null);
  const rows = units.map((unit) =>
    tie(html("tr", { tabindex: -1 },
      columns.map((column) => html("td", { class: alignment(column) }, column.cell(unit)))), [unit]));
  const body = html("tbody", {}, rows);
  const sortBy = (column, heading) => {
    const was = heading.ariaSort;
    const isRising = was ? was === "descending" : column === columns[0];
    for (const other of heading.parentNode.children) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", isRising ? "ascending" : "descending");
    const key = (unit) => column.key(unit) || 0;
    const order = [...units].sort((a, b) => (isRising ? key(a) - key(b) : key(b) - key(a)));
    fill(body, {}, order.map((unit) => rows[unit.number]));
  };
  const headings = columns.map((column) =>
    html("th", { scope: "col", class: alignment(column) }, column.key
      ? html("button", { click: (event) => sortBy(column, event.target.closest("th")) }, column.title)
      : column.title));
  const box = html("div", { class: "scroller" },
    html("table", { role: "grid" }, html("thead", {}, html("tr", {}, headings)), body));
  navigable(body, () => [...body.children]);
  choice.listeners.push(() => choice.unit && reveal(box, rows[choice.unit.number]));
  return box;
}
