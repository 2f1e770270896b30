"""Code for AArch64 and for microcontrollers, under QEMU. TRIJET_TEST_SEEDS asks for more."""

import os
import re
import subprocess

import numpy as np
import onnxruntime
import pytest
import test_cpu_kernels as floats
import test_cpu_quantized as integers
from onnx import TensorProto
from other_machines import BOARD, BOARD_START, CORTEX_M4, MACHINES, ForeignModel
from random_graphs import RUNS, make_graph, model_of
from random_rules import RULES
from small_models import network
from test_install import configure
from test_onnx_late_sizes import VECTORS, late_model
from test_random_graphs import differences, peer_of

import trijet

SEEDS = range(int(os.environ.get("TRIJET_TEST_SEEDS", 1)))


@pytest.fixture
def build(command, tmp_path):
    def build(machine, model, *options):
        (tmp_path / "m.onnx").write_bytes(model)
        arguments = tmp_path / "m.onnx", tmp_path / "out", "--threads", 3, *options
        return ForeignModel(command, MACHINES[machine], *arguments)

    return build


@pytest.fixture
def machine(request, build, monkeypatch):
    """Makes trijet.compile build for it, so that the tests of this machine's code serve."""
    monkeypatch.setattr(trijet, "compile", lambda model, cpu=None: build(request.param, model))
    return request.param


def on(*machines):
    return pytest.mark.parametrize("machine", machines, indirect=True)


def loops_of(listing):
    """The instructions of each innermost loop of AArch64 code."""
    lines = [(int(at, 16), text) for at, text in re.findall(r"^ *(\w+):\t(.*)", listing, re.M)]
    for end, (at, text) in enumerate(lines):
        jump = re.match(r"b\.\w+\t(\w+)", text)
        body = [t for _, t in lines[end - (at - int(jump[1], 16)) // 4 : end]] if jump else []
        if not any(re.match(r"(b|b\.\w+|[ct]bn?z)\t", t) for t in body):
            yield body


def assert_sums_stay_in_registers(model, instruction):
    listing = model.shell("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", "libmodel.so")
    loops = [b for b in loops_of(listing) if sum(t.startswith(instruction) for t in b) >= 16]
    assert loops
    assert not [text for body in loops for text in body if re.search(r"\bq\d+, \[sp", text)]


@pytest.mark.parametrize("seed", SEEDS)
@on("neon", "cortex-m4")
def test_kernels_of_floats(machine, seed):
    g = floats.Graph([seed, 5], open_sizes=seed % 2)
    cases = [floats.product, floats.convolution, floats.attention, floats.loop_nest]
    for case in cases + [floats.winograd, floats.chain_of_windows] * (machine == "neon"):
        case(g)
    x = g.op("Conv", g.input(g.normal(1, 10, 9, 7)), g.normal(10, 1, 3, 3), group=10, pads=[1] * 4)
    g.output(g.op("MaxPool", x, kernel_shape=[2, 2]))
    generators = {kernel["generator"] for kernel in g.check().explain()["kernels"]}
    assert seed or generators >= {"contraction", "window", "attention", "nest"}
    assert seed or machine != "neon" or generators >= {"winograd", "bands"}


@pytest.mark.parametrize("seed", SEEDS)
@on("neon-clang", "neon-dotprod", "cortex-m0")
def test_sums_of_bytes(machine, seed):
    g = integers.Quantized(seed, open_sizes=seed % 2)
    for case in (integers.integer_product, integers.integer_convolution, integers.residual_block):
        case(g)
    g.check_exactly()


@on("neon")
def test_edges_of_functions_and_conversions(machine):
    floats.test_vector_functions_are_accurate_everywhere(machine)
    integers.test_vectors_convert_as_single_elements_do(machine)
    g = floats.Graph()
    edges = np.float32([np.nan, np.inf, -np.inf, 0, 2.5, -3.5, 1e-6, 65520, 1.00390625])
    x, y = (g.input(np.array(grid)) for grid in np.meshgrid(edges, edges))
    for kind in ("Min", "Max"):
        g.output(g.op(kind, x, y))
    for kind in ("Relu", "Round", "Floor", "Ceil", "Sqrt"):
        g.output(g.op(kind, x))
    for half in (TensorProto.FLOAT16, TensorProto.BFLOAT16):
        g.output(g.op("Cast", g.op("Cast", x, to=half), to=TensorProto.FLOAT))
    a, b = g.feeds.values()
    with np.errstate(all="ignore"):
        wanted = [np.minimum(a, b), np.maximum(a, b), np.maximum(a, 0), a.round(), np.floor(a)]
        wanted += [np.ceil(a), np.sqrt(a), a.astype("f2"), integers.as_bf16(a)]
    np.testing.assert_array_equal(trijet.compile(g.model()).run(g.feeds), wanted)


@pytest.mark.parametrize(("machine", "instruction"), [("neon", "fmla"), ("neon-dotprod", "sdot")])
def test_tiles_do_not_spill(build, machine, instruction):
    g = integers.Quantized()
    for columns in (12, 64, 100):
        if instruction == "fmla":
            g.output(g.op("MatMul", g.input(g.normal(90, 256)), g.normal(256, columns)))
        else:
            x, w = g.input(g.bytes(np.uint8, 90, 256)), g.bytes(np.int8, 256, columns)
            g.result(g.op("MatMulInteger", x, w), np.int32)
    assert_sums_stay_in_registers(build(machine, g.model()), instruction)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("machine", "first"), [("neon-clang", 0), ("cortex-m4", 5)])
def test_random_graphs(build, machine, first, seed):
    graphs = [make_graph(10 * seed + first + i, RULES) for i in range(5)]
    model = build(machine, model_of(graphs).SerializeToString())
    for run in RUNS:
        results = model.run({name: x for g in graphs for name, x in g.feeds[run].items()})
        named = {port.name: array for port, array in zip(model.outputs, results, strict=True)}
        for g in graphs:
            assert not differences(g, named, peer_of(g).run(None, g.feeds[run]))


@pytest.mark.parametrize(("machine", "name"), [("neon", "unique"), ("cortex-m4", "early_exit")])
def test_loops_and_sizes_that_depend_on_data(build, machine, name):
    source = late_model(name).SerializeToString()
    model, peer = build(machine, source), onnxruntime.InferenceSession(source)
    for feeds in VECTORS[:3]:
        np.testing.assert_allclose(model.run(feeds)[0], peer.run(None, feeds)[0], 1e-5, strict=True)


def test_the_emulator_gives_the_same_bits(build):
    x = np.random.default_rng(0).normal(size=(1000, 4)).astype(np.float32)
    (y,) = build("neon", network().SerializeToString(), "--target", "hls").run({"x": x})
    np.testing.assert_array_equal(y, trijet.compile(network(), "hls")(x), strict=True)


def test_a_microcontroller_needs_no_system_and_little_room(build):
    g = floats.Graph()
    floats.small_cnn(g)
    model = build("cortex-m4", g.model())
    needed = set(re.findall(r" U (\w+)", model.shell("arm-none-eabi-nm", "libmodel.a")))
    own = {name for name in needed if name.startswith(("model_", "__aeabi_"))}
    assert needed - own <= {"memcpy", "memmove", "memset", "strcmp", "strncmp"}
    sections = model.shell("arm-none-eabi-size", "-t", "libmodel.a").splitlines()[-1]
    flash, data, zeros = map(int, sections.split()[:3])
    weights = 4 * sum(np.prod(w.dims) for w in g.weights)
    assert flash < weights + 30_000 and data == 0 and zeros < 1000


def test_other_arm_cpus_refuse_dot_products(build, tmp_path):
    g = integers.Quantized()
    integers.residual_block(g)
    model = build("neon-dotprod", g.model())
    model.run(g.feeds)
    older = [*MACHINES["neon"].qemu.split(), "./run"]
    done = subprocess.run(older, cwd=model.folder, capture_output=True, text=True)
    assert done.returncode == 1 and "lacks the neon-dotprod instructions" in done.stdout
    with pytest.raises(trijet.Error, match="those of AArch64 CPUs"):
        trijet.load(tmp_path / "out")


def test_cmake_builds_the_example_for_a_microcontroller(tmp_path):
    examples = BOARD_START.parents[1]
    lines = f"""
        add_executable(digit "{BOARD_START}" "{BOARD_START.with_name("digit.c")}")
        target_link_options(digit PRIVATE --specs=rdimon.specs -Wl,--section-start=.vectors=0)
        trijet_add_model(digit "{examples}/digits/digits.onnx" SHAPE pixels=1,64
                         CPU generic THREADS 1)
    """
    toolchain = {"SYSTEM_NAME": "Generic", "C_COMPILER": "arm-none-eabi-gcc", "C_FLAGS": CORTEX_M4}
    toolchain["TRY_COMPILE_TARGET_TYPE"] = "STATIC_LIBRARY"
    configure(tmp_path, lines, *(f"-DCMAKE_{name}={value}" for name, value in toolchain.items()))
    subprocess.run(["cmake", "--build", tmp_path / "the build"], check=True)
    said = subprocess.check_output([*BOARD.split(), tmp_path / "the build" / "digit"], text=True)
    assert said.startswith("it is a 2,")
