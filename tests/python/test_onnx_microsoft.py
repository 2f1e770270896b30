"""The operators that onnxruntime's optimizer, quantizer and model builder write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import RNG, assert_agrees_with_onnxruntime, normal, parse
from onnxruntime import quantization

import trijet


def codes(*shape, top=256):
    return RNG.integers(0, top, shape).astype(np.uint8)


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
