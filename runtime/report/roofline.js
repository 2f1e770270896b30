// Each kernel's speed against its arithmetic for each byte, under the roofs of this machine.

const peakFor = (unit) => roofline.peaks[unit.kernel.factors] ?? roofline.peaks.fp32;
const bandwidth = () => roofline.bandwidths.at(-1).rate;
const speedOf = (unit) => (unit.flops > 0 && unit.seconds > 0 ? unit.flops / unit.seconds : null);

// The least time that the roofs allow, as a share of the time taken, and which roof that is.
function boundOf(unit) {
  if (!roofline || unit.bytes == null || unit.flops == null || !(unit.seconds > 0)) return null;
  const computing = unit.flops / peakFor(unit), moving = unit.bytes / bandwidth();
  return { share: Math.max(computing, moving) / unit.seconds,
    by: computing >= moving ? "arithmetic" : "memory" };
}

function logScale(low, high, from, to) {
  const scale = (x) => from + ((to - from) * Math.log(x / low)) / Math.log(high / low);
  const ticks = [], digits = high / low < 400 ? [1, 3] : [1];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) {
    ticks.push(...digits.map((digit) => digit * 10 ** power).filter((x) => x >= low && x <= high));
  }
  return Object.assign(scale, { low, high, ticks, from, to });
}

function drawAxes(x, y) {
  return [
    x.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${x(tick)} ${y.from}V${y.to}` }),
      svg("text", { x: x(tick), y: y.from + 14, "text-anchor": "middle" }, rounded(tick))]),
    y.ticks.map((tick) => [
      svg("path", { class: "grid", d: `M${x.from} ${y(tick)}H${x.to}` }),
      svg("text", { x: x.from - 6, y: y(tick) + 4, "text-anchor": "end" }, rounded(tick / 1e9))]),
    svg("path", { class: "grid", d: `M${x.from} ${y.from}H${x.to}` }),
    svg("text", { x: (x.from + x.to) / 2, y: y.from + 29, "text-anchor": "middle" }, "FLOP per byte"),
    svg("text", { transform: `translate(9 ${(y.from + y.to) / 2}) rotate(-90)`, "text-anchor": "middle" },
      "GFLOP/s"),
  ];
}

function drawRoofs(x, y, factors) {
  const top = most(factors, (name) => roofline.peaks[name]), own = roofline.peaks.fp32;
  const start = (rate) => Math.max(x.low, y.low / rate);
  const slope = (rate, peak) => `M${x(start(rate))} ${y(start(rate) * rate)}L${x(peak / rate)} ${y(peak)}`;
  const roof = `${slope(bandwidth(), own)}H${x.to}`;
  return [
    svg("path", { class: "under", d: `${roof}V${y.from}H${x(start(bandwidth()))}Z` }),
    [...roofline.bandwidths].reverse().map(({ rate, bytes }, i) => [
      svg("path", { class: "roof other", d: slope(rate, top) }),
      svg("path", { class: i ? "roof other" : "roof", d: `M${x.from + 2} ${y.to + 8 + 15 * i}h14` }),
      svg("text", { x: x.from + 21, y: y.to + 12 + 15 * i },
        `${scaled(rate, "B/s")} ${rate === roofline.bandwidths[0].rate ? "in cache" : `over ${scaled(bytes, "B")}`}`)]),
    factors.map((name) => {
      const peak = roofline.peaks[name], left = x(peak / roofline.bandwidths[0].rate);
      return [svg("path", { class: "roof other", d: `M${left} ${y(peak)}H${x.to}` }),
        svg("text", { class: "strong", x: x.to, y: y(peak) - 6, "text-anchor": "end" },
          `${scaled(peak, "FLOP/s")}${factors.length > 1 ? ` ${name}` : ""}`)];
    }),
    svg("path", { class: "roof", d: roof }),
  ];
}

function drawMark(unit, x, y) {
  const radius = Math.min(2.5 + 24 * Math.sqrt(unit.share), 13);
  const place = `translate(${x(unit.flops / unit.bytes)} ${y(speedOf(unit))})`;
  return tie(svg("g", { class: "mark", transform: place },
    svg("title", {}, `Kernel ${unit.number}: ${scaled(speedOf(unit), "FLOP/s")}`),
    svg("circle", { r: radius }), radius > 6.5 && svg("text", { y: 3.3 }, String(unit.number))), [unit]);
}

function rooflineSection() {
  if (!roofline) return null;
  const [WIDTH, HEIGHT] = [386, 250];
  const shown = units.filter((unit) => speedOf(unit) && unit.bytes).sort((a, b) => a.share - b.share);
  const factors = [...new Set(["fp32", ...units.map((unit) => unit.kernel.factors)])]
    .filter((name) => roofline.peaks[name]);
  const top = most(factors, (name) => roofline.peaks[name]), ridge = roofline.peaks.fp32 / bandwidth();
  const intensity = (unit) => unit.flops / unit.bytes;
  const x = logScale(Math.min(least(shown, intensity) / 2, ridge / 20),
    Math.max(most(shown, intensity) * 2, (top / bandwidth()) * 10), 46, WIDTH - 4);
  const y = logScale(Math.min(least(shown, speedOf) / 2, x.low * bandwidth()),
    Math.max(most(shown, speedOf), top) * 3.2, HEIGHT - 32, 4);
  const chart = svg("svg", { class: "chart", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img",
    "aria-label": "The roofline. The table of kernels has the same numbers." },
  drawAxes(x, y), drawRoofs(x, y, factors), shown.map((unit) => drawMark(unit, x, y)));
  return section("roofline", "Roofline", "Measured here. A dot's size is its time.", chart);
}
