"""Each of the GPU's generators against onnxruntime, on the CPU's awkward shapes."""

import pytest
import test_cpu_kernels as cases
from gpu_support import SEEDS, check, generators, picker
from test_cpu_kernels import Graph


def aligned_product(g):
    """Two layers, so that the second has a 16-bit operand for tensor copies."""
    rows, depth = g.pick(1, 40, 130, 300), g.pick(72, 264, 520)
    x = g.op("Sin", g.op("MatMul", g.input(g.normal(rows, 8), 0), g.normal(8, depth)))
    if g.pick(0, 0, 1):
        columns = g.pick(24, 136)
        w = g.op("Tanh", g.op("MatMul", g.input(g.normal(depth, 8)), g.normal(8, columns) / depth))
    else:
        w = g.normal(depth, g.pick(8, 50, 264)) / depth**0.5
    g.finish(g.op("MatMul", x, w))


def aligned_convolution(g):
    channels, stride = g.pick(8, 24, 64), g.pick(1, 2)
    x = g.op("Relu", g.op("Conv", cases.image(g, 3, 2, 3), g.normal(channels, 3, 1, 1)))
    w = g.normal(g.pick(16, 40), channels, 3, 3) / (9 * channels) ** 0.5
    g.finish(g.op("Conv", x, w, pads=[1] * 4, strides=[stride] * 2))


def dense_chain(g):
    width = g.size()
    x = g.input(g.normal(g.pick(1, 70, 200), width), 0)
    for _ in range(3):
        kind, outputs = g.pick("plain", "norm", "skip"), g.pick(5, 16, 33, 64)
        y = g.op("LayerNormalization", x, g.normal(width)) if kind == "norm" and width > 4 else x
        y = g.op("Tanh", g.op("MatMul", y, g.normal(width, outputs) / width**0.5))
        if kind == "skip":
            x = g.op("Add", x, g.op("MatMul", y, g.normal(outputs, width) / outputs**0.5))
        else:
            x, width = y, outputs
    g.output(g.op(g.pick("Softmax", "Identity"), x))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "is_random", [False, True], ids=["default configs", "open sizes, any config"]
)
@pytest.mark.parametrize(
    ("case", "precision", "generator"),
    [
        (cases.product, None, "tiled"),
        (cases.product, "fp16", "wgmma"),
        (aligned_product, "bf16", "wgmma"),
        (cases.convolution, None, "tiled"),
        (aligned_convolution, "fp16", "wgmma"),
        (cases.depthwise, "fp16", "strided"),
        (cases.pooling, None, "strided"),
        (cases.attention, None, "attention"),
        (cases.attention, "fp16", "attention"),
        (dense_chain, "fp16", "chain"),
        (cases.loop_nest, None, "rows"),
    ],
)
def test_generators(case, precision, generator, is_random, seed):
    g = Graph([seed, is_random], open_sizes=is_random and seed % 2 == 0)
    for _ in range(4):
        case(g)
    model = check(g, precision, plugins=[picker(seed)] * is_random)
    assert seed or is_random or generator in generators(model)
