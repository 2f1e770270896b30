"""Blocks of the zoo's families, and what is special to the GPU: merging, precision, libraries."""

import numpy as np
import onnx
import pytest
import test_cpu_control as control
from gpu_support import ON_CARD, TARGET, assert_close, check, generators, parts, picker, reference
from test_cpu_kernels import Graph, small_cnn

import trijet


def dense(g, x, inputs, outputs):
    return g.op(
        "Add", g.op("MatMul", x, g.normal(inputs, outputs) / inputs**0.5), g.normal(outputs)
    )


def conv(g, x, inputs, outputs, window, stride=1, groups=1):
    w = g.normal(outputs, inputs // groups, window, window) / (window * (inputs / groups) ** 0.5)
    options = {"pads": [window // 2] * 4, "strides": [stride] * 2, "group": groups}
    return g.op("Conv", x, w, g.normal(outputs) / 4, **options)


def silu(g, x):
    return g.op("Mul", x, g.op("Sigmoid", x))


def resnet(g):
    x = g.op("Relu", conv(g, g.input(g.normal(1, 3, 24, 24)), 3, 64, 7, 2))
    x = g.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = conv(g, g.op("Relu", conv(g, x, 64, 128, 3, 2)), 128, 128, 3)
    x = g.op("Relu", g.op("Add", y, conv(g, x, 64, 128, 1, 2)))
    g.output(dense(g, g.op("Flatten", g.op("GlobalAveragePool", x)), 128, 10))


def efficientnet(g):
    x = conv(g, g.input(g.normal(2, 3, 14, 14)), 3, 24, 3)
    y = silu(g, conv(g, silu(g, conv(g, x, 24, 144, 1)), 144, 144, 5, groups=144))
    gate = conv(g, silu(g, conv(g, g.op("GlobalAveragePool", y), 144, 6, 1)), 6, 144, 1)
    g.output(g.op("Add", x, conv(g, g.op("Mul", y, g.op("Sigmoid", gate)), 144, 24, 1)))


def unet(g):
    skip = g.op("Relu", conv(g, g.input(g.normal(1, 3, 16, 16)), 3, 16, 3))
    x = g.op("Relu", conv(g, g.op("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2]), 16, 32, 3))
    x = g.op("ConvTranspose", x, g.normal(32, 16, 2, 2) / 6, strides=[2, 2])
    g.output(conv(g, g.op("Relu", conv(g, g.op("Concat", x, skip, axis=1), 32, 16, 3)), 16, 2, 1))


def heads(g, x, count, width):
    return g.op("Transpose", g.op("Reshape", x, [0, 0, count, width]), perm=[0, 2, 1, 3])


def attend(g, q, k, v, width, mask):
    scores = g.op("Mul", g.op("MatMul", q, g.op("Transpose", k, perm=[0, 1, 3, 2])), width**-0.5)
    y = g.op("MatMul", g.op("Softmax", g.op("Add", scores, mask)), v)
    return g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])


def bert(g, batch=1, width=288, count=9):
    def norm(x):
        return g.op("LayerNormalization", x, g.normal(width), g.normal(width), epsilon=1e-12)

    x = norm(g.op("Gather", g.normal(50, width), g.input(g.random.integers(50, size=(batch, 20)))))
    mask = np.where(np.arange(20) < 17, 0, -3.4e38).astype(np.float32).reshape(1, 1, 1, 20)
    q, k, v = (heads(g, dense(g, x, width, width), count, width // count) for _ in range(3))
    x = norm(
        g.op("Add", x, dense(g, attend(g, q, k, v, width // count, g.input(mask)), width, width))
    )
    y = dense(g, g.op("Gelu", dense(g, x, width, 4 * width)), 4 * width, width)
    g.output(norm(g.op("Add", x, y)))


def llama(g):
    def norm(x):
        power = g.op("Add", g.op("ReduceMean", g.op("Mul", x, x), [-1]), 1e-6)
        return g.op("Mul", g.op("Div", x, g.op("Sqrt", power)), g.normal(320))

    def project(x, inputs, outputs):
        return g.op("MatMul", x, g.normal(inputs, outputs) / inputs**0.5)

    def rope(x):
        first, second = (g.op("Slice", x, [start], [start + 32], [3]) for start in (0, 32))
        turned = g.op("Concat", g.op("Neg", second), first, axis=3)
        return g.op("Add", g.op("Mul", x, np.cos(angles)), g.op("Mul", turned, np.sin(angles)))

    angles = np.tile(np.arange(12)[:, None] * 1e4 ** -(np.arange(32) / 32), 2)
    x = g.input(g.normal(1, 12, 320))
    y = norm(x)
    q, k, v = (heads(g, project(y, 320, 64 * n), n, 64) for n in (5, 1, 1))
    y = attend(g, rope(q), rope(k), v, 64, np.triu(np.full((12, 12), -np.inf), 1))
    x = g.op("Add", x, project(y, 320, 320))
    y = norm(x)
    y = g.op("Mul", silu(g, project(y, 320, 384)), project(y, 320, 384))
    g.output(g.op("Add", x, project(y, 384, 320)))


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize(
    ("block", "most_launches"), [(resnet, 7), (efficientnet, 7), (unet, 8), (bert, 8), (llama, 8)]
)
def test_a_block_of_each_family(block, most_launches, precision):
    g = Graph()
    block(g)
    model = check(g, precision)
    if precision and model.explain()["gpu"] == "sm_90a":
        assert len(model.explain()["kernels"]) <= most_launches
        assert ("attention" in generators(model)) == (block in (bert, llama))
        assert not any(
            k["relayouts"] for k in model.explain()["kernels"] if k["generator"] == "attention"
        )


def jet_tagger(g, batch):
    x = g.input(g.normal(batch, 16), 0)
    for inputs, outputs in ((16, 64), (64, 32), (32, 32)):
        x = g.op("Relu", dense(g, x, inputs, outputs))
    g.output(g.op("Softmax", dense(g, x, 32, 5)))


def test_a_dense_chain_is_one_kernel_in_registers_for_any_batch():
    g = Graph(open_sizes=True)
    jet_tagger(g, 3)
    model = check(g, "fp16", gpu="sm_90a")
    assert [(k["generator"], k["relayouts"]) for k in model.explain()["kernels"]] == [("chain", 0)]
    for batch in (0, 1, 64, 1001):
        feeds = {"x0": g.normal(batch, 16)}
        assert_close(model.run(feeds), reference(g, feeds), "fp16")


def test_small_layers_run_in_one_block_for_each_sample():
    g = Graph()
    x = g.op("Relu", conv(g, g.input(g.normal(140, 8, 4, 4)), 8, 16, 3))
    x = g.op("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    g.output(x := g.op("Softmax", dense(g, g.op("Flatten", x), 64, 10)))
    g.output(g.op("Tanh", g.op("Sub", x, g.op("ReduceMean", x, [0]))))  # this mixes the samples
    kernel = check(g, "fp16", gpu="sm_90a").explain()["kernels"][0]
    assert kernel["generator"] == "resident" and kernel["blocks"] > 1 and len(kernel["parts"]) > 2


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_attention_and_products_of_any_length(tmp_path, precision):
    """Causal, over several tiles of keys, with shared heads; and with nothing to sum."""
    (tmp_path / "model.tj").write_text(
        '%q = input "q" : f32[4,n,24]\n%k = input "k" : f32[2,m,24]\n'
        "%y = sdpa %q, %k, %k {causal = 1, scale = 0.2}\n"
        "%t = transpose %k {order = [0, 2, 1]}\n%z = matmul %t, %k\noutput %y, %z\n"
    )
    model = trijet.compile(tmp_path / "model.tj", TARGET, precision=precision)
    g = Graph()
    for queries, keys in ((150, 150), (1, 70), (70, 3), (5, 0), (0, 5)):
        q, k = g.normal(4, queries, 24), g.normal(2, keys, 24)
        shared = k.repeat(2, 0)
        weights = np.exp(0.2 * q @ shared.mT) * np.tri(queries, keys, dtype=np.float32)
        wanted = [weights / weights.sum(-1, keepdims=True) @ shared, k.mT @ k]
        assert_close(model(q, k), wanted, precision)


def test_one_model_serves_many_sizes():
    g = Graph(open_sizes=True)
    small_cnn(g, 9)
    model = check(g)
    for batch, height in ((1, 6), (3, 11), (1, 6)):
        feeds = {"x0": g.normal(batch, 3, height, 9)}
        assert_close(model.run(feeds), reference(g, feeds))
    assert model(g.normal(0, 3, 9, 9)).shape == (0, 32)
    with pytest.raises(trijet.Error, match="window of 2 is larger"):
        model(g.normal(1, 3, 4, 9))


def test_blocks_that_outnumber_the_card_take_several_tiles():
    g = Graph()
    x = g.op("Sin", g.op("MatMul", g.input(g.normal(9000, 2)), g.normal(2, 264)))
    g.output(g.op("MatMul", x, g.normal(264, 264) / 16))
    last = check(g, "fp16", gpu="sm_90a").explain()["kernels"][-1]
    rows, columns = (int(word.split("=")[1]) for word in last["config"].split()[:2])
    assert last["blocks"] < -(-9000 // rows) * -(-264 // columns)


def test_a_deep_product_is_split_and_repeats_its_bits():
    g = Graph()
    g.output(g.op("Relu", dense(g, g.input(g.normal(9, 4100)), 4100, 24)))
    model = check(g)
    assert "split=1 " not in parts(model)[0]["config"]
    np.testing.assert_array_equal(model.run(g.feeds)[0], model.run(g.feeds)[0])


def test_half_precision_keeps_sums_norms_and_ports_in_fp32():
    """Each of these would overflow, or lose its small terms, in 16 bits."""
    g = Graph()
    x = g.input(300 + g.normal(8, 4096))
    g.output(g.op("MatMul", x, np.ones((4096, 8))))
    g.output(g.op("LayerNormalization", x, np.ones(4096)))
    g.output(g.op("Softmax", g.op("Mul", x, 1000.0)))
    g.output(g.op("ReduceSum", g.op("Mul", x, x), [0]))
    for got, right in zip(check(g, "fp16").run(g.feeds)[1:], reference(g)[1:], strict=True):
        np.testing.assert_allclose(got, right, 1e-4, 1e-3)


def test_half_precision_approximates_nothing_that_is_rounded_or_compared():
    """123 times the inverse of 41 is under 3."""
    g = Graph()
    divisors = np.arange(1, 200, dtype=np.float32)

    def three():
        return g.op("Div", g.input(3 * divisors), g.input(divisors))

    g.output(g.op("Floor", three()))
    g.output(g.op("Cast", g.op("Cast", three(), to=7), to=1))
    g.output(g.op("Cast", g.op("Equal", three(), 3.0), to=1))
    g.output(stored := three())
    g.output(g.op("Mod", g.op("ReduceMin", stored), 3.0, fmod=1))
    for got, right in zip(check(g, "fp16").run(g.feeds), reference(g), strict=True):
        np.testing.assert_array_equal(got, right)


def test_integers_wrap_and_whole_powers_are_whole():
    g = Graph()
    x = g.input(np.array([2**63 - 1, 5, -(2**63)]))
    g.output(g.op("Cast", g.op("Less", g.op("Add", x, g.input(np.array([1, 1, -1]))), x), to=1))
    g.output(g.op("Cast", g.op("Greater", g.op("Add", x, 1), x), to=1))
    powers = g.op("Pow", g.input(np.array([3, 5, -7])), g.input(np.float32([6, 2, 3])))
    g.output(g.op("Cast", powers, to=1))
    results = trijet.compile(g.model(), TARGET).run(g.feeds)
    assert [y.tolist() for y in results] == [[1, 0, 0], [0, 1, 1], [729, 25, -343]]


@pytest.mark.parametrize("open_sizes", [False, True])
def test_long_sums_stay_accurate(open_sizes):
    g = Graph(open_sizes=open_sizes)
    x = g.input(np.full((300_000, 4), 0.1, np.float32), 0)
    for axes in ([0], [0, 1]):
        g.output(g.op("ReduceMean", x, axes))
    for mean in trijet.compile(g.model(), TARGET).run(g.feeds):
        np.testing.assert_allclose(mean, 0.1, rtol=5e-5)


def test_a_sum_that_all_rows_need_is_computed_once():
    g = Graph()
    x = g.input(g.normal(300, 200))
    g.output(g.op("Div", g.op("Softmax", x), g.op("ReduceMax", x)))
    assert len(parts(check(g))) > 1


def test_the_counter_behind_random_numbers_moves_with_each_run(tmp_path):
    (tmp_path / "model.tj").write_text(
        '%0 = input "x" : i64[]\n%1 = tick\n%2 = add %0, %1\n%3 = mul %2, %2\noutput %2, %3\n'
    )
    model = trijet.compile(tmp_path / "model.tj", TARGET)
    assert [model(5)[0] for _ in range(3)] == [5, 6, 7]


def test_bits_pass_between_floats_and_integers(tmp_path):
    (tmp_path / "model.tj").write_text(
        '%0 = input "x" : f16[3]\n%1 = bitcast %0 {to = i16}\n%2 = add %1, i16(1)\n'
        "%3 = bitcast %2 {to = f16}\n%4 = cast %3 {to = f32}\n%5 = bitcast %4 {to = u32}\n"
        "output %5\n"
    )
    x = np.float16([0, 1, -300])
    wanted = (x.view("i2") + 1).view("f2").astype("f4").view("u4")
    np.testing.assert_array_equal(trijet.compile(tmp_path / "model.tj", TARGET)(x), wanted)


@pytest.mark.parametrize("kind", ["FLOAT8E4M3FN", "INT4"])
def test_narrow_codes_are_inputs_weights_and_results(kind):
    g = Graph()
    to = getattr(onnx.TensorProto, kind)
    code = onnx.helper.tensor_dtype_to_np_dtype(to)
    x = g.op("DequantizeLinear", g.input(g.random.uniform(-7, 7, (9, 24)).astype(code)), 0.5)
    w = g.op("DequantizeLinear", g.random.uniform(-7, 7, (24, 16)).astype(code), 0.25)
    y = g.op("Transpose", g.op("Cast", g.op("MatMul", x, w), to=to))
    g.outputs.append(onnx.helper.make_tensor_value_info(y, to, None))
    source = onnx.load_from_string(g.model())
    source.opset_import[0].version = 21
    got, wanted = (trijet.compile(source, target).run(g.feeds)[0] for target in (TARGET, "cpu"))
    assert got.dtype == code and got.tolist() == wanted.tolist()


def test_later_updates_win():
    g = Graph(open_sizes=True)
    rows = g.input(np.array([[4], [1], [4], [-1]]), 0)
    for how in ("none", "add"):
        g.output(
            g.op(
                "ScatterND",
                g.input(g.normal(6, 130)),
                rows,
                g.input(g.normal(4, 130), 0),
                reduction=how,
            )
        )
    model = trijet.compile(g.model(), TARGET)
    assert_close(model.run(g.feeds), trijet.compile(g.model()).run(g.feeds))
    with pytest.raises(trijet.Error, match="an index is out of range"):
        model.run(g.feeds | {"x0": np.array([[0], [6], [0], [0]])})


@pytest.mark.parametrize(("text", "x", "wanted"), control.CASES, ids=control.NAMES)
def test_control_flow(tmp_path, text, x, wanted):
    (tmp_path / "model.tj").write_text(text)
    model = trijet.compile(tmp_path / "model.tj", TARGET)
    for _ in range(2):
        assert [y.tolist() for y in model.run({"x": np.array(x, np.float32)})] == wanted


def test_a_loop_takes_its_trips_from_an_input():
    source = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 20]>
        g (float[n] x, int64 trips, bool starts) => (float[n] y) {
            y = Loop(trips, starts, x) <body = b (int64 i, bool go, float[n] h)
                    => (bool more, float[n] next) {
                more = Identity(go)
                step = Cast <to = 1> (i)
                next = Add(h, step)
            }>
        }""")
    model = trijet.compile(source, TARGET)
    for trips, starts, added in ((4, True, 6), (4, False, 0), (0, True, 0), (-1, True, 0)):
        assert model(np.float32([0, 10]), trips, starts).tolist() == [added, 10 + added]


@pytest.mark.parametrize(
    ("gpu", "precision"), [(None if ON_CARD else "sm_80", None), (None, "bf16")]
)
def test_fission_puts_cublaslt_in_each_product(gpu, precision):
    g = Graph(open_sizes=True)
    x = g.op("Relu", conv(g, g.input(g.normal(2, 8, 6, 6), 0), 8, 16, 3))
    g.output(g.op("Gelu", dense(g, g.op("Flatten", x), 576, 24)))
    g.output(dense(g, g.op("Relu", dense(g, g.input(g.normal(16, 16)), 16, 8)), 8, 8))
    for left, right in (((3, 16, 24), (3, 24, 8)), ((3, 24, 16), (3, 8, 24))):
        a, b = g.input(g.normal(*left), 0), g.input(g.normal(*right), 0)
        if left[1] == 24:
            a, b = (g.op("Transpose", m, perm=[0, 2, 1]) for m in (a, b))
        g.output(g.op("Relu", g.op("MatMul", a, b)))
    model = check(g, precision, gpu=gpu, plugins=[picker(0, "cublaslt_fission")])
    assert [k["name"] for k in model.explain()["kernels"]].count("cublasLtMatmul") >= 5


def test_before_hopper_a_large_product_goes_to_cublaslt(tmp_path, cli):
    (tmp_path / "big.tj").write_text(
        '%0 = input "a" : f16[2048,2048]\n%1 = matmul %0, %0\n%2 = relu %1\noutput %2\n'
    )
    shown = cli("explain", "big.tj", "--target", "cuda-sim", "--gpu", "sm_80").stdout
    assert "cublaslt_fission" in shown and "wgmma" not in shown


def test_the_tuner_races_the_fused_kernel_and_the_library(tmp_path, cli):
    g = Graph()
    g.output(g.op("Relu", dense(g, g.input(g.normal(8, 16)), 16, 8)))
    (tmp_path / "model.onnx").write_bytes(g.model())
    options = ["--target", TARGET, "--precision", "fp16", "--tuning", "model.tuning"]
    assert not cli("compile", "model.onnx", "-o", "out", "--tune", *options).stderr
    cli("check", "model.onnx", *options)
    candidates = trijet.load(tmp_path / "out").explain()["kernels"][0]["candidates"]
    assert "cublaslt_fission" in {c["generator"] for c in candidates} and len(candidates) > 3
    assert all(c["seconds"] > 0 for c in candidates)
