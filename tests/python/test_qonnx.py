"""QONNX's operators, against their definitions in NumPy."""

import os
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import trijet

GENERAL = "qonnx.custom_op.general"
MODELS = Path(os.environ.get("TRIJET_MODELS", "absent"))
X = np.arange(-192, 192, dtype=np.float32).reshape(-1, 4) / 16
ROUNDINGS = {
    "ROUND": np.round,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "DOWN": np.trunc,
    "UP": lambda x: np.sign(x) * np.ceil(abs(x)),
    "HALF_UP": lambda x: np.sign(x) * np.floor(abs(x) + 0.5),
    "HALF_DOWN": lambda x: np.sign(x) * np.ceil(abs(x) - 0.5),
}


def quant(x, scale, zero, bits, signed, narrow, rounding_mode):
    steps = x / scale + zero
    low = -(2 ** (bits - 1)) + narrow if signed else 0
    high = 2 ** (bits - 1) - 1 if signed else 2**bits - 1 - narrow
    whole = ROUNDINGS[rounding_mode](np.clip(steps, low, high))
    return ((np.where(steps < 0, -1, 1) if bits == 1 and signed else whole) - zero) * scale


def model_of(calls, shape=X.shape):
    """An output for each (domain, operator, operands, attributes). A string names a tensor."""
    nodes, constants = [], []
    for i, (domain, op, operands, attributes) in enumerate(calls):
        names = [v if isinstance(v, str) else f"c{i}_{k}" for k, v in enumerate(operands)]
        pairs = [pair for pair in zip(operands, names, strict=True) if pair[0] is not pair[1]]
        constants += [numpy_helper.from_array(np.array(v, np.float32), n) for v, n in pairs]
        nodes.append(helper.make_node(op, names, [f"y{i}"], f"n{i}", domain=domain, **attributes))
    outputs = [onnx.ValueInfoProto(name=node.output[0]) for node in nodes]
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)
    graph = helper.make_graph(nodes, "g", [x], outputs, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


@pytest.mark.parametrize("operand", ["x", X], ids=["input", "constant"])
def test_quant_rounds_and_clamps(operand):
    per_column = np.float32([0.25, 0.3, 1, 2])
    settings = [(0.5, 0, 4, 1, 0, mode) for mode in ROUNDINGS]
    settings += [(0.25, 0, 5, signed, 1, "ROUND") for signed in (0, 1)]
    settings += [(0.75, 2, 3, 0, 0, "ROUND"), (per_column, 0, 4, 1, 1, "FLOOR")]
    settings += [(0.5, 0, 1, signed, 0, "ROUND") for signed in (0, 1)]
    calls = [
        (GENERAL, "IntQuant", [operand, *s[:3]], dict(signed=s[3], narrow=s[4], rounding_mode=s[5]))
        for s in settings
    ]
    for y, setting in zip(trijet.compile(model_of(calls)).run({"x": X}), settings, strict=True):
        np.testing.assert_array_equal(y, quant(X, *setting).astype(np.float32), str(setting))


def test_bipolar_quant_and_both_versions_of_trunc():
    calls = [
        ("onnx.brevitas", "BipolarQuant", ["x", 0.5], {}),
        ("finn.custom_op.general", "Trunc", ["x", 0.125, 0, 8, 6], {"rounding_mode": "FLOOR"}),
        (GENERAL, "Trunc", ["x", 0.125, 4, 8, 0.5, 4], {"rounding_mode": "ROUND", "signed": 0}),
    ]
    sign, first, second = trijet.compile(model_of(calls)).run({"x": X})
    np.testing.assert_array_equal(sign, np.where(X < 0, -0.5, 0.5))
    np.testing.assert_array_equal(first, np.floor(np.round(X * 8) / 4) / 8)
    np.testing.assert_array_equal(second, (np.round(np.round(X * 8 + 4) / 4).clip(0, 15) - 1) / 2)


def test_a_power_of_two_goes_into_the_type_and_weights_keep_theirs(cli, tmp_path):
    attributes = {"signed": 1, "narrow": 1}
    calls = [(GENERAL, "Quant", [x, s, 0, 4], attributes) for x, s in (("x", 0.25), ([1, 2], 0.3))]
    onnx.save(model_of(calls), tmp_path / "model.onnx")
    text = cli("opt", "model.onnx").stdout
    assert "to_fixed %0 {type = fixed<4,2,half_even,saturate_symmetric>}" in text
    assert "to_fixed [3, 7] {type = fixed<4,4,half_even,saturate_symmetric>}" in text


def test_channels_last_operators():
    rng, domain = np.random.default_rng(0), "qonnx.custom_op.channels_last"
    x, w = rng.normal(size=(1, 2, 4, 3)).astype(np.float32), rng.normal(size=(5, 2, 1, 3))
    calls = [
        (domain, "Conv", ["x", w], {}),
        (domain, "MaxPool", ["x"], {"kernel_shape": [2, 1]}),
        (domain, "BatchNormalization", ["x", [1, 2, 3], [0] * 3, [1] * 3, [4] * 3], {}),
    ]
    conv, pool, norm = trijet.compile(model_of(calls, x.shape)).run({"x": x})
    np.testing.assert_allclose(conv[:, 0], np.einsum("nhwc,ohc->nwo", x, w[:, :, 0]), atol=1e-5)
    np.testing.assert_array_equal(pool, x.max(1, keepdims=True))
    np.testing.assert_allclose(norm, (x - 1) / 2 * [1, 2, 3], atol=1e-4)


def test_a_quantized_convolution_is_exact():
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-7, 8, shape) / 8 for shape in ((1, 16, 24, 24), (16, 16, 3, 3)))
    quantizer = (GENERAL, "Quant", [w, 0.125, 0, 4], {"signed": 1, "narrow": 0})
    model = trijet.compile(model_of([quantizer, ("", "Conv", ["x", "y0"], {})], x.shape))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, w)
    np.testing.assert_array_equal(model(x.astype(np.float32))[1], expected)


@pytest.mark.parametrize(
    ("bits", "mode", "message"), [(2.5, "ROUND", "bit width"), (4, "DITHER", '"DITHER"')]
)
def test_a_quantizer_that_is_not_understood_is_refused(bits, mode, message):
    call = (GENERAL, "Quant", ["x", 1, 0, bits], {"signed": 1, "narrow": 0, "rounding_mode": mode})
    with pytest.raises(trijet.Error, match=message):
        trijet.compile(model_of([call]))


class Quant(OpRun):
    op_domain = GENERAL

    def _run(self, *operands, **attributes):
        return (quant(*operands, **attributes).astype(np.float32),)


def with_channels_first(model):
    nodes, ahead, back = [], {"perm": [0, 3, 1, 2]}, {"perm": [0, 2, 3, 1]}
    for node in model.graph.node:
        if node.domain.endswith("channels_last"):
            node.domain, result = "", node.output[0]
            for i, name in enumerate(node.input[:2]):
                node.input[i] = f"{result}_in{i}"
                nodes.append(helper.make_node("Transpose", [name], [node.input[i]], **ahead))
            node.output[0] += "_out"
            nodes += [node, helper.make_node("Transpose", node.output, [result], **back)]
        else:
            nodes.append(node)
    graph = model.graph
    graph = helper.make_graph(nodes, "g", graph.input, graph.output, graph.initializer)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid(GENERAL, 1)]
    return helper.make_model(graph, opset_imports=opsets)


@pytest.mark.skipif(not MODELS.is_dir(), reason="TRIJET_MODELS names no folder")
def test_a_real_branched_model_agrees_in_every_bit():
    path = MODELS / "onnx/branched_model_ch_last.onnx"
    model, rng = trijet.compile(path), np.random.default_rng(0)
    feeds = {port.name: rng.uniform(-1, 1, port.shape).astype(np.float32) for port in model.inputs}
    reference = ReferenceEvaluator(with_channels_first(onnx.load(path)), new_ops=[Quant])
    for y, expected in zip(model.run(feeds), reference.run(None, feeds), strict=True):
        np.testing.assert_array_equal(y, expected)
