// What each flow and each pass did.

function passSection() {
  const flows = (manifest.flows ?? []).filter((flow) => flow.passes.length);
  const largest = most(flows, (flow) => flow.nodes && Math.max(...flow.nodes));
  const summaries = new Map(Object.entries(manifest.summaries ?? {}));
  const passRow = (pass) => html("div", { class: "pass" },
    html("b", { class: "number" }, `${whole(pass.count)}×`), html("code", {}, pass.name),
    html("span", { class: "soft" }, summaries.get(pass.name)));
  const flowRow = ({ name, nodes: counts, passes }) => html("div", { class: "flow" },
    html("div", {}, html("h3", {}, name || "a pass alone"), counts && [
      html("div", { style: "--c: var(--edge)" }, bar(`${whole(counts[0])} in`, counts[0] / largest)),
      bar(`${whole(counts[1])} out`, counts[1] / largest)]),
    html("div", {}, passes.map(passRow)));
  return flows.length > 0 && section("passes", "Passes",
    "The nodes before and after each flow, and how often each of its passes applied.", flows.map(flowRow));
}
