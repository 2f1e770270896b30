"""Quantized products on awkward shapes, against sums in NumPy, for each instruction set."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from test_cpu_kernels import Graph, runnable_sets

import trijet

with open("/proc/cpuinfo") as cpuinfo:
    FLAGS = cpuinfo.read().split()
EXTENSIONS = {"avx2-vnni": "avx_vnni", "avx512-vnni": "avx512_vnni", "avx512-bf16": "avx512_bf16"}
SETS = runnable_sets() + [
    name for name in ["avx2-vnni", "avx512-vnni"] if EXTENSIONS[name] in FLAGS
]
BYTES = (np.uint8, np.int8)


def needs(cpu):
    return pytest.mark.skipif(EXTENSIONS[cpu] not in FLAGS, reason=f"this CPU lacks {cpu}")


class Quantized(Graph):
    def bytes(self, kind, *shape):
        """Half of them at the ends of the range, where a pair of products saturates 16 bits."""
        low, high = np.iinfo(kind).min, np.iinfo(kind).max
        ends = self.random.choice([low, high], shape)
        others = self.random.integers(low, high + 1, shape)
        return np.where(self.random.random(shape) < 0.5, ends, others).astype(kind)

    def zero(self, kind, *shape):
        usual = np.full(shape, self.pick(0, np.iinfo(kind).min), kind)
        return self.pick(usual, self.bytes(kind, *shape))

    def scale(self, *shape):
        """Powers of two, so that floats are exact too."""
        return np.array(2.0 ** self.random.integers(-7, -4, shape), np.float32)

    def result(self, name, kind):
        code = helper.np_dtype_to_tensor_dtype(np.dtype(kind))
        self.outputs.append(helper.make_tensor_value_info(name, code, None))

    def check_exactly(self, **options):
        wanted = ReferenceEvaluator(onnx.load_from_string(self.model())).run(None, self.feeds)
        model = trijet.compile(self.model(), **options)
        for port, got, right in zip(model.outputs, model.run(self.feeds), wanted, strict=True):
            np.testing.assert_array_equal(got, right, port.name, strict=True)
        return model


def manifest_of(model, folder):
    model.save(folder)
    return json.loads((folder / "manifest.json").read_text())


def sources_of(model, folder):
    model.save(folder)
    return "".join(path.read_text() for path in folder.glob("*-kernels-*.c"))


def integer_product(g):
    x_kind, w_kind = g.pick(*BYTES), g.pick(*BYTES)
    rows, depth, columns = g.size(33), g.pick(g.size(), g.size(), 2101), g.size()
    x = g.bytes(x_kind, *g.pick((), (2,)), rows, depth)
    w = g.bytes(w_kind, depth, columns)
    x_zero, w_zero = g.zero(x_kind), g.zero(w_kind, *g.pick((), (columns,)))
    x = g.pick(x, x, x, None) if x.ndim == 2 else x
    if x is None:
        x, w = g.bytes(x_kind, rows, depth), g.input(w, 1)
    else:
        w, open_axes = g.pick((w, ()), (w, ()), (None, (x.ndim - 1,)))
        x = g.input(x, x.ndim - 2, *open_axes)
        w = g.input(g.bytes(w_kind, depth, columns), 0) if w is None else w
    x_zero = g.input(x_zero) if g.pick(False, True) else x_zero
    g.result(g.op("MatMulInteger", x, w, x_zero, w_zero), np.int32)


def window(g):
    """The shapes of an image and of weights, and the attributes."""
    groups, inputs, outputs = g.pick((1, 3, 17), (1, 16, 40), (1, 5, 8), (2, 8, 9), (12, 1, 1))
    side, pad = g.pick((1, 0), (3, 1), (3, 1), (2, 0))
    attributes = {"group": groups, "pads": [pad] * 4, "strides": [g.pick(1, 2)] * 2}
    image = (1, groups * inputs, 3 + g.size(5), 3 + g.size(5))
    return image, (groups * outputs, inputs, side, side), attributes


def integer_convolution(g):
    x_kind, w_kind = g.pick(*BYTES), g.pick(*BYTES)
    image, taps, attributes = window(g)
    x_zero = g.input(g.zero(x_kind)) if g.pick(False, True) else g.zero(x_kind)
    x, w = g.input(g.bytes(x_kind, *image), 2), g.bytes(w_kind, *taps)
    g.result(g.op("ConvInteger", x, w, x_zero, g.zero(w_kind), **attributes), np.int32)


def requantized(g, x, kind, scale):
    zero = g.zero(kind)
    return g.op("DequantizeLinear", g.op("QuantizeLinear", x, scale, zero), scale, zero)


def weights(g, shape, axis):
    each = g.pick((), (shape[axis],))
    q = g.bytes(np.int8, *shape) // 8
    return g.op("DequantizeLinear", q, g.scale(*each), np.zeros(each, np.int8), axis=axis)


def residual_block(g, kind=None):
    kind, channels, step = kind or g.pick(*BYTES), g.pick(16, 21), np.float32(2**-4)
    x = requantized(g, g.input(g.normal(1, channels, 6, 5), 2), kind, step)
    bias = g.bytes(np.int8, channels) * step
    y = g.op("Conv", x, weights(g, (channels, channels, 3, 3), 0), bias, pads=[1] * 4)
    y = requantized(g, g.op("Add", requantized(g, y, kind, step), x), kind, step)
    y = g.op("Conv", y, weights(g, (70, channels, 1, 1), 0))
    y = g.op("QuantizeLinear", g.op("Relu", y), step, g.zero(kind))
    g.result(y, kind)


def scales_along_the_depth(g):
    x = requantized(g, g.input(g.normal(5, 40), 0), np.uint8, np.float32(2**-4))
    g.output(g.op("MatMul", x, weights(g, (40, 33), g.pick(0, 1))))


@pytest.mark.parametrize("cpu", SETS)
def test_sums_of_bytes_are_exact(cpu):
    seed = SETS.index(cpu)
    g = Quantized(seed, open_sizes=seed % 2)
    for case in [integer_product] * 4 + [integer_convolution] * 3:
        case(g)
    residual_block(g)
    scales_along_the_depth(g)
    g.check_exactly(cpu=cpu, threads=2)


@pytest.mark.parametrize("kind", BYTES)
def test_activations_stay_bytes_between_layers(kind, tmp_path):
    g = Quantized()
    residual_block(g, kind)
    source = sources_of(g.check_exactly(threads=1), tmp_path)
    assert "rt_accumulate_narrow(" in source
    assert "rt_accumulate(" not in source
    assert " v_levels(" in source and " vi_levels(" in source
    assert "float *restrict p0" not in source and "int32_t *restrict p0" not in source


@pytest.mark.parametrize("cpu", runnable_sets())
def test_vectors_convert_as_single_elements_do(cpu):
    numbers = [np.nan, np.inf, -np.inf, 1e30, -3e9, 300.7, -129.5, 2.5, 3.5, -0.5, 255.5]
    g = Quantized()
    x = g.input(np.array(numbers * 2, np.float32))
    for kind in BYTES:
        g.result(g.op("QuantizeLinear", x, np.float32(1), kind(0)), kind)
    g.result(g.op("Cast", x, to=TensorProto.UINT8), np.uint8)
    unsigned, signed, wrapped = trijet.compile(g.model(), cpu=cpu).run(g.feeds)
    assert unsigned.tolist() == [0, 255, 0, 255, 0, 255, 0, 2, 4, 0, 255] * 2
    assert signed.tolist() == [0, 127, -128, 127, -128, 127, -128, 2, 4, 0, 127] * 2
    assert wrapped.tolist() == [0, 255, 0, 255, 0, 44, 127, 2, 3, 0, 255] * 2


def test_pooling_of_bytes():
    g = Quantized()
    for kind in BYTES:
        x = g.op("Transpose", g.input(g.bytes(kind, 1, 7, 6, 21)), perm=[0, 3, 1, 2])
        y = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        g.result(g.op("Transpose", y, perm=[0, 2, 3, 1]), kind)
    g.check()


def as_bf16(x):
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


def dense(rows, depth, columns):
    g = Quantized()
    x, w = g.normal(rows, depth), g.normal(depth, columns)
    g.output(g.op("MatMul", g.input(x), w))
    return g, x, w


@needs("avx512-bf16")
@pytest.mark.parametrize("shape", [(1, 8, 3), (13, 301, 70)])
def test_bf16_rounds_the_factors_and_sums_in_f32(shape):
    g, x, w = dense(*shape)
    x[0, 0] = np.nan if len(x) > 1 else 1
    (y,) = trijet.compile(g.model(), precision="bf16").run(g.feeds)
    np.testing.assert_allclose(y, as_bf16(x) @ as_bf16(w), 0, 1e-4, strict=True)


@needs("avx512-bf16")
def test_bf16_convolution():
    g = Quantized(open_sizes=True)
    x, w = as_bf16(g.normal(2, 9, 7, 8)), as_bf16(g.normal(20, 9, 3, 3))
    g.finish(g.op("Conv", g.input(x, 0, 2), w, pads=[1] * 4, strides=[2, 2]))
    g.check(precision="bf16")


def test_bf16_is_f32_where_the_cpu_has_no_such_products():
    dense(5, 40, 9)[0].check(cpu="generic", precision="bf16")


@needs("avx512-bf16")
def test_a_library_asks_only_for_the_extensions_that_it_uses(tmp_path):
    floats, integers = dense(4, 16, 8)[0], Quantized()
    residual_block(integers, np.uint8)
    cases = [(floats, "fp32", "avx512"), (integers, "fp32", "avx512-vnni")]
    for g, precision, cpu in [*cases, (floats, "bf16", "avx512-bf16")]:
        model = trijet.compile(g.model(), precision=precision, threads=1)
        assert manifest_of(model, tmp_path / cpu)["cpu"] == cpu
        steps = (tmp_path / cpu / "model-steps.c").read_text()
        assert ("RT_HAS(AVX512VNNI)" in steps) == (cpu != "avx512")
        assert ("RT_HAS(AVX512BF16)" in steps) == (cpu == "avx512-bf16")


@pytest.mark.parametrize("kind", BYTES)
def test_operators_that_requantize(kind):
    g = Quantized(BYTES.index(kind))
    image, step = g.input(g.bytes(kind, 1, 20, 6, 5)), np.float32(2**-4)
    for groups, shape in [(1, (24, 20, 3, 3)), (20, (20, 1, 3, 3))]:
        w = [g.bytes(np.int8, *shape) // 8, g.scale(shape[0]), np.zeros(shape[0], np.int8)]
        bias = g.bytes(np.int8, shape[0]).astype(np.int32)
        operands = [image, step, g.zero(kind), *w, np.float32(1), g.zero(kind), bias]
        g.result(g.op("QLinearConv", *operands, group=groups, pads=[1] * 4), kind)
    square = [g.input(g.bytes(kind, 2, 19, 19)), step, g.zero(kind)]
    g.result(g.op("QLinearMatMul", *square, *square, np.float32(4), kind(6)), kind)
    wanted = onnxruntime.InferenceSession(g.model()).run(None, g.feeds)
    for got, right in zip(trijet.compile(g.model()).run(g.feeds), wanted, strict=True):
        np.testing.assert_array_equal(got, right, strict=True)
