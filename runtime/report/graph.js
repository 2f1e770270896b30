// The graph, drawn like a railway line: a row for each layer, and a lane for each result that is
// still needed. The rows are cut into stretches that stand side by side, so its size is linear.

const ROW = 26, MARGIN = 8, MOST_ROWS = 20, NARROWEST = 230, GAP = 14;

// Inputs come just before their first reader, and outputs just after their maker.
function rowOrder() {
  const order = new Set(), outputs = new Map(nodes.map((node) => [node, []]));
  for (const node of nodes) if (node.op === "output") outputs.get(node.inputs[0])?.push(node);
  const place = (node) => [node, ...outputs.get(node)].forEach((each) => order.add(each));
  for (const node of nodes.filter((each) => !each.isPort)) {
    node.inputs.filter((input) => !order.has(input)).forEach(place);
    place(node);
  }
  nodes.filter((node) => !order.has(node)).forEach(place);
  return [...order];
}

// A node takes over the lane of an input that nothing later reads, or else the first free one.
function assignLanes(order) {
  order.forEach((node, row) => {
    node.row = node.lastRow = row;
    for (const input of node.inputs) input.lastRow = row;
  });
  const busyUntil = [];
  for (const node of order) {
    const inherited = least(node.inputs, (input) => (input.lastRow === node.row ? input.lane : null));
    const free = busyUntil.findIndex((row) => row < node.row);
    node.lane = inherited < Infinity ? inherited : free < 0 ? busyUntil.length : free;
    busyUntil[node.lane] = node.lastRow;
  }
}

// `passing` are the earlier nodes whose lanes reach into the stretch.
function drawLanes(own, passing) {
  const lanes = most([...own, ...passing], (node) => node.lane) + 1;
  const pitch = Math.min(13, 104 / lanes);
  const first = own[0].row, last = own.at(-1).row, height = own.length * ROW + 2 * MARGIN;
  const x = (node) => 13 + node.lane * pitch;
  const y = (row) => MARGIN + (row - first + 0.5) * ROW;
  let edges = "", onward = "";
  for (const node of [...passing, ...own]) {
    const goesOn = node.lastRow > last;
    const end = goesOn ? height - MARGIN : y(node.lastRow - 1);
    if (node.lastRow > node.row) edges += `M${x(node)} ${y(node.row)}V${end}`;
    if (goesOn) onward += `M${x(node)} ${end}V${height}`;
  }
  for (const node of own) {
    const [top, bottom] = [y(node.row - 1), y(node.row)], middle = (top + bottom) / 2;
    for (const input of node.inputs) {
      edges += `M${x(input)} ${top}C${x(input)} ${middle} ${x(node)} ${middle} ${x(node)} ${bottom}`;
    }
  }
  const dot = (node) => node.isPort
    ? svg("rect", { class: "dot port", x: x(node) - 5, y: y(node.row) - 5, width: 10, height: 10, rx: 2 })
    : svg("circle", { class: node.isMerged ? "dot hollow" : "dot", cx: x(node), cy: y(node.row),
      r: node.isMerged ? 3.5 : 5.25, style: node.units[0] && colourOf(node.units[0]) });
  const width = 26 + (lanes - 1) * pitch;
  return svg("svg", { width, height, "aria-hidden": "true" }, svg("path", { class: "edge", d: edges }),
    svg("path", { class: "edge onward", d: onward }), own.map(dot));
}

function nodeRow(node, before, after, indent) {
  const [unit] = node.units;
  const opens = before?.units[0] !== unit, closes = after?.units[0] !== unit;
  const name = shortened(node.name);
  const inside = node.within == null ? null : `inside ${shortened(node.within)}`;
  node.element = html("div", {
    class: classes({ node: true, tied: unit, opens, closes, merged: node.isMerged }),
    role: "option", tabindex: -1, style: `padding-left: ${indent}px`,
    title: [name, shortened(node.type), inside].filter(Boolean).join("\n"),
  },
  inside && html("span", { class: "soft", "aria-label": inside }, "↳"),
  html("b", {}, shortened(node.op)), html("span", { class: "name" }, name),
  node.units.length > 1 && html("span", { class: "caption" }, `${node.units.length} kernels`),
  unit && opens && chip(unit));
  return tie(node.element, node.units, node);
}

function drawStretches(order, room) {
  const fitting = Math.max(1, Math.floor((room + GAP) / (NARROWEST + GAP)));
  const wanted = Math.min(fitting, Math.ceil(order.length / MOST_ROWS));
  const rows = Math.min(MOST_ROWS, Math.ceil(order.length / wanted));
  const peek = order.length > rows * wanted ? 48 : 0; // so that more is seen to follow
  const width = Math.floor((room - peek + GAP) / wanted - GAP);
  const stretches = [];
  let passing = [];
  for (let first = 0; first < order.length; first += rows) {
    const own = order.slice(first, first + rows), lanes = drawLanes(own, passing);
    const indent = Number(lanes.getAttribute("width"));
    const size = `width: ${Math.max(width, indent + 140)}px; height: ${rows * ROW + 2 * MARGIN}px`;
    stretches.push(html("div", { class: "stretch", role: "presentation", style: size },
      own.map((node, i) => nodeRow(node, own[i - 1], own[i + 1], indent)), lanes));
    passing = [...passing, ...own].filter((node) => node.lastRow >= first + rows);
  }
  const box = html("div", { class: "graph", role: "listbox", "aria-label": "Layers" }, stretches);
  navigable(box, () => order.map((node) => node.element), rows);
  return box;
}

function timeStrip() {
  const part = (unit) => tie(html("span", { style: `flex: ${unit.share} 0 0`,
    title: `Kernel ${unit.number}: ${percent(unit.share)} of the time` },
  unit.share > 0.028 && String(unit.number)), [unit]);
  return html("div", { class: "strip", "aria-hidden": "true" }, units.filter((u) => u.share).map(part));
}

function graphNote() {
  if (isDesign) return `${counted(nodes.length, "layer")}, coloured by class.`;
  const layers = nodes.filter((node) => !node.isPort);
  return `${counted(layers.length, "layer")} in ${counted(units.length, "kernel")}.`
    + (layers.some((node) => node.isMerged) ? " Hollow ones were merged into others." : "")
    + (timing ? " The bar is one run." : "");
}

// Returns the section, and a function to call whenever its width may have changed.
function graphSection() {
  if (!nodes.length) {
    return [section("graph", "Graph", "This folder does not hold it: compile the model again.",
      timing && timeStrip()), () => {}];
  }
  const order = rowOrder(), holder = html("div");
  assignLanes(order);
  let drawnFor = null;
  const show = () => {
    const node = choice.node ?? order.find((each) => each.units.includes(choice.unit));
    if (node) reveal(holder.firstChild, node.element.parentNode);
  };
  const draw = () => {
    if (drawnFor === holder.clientWidth) return;
    for (const node of order) for (const unit of node.units) unit.elements.delete(node.element);
    holder.replaceChildren(drawStretches(order, (drawnFor = holder.clientWidth) || NARROWEST));
    mark(choice.unit, "chosen", true);
  };
  choice.listeners.push(show);
  return [section("graph", "Graph", graphNote(), timing && timeStrip(), holder), draw];
}
