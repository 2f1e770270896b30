"""Each generator against onnxruntime, on seeded awkward shapes, for each instruction set.

Many cases share one graph, so that few libraries are built. TRIJET_TEST_SEEDS asks for more.
"""

import math
import os

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import trijet

SIZES = [1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 65, 100]
SMALL_GROUPS = [(1, 1), (1, 1), (1, 1), (1, 2), (2, 2), (4, 4), (8, 8)]  # inputs and outputs
NATIVE = ["generic", "avx2", "avx512"]


def runnable_sets():
    with open("/proc/cpuinfo") as file:
        flags = file.read().split()
    return ["generic"] + ["avx2"] * ("avx2" in flags) + ["avx512"] * ("avx512bw" in flags)


class Graph:
    """With `open_sizes`, the marked axes of inputs are symbols."""

    def __init__(self, seed=0, open_sizes=False):
        self.random = np.random.default_rng(seed)
        self.open_sizes = open_sizes
        self.nodes, self.weights, self.inputs, self.outputs, self.feeds = [], [], [], [], {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, limit=100):
        return self.pick(*(size for size in SIZES if size <= limit))

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def input(self, value, *open_axes):
        name = f"x{len(self.inputs)}"
        axes = open_axes if self.open_sizes else ()
        shape = [f"size{n}" if axis in axes else n for axis, n in enumerate(value.shape)]
        kind = helper.np_dtype_to_tensor_dtype(value.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        self.feeds[name] = value
        return name

    def op(self, kind, *operands, **attributes):
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                value = np.asarray(operand)
                value = value.astype(np.float32) if value.dtype == np.float64 else value
                self.weights.append(numpy_helper.from_array(value, f"w{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        self.nodes.append(helper.make_node(kind, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def output(self, name):
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))

    def finish(self, name):
        """Ends a case with one of the epilogues that models have."""
        kind = self.pick("Identity", "Relu", "Gelu", "Sigmoid", "Sin", "gate")
        self.output(
            self.op("Mul", name, self.op("Tanh", name)) if kind == "gate" else self.op(kind, name)
        )

    def model(self):
        graph = helper.make_graph(self.nodes, "cases", self.inputs, self.outputs, self.weights)
        opsets = [helper.make_opsetid("", 20)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()

    def check(self, **options):
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        wanted = onnxruntime.InferenceSession(self.model(), settings).run(None, self.feeds)
        model = trijet.compile(self.model(), **options)
        for port, got, right in zip(model.outputs, model.run(self.feeds), wanted, strict=True):
            scale = np.abs(right[np.isfinite(right)]).max(initial=1)
            np.testing.assert_allclose(got, right, 0, 1e-4 * scale, err_msg=port.name, strict=True)
        return model


def product(g):
    rows, depth, columns = g.size(), g.pick(g.size(), 700, 2050), g.pick(g.size(), 200)
    batch = g.pick((), (2,), (3, 1))
    x = g.input(g.normal(*batch, rows, depth) / np.float32(depth**0.5), len(batch))
    kind = g.pick("constant", "constant", "input", "transposed", "left")
    if kind == "left":
        y = g.op("MatMul", g.normal(columns, rows) / rows**0.5, x)
    elif kind == "transposed":
        y = g.op("MatMul", x, g.op("Transpose", g.input(g.normal(columns, depth), 0)))
    else:
        w = g.normal(*g.pick((), batch), depth, columns)
        y = g.op("MatMul", x, w if kind == "constant" else g.input(w))
    g.finish(g.op("Add", y, 0.5))


def image(g, channels, rank, least):
    sides = [least + g.size(33 if rank < 3 else 3) - 1 for _ in range(rank)]
    x = g.input(g.normal(g.pick(1, 1, 2), channels, *sides), 0, *g.pick((), range(2, 2 + rank)))
    return g.pick(x, g.op("Abs", x))


def convolution(g, depthwise=False):
    rank, groups = g.pick(1, 2, 2, 2, 3), g.size(48) if depthwise else g.pick(1, 1, 1, 2, 3)
    inputs, outputs = g.pick(*SMALL_GROUPS) if depthwise else (g.size(33), g.size(48))
    window = [g.pick(1, 2, 3, 3, 5) for _ in range(rank)]
    options = {
        "group": groups,
        "strides": [g.pick(1, 1, 2, 3) for _ in window],
        "dilations": [g.pick(1, 1, 2) for _ in window],
        "pads": [g.pick(0, k // 2, k - 1) for k in window * 2],
    }
    x = image(g, groups * inputs, rank, 2 * max(window) - 1)
    scale = (inputs * np.prod(window)) ** -0.5
    if g.pick(0, 0, 0, 1):
        w, kind = g.normal(groups * inputs, outputs, *window), "ConvTranspose"
    else:
        w, kind = g.normal(groups * outputs, inputs, *window), "Conv"
    g.finish(g.op(kind, x, w * scale, g.normal(groups * outputs), **options))


def depthwise(g):
    convolution(g, depthwise=True)


def winograd(g):
    inputs, outputs = g.pick(16, 19, 32, 40), g.pick(16, 21, 48, 80)
    x = image(g, inputs, 2, 9)
    if g.pick(0, 1):
        x, inputs = g.op("Concat", x, g.op("Neg", x), axis=1), 2 * inputs
    w = g.normal(outputs, inputs, 3, 3) / (9 * inputs) ** 0.5
    g.finish(g.op("Conv", x, w, pads=[g.pick(0, 1, 1, 2) for _ in range(4)]))


def pooling(g):
    rank = g.pick(1, 2, 2, 3)
    window = [g.pick(2, 3) for _ in range(rank)]
    options = {"strides": [g.pick(1, 2) for _ in window], "pads": [g.pick(0, 1)] * 2 * rank}
    x = image(g, g.size(48), rank, 3)
    g.finish(g.op(g.pick("MaxPool", "AveragePool"), x, kernel_shape=window, **options))


def attention(g):
    heads, queries, keys, depth, width = g.pick(1, 3), g.size(), g.size(), g.size(65), g.size(65)
    q, k, v = (
        g.op("Transpose", g.input(g.normal(2, rows, heads, columns), 0, 1), perm=order)
        for rows, columns, order in (
            (queries, depth, [0, 2, 1, 3]),
            (keys, depth, [0, 2, 3, 1]),
            (keys, width, [0, 2, 1, 3]),
        )
    )
    scores = g.op("Mul", g.op("MatMul", q, k), depth**-0.5)
    if g.pick(0, 1):
        scores = g.op("Add", scores, g.input(g.normal(*g.pick((1, keys), (queries, keys)))))
    g.output(g.op("Transpose", g.op("MatMul", g.op("Softmax", scores), v), perm=[0, 2, 1, 3]))


def loop_nest(g):
    shape = [g.size(33) for _ in range(g.pick(1, 2, 3))] + [g.pick(g.size(), g.size(), 1500)]
    x = g.input(g.normal(*shape), g.pick(0, len(shape) - 1))
    for _ in range(5):
        axis = int(g.random.integers(len(shape)))
        kind = g.pick("softmax", "centre", "transpose", "concat", "pad", "slice", "where", "gather")
        if kind == "softmax":
            x = g.op("Mul", g.op("Softmax", x, axis=axis), float(shape[axis]))
        elif kind == "centre":
            x = g.op("Sub", x, g.op(g.pick("ReduceMean", "ReduceMax"), x, [axis]))
        elif kind == "transpose":
            order = g.random.permutation(len(shape)).tolist()
            x, shape = g.op("Transpose", x, perm=order), [shape[i] for i in order]
        elif kind == "concat" and np.prod(shape) < 1e5:
            x, shape[axis] = g.op("Concat", g.op("Erf", x), x, axis=axis), 2 * shape[axis]
        elif kind == "pad":
            mode = g.pick("constant", "edge")
            x, shape[axis] = g.op("Pad", x, [1, 2], 0.25, [axis], mode=mode), shape[axis] + 3
        elif kind == "slice":
            x, shape[axis] = g.op("Slice", x, [-1], [-9999], [axis], [-2]), (shape[axis] + 1) // 2
        elif kind == "where":
            x = g.op("Where", g.op("Less", x, 0.1), g.op("Mul", x, 0.1), x)
        elif kind == "gather":
            positions = g.random.integers(-shape[axis], shape[axis], 5)
            x, shape[axis] = g.op("Gather", x, g.input(positions), axis=axis), 5
    g.output(g.op("Neg", x))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRIJET_TEST_SEEDS", 1))))
@pytest.mark.parametrize("cpu", runnable_sets())
@pytest.mark.parametrize("open_sizes", [False, True])
@pytest.mark.parametrize(
    ("case", "generator"),
    [
        (product, "contraction"),
        (convolution, "contraction"),
        (depthwise, "window"),
        (winograd, "winograd"),
        (pooling, "window"),
        (attention, "attention"),
        (loop_nest, "nest"),
    ],
)
def test_generators(case, generator, open_sizes, cpu, seed):
    g = Graph([seed, open_sizes, NATIVE.index(cpu)], open_sizes)
    for _ in range(8):
        case(g)
    model = g.check(cpu=cpu, threads=3)
    assert seed or generator in {kernel["generator"] for kernel in model.explain()["kernels"]}


@pytest.mark.parametrize("cpu", runnable_sets())
def test_vector_functions_are_accurate_everywhere(cpu):
    magnitudes = np.concatenate([np.logspace(-44, 38, 4000), np.linspace(0, 110, 40000), [np.inf]])
    x = np.concatenate([magnitudes, -magnitudes, [np.nan]]).astype(np.float32)
    functions = {"Exp": np.exp, "Log": np.log, "Tanh": np.tanh, "Erf": np.vectorize(math.erf)}
    g = Graph()
    source = g.input(x)
    for kind in functions:
        g.output(g.op(kind, source))
    results = trijet.compile(g.model(), cpu=cpu).run(g.feeds)
    for got, function in zip(results, functions.values(), strict=True):
        with np.errstate(all="ignore"):
            right = function(x.astype(np.float64)).astype(np.float32)
        np.testing.assert_allclose(got, right, rtol=5e-7, atol=3e-45)
    for saturating in results[2:]:
        assert (np.abs(saturating[np.abs(x) > 10]) == 1).all()


def test_winograd_keeps_nan_and_infinity_to_their_windows():
    g = Graph()
    x = g.normal(1, 32, 20, 20)
    x[0, 3, 5, 6], x[0, 9, 14, 1], x[0, 20, 19, 19] = np.nan, np.inf, -np.inf
    g.output(g.op("Conv", g.input(x), g.normal(32, 32, 3, 3), pads=[1] * 4))
    assert "winograd" in {kernel["generator"] for kernel in g.check().explain()["kernels"]}


def test_infinite_depthwise_weight_meets_the_padding():
    g = Graph()
    w = g.normal(8, 1, 3, 3)
    w[2, 0, 0, 0] = np.inf
    g.output(g.op("Conv", g.input(np.abs(g.normal(1, 8, 5, 5))), w, pads=[1] * 4, group=8))
    y = trijet.compile(g.model()).run(g.feeds)[0]
    assert np.isnan(y[0, 2, 0]).all() and np.isinf(y[0, 2, 1:, 1:]).all()


def test_scaled_softmax_of_huge_values():
    """Fusing the product into the subtraction alone would leave a residue that exp overflows on."""
    g = Graph()
    g.output(g.op("Softmax", g.op("Mul", g.input(np.full((2, 40), -3.3e38, np.float32)), 0.3)))
    g.check()


def test_long_sums_stay_accurate():
    g = Graph()
    x = np.full((3_000_000, 4), 0.1, np.float32)
    for axes in ([0], [0, 1]):
        g.output(g.op("ReduceMean", g.input(x), axes))
    for mean in trijet.compile(g.model()).run(g.feeds):
        np.testing.assert_allclose(mean, 0.1, rtol=5e-5)


def small_cnn(g, side=24):
    x = g.op("Relu", g.op("Conv", g.input(g.normal(2, 3, side, side), 0, 2), g.normal(32, 3, 3, 3)))
    for _ in range(3):
        y = g.op("Conv", x, g.normal(32, 32, 3, 3) / 17, pads=[1] * 4)
        gate = g.op("Sigmoid", g.op("GlobalAveragePool", y))
        x = g.op("MaxPool", g.op("Add", x, g.op("Mul", y, gate)), kernel_shape=[2, 2])
    g.output(g.op("Flatten", g.op("GlobalAveragePool", x)))


def test_layout_and_workspace_of_a_cnn():
    g = Graph()
    small_cnn(g)
    report = g.check().explain()
    assert not [k for k in report["kernels"] if set(k["jets"]) == {"transpose"}]
    assert report["memory"]["workspace"] <= 1.2 * report["memory"]["live"]


def test_one_model_serves_many_sizes():
    g = Graph(open_sizes=True)
    small_cnn(g)
    model, peer = g.check(), onnxruntime.InferenceSession(g.model())
    for batch, height in ((1, 6), (5, 41), (1, 300), (3, 7)):
        feeds = {"x0": g.normal(batch, 3, height, 24)}
        np.testing.assert_allclose(model.run(feeds)[0], peer.run(None, feeds)[0], 1e-4, 1e-4)
    assert model(g.normal(0, 3, 9, 24)).shape == (0, 32)
    with pytest.raises(trijet.Error, match="window of 2 is larger"):
        model(g.normal(1, 3, 4, 24))


def chain_of_windows(g):
    """Layers on an image too large for a core's cache, in a batch whose size may be open."""
    channels, height, width = 8, g.pick(96, 131, 160), g.pick(64, 90, 128)
    x = g.op("Abs", g.input(g.normal(g.pick(1, 2, 3), channels, height, width), 0))
    for _ in range(4):
        kind, window = g.pick("pointwise", "full", "depthwise", "pool"), g.pick(2, 3, 3, 5)
        options = {"strides": [g.pick(1, 1, 1, 2), 1], "pads": [g.pick(0, window // 2)] * 4}
        if kind == "pool":
            x = g.op("MaxPool", x, kernel_shape=[window] * 2, **options)
        elif kind == "depthwise":
            w = g.normal(channels, 1, window, window) / window
            x = g.op("Conv", x, w, group=channels, dilations=[g.pick(1, 2), 1], **options)
        else:
            shape = g.pick(13, 16, 32), channels, *[window if kind == "full" else 1] * 2
            x = g.op("Conv", x, g.normal(*shape) / np.prod(shape[1:]) ** 0.5, **options)
            channels = shape[0]
    g.output(x)


@pytest.mark.parametrize("seed", range(2 * int(os.environ.get("TRIJET_TEST_SEEDS", 1))))
@pytest.mark.parametrize("threads", [1, 3])
def test_chains_run_in_bands(seed, threads):
    g = Graph([seed, threads], open_sizes=seed % 2)
    for _ in range(4):
        chain_of_windows(g)
    assert "bands" in {k["generator"] for k in g.check(threads=threads).explain()["kernels"]}


def test_small_model_takes_any_batch_by_tiles():
    g = Graph(open_sizes=True)
    x = g.input(g.normal(5, 16), 0)
    for inputs, outputs in ((16, 64), (64, 33), (33, 5)):
        x = g.op("Tanh", g.op("MatMul", x, g.normal(inputs, outputs) / inputs**0.5))
    g.output(g.op("Softmax", x))
    model, peer = g.check(), onnxruntime.InferenceSession(g.model())
    assert model.explain()["kernels"][0]["generator"] == "bands"
    for batch in (0, 1, 2, 47, 1001, 100_003):
        feeds = {"x0": g.normal(batch, 16)}
        np.testing.assert_allclose(model.run(feeds)[0], peer.run(None, feeds)[0], 1e-4)


@pytest.mark.parametrize("cpu", runnable_sets())
def test_open_columns_that_fill_vectors_but_not_panels(cpu):
    g = Graph(open_sizes=True)
    for rows, groups in ((17, 32), (5, 1), (40, 3), (2, 7)):
        y = g.op("MatMul", g.normal(rows, 6), g.input(g.normal(groups, 16, 6, 1), 3))
        g.output(g.op("Relu", y))
        flat = g.op("Reshape", g.input(g.normal(6, groups, 16), 1), [6, -1])
        g.output(g.op("MatMul", g.normal(rows, 6), flat))
    g.check(cpu=cpu)


def test_constant_weights_broadcast_along_an_open_sum():
    g = Graph(open_sizes=True)
    x = g.input(g.normal(3, 4, 16), 0)
    for equation in ("abc,cz->z", "abc,cz->bz"):
        g.output(g.op("Einsum", x, g.normal(16, 32), equation=equation))
    g.output(g.op("Einsum", x, g.normal(1, 16, 32), equation="abc,acz->bz"))
    g.check()


@pytest.mark.parametrize("open_sizes", [False, True])
def test_long_signals_are_shared_by_segments(open_sizes):
    g = Graph(open_sizes=open_sizes)
    for length in (3, 64, 1001, 20_011):
        x = g.input(g.normal(1, 24, length), 2)
        y = g.op("Conv", x, g.normal(24, 1, 5), group=24, pads=[4, 0])
        g.output(g.op("MaxPool", y, kernel_shape=[3], strides=[2]))
    g.check(threads=3)


@pytest.mark.parametrize("open_sizes", [False, True])
def test_wide_concat_of_many_kernels(open_sizes):
    """The parts are joined as they appear, so few of them are alive together."""
    g = Graph(open_sizes=open_sizes)
    x = g.input(g.normal(3, 16), 0)
    parts = [g.op("MatMul", x, g.normal(16, g.pick(5, 16))) for _ in range(300)]
    wide = g.op("Concat", x, *parts, g.input(g.normal(3, 2), 0), parts[7], axis=1)
    g.output(wide)
    g.output(g.op("Concat", *[g.pick(x, wide, parts[0]) for _ in range(70)], axis=1))
    assert len(g.check().explain()["kernels"]) > 300


@pytest.mark.skipif("avx2" not in runnable_sets(), reason="needs an x86 compiler")
def test_another_family_asks_for_a_cross_compiler(cli, net):
    done = cli("compile", net, "-o", "out", "--cpu", "neon", status=1)
    assert "set CC=aarch64" in done.stderr
