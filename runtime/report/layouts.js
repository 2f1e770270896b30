// GPU layouts: which thread holds which element of the chosen kernel's tiles.

const WARP = 32;
const layoutName = (number) => {
  const layout = manifest.layouts[number];
  return layout ? `${layout.name} [${layout.shape.join(",")}]` : "the same in all threads";
};

function tilePicture(layout, { rows, columns, width, cells: places }) {
  const threadAt = (cell) => Math.floor(places[cell] / layout.registers);
  const size = layout.shape.reduce((product, extent) => product * extent, 1);
  const hint = rows * columns < size ? `The first ${rows} × ${columns} elements.` : "All its elements.";
  const readout = html("p", { class: "caption", "aria-live": "polite" }, hint);
  let cursor = 0;
  const moveTo = (cell) => {
    if (!(places[cell] >= 0)) return;
    cursor = cell;
    cells.forEach((element, other) => {
      element.classList.toggle("same", places[other] >= 0 && threadAt(other) === threadAt(cell));
      element.classList.toggle("cursor", other === cell);
    });
    readout.textContent = `Element ${Math.floor(cell / columns) * width + (cell % columns)}: `
      + `thread ${threadAt(cell)} (warp ${Math.floor(threadAt(cell) / WARP)}), `
      + `register ${places[cell] % layout.registers}.`;
  };
  const cells = places.map((place, cell) => place < 0 ? html("span") : html("span", {
    class: threadAt(cell) % 2 ? "odd" : null,
    style: `--c: var(--c${Math.floor(threadAt(cell) / WARP) % COLOURS})`,
    pointerenter: () => moveTo(cell),
  }, String(threadAt(cell))));
  const keydown = (event) => {
    const step = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: columns, ArrowUp: -columns }[event.key];
    if (!step) return;
    event.preventDefault();
    moveTo(cursor + step);
  };
  return [html("div", { class: "scroller" }, html("div", { class: "cells", tabindex: 0, keydown,
    focus: () => moveTo(cursor), role: "application", "aria-label": `Threads in ${layout.name}`,
    style: `grid-template-columns: repeat(${columns}, auto)` }, cells)), readout];
}

function tile(number) {
  const layout = manifest.layouts[number], holders = data.holders[number];
  return html("div", { class: "tile" }, html("h3", {}, layoutName(number)),
    caption(`${counted(layout.threads, "thread")}, ${counted(layout.registers, "register")} in each.`),
    holders && tilePicture(layout, holders),
    caption("Position: ", html("code", {}, layout.position)));
}

function exchangeList(exchanges) {
  const counts = new Map();
  for (const { op, from, to } of exchanges) {
    const text = `${op}: ${layoutName(from)} → ${layoutName(to)}`;
    counts.set(text, (counts.get(text) ?? 0) + 1);
  }
  if (!counts.size) return caption("No relayout: no tile goes through shared memory to other threads.");
  return [html("h3", {}, `${counted(exchanges.length, "relayout")} through shared memory`),
    lines([...counts].map(([text, count]) => `${count}× ${text}`))];
}

function layoutSection() {
  const tiled = units.filter((unit) => unit.kernel.layouts?.length);
  if (!tiled.length) return null;
  const body = html("div", { style: "margin-top: 10px" });
  const picker = html("select", { "aria-label": "Kernel", change: () => choose(units[picker.value]) },
    tiled.map(({ number, kernel }) => html("option", { value: number },
      `${number}: ${kernel.generator}, ${shortened(kernel.layers[0] ?? kernel.name, 60)}`)));
  let shown = null;
  const show = (unit) => {
    if (!tiled.includes(unit) || unit === shown) return;
    picker.value = (shown = unit).number;
    body.replaceChildren();
    fill(body, {}, [exchangeList(unit.kernel.exchanges),
      html("div", { class: "tiles" }, unit.kernel.layouts.map(tile))]);
  };
  choice.listeners.push(() => show(choice.unit));
  show(tiled[0]);
  return section("layouts", "Layouts",
    "Each cell is an element, with the number of the first thread that holds it. Colours are warps.",
    picker, body);
}
