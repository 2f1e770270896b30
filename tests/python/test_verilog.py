"""The Verilog target, in simulators and in Yosys. tests/c/test_wires.c covers its arithmetic."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from fixed_designs import Design, convolutional, perceptron

import trijet

MODELS = Path(os.environ.get("TRIJET_MODELS", "missing"))
PARTS = [("xcvu13p-flga2577-2-e", 3), ("iCE40HX8K", 12), ("xc7a35tcpg236-1", 10)]


def run(*command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def write(folder, text, name=None, **config):
    """The emulator and the manifest of a design, whose project is then in folder/project."""
    (folder / "design.tj").write_text(text)
    model = trijet.compile(folder / "design.tj", "verilog", config=config, name=name)
    model.save(folder / "project")
    return model, json.loads((folder / "project" / "manifest.json").read_text())


def format_of(port):
    unsigned, width, integer = re.match(r"(u?)fixed<(\d+),(-?\d+)", port["type"]).groups()
    return not unsigned, int(width), 2.0 ** (int(integer) - int(width))


def samples_for(model, manifest, count):
    """A third of the numbers are the extremes of their ports. Doubles in give doubles out."""
    random, feeds = np.random.default_rng(0), {}
    for given, port in zip(model.inputs, manifest["ports"]["inputs"], strict=True):
        signed, width, step = format_of(port)
        low, span = -(signed << width - 1), 1 << width
        raw = random.integers(-span // 4, span + span // 4, (count, *given.shape[1:]))
        feeds[given.name] = (raw.clip(0, span - 1) + low) * step
    return feeds


def sources(project):
    return sorted(project.glob("rtl/*.v"))


def give_samples(project, model, manifest, count):
    """Gives the test bench the emulator's results, which must not all be alike."""
    feeds = samples_for(model, manifest, count)
    results = model.run(feeds)
    assert all(len(np.unique(result, axis=0)) > 1 for result in results)
    for stem, arrays in (("in", feeds.values()), ("out", results)):
        ports = manifest["ports"][f"{stem}puts"]
        for i, (array, port) in enumerate(zip(arrays, ports, strict=True)):
            _, width, step = format_of(port)
            raw = (array / step).astype(np.int64).ravel() % (1 << width)
            (project / "tb" / f"{stem}{i}.hex").write_text(
                "".join(f"{n:x}\n" for n in raw.tolist())
            )


def icarus(project, model, manifest, count):
    """A function that runs the test bench."""
    give_samples(project, model, manifest, count)
    bench = project / "tb"
    run("iverilog", "-g2005", "-o", "bench", *sources(project), *bench.glob("*.v"), folder=bench)
    return lambda *options: run("vvp", "-n", "bench", f"+samples={count}", *options, folder=bench)


@pytest.mark.parametrize("reuses", [(1,), (2, 3, 8, 20)], ids=["parallel", "reuse"])
@pytest.mark.parametrize("io", ["io_parallel", "io_stream"])
@pytest.mark.parametrize("make", [perceptron, convolutional])
def test_random_designs_equal_the_emulator(tmp_path, make, io, reuses):
    seed = len(make.__name__) + len(io) + len(reuses)
    part, period = PARTS[seed % 3]
    model, manifest = write(tmp_path, make(seed, reuses), IOType=io, Part=part, ClockPeriod=period)
    bench = icarus(tmp_path / "project", model, manifest, 16)
    timing = f"latency {manifest['latency']}, interval {manifest['interval']}"
    assert bench() == f"PASS: 16 samples, 0 faults, {timing}\n"
    assert bench("+stalls=40", f"+reset={manifest['latency'] + 5}").startswith("PASS")
    run("verilator", "--lint-only", "-Wall", *sources(tmp_path / "project"), folder=tmp_path)


def one_dense(rows=8, columns=8, reuse=1, accum="fixed<19,19>"):
    d = Design(0)
    x = d.input((1, rows), "fixed<8,8>")
    return d.text(d.dense(x, columns, reuse, 8, accum, "fixed<19,12>"))


def test_the_test_bench_can_fail(tmp_path):
    model, manifest = write(tmp_path, one_dense(2, 2, accum="fixed<19,12>"))
    project = tmp_path / "project"
    bench = icarus(project, model, manifest, 8)
    expected = (project / "tb" / "out0.hex").read_text().split()
    expected[5] = f"{int(expected[5], 16) ^ 1:x}"
    (project / "tb" / "out0.hex").write_text("\n".join(expected))
    assert bench().startswith("out0.hex: sample 2 is wrong\nFAIL: 8 samples, 1 faults")
    top = project / "tb" / "model_tb.v"
    top.write_text(top.read_text().replace("localparam LATENCY = ", "localparam LATENCY = 1 + "))
    assert icarus(project, model, manifest, 8)().startswith("FAIL")


def test_upsampling_holds_a_row_and_not_the_image(tmp_path):
    d = Design(0)
    text = d.text(d.upsample(d.input((1, 30, 3, 1))))
    model, manifest = write(tmp_path, text, IOType="io_stream")
    assert manifest["estimates"]["flip_flops"] < 30 * 3 * 6 / 2
    assert icarus(tmp_path / "project", model, manifest, 8)("+stalls=20").startswith("PASS")


def test_simulate_runs_the_verilog(tmp_path):
    model, manifest = write(tmp_path, convolutional(1, (1, 3)), name="net", IOType="io_stream")
    feeds = samples_for(model, manifest, 1000)
    for got, wanted in zip(model.simulate(feeds), model.run(feeds), strict=True):
        np.testing.assert_array_equal(got, wanted)
        assert len(np.unique(wanted)) > 2


def test_reuse_shares_multipliers(tmp_path):
    for reuse, multipliers in ((1, 0), (4, 16), (32, 2)):
        _, manifest = write(tmp_path, one_dense(reuse=reuse, accum="fixed<19,12>"))
        assert (manifest["interval"], manifest["estimates"]["dsps"]) == (reuse, multipliers)


def test_a_saturating_sum_keeps_its_terms_together(tmp_path):
    with pytest.warns(Warning, match="8 times instead of 32"):
        _, manifest = write(tmp_path, one_dense(reuse=32, accum="fixed<9,5,down,saturate>"))
    assert manifest["interval"] == 8


@pytest.mark.parametrize("shape", [(4, 3, 1), (8, 4, 8)], ids=["parallel", "reuse"])
def test_build_counts_what_the_manifest_estimates(tmp_path, cli, shape):
    if shutil.which("vivado"):
        pytest.skip("the vendor's tool would run")
    _, manifest = write(tmp_path, one_dense(*shape, accum="fixed<19,12>"))
    cli("build", "-p", "project")
    report = json.loads(cli("report", "-p", "project", "--json").stdout)
    assert report["YosysReport"]["luts"] == pytest.approx(manifest["estimates"]["luts"], rel=0.1)
    assert report["YosysCells"]["CARRY8"] > 0
    assert "vivado or yosys" in cli("build", "-p", "project", status=1, PATH="").stderr
    assert "verilator" in cli("build", "-p", "project", "-c", "-s", status=1, PATH="").stderr


@pytest.mark.parametrize("chain", [4, 8])
def test_primitive_adders_equal_portable_ones(tmp_path, chain):
    write(tmp_path, one_dense(4, 3, accum="fixed<19,12>"))
    cell = (tmp_path / "project" / "rtl" / "model_adder.v").read_text()
    (tmp_path / "portable.v").write_text(cell.replace("model_", "portable_"))
    random, checks = np.random.default_rng(chain), []
    for i, width in enumerate([1, 2, 3, 4, 5, 5, 6, 8, 9, 10]):
        used, inverted = (random.random(3 * width + 1) < chance for chance in (0.7, 0.3))
        used[width - 1 :: width] &= i % 3 > 0
        inverted[width - 1 :: width] &= i % 3 > 0
        masks = ["".join(map(str, bits[::-1].astype(int))) for bits in (used, inverted[:-1])]
        parameters = f"#({width}, {3 * width + 1}'b{masks[0]}, {3 * width}'b{masks[1]}, 1'b{i % 2})"
        pins = ", ".join(f"{name}[{width - 1}:0]" for name in "abc")
        checks.append(
            f"wire [{width - 1}:0] p{i}, q{i}; assign same[{i}] = p{i} == q{i};\n"
            f"model_adder {parameters} m{i} ({pins}, carry, p{i});\n"
            f"portable_adder {parameters} n{i} ({pins}, carry, q{i});\n"
        )
    header = "module pairs (input [9:0] a, b, c, input carry, output [9:0] same);\n"
    (tmp_path / "pairs.v").write_text(header + "".join(checks) + "endmodule\n")
    script = (
        "read_verilog -DTRIJET_PORTABLE portable.v pairs.v; "
        "read_verilog -defer +/xilinx/cells_sim.v; "
        "design -stash plain; design -reset-vlog; "
        f"read_verilog -DTRIJET_CARRY{chain} project/rtl/model_adder.v; "
        "design -copy-from plain *; hierarchy -top pairs; "
        f"select -assert-min 1 t:*CARRY{chain}*; proc; flatten -wb; opt -fast; "
        "sat -verify -prove same 10'h3ff pairs"
    )
    run("yosys", "-q", "-p", script, folder=tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"Part": "x]; exec rm"}, "Part is"),
        ({"ClockPeriod": 0.5}, "too short for a register and a LUT"),
        ({"ClockUncertainty": "some"}, "nanoseconds or a percentage"),
        ({"name": "module"}, "keyword of Verilog"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, words):
    with pytest.raises(trijet.Error, match=words):
        write(tmp_path, one_dense(2, 2), **options)


def test_numbers_past_the_limit_are_refused(tmp_path):
    d = Design(0)
    x = d.input((1, 1), "fixed<50,2>")
    cube = d.layer([x], "%s = mul %a, %a\n%r = mul %s, %a", (1, 1))
    with pytest.raises(trijet.Error, match=r'layer "layer2".*more than 120 bits'):
        write(tmp_path, d.text(cube))


@pytest.mark.parametrize(
    ("rows", "io", "words"),
    [
        (1 << 22, "io_stream", "a sample takes 268435456 multiplications"),
        (1 << 16, "io_parallel", "more than 2097152 numbers at once; use io_stream"),
    ],
)
def test_too_many_products_are_refused_from_their_shapes(tmp_path, rows, io, words):
    d = Design(0)
    with pytest.raises(trijet.Error, match=words) as refusal:
        write(tmp_path, d.text(d.dense(d.input((1, rows, 8)), 8)), IOType=io)
    assert 'layer "' not in str(refusal.value), "lowering had begun"


def test_a_name_stays_in_its_comment(tmp_path):
    write(tmp_path, one_dense(2, 2).replace('input "x0"', r'input "x\012endmodule */ `define"'))
    run("iverilog", "-g2005", "-o", "top", *sources(tmp_path / "project"), folder=tmp_path)


@pytest.mark.skipif(not MODELS.is_dir(), reason="needs TRIJET_MODELS")
def test_a_trained_model_equals_the_emulator(tmp_path):
    model = trijet.compile(MODELS / "keras" / "hgq_jet_classifier.h5", "verilog")
    model.save(tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["interval"] == 1
    assert icarus(tmp_path, model, manifest, 50)().startswith("PASS")


TRAINED = [
    ("keras/hgq_jet_classifier.h5", None),
    ("keras/qkeras-v3_3layer.keras", None),
    ("keras/qkeras_3layer.json", "qkeras_3layer"),
    ("keras/qkeras_mnist_cnn.json", "qkeras_mnist_cnn"),
    ("keras/KERAS_3layer.json", "KERAS_3layer"),
    ("keras/KERAS_3layer.json", "KERAS_3layer_70pruned_retrained"),
    ("keras/KERAS_3layer_binary_smaller.json", "KERAS_3layer_binary_smaller"),
    ("keras/KERAS_3layer_ternary_small.json", "KERAS_3layer_ternary_small"),
    ("keras/KERAS_conv1d_small.json", "KERAS_conv1d_small"),
    ("keras/KERAS_conv2d_model.json", "KERAS_conv2d_model"),
    ("onnx/bnn_model_fc_1layer.onnx", None),
    ("onnx/conv2d_small_mp_keras.onnx", None),
    ("onnx/three_layer_bn_pytorch.onnx", None),
    ("onnx/three_layer_keras.onnx", None),
]


@pytest.mark.skipif("TRIJET_LONG" not in os.environ, reason="takes minutes: set TRIJET_LONG")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("io", "reuse"), [("io_parallel", 1), ("io_stream", 1), ("io_stream", 16)])
@pytest.mark.parametrize(("path", "weights"), TRAINED, ids=[Path(t[0]).stem for t in TRAINED])
def test_trained_models_in_verilator(tmp_path, path, weights, io, reuse):
    config = {"IOType": io, "HLSConfig": {"Model": {"ReuseFactor": reuse}}}
    apart = MODELS / "keras" / f"{weights}_weights.h5" if weights else None
    model = trijet.compile(MODELS / path, "verilog", config=config, weights=apart)
    model.save(tmp_path)
    manifest, bench = json.loads((tmp_path / "manifest.json").read_text()), tmp_path / "tb"
    if manifest["estimates"]["luts"] > 200_000:
        pytest.skip("too large to simulate")
    give_samples(tmp_path, model, manifest, 10_000)
    run("verilator", "--lint-only", "-Wall", *sources(tmp_path), folder=tmp_path)
    # A stream of images takes millions of cycles, which repays an optimised build.
    level = "-O1" if manifest["interval"] > 100 else "-O0"
    options = ["--cc", "--exe", "--build", "-Wno-lint", "--prefix", "Vbench"]
    options += ["-MAKEFLAGS", f"OPT_FAST={level}"]
    run("verilator", *options, "main.cpp", *bench.glob("*.v"), *sources(tmp_path), folder=bench)
    for more in ([], ["+stalls=30", f"+reset={5000 * manifest['interval']}"]):
        assert run("obj_dir/Vbench", "+samples=10000", *more, folder=bench).startswith("PASS")
