// Kernels: the headline figures, the table, one kernel's details, and tuning.

const configText = ({ config }) => (typeof config === "string" ? config : JSON.stringify(config));
const partsOf = (kernel) => kernel.parts ?? [kernel];

function firstAndRest(texts = []) {
  return html("span", { class: "beside" }, texts.length > 0 && clipped(texts[0]),
    texts.length > 1 && html("span", { class: "caption" }, `+${texts.length - 1}`));
}

function arithmeticNote(flops) {
  const plain = sum(units, (unit) => unit.plainFlops);
  if (!timing && units.some((unit) => unit.kernel.in_loop)) return "with one round of each loop";
  if (!timing && manifest.symbols.length) return "at typical sizes";
  return plain > flops ? `${scaled(plain, "FLOP")} without Winograd` : "in one run";
}

function kernelFigures() {
  const flops = units.some((unit) => unit.flops == null) ? null : sum(units, (unit) => unit.flops);
  const { weights, workspace } = manifest.memory;
  const speed = timing && flops ? flops / timing.p50 : null;
  const busy = speed && roofline && sum(units, (unit) => unit.flops / peakFor(unit)) / timing.p50;
  const relayouts = manifest.gpu && sum(units, (unit) => unit.kernel.relayouts);
  return [
    timing && ["Latency", scaled(timing.p50, "s"), `p99 ${scaled(timing.p99, "s")}, ${counted(timing.runs, "run")}`],
    speed && ["Speed", scaled(speed, "FLOP/s"), busy && `${percent(busy)} of the peak`],
    flops != null && ["Arithmetic", scaled(flops, "FLOP"), arithmeticNote(flops)],
    ["Kernels", whole(units.length), manifest.gpu ? counted(relayouts, "relayout")
      : `${whole(new Set(units.map((unit) => unit.kernel.name)).size)} distinct`],
    ["Weights", scaled(weights, "B"),
      workspace == null ? "the workspace varies" : `${scaled(workspace, "B")} of workspace`],
  ];
}

function kernelSection() {
  const slowest = most(units, (unit) => unit.seconds);
  const amount = (title, key, unit) =>
    ({ title, key, isNumber: true, cell: (each) => (key(each) ? scaled(key(each), unit) : UNKNOWN) });
  const count = (title, name) => units.some((unit) => name in unit.kernel)
    && { title, isNumber: true, key: (unit) => unit.kernel[name], cell: (unit) => whole(unit.kernel[name]) };
  const roofCell = (bound) => (bound ? [percent(bound.share), " ",
    html("span", { class: "caption" }, bound.by)] : UNKNOWN);
  const sizes = timing && manifest.inputs.map((port, i) => `${shortened(port.name, 40)} ${timing.inputs[i]}`);
  const overNote = units.some((unit) => boundOf(unit)?.share > 1)
    ? " Data in a nearer cache, or a busy machine, can put a kernel over the roof." : "";
  return section("kernels", "Kernels",
    timing ? `Median times on ${shortened(sizes.join(", ")) || "no inputs"}.${overNote}` : "In the order in which they run.",
    unitTable([
      { title: "#", key: (unit) => unit.number, cell: chip },
      { title: "Layers", cell: (unit) => firstAndRest(unit.kernel.layers) },
      { title: "Generator", cell: ({ kernel, launches }) => [kernel.generator,
        html("span", { class: "caption" }, kernel.parts && ` of ${kernel.parts.length}`,
          kernel.in_loop && ` ↻ ${launches == null ? "in a loop" : whole(launches)}`)] },
      { title: "Result", cell: (unit) => clipped(unit.kernel.type) },
      timing && { title: "Time", key: (unit) => unit.seconds,
        cell: (unit) => bar(scaled(unit.seconds, "s"), unit.seconds / slowest) },
      timing && { title: "Share", isNumber: true, cell: (unit) => percent(unit.share) },
      amount("FLOP", (unit) => unit.flops, ""),
      amount("Bytes", (unit) => unit.bytes, ""),
      timing && amount("FLOP/s", speedOf, ""),
      roofline && { title: "Of the roof", key: (unit) => boundOf(unit)?.share,
        cell: (unit) => roofCell(boundOf(unit)) },
      count("Blocks", "blocks"), count("Threads", "threads"), count("Shared bytes", "shared_bytes"),
      count("Registers", "registers"), count("Relayouts", "relayouts"),
    ]));
}

function kernelDetails(unit) {
  const { kernel } = unit, bound = boundOf(unit);
  return { title: shortened(kernel.layers[0] ?? kernel.generator, 40), rows: [
    ["Time", timing && `${scaled(unit.seconds, "s")}, ${percent(unit.share)} of a run`
      + (kernel.in_loop && unit.launches != null ? `, in ${counted(unit.launches, "round")}` : "")],
    ["Speed", bound && `${speedOf(unit) ? `${scaled(speedOf(unit), "FLOP/s")}, ` : ""}`
      + `${percent(bound.share)} of the ${bound.by} roof`],
    [kernel.parts ? `As ${kernel.generator}` : "Generator",
      lines(partsOf(kernel).map((part) => `${part.generator} ${configText(part)}`))],
    ["Jets", kernel.jets?.join(", ")],
    ["Result", lines([kernel.type])],
    ["Layers", names(kernel.layers)],
    ["Function", lines([kernel.name])],
    ["Near misses", lines(kernel.near_misses)],
    ["Spilled", kernel.spilled_bytes > 0 && scaled(kernel.spilled_bytes, "B")],
  ] };
}

function race({ part, owners }) {
  const SHOWN = 5, MOST_CHIPS = 8;
  const candidates = [...part.candidates].sort((a, b) => (a.seconds ?? 1e9) - (b.seconds ?? 1e9));
  const hasWon = (each) => each.generator === part.generator && configText(each) === configText(part);
  const slowest = most(candidates, (each) => each.seconds);
  const row = (each) => html("div", { class: hasWon(each) ? "candidate won" : "candidate" },
    html("b", { title: hasWon(each) ? "chosen" : null }, hasWon(each) && "✓"),
    html("code", {}, `${each.generator} ${configText(each)}`),
    each.dropped ? html("span", { class: "bad" }, `dropped: ${each.dropped}`)
      : bar(scaled(each.seconds, "s"), each.seconds / slowest));
  const isShown = (each, place) => place < SHOWN || hasWon(each);
  const rest = candidates.filter((each, place) => !isShown(each, place));
  return html("div", { class: "race", style: colourOf(owners[0]) },
    html("h3", {}, owners.slice(0, MOST_CHIPS).map((unit) => tie(chip(unit), [unit])),
      owners.length > MOST_CHIPS && `+${owners.length - MOST_CHIPS}`, clipped(part.layers[0] ?? part.name)),
    candidates.filter(isShown).map(row),
    rest.length > 0 && html("details", {}, html("summary", {}, `${rest.length} more`), rest.map(row)));
}

// Kernels that were tuned as one share a race.
function tuningSection() {
  const races = new Map();
  for (const unit of units) {
    for (const part of partsOf(unit.kernel).filter((each) => each.candidates?.length)) {
      const key = JSON.stringify([part.generator, part.config, part.candidates]);
      if (!races.has(key)) races.set(key, { part, owners: [] });
      if (races.get(key).owners.at(-1) !== unit) races.get(key).owners.push(unit);
    }
  }
  return races.size > 0 && section("tuning", "Tuning",
    "Fastest first. ✓ is the choice: the default stays unless another wins a second race too.",
    html("div", { class: "races" }, [...races.values()].map(race)));
}
