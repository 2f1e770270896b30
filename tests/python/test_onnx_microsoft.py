"""The operators that onnxruntime's optimizer, quantizer and model builder write."""

import math

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import assert_agrees_with_onnxruntime, normal, parse
from onnxruntime import quantization
from seeded import RNG

import trijet


def codes(*shape, top=256):
    return RNG.integers(0, top, shape).astype(np.uint8)


def side_by_side(inputs, nodes, **constants):
    outputs = ", ".join(f"float y{i}" for i in range(len(nodes)))
    body = " ".join(f"y{i} = com.microsoft.{node}" for i, node in enumerate(nodes))
    return parse(f"({inputs}) => ({outputs})", body, **constants)


CONSTANTS = {
    "v": normal(32),
    "g": normal(32),
    "w": normal(32, 32) / 4,
    "w3": normal(32, 96) / 4,
    "v3": normal(96),
    "cos": normal(16, 8),
    "sin": normal(16, 8),
    "start": np.int64([3]),
    "ends": np.int32([5, 2]),
    "seen": np.int32([[1, 1, 1, 1, 0], [0, 1, 1, 1, 1]]),
    "bias": normal(2, 2, 5, 5),
    "ids": np.int32([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]]),
    "q": codes(32, 32),
    "q4": codes(24, 2, 8),
    "q8": codes(24, 2, 16),
    "scales": normal(48) / 8,
    "zeros": codes(24),
    "scale": np.float32(0.01),
    "zero": np.uint8(120),
}
BLOCKS = "K = 32, N = 24, block_size = 16"
NODES = [
    "BiasGelu(x, v)",
    "FastGelu(x, v)",
    "QuickGelu(x)",
    "FusedMatMul<alpha = 0.5, transB = 1>(x, w)",
    "SkipLayerNormalization(x, x, g, v, v)",
    "SkipSimplifiedLayerNormalization(x, x, g)",
    "Attention<num_heads = 2>(x, w3, v3, ends)",
    "Attention<num_heads = 2, unidirectional = 1>(x, w3, v3)",
    'Attention<num_heads = 2>(x, w3, v3, seen, "", bias)',
    "MultiHeadAttention<num_heads = 2>(x, x, x, v3, seen, bias)",
    "MultiHeadAttention<num_heads = 4, unidirectional = 1, scale = 0.2>(x, x, x)",
    "RotaryEmbedding(x, start, cos, sin)",
    "RotaryEmbedding<interleaved = 1>(x, start, cos, sin)",
    f"MatMulNBits<{BLOCKS}, bits = 4>(x, q4, scales)",
    f"MatMulNBits<{BLOCKS}, bits = 4>(x, q4, scales, zeros)",
    f"MatMulNBits<{BLOCKS}, bits = 8>(x, q8, scales)",
    "DynamicQuantizeMatMul(x, q, scale, zero, v)",
]


def test_fused_operators():
    outputs = ", ".join(f"float y{i}" for i in range(len(NODES)))
    body = " ".join(f"y{i} = com.microsoft.{node}" for i, node in enumerate(NODES))
    body += " e, n = com.microsoft.EmbedLayerNormalization(ids, '', w, w, '', g, v, seen)"
    signature = f"(float[2, 5, 32] x) => ({outputs}, float e)"
    model = parse(signature, body.replace("'", '"'), **CONSTANTS)
    assert_agrees_with_onnxruntime(model, {"x": normal(2, 5, 32)})


@pytest.mark.parametrize("attributes", ["do_rotary = 1", "local_window_size = 3, softcap = 2.0"])
def test_grouped_attention_through_a_prompt_and_steps(attributes):
    signature = """(float[1, S, 64] x, float[1, S, 32] k, float[1, 2, P, 16] keys,
        float[1, 2, P, 16] values, int32[1] last, int32 total) => (float y, float pk, float pv)"""
    body = f"""n = Neg(k) y, pk, pv = com.microsoft.GroupQueryAttention
        <num_heads = 4, kv_num_heads = 2, {attributes}>
        (x, k, n, keys, values, last, total{", cos, sin" * ("rotary" in attributes)})"""
    feeds = [
        {"x": normal(1, new, 64), "k": normal(1, new, 32)}
        | {"keys": normal(1, 2, past, 16), "values": normal(1, 2, past, 16)}
        | {"last": np.int32([past + new - 1]), "total": np.array(past + new, "i4")}
        for past, new in [(0, 6), (6, 1), (7, 3)]
    ]
    model = parse(signature, body, cos=CONSTANTS["cos"], sin=CONSTANTS["sin"])
    assert_agrees_with_onnxruntime(model, *feeds)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": normal(2, 3, 8, 8)} for _ in range(8))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_what_the_quantizer_writes(form, tmp_path):
    body = """c = Conv<pads = [1, 1, 1, 1]>(x, w, v) l = LeakyRelu(c) s = Sigmoid(c) m = Mul(l, s)
        a = Add(m, c) j = Concat<axis = 1>(a, l) p = AveragePool<kernel_shape = [2, 2]>(j)
        g = GlobalAveragePool(p) f = Flatten(g) h = Gemm(f, d, u) t = MatMul(h, d) y = Softmax(t)"""
    weights = {"w": normal(4, 3, 3, 3) / 4, "v": normal(4), "d": normal(8, 8) / 3, "u": normal(8)}
    model, path = parse("(float[N, 3, 8, 8] x) => (float y)", body, **weights), tmp_path / "q.onnx"
    del model.opset_import[1:]
    if form == "dynamic":
        quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)
    else:
        form = quantization.QuantFormat[form]
        kinds = dict.fromkeys(["activation_type", "weight_type"], quantization.QuantType.QUInt8)
        quantization.quantize_static(model, path, Calibration(), form, per_channel=True, **kinds)
    assert any("Quantize" in node.op_type for node in onnx.load(path).graph.node)
    feed = {"x": normal(3, 3, 8, 8)}
    expected = onnxruntime.InferenceSession(path).run(None, feed)
    np.testing.assert_allclose(trijet.compile(path).run(feed), expected, atol=1.01 / 255)


def test_products_with_a_fused_activation():
    nodes = [
        'FusedConv<activation = "Relu", pads = [1, 1, 1, 1]>(x, w, v)',
        'FusedConv<activation = "Clip", activation_params = [-0.5, 1.0]>(x, w)',
        'FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, w, v)',
        'FusedConv<activation = "LeakyRelu", activation_params = [0.2], pads = [1, 1, 1, 1]>'
        "(x, w, v, x)",
        'FusedGemm<activation = "Tanh", transB = 1, alpha = 0.5>(m, d, v)',
        'FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3>(m, d)',
        'FusedGemm<activation = "HardSigmoid", activation_alpha = 0.3, activation_beta = 0.4>'
        "(m, d)",
        'FusedGemm<activation = "Selu", activation_alpha = 1.5, activation_gamma = 1.2>(m, d)',
    ]
    constants = {"w": normal(4, 4, 3, 3) / 4, "v": normal(4), "d": normal(4, 4)}
    model = side_by_side("float[1, 4, 5, 5] x, float[3, 4] m", nodes, **constants)
    assert_agrees_with_onnxruntime(model, {"x": normal(1, 4, 5, 5), "m": normal(3, 4)})


def test_the_biases_of_diffusion_models():
    """Against their formulas: onnxruntime has these for GPUs."""
    x, v = normal(2, 5, 32), CONSTANTS["v"]
    model = side_by_side("float[2, 5, 32] x", ["BiasAdd(x, v, x)", "BiasSplitGelu(x, v)"], v=v)
    added, gated = trijet.compile(model)(x)
    left, right = np.split(x + v, 2, -1)
    gate = right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2
    np.testing.assert_allclose(added, x + v + x, rtol=1e-6)
    np.testing.assert_allclose(gated, left * gate, rtol=1e-4, atol=1e-5)


def test_quantized_attention_and_tables():
    blocks = "GatherBlockQuantized<block_size = 16"
    nodes = [
        "QAttention<num_heads = 2>(x, q3, v3, scale, scale, ends, zero, zero)",
        "QAttention<num_heads = 2, unidirectional = 1>"
        '(x, q3, v3, scale, each, "", zero, zero, past)',
        f"{blocks}, bits = 4>(q, rows, by4)",
        f"{blocks}, bits = 4>(q, rows, by4, zeros4)",
        f"{blocks}, bits = 8>(q, rows, by2, zeros4)",
        f"{blocks}>(signed, rows, by2)",
        f"{blocks}>(signed, rows, by2, signed_zeros)",
    ]
    int4 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
    constants = CONSTANTS | {"q3": codes(32, 96), "each": normal(96) ** 2 / 100}
    constants |= {"by4": normal(32, 4), "by2": normal(32, 2), "zeros4": codes(32, 2)}
    constants |= {"signed": codes(32, 32).astype(int4), "signed_zeros": codes(32, 2).astype(int4)}
    inputs = "uint8[2, 5, 32] x, float[2, 2, 2, 3, 16] past, int64[2, 2] rows"
    model = side_by_side(inputs, nodes, **constants)
    model.graph.node[1].output.append("present")
    feeds = {"x": codes(2, 5, 32), "past": normal(2, 2, 2, 3, 16)}
    assert_agrees_with_onnxruntime(model, feeds | {"rows": np.array([[3, -1], [0, 31]])})


def test_quantized_choice():
    body = "y = com.microsoft.QLinearWhere(c, x, scale, zero, q, half, one, wide, zero)"
    constants = CONSTANTS | {"half": np.float32(0.004), "wide": np.float32(0.013)}
    model = parse("(bool[32] c, uint8[32, 1] x) => (uint8 y)", body, one=np.uint8(1), **constants)
    assert_agrees_with_onnxruntime(model, {"c": normal(32) > 0, "x": codes(32, 1)})


@pytest.mark.parametrize("per_channel", [False, True])
def test_quantized_lstm(per_channel, tmp_path):
    """Only onnxruntime rounds the activations too, so trijet must be the nearer to the floats."""
    body = 'y = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, v)'
    weights = {"w": normal(2, 32, 6) / 3, "r": normal(2, 32, 8) / 3, "v": normal(2, 64) / 3}
    model, path = parse("(float[5, 2, 6] x) => (float y)", body, **weights), tmp_path / "q.onnx"
    del model.opset_import[1:]
    feed = {"x": normal(5, 2, 6)}
    [exact] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    quantization.quantize_dynamic(model, path, per_channel=per_channel, reduce_range=True)
    assert [node.op_type for node in onnx.load(path).graph.node] == ["DynamicQuantizeLSTM"]
    [theirs], [ours] = (
        onnxruntime.InferenceSession(path).run(None, feed),
        trijet.compile(path).run(feed),
    )
    np.testing.assert_allclose(ours, theirs, atol=2 / 255)
    assert np.linalg.norm(ours - exact) < 1.1 * np.linalg.norm(theirs - exact)
