// An FPGA design: each layer's values against its type, its error and its cost.

// What the layer gave on the user's inputs, or else when it was compiled.
const seenOf = (unit) => data.on_inputs?.[unit.number]?.seen ?? unit.layer.seen;
const overflowsOf = (unit) => sum(Object.values(seenOf(unit)?.overflows ?? {}), (count) => count);
const rangeText = (low, high) => (low == null ? UNKNOWN : `${rounded(low)} … ${rounded(high)}`);
const dataText = (seen) => counted(seen.samples, seen.probes ? "seeded probe" : "sample");

// The largest error, as a share of the spread of the layer's floats.
function errorOf({ layer: { seen } }) {
  if (seen?.error == null) return null;
  return seen.error > 0 ? seen.error / (seen.float_high - seen.float_low) : 0;
}

// In powers of two: the type's bits are worth 2^low up to 2^(high - 1), without a sign. The values
// need those below `reach`. The floats tell that better, as they have not wrapped or saturated.
function bitsOf(unit) {
  const [, unsigned, width, integer] = /^(u?)fixed<(\d+),(-?\d+)/.exec(unit.layer.types.result) ?? [];
  if (!width) return null;
  const seen = seenOf(unit), usesFloats = !data.on_inputs && overflowsOf(unit) && seen.float_low != null;
  const [low, high] = usesFloats ? [seen.float_low, seen.float_high] : [seen?.low, seen?.high];
  const reach = low == null ? null
    : Math.max(high > 0 ? Math.floor(Math.log2(high)) + 1 : -Infinity, low < 0 ? Math.ceil(Math.log2(-low)) : -Infinity);
  return { low: integer - width, high: integer - (unsigned ? 0 : 1), reach };
}

const BIT_SHAPES = {
  used: (x, size) => svg("rect", { class: "bit", x: x + 0.5, y: 2, width: size - 1, height: 12, rx: 1.5 }),
  spare: (x, size) => svg("rect", { class: "bit spare", x: x + 1, y: 2.5, width: size - 2, height: 11, rx: 1.5 }),
  beyond: (x, size) => svg("path", { class: "beyond", d: `M${x + 1} 4l${size - 2} 8m0 -8l${2 - size} 8` }),
  point: (x) => svg("path", { class: "point", d: `M${x} -5V25` }),
  error: (x) => svg("path", { class: "error", d: `M${x} 13l4 7h-8z` }),
};

// All layers share one axis, with the highest bit on the left as in a number.
function bitColumn() {
  const WIDTH = 250, MOST_BEYOND = 8;
  const all = units.map(bitsOf), known = all.filter(Boolean);
  const topOf = ({ high, reach }) => Math.max(high, Math.min(reach ?? high, high + MOST_BEYOND));
  const top = Math.max(most(known, topOf), 1), bottom = Math.min(least(known, (bits) => bits.low), 0) - 1;
  const size = Math.max(3, Math.min(12, WIDTH / (top - bottom))), x = (power) => (top - power) * size;
  const cell = (unit) => {
    const bits = all[unit.number], error = unit.layer.seen?.error, shapes = [];
    if (!bits) return UNKNOWN;
    for (let power = topOf(bits); power > bits.low; power--) {
      const kind = power > bits.high ? "beyond" : power > (bits.reach ?? -Infinity) ? "spare" : "used";
      shapes.push(BIT_SHAPES[kind](x(power), size));
    }
    const label = bits.reach == null ? "Its values are not known"
      : bits.reach > bits.high ? `${counted(bits.reach - bits.high, "bit")} too few`
        : `${counted(bits.high - Math.max(bits.reach, bits.low), "bit")} to spare`;
    return svg("svg", { class: "bits", width: x(bottom), height: 20, role: "img" }, svg("title", {}, label),
      shapes, BIT_SHAPES.point(x(0)),
      error > 0 && BIT_SHAPES.error(x(Math.min(Math.max(Math.log2(error), bottom), top))));
  };
  return { title: "Bits of the result, without the sign", cell };
}

function bitLegend() {
  const item = (shape, text) => html("span", {}, svg("svg", { width: 12, height: 20 }, shape), text);
  return html("div", { class: "legend caption" }, item(BIT_SHAPES.used(0, 12), "reached"),
    item(BIT_SHAPES.spare(0, 12), "not reached"), item(BIT_SHAPES.beyond(0, 12), "needed by the floats, but missing"),
    item(BIT_SHAPES.point(6), "the binary point"), item(BIT_SHAPES.error(6), "the largest error"));
}

function designFigures() {
  const read = new Set(nodes.flatMap((node) => node.inputs));
  const error = most(nodes.filter((node) => !read.has(node)), (node) => errorOf(node.units[0]));
  const seen = units.map(seenOf).find(Boolean), { estimates, latency, interval } = manifest;
  return [
    error >= 0 && ["Error", percent(error), "of the outputs' spread"],
    seen && ["Overflows", whole(sum(units, overflowsOf)), `on ${dataText(seen)}`],
    ["Multipliers", whole(sum(units, (unit) => unit.layer.multipliers)),
      `${whole(sum(units, (unit) => unit.layer.multiplier_cost))} products of bits`],
    estimates && ["LUTs, estimated", whole(estimates.luts),
      `${counted(estimates.flip_flops, "flip-flop")}, ${counted(estimates.dsps, "DSP")}`],
    latency != null && ["Latency", counted(latency, "cycle"), `a sample every ${interval > 1 ? counted(interval, "cycle") : "cycle"}`],
    !estimates && ["Weights", whole(sum(units, ({ layer }) =>
      sum(Object.values(layer.weights), (shape) => shape.reduce((a, b) => a * b, 1)))), "with tables"],
  ];
}

function designNote() {
  const [now, before] = [units.map(seenOf), units.map((unit) => unit.layer.seen)].map((all) => all.find(Boolean));
  if (!now) return "This design holds no record of its values: give inputs to see them.";
  if (!data.on_inputs) return `On ${dataText(now)}. An error is the largest, as a share of the layer's spread in floats.`;
  return `Values and overflows are on your ${dataText(now)}.`
    + (before ? ` Errors are on ${dataText(before)}, from compiling.` : "");
}

function designSection() {
  const share = (title, key, text = whole, zero = null) => {
    const largest = most(units, key);
    const cell = (unit) => (key(unit) ? bar(text(key(unit)), key(unit) / largest)
      : key(unit) === 0 && zero && html("span", { class: "bar soft" }, html("span", {}, zero)));
    return (largest > 0 || (largest === 0 && zero)) && { title, key, cell };
  };
  const overflowCell = (count) => (count ? html("span", { class: "bad" }, `⚠ ${whole(count)}`) : "0");
  return section("layers", "Layers", designNote(), unitTable([
    { title: "#", key: (unit) => unit.number, cell: chip },
    { title: "Layer", cell: (unit) => clipped(unit.layer.name) },
    { title: "Type", cell: (unit) => clipped(unit.layer.types.result.replace(/,\w+,\w+,\d+>/, ">")) },
    { title: "Values", cell: (unit) => rangeText(seenOf(unit)?.low, seenOf(unit)?.high) },
    bitColumn(),
    units.some(seenOf) && { title: "Overflows", isNumber: true, key: overflowsOf,
      cell: (unit) => overflowCell(overflowsOf(unit)) },
    share("Error", errorOf, percent, "exact"),
    share("Multipliers", (unit) => unit.layer.multipliers),
    share("LUTs", (unit) => unit.estimate?.luts),
  ]), bitLegend());
}

function layerDetails(unit) {
  const { layer, estimate } = unit, seen = seenOf(unit), floats = layer.seen;
  const pairs = (object, text) => lines(Object.entries(object ?? {}).map(([role, each]) => `${role} ${text(each)}`));
  return { title: layer.class, rows: [
    ["Types", pairs(layer.types, (type) => type)],
    ["Values", seen && rangeText(seen.low, seen.high)],
    ["In floats", floats?.float_low != null && rangeText(floats.float_low, floats.float_high)],
    ["Error", floats?.error != null && `${rounded(floats.error)}, or ${percent(errorOf(unit))} of that spread`],
    ["Overflows", pairs(seen?.overflows, whole)],
    ["Weights", pairs(layer.weights, (shape) => `[${shape.join(",")}]`)],
    ["Multipliers", layer.multipliers > 0
      && `${whole(layer.multipliers)} at a reuse of ${layer.reuse}, or ${whole(layer.multiplier_cost)} products of bits`],
    ["Estimate", estimate && [counted(estimate.luts, "LUT"), counted(estimate.flip_flops, "flip-flop"),
      counted(estimate.dsps, "DSP"), counted(estimate.memory_bits, "memory bit")].join(", ")],
  ] };
}
