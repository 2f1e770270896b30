// The page as a whole.

function header(title) {
  const facts = [manifest.target, !isDesign && manifest.cpu, manifest.gpu, manifest.precision, manifest.part,
    !isDesign && manifest.threads && counted(manifest.threads, "thread"), data.machine?.split(", ").find((part) => isNaN(part))];
  return html("header", {}, html("h1", {}, shortened(title, 80)),
    facts.filter(Boolean).map((fact) => html("span", { class: "fact" }, fact)),
    html("span", { class: "brand" }, `trijet ${manifest.trijet}`));
}

const figure = ([title, value, note]) => html("div", { class: "figure" },
  html("dt", {}, title), html("dd", { class: "value" }, value), html("dd", { class: "caption" }, note || null));

function nodeRows(node) {
  const others = node.units.length > 1 && node.units.map((unit) => [tie(chip(unit), [unit], node), " "]);
  return [
    ["Layer", lines([`${node.name} ${node.type}`])],
    ["Reads", names(node.inputs.map((input) => shortened(input.name)))],
    ["Inside", node.within != null && lines([node.within])],
    ["Kernels", node.isMerged ? "None of its own: it was merged into its neighbours, or needs no code." : others],
  ];
}

function detailSection() {
  const body = html("div", { tabindex: 0, "aria-live": "polite" });
  choice.listeners.push(() => {
    const { unit } = choice, node = choice.node ?? (isDesign ? nodes[unit?.number] : null);
    const { title, rows } = unit ? (isDesign ? layerDetails : kernelDetails)(unit) : { title: node?.op, rows: [] };
    const known = [...(node ? nodeRows(node) : []), ...rows].filter(([, value]) => value);
    body.replaceChildren(html("h2", {}, unit && chip(unit), title),
      html("dl", {}, known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)])));
  });
  return html("section", { id: "details", class: isDesign ? "details tall" : "details", "aria-label": "Details" }, body);
}

function showPage() {
  const title = data.title || manifest.name;
  const [graph, drawGraph] = graphSection();
  const overview = html("div", { class: "columns" }, graph, html("aside", {}, rooflineSection(), detailSection()));
  document.title = `${shortened(title, 80)}: trijet report`;
  document.body.append(header(title), html("main", {},
    [...data.remarks, ...(manifest.warnings ?? [])].map((text) => html("p", { class: "remark" }, text)),
    html("dl", { class: "figures" }, (isDesign ? designFigures() : kernelFigures()).filter(Boolean).map(figure)),
    isDesign ? [designSection(), overview] : [overview, kernelSection(), layoutSection(), tuningSection()],
    passSection()));
  drawGraph();
  addEventListener("resize", drawGraph);
  const cost = (unit) => (isDesign ? unit.layer.multiplier_cost : (unit.seconds ?? unit.flops));
  choose(units.reduce((costliest, unit) => (cost(unit) > cost(costliest) ? unit : costliest), units[0]));
  for (const box of document.querySelectorAll(".graph, .scroller")) box.scrollTo(0, 0);
}

showPage();
