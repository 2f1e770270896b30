"""Sizes that only a run finds, and values at the edges of what the generated code does."""

import math
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_text import assert_agrees_with_onnxruntime, normal, parse
from seeded import RNG

import trijet

VECTORS = [{"x": normal(n)} for n in (5, 1, 3000, 2)] + [{"x": -np.ones(4, "f4")}]
CONSTANTS = {"zero": np.float32(0), "first": [0], "none": 0, "one": 1, "yes": True, "minus": [-1]}
POSITIVE = "p = Greater(x, zero) "
COUNT = POSITIVE + "q = Cast<to = 7>(p) n = ReduceSum(q) k = Squeeze(n, first) "
LATE = {
    "nonzero": POSITIVE + "i = NonZero(p) j = Reshape(i, minus) g = Gather(x, j) y = Exp(g)",
    "compress": POSITIVE + "a = Compress(x, p) b = Add(a, a) y = Concat<axis = 0>(b, x, a)",
    "unique": "r = Round(x) u, i, v, n = Unique<sorted = 0>(r) y = Gather(u, v)",
    "top_k": COUNT + "y, i = TopK(x, n)",
    "slice": COUNT + "y = Slice(x, first, n)",
    "range": COUNT + "r = Range(none, k, one) y = Cast<to = 1>(r)",
    "branches": """s = ReduceSum<keepdims = 0>(x) c = Greater(s, zero)
        y = If(c) <then_branch = a () => (float t) { t = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float e) { e = Neg(x) }>""",
    "growing_state": COUNT
    + """y = Loop(k, yes, x) <body = g (int64 i, bool c, float[M] s) => (bool d, float t)
        { d = Identity(c) m = ReduceMax(s) t = Concat<axis = 0>(m, s) }>""",
    "early_exit": """m = ReduceMax<keepdims = 0>(x) top = Constant<value_float = 9.0>()
        z, y = Loop("", yes, m) <body = g (int64 i, bool c, float s) => (bool d, float t, float r)
        { f = Cast<to = 1>(i) t = Add(s, f) d = Less(t, top) r = Mul(x, t) }>""",
    "sequence": """e = SequenceEmpty() trips = Size(x)
        a = Loop(trips, yes, e) <body = g (int64 i, bool c, seq(float) s) => (bool d, seq(float) t)
        { d = Identity(c) v = Gather(x, i) w = Mul(v, v) t = SequenceInsert(s, w) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(a)""",
}


def late_model(name):
    model = parse("(float[N] x) => (float y)", LATE[name], **CONSTANTS)
    for graph in (attribute.g for node in model.graph.node for attribute in node.attribute):
        for port in graph.output:
            port.ClearField("type")
    return model


@pytest.mark.parametrize("name", LATE)
def test_sizes_that_depend_on_data(name):
    assert_agrees_with_onnxruntime(late_model(name), *VECTORS)


def test_suppression_of_many_boxes():
    model = parse(
        "(float[1, N, 4] boxes, float[1, 3, N] scores) => (int64 y)",
        "y = NonMaxSuppression(boxes, scores, most, overlap, least)",
        most=[40],
        overlap=np.float32([0.3]),
        least=np.float32([0.5]),
    )
    feeds = [{"boxes": normal(1, n, 4), "scores": normal(1, 3, n)} for n in (300, 1, 17)]
    assert_agrees_with_onnxruntime(model, *feeds)


def test_a_saved_model_keeps_its_late_sizes(cli, tmp_path):
    onnx.save(late_model("nonzero"), tmp_path / "late.onnx")
    cli("check", "late.onnx", "--shape", "x=50")
    cli("compile", "late.onnx", "-o", "late")
    x = normal(9)
    np.testing.assert_allclose(trijet.load(tmp_path / "late")(x), np.exp(x[x > 0]), rtol=1e-6)
    subprocess.run(["make", "-s", "-C", tmp_path / "late", "example"], check=True)


def test_an_open_size_of_0_broadcasts_against_1():
    model = trijet.compile(parse("(float[A] a, float[B] b) => (float y)", "y = Add(a, b)"))
    for a, b in [(0, 1), (1, 0), (1, 3), (0, 0)]:
        assert model(normal(a), normal(b)).shape == np.broadcast_shapes((a,), (b,))
    with pytest.raises(trijet.Error):
        model(normal(0), normal(2))


@pytest.mark.parametrize(
    ("side", "attributes"),
    [(3, "strides = [2, 2]"), (4, "strides = [2, 2]"), (2, "strides = [3, 2], dilations = [2, 1]")]
    + [(1, 'strides = [2, 3], auto_pad = "SAME_UPPER"')],
)
def test_transposed_convolution_keeps_an_infinity_in_its_place(side, attributes):
    w = RNG.uniform(1, 2, (2, 3, side, side)).astype("f4")
    body = f"y = ConvTranspose<{attributes}>(x, w)"
    x = normal(1, 2, 4, 5)
    x[0, 1, 2, 2] = np.inf
    assert_agrees_with_onnxruntime(parse("(float[1, 2, 4, 5] x) => (float y)", body, w=w), {"x": x})


def test_gelu_is_accurate_far_below_zero():
    body = 'a = Gelu(x) b = Gelu<approximate = "tanh">(x)'
    x = np.linspace(-5.5, -1, 500, dtype="f4")
    exact, rough = trijet.compile(parse("(float[N] x) => (float a, float b)", body, opset=20))(x)
    x = x.astype("f8")
    np.testing.assert_allclose(exact, [v * math.erfc(-v / 2**0.5) / 2 for v in x], rtol=2e-4)
    inner = (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)
    np.testing.assert_allclose(rough, x / (1 + np.exp(-2 * inner)), rtol=2e-4)


def test_random_numbers_have_their_distribution():
    body = """u = RandomUniformLike<low = 1.0, high = 3.0>(x) b = Bernoulli(x)
        n = RandomNormalLike<mean = 5.0, scale = 2.0>(x)"""
    model = trijet.compile(parse("(float[N] x) => (float u, float b, float n)", body))
    x = np.full(100_000, 0.3, "f4")
    uniform, coins, bell = model(x)
    assert 1 <= uniform.min() < uniform.max() <= 3 and set(coins) == {0, 1}
    moments = [uniform.mean(), uniform.std(), coins.mean(), bell.mean(), bell.std()]
    np.testing.assert_allclose(moments, [2, 3**-0.5, 0.3, 5, 2], rtol=0.03)
    assert abs(np.corrcoef([uniform, coins, bell, model(x)[0]]) - np.eye(4)).max() < 0.02


def test_one_mask_gives_one_size_however_often_it_is_used():
    body = (
        POSITIVE + "i = NonZero(p) j = NonZero(p) a = Gather(x, i) b = Gather(x, j) y = Mul(a, b)"
    )
    model = parse("(float[N] x) => (float y)", body, **CONSTANTS)
    assert_agrees_with_onnxruntime(model, *VECTORS)
    kernels = trijet.compile(model).explain()["kernels"]
    assert [kernel["generator"] for kernel in kernels].count("sort") == 1


def test_a_late_output_leaves_the_references_to_its_dtype_as_they_were():
    model = trijet.compile(parse("(float[N] x) => (float y)", LATE["nonzero"], **CONSTANTS))
    dtype = np.dtype(np.float32)
    before = sys.getrefcount(dtype)
    model.run(VECTORS[0])
    assert sys.getrefcount(dtype) == before
