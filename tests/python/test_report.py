"""The report, as Chromium shows it. Any error in a script fails a test."""

import html
import json
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from browser import Browser
from onnx.helper import make_node
from onnx_text import normal, parse
from small_models import X, model_of, network, weights_of

import trijet
from trijet.hls4ml.converters import convert_from_onnx_model

WATCH = """<script>
const errors = [];
addEventListener("error", (event) => errors.push(event.error?.stack ?? event.message));
addEventListener("securitypolicyviolation", (event) => errors.push(event.blockedURI));
</script>"""
# It reads the page, runs a test's steps, and then clicks on some of each kind of thing.
VISIT = """{
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const press = (key) =>
  document.activeElement.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
const seen = { errors, sections: all("section").map((each) => each.id), remarks: texts(".remark"),
  figures: Object.fromEntries(all(".figure").map((each) =>
    [each.firstChild.textContent, each.children[1].textContent])),
  rows: all("tbody tr").map((row) => Object.fromEntries(
    texts("th").map((title, i) => [title, row.children[i].textContent]))),
  text: texts("main").join(), overflows: document.body.scrollWidth > innerWidth };
STEPS;
for (const kind of [".node", "tbody tr", "th button"]) {
  for (const element of all(kind).slice(0, 6)) element.click();
}
seen;
}"""


@pytest.fixture(scope="module")
def browse(tmp_path_factory):
    """Opens a page from a file, and gives what VISIT saw and what the steps added to `seen`."""
    browser = Browser(tmp_path_factory.mktemp("profile"))

    def visit(page, steps="", width=1280):
        path = tmp_path_factory.mktemp("page") / "page.html"
        path.write_text(page.replace("<head>", "<head>" + WATCH, 1))
        browser.open(path, width)
        seen = browser.evaluate(VISIT.replace("STEPS", steps))
        assert seen["errors"] == [] and not seen["overflows"]
        assert not re.search(r"NaN|undefined|null|\[object", seen["text"])
        return seen

    yield visit
    browser.close()


def data_of(page):
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])


def branches():
    body = "a = MatMul(x, w)\n b = Add(a, bias)\n c = MatMul(b, w)\n y = Add(c, b)"
    return parse("(float[n, 32] x) => (float y)", body, w=normal(32, 32), bias=normal(32))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("branches")
    trijet.compile(branches(), threads=1).save(path)
    return path


def test_cpu(cli, tmp_path, folder, browse):
    done = cli("explain", folder, "--html", "page.html", "--shape", "x=24,32", "--seconds", 0.02)
    page = (tmp_path / "page.html").read_text()
    assert not done.stdout and not re.search(r"(src|href)=|url\(|@import", page)
    data = data_of(page)
    graph = [(layer["name"], layer["op"], layer["inputs"]) for layer in data["manifest"]["graph"]]
    assert graph == [
        *[("x", "input", []), ("a", "matmul", [0]), ("b", "add", [1])],
        *[("c", "matmul", [2]), ("y", "add", [3, 2]), ("y", "output", [4])],
    ]
    first, second = data["timing"]["kernels"]
    assert first["flops"] == second["flops"] == 2 * 24 * 32 * 32
    assert first["bytes"] == 4 * (24 * 32 + 32 * 32 + 32 + 24 * 32)
    assert first["seconds"] > 0 and data["roofline"]["peaks"]["fp32"] > 0
    steps = """
    all(".node")[2].click();
    seen.clicked = [texts(".node.chosen .name"), texts("tr.chosen .chip"), texts(".mark.chosen")];
    all(".node")[2].focus();
    press("ArrowDown");
    seen.pressed = [texts(".node.chosen .name"), texts("tr.chosen .chip")];
    all("tbody tr")[0].dispatchEvent(new Event("pointerenter"));
    seen.pointed = texts(".node.pointed .name");
    seen.lanes = all(".graph circle").map((dot) => dot.getAttribute("cx"));
    """
    seen = browse(page, steps)
    assert seen["sections"] == ["graph", "roofline", "details", "kernels", "passes"]
    assert seen["clicked"][:2] == [["a", "b"], ["0"]] and len(seen["clicked"][2]) == 1
    assert seen["pressed"] == [["c", "y"], ["1"]] and seen["pointed"] == ["a", "b"]
    a, b, c, y = seen["lanes"]
    assert a == b == y != c
    assert [row["FLOP"] for row in seen["rows"]] == ["49.2 k"] * 2
    assert "Writes a product with a constant matrix" in seen["text"]
    counts = [flow["nodes"] for flow in data["manifest"]["flows"] if flow["name"] == "optimize"]
    assert counts[0] == [4, 3]


def test_inputs_are_honoured_or_refused(cli, tmp_path, folder):
    np.save(tmp_path / "x.npy", normal(5, 32))
    np.save(tmp_path / "wrong.npy", normal(5, 3))
    cli("explain", folder, "--html", "page.html", "-i", "x.npy", "--seconds", 0.01)
    page = (tmp_path / "page.html").read_text()
    assert data_of(page)["timing"]["kernels"][0]["flops"] == 2 * 5 * 32 * 32
    done = cli("explain", folder, "--html", "page.html", "-i", "wrong.npy", status=1)
    assert '"x"' in done.stderr and (tmp_path / "page.html").read_text() == page
    assert "none" in cli("explain", folder, "--html", "none/a", "--seconds", 0, status=1).stderr
    model = trijet.load(folder)
    with pytest.raises(trijet.Error, match="seconds must be"):
        model.report(seconds=-1)
    with pytest.raises(trijet.Error, match="cannot write"):
        model.report(tmp_path / "none" / "a", seconds=0)
    report = model.report(tmp_path / "own.html", {"x": normal(7, 32)}, seconds=0.01)
    assert (tmp_path / "own.html").read_text() == report.html
    assert data_of(report.html)["timing"]["inputs"] == ["float32[7, 32]"]


def test_a_notebook_gets_the_page_in_a_sandbox(folder):
    frame = trijet.load(folder)._repr_html_()
    found = re.fullmatch(
        r'<iframe [^<>]*sandbox="allow-scripts"[^<>]* srcdoc="([^"<]*)"></iframe>', frame
    )
    assert data_of(html.unescape(found[1]))["timing"]["runs"] >= 5


def test_loops_gathers_and_tuning(browse, tmp_path):
    body = """
    e = Gather(table, ids)
    y = Scan<num_scan_inputs = 1, body = g (float[16] h, float[16] row) => (float[16] next) {
        m = MatMul(h, w)
        next = Add(m, row) }>(start, e)
    """
    constants = {"table": normal(1000, 16), "w": normal(16, 16) / 4, "start": normal(16)}
    source = parse("(int64[steps] ids) => (float y)", body, **constants)
    model = trijet.compile(source, threads=1, tune=True, tune_seconds=1)
    page = model.report(feeds={"ids": np.arange(9)}, seconds=0.01).html
    data = data_of(page)
    pairs = list(zip(data["manifest"]["kernels"], data["timing"]["kernels"], strict=True))
    (product,) = [timed for kernel, timed in pairs if "m" in kernel["layers"]]
    assert (product["launches"], product["flops"]) == (9, 9 * 2 * 16 * 16)
    assert all(timed["bytes"] < 1000 * 16 * 4 for _, timed in pairs)
    assert [layer["name"] for layer in data["manifest"]["graph"] if "within" in layer] == [
        "m",
        "next",
    ]
    seen = browse(page, 'seen.won = texts(".won code"); seen.all = all(".candidate").length', 500)
    chosen = {f"{kernel['generator']} {kernel['config']}" for kernel, _ in pairs}
    assert set(seen["won"]) == chosen and "↻ 9" in seen["text"]
    assert seen["all"] == sum(len(kernel["candidates"]) for kernel, _ in pairs)


def test_names_stay_text(cli, tmp_path, browse):
    names = [
        "</script><script>errors.push('ran')</script>",
        "<!--<script><img src=x onerror=errors.push('ran')>",
        "\"'&amp; ${data} \u2028 \u202e __proto__",
        "broken ##",
        "long" * 5000,
    ]
    values = [names[0], "a", "b", "c", "d", names[1]]
    nodes = [make_node("Tanh", [values[i]], [values[i + 1]], name) for i, name in enumerate(names)]
    port = ("float32", [names[2], 4])
    source = model_of(nodes, {values[0]: port}, {values[-1]: port}).SerializeToString()
    (tmp_path / "<b>.onnx").write_bytes(source.replace(b"broken ##", b"broken \xff\xfe"))
    cli("explain", "<b>.onnx", "--html", "page.html", "--seconds", 0.01, "--threads", 1)
    steps = """seen.names = texts(".node .name"); seen.title = texts("h1");
    seen.tags = all("script, img, h1 b").length;"""
    seen = browse((tmp_path / "page.html").read_text(), steps, 400)
    assert seen["names"][:5] == [names[0], *names[:3], r'"broken \377\376"']
    assert seen["names"][5].startswith("longlong") and seen["title"] == ["<b>.onnx"]
    assert seen["tags"] == 3  # the page's two scripts, and WATCH


def test_thousands_of_layers(browse):
    nodes = [make_node("Transpose", [f"v{i}"], [f"v{i + 1}"]) for i in range(2000)]
    nodes.append(make_node("Add", ["v2000", "v0"], ["y"]))
    port = ("float32", [2, 3])
    page = trijet.compile(model_of(nodes, {"v0": port}, {"y": port})).report(seconds=0).html
    steps = """all(".node")[0].focus(); press("End"); seen.count = all(".node").length;
    seen.last = texts("#details dd")[0]; seen.scrolled = all(".graph")[0].scrollLeft;"""
    seen = browse(page, steps)
    assert len(page) < 300_000 and seen["count"] == 2003
    assert seen["last"] == "y f32[2,3]" and seen["scrolled"] > 0


def test_gpu_layouts(browse):
    body = "p = MatMul(x, w)\n y = Sin(p)"
    source = parse("(float[600, 5] x) => (float y)", body, w=normal(5, 2050))
    page = trijet.compile(source, "cuda-sim", precision="fp16", gpu="sm_90a").report().html
    data = data_of(page)
    layouts = data["manifest"]["layouts"]
    number = [layout["name"] for layout in layouts].index("wgmma")
    holders = data["holders"][number]
    threads = np.reshape(holders["cells"], (holders["rows"], -1)) // layouts[number]["registers"]
    row, column = np.indices(threads.shape)  # the accumulator's fragment, as the PTX manual has it
    assert (threads == row // 16 * 32 + row % 8 * 4 + column % 8 // 2).all()
    kernel = data["manifest"]["kernels"][-1]
    assert [each["from"] for each in kernel["exchanges"]] == [number] and kernel["relayouts"] == 1
    steps = """const tile = all(".tile").find((each) => each.textContent.startsWith("wgmma "));
    tile.querySelector(".cells").focus(); press("ArrowDown"); press("ArrowRight");
    seen.readout = tile.querySelector("[aria-live]").textContent;"""
    seen = browse(page, steps)
    assert re.fullmatch(r"Element \d+: thread 4 \(warp 0\), register 1\.", seen["readout"])
    assert re.search(r"relayout: wgmma \S+ → strided", seen["text"])
    assert "simulation" in seen["remarks"][0] and "roofline" not in seen["sections"]


NARROW = {"LayerName": {"first": {"Precision": {"result": "ap_fixed<10,1>"}}}}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_hls_ranges_errors_and_overflows(browse):
    x = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
    model = trijet.compile(network(), "hls", config=NARROW, samples=x)
    layers = {layer["name"]: layer["seen"] for layer in model.explain()["layers"]}
    w = weights_of(0, 8)
    first, y = x @ w["w1"], np.tanh(x @ w["w1"] @ w["w2"]) @ w["w3"]
    assert [layers["first"][f"float_{end}"] for end in ("low", "high")] == pytest.approx(
        [first.min(), first.max()], rel=1e-5
    )
    assert (layers["third"]["low"], layers["third"]["high"]) == (model(x).min(), model(x).max())
    assert layers["third"]["error"] == pytest.approx(np.abs(model(x) - y).max(), rel=1e-4)
    (overflow,) = model.overflows({"x": x})
    assert layers["first"]["overflows"] == {"result": overflow.times}
    seen = browse(model.report().html, 'seen.missing = all("tbody .beyond").length')
    assert seen["rows"][1]["Overflows"] == f"⚠ {overflow.times}"
    assert seen["rows"][1]["Multipliers"] == "32"
    assert seen["missing"] == np.ceil(np.log2(np.abs(first).max()))

    on_inputs = data_of(model.report(feeds={"x": x[:50] / 16}).html)["on_inputs"]
    assert on_inputs[1]["seen"]["overflows"] == {} and on_inputs[1]["seen"]["samples"] == 50
    assert on_inputs[-1]["seen"]["high"] == pytest.approx(model(x[:50] / 16).max())
    assert "outside its type" in data_of(model.report(feeds={"x": x * 1e4}).html)["remarks"][0]


def test_verilog_costs_go_to_the_layers_that_cause_them(browse):
    body = "big = MatMul(x, w)\n r = Relu(big)\n small = MatMul(r, v)"
    source = parse("(float[1, 12] x) => (float small)", body, w=normal(12, 6), v=normal(6, 1))
    model = trijet.compile(source, "verilog")
    luts = {each["name"]: each["luts"] for each in model.explain()["layer_estimates"]}
    total = model.explain()["estimates"]["luts"]
    assert 0.95 * total < sum(luts.values()) <= total
    assert luts["big"] > 3 * luts["small"] > luts.get("r", 0)
    seen = browse(model.report().html)
    assert seen["rows"][1]["LUTs"] == f"{luts['big']:,}"
    assert seen["figures"]["LUTs, estimated"] == f"{total:,}"


def test_an_hls4ml_model_shows_its_errors(tmp_path):
    model = convert_from_onnx_model(network(), tmp_path, project_name="tagger")
    data = data_of(html.unescape(model._repr_html_()))
    assert data["title"] == "tagger" and data["manifest"]["layers"][-1]["seen"]["error"] > 0
    assert data_of(model.report(x=X).html)["on_inputs"][0]["seen"]["samples"] == len(X)


def test_an_old_folder_that_cannot_run_here(cli, tmp_path, browse):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    (tmp_path / "format_1" / "libmodel.so").write_text("code for another machine")
    cli("explain", "format_1", "--html", "page.html")
    seen = browse((tmp_path / "page.html").read_text())
    assert "cannot run here" in seen["remarks"][0] and "compile the model again" in seen["text"]
    assert seen["rows"] and "passes" in seen["sections"] and "format_1/" not in seen["text"]


def test_a_manifest_without_the_optional_keys_is_timed_but_claims_no_rates(folder, tmp_path):
    trijet.load(folder).save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    for kernel in manifest["kernels"]:
        del kernel["bytes"], kernel["formulas"]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    first, _ = data_of(trijet.load(tmp_path).report(seconds=0.01).html)["timing"]["kernels"]
    assert first["seconds"] > 0 and first["flops"] is None and first["bytes"] is None


def test_sizes_that_only_a_run_finds_are_not_guessed():
    body = "i = NonZero(x)\n f = Cast<to = 1>(i)\n y = Exp(f)"
    model = trijet.compile(parse("(float[8] x) => (float y)", body), threads=1)
    data = data_of(model.report(feeds={"x": normal(8)}, seconds=0.01).html)
    assert data["timing"]["kernels"][-1]["bytes"] is None
