"""What ONNX's node cases leave out: symbolic sizes, scopes, functions and external data."""

import itertools
import math

import numpy as np
import onnx
import pytest
from onnx_text import assert_agrees_with_onnxruntime, normal, parse

import trijet

INT64_MAX = 2**63 - 1
IMAGE = "(float[N, 4, H, W] x) => (float y)"
IMAGES = [{"x": normal(*shape)} for shape in [(1, 4, 3, 4), (2, 4, 8, 7), (3, 4, 6, 13)]]
CONSTANTS = {
    "zero": [0],
    "one": [1],
    "two": [2],
    "minus": [-1],
    "four": [4],
    "first": 0,
    "third": 2,
    "step": 1,
    "pads": [0, 0, 1, 2, 0, 0, 2, -1],
    "factor": np.float32(1.5),
    "scales": np.float32([1, 1, 2, 0.6]),
    "w": normal(4, 2, 3, 3),
    "v": normal(4),
}
SIZES = "s = Shape(x) h = Gather(s, two) "
SYMBOLIC = {
    "reshape": SIZES + "t = Concat<axis = 0>(h, minus, two) y = Reshape(x, t)",
    "range": SIZES + "n = Gather(s, third) r = Range(first, n, step) y = Gather<axis = 2>(x, r)",
    "expand": "s = Shape(x) m = ReduceMax(x, two) y = Expand(m, s)",
    "constant_of_shape": "s = Shape(x) c = ConstantOfShape(s) y = Max(x, c)",
    "tile": SIZES + "r = Concat<axis = 0>(two, one, one, h) y = Tile(x, r)",
    "last_row": "k = Neg(step) y = Gather<axis = 2>(x, k)",
    "slice_to_half": SIZES + "e = Div(h, two) y = Slice(x, zero, e, two)",
    "slice_from_size": SIZES + "b = Sub(h, four) y = Slice(x, b, h, two)",
    "split": "a, y = Split<axis = 3, num_outputs = 2>(x)",
    "pad": 'y = Pad<mode = "reflect">(x, pads)',
    "pad_to_multiple": SIZES
    + "r = Mod(h, four) m = Sub(four, r) e = Mod(m, four) "
    + 'p = Concat<axis = 0>(zero, e) y = Pad(x, p, "", two)',
    "resize_by_scales": 'y = Resize<mode = "linear">(x, "", scales)',
    "resize_by_float_sizes": "s = Shape<start = 2>(x) f = Cast<to = 1>(s) g = Mul(f, factor) "
    + "d = Floor(g) i = Cast<to = 7>(d) k = Shape<end = 2>(x) t = Concat<axis = 0>(k, i) "
    + 'y = Resize<mode = "cubic">(x, "", "", t)',
    "same_conv": 'y = Conv<auto_pad = "SAME_UPPER", strides = [2, 3], group = 2>(x, w, v)',
    "same_conv_transpose": 'y = ConvTranspose<auto_pad = "SAME_LOWER", strides = [2, 2]>(x, w)',
    "ceil_pool": "y = AveragePool<kernel_shape = [2, 3], strides = [2, 2], ceil_mode = 1>(x)",
    "instance_norm": "y = InstanceNormalization(x, v, v)",
    "spelled_group_norm": "s = Shape(x) t = Concat<axis = 0>(zero, two, minus) g = Reshape(x, t) "
    + "u = Slice(v, zero, two) n = InstanceNormalization(g, u, u) y = Reshape(n, s)",
    "einsum": 'y = Einsum<equation = "nchw, c, nchv -> wnv">(x, v, x)',
    "cumsum": "y = CumSum(x, third)",
    "trilu": "y = Trilu(x, step)",
    "branch_on_size": SIZES
    + """c = Greater(h, four) y = If(c) <
        then_branch = a () => (float p) { p = Relu(x) },
        else_branch = b () => (float q) { n = Neg(x) q = Reshape(n, s) }>""",
}


@pytest.mark.parametrize("name", SYMBOLIC)
def test_one_model_serves_every_size(name):
    model = parse(IMAGE, SYMBOLIC[name], **CONSTANTS)
    assert_agrees_with_onnxruntime(model, *IMAGES)


def test_slices_of_a_symbolic_axis():
    bounds = [-INT64_MAX - 1, -3, -1, 0, 2, INT64_MAX]
    slices = [slice(*s) for s in itertools.product(bounds, bounds, [1, 2, -1, -2])]
    # Going backwards from before the start, ONNX takes the first element and NumPy none.
    slices = [s for s in slices if s.step > 0 or s.start >= -1]
    body, constants = "", {"axes": [0]}
    for i, s in enumerate(slices):
        constants |= {f"b{i}": [s.start], f"e{i}": [s.stop], f"s{i}": [s.step]}
        body += f"y{i} = Slice(x, b{i}, e{i}, axes, s{i}) "
    body += f"y = Concat<axis = 0>({', '.join(f'y{i}' for i in range(len(slices)))})"
    model = trijet.compile(parse("(float[N] x) => (float y)", body, **constants))
    for x in map(normal, range(6)):
        np.testing.assert_array_equal(model(x), np.concatenate([x[s] for s in slices]))


@pytest.mark.parametrize(
    ("op", "gates", "attributes"),
    [
        ("RNN", 1, 'activations = ["Relu", "Tanh"]'),
        ("GRU", 3, "linear_before_reset = 0"),
        ("GRU", 3, "linear_before_reset = 1"),
        ("LSTM", 4, "clip = 2.0"),
    ],
)
def test_bidirectional_layer_with_lengths(op, gates, attributes):
    states = "h, h" if op == "LSTM" else "h"
    model = parse(
        "(float[T, N, 3] x, int32[N] lengths, float[2, N, 5] h) => (float y, float last)",
        f'y, last = {op}<hidden_size = 5, direction = "bidirectional", {attributes}>'
        f"(x, w, r, b, lengths, {states})",
        w=normal(2, 5 * gates, 3),
        r=normal(2, 5 * gates, 5) / 2,
        b=normal(2, 10 * gates),
    )
    feeds = [
        {"x": normal(max(n), len(n), 3), "lengths": np.int32(n), "h": normal(2, len(n), 5)}
        for n in ([1], [4, 2, 6])
    ]
    assert_agrees_with_onnxruntime(model, *feeds)


def test_slopes_of_opset_6_lie_along_the_channels():
    model = parse("(float[1, 2, 2] x) => (float y)", "y = PRelu(x, s)", 6, s=np.float32([2, 3]))
    result = trijet.compile(model)(np.full((1, 2, 2), -1, np.float32))
    np.testing.assert_array_equal(result, [[[-2, -2], [-3, -3]]])


def test_conv_transpose_with_the_wrong_channels_is_refused():
    with pytest.raises(trijet.Error, match="channel sizes .* do not match: 4 and 3"):
        trijet.compile(parse(IMAGE, "y = ConvTranspose(x, w)", w=normal(3, 2, 2, 2)))


PAIR = parse("(float[N, 3] a, float[N, ?] b) => (float y)", "y = Concat<axis = 1>(a, b)")


def test_sizes_are_named_or_pinned():
    assert [tuple(port.shape) for port in trijet.compile(PAIR).inputs] == [("N", 3), ("N", "b_1")]
    pinned = trijet.compile(PAIR, shapes={"a": (5, 3)})
    assert [tuple(port.shape) for port in pinned.inputs] == [(5, 3), (5, "b_1")]


@pytest.mark.parametrize(
    ("shapes", "cause"),
    [
        ({"c": (1, 3)}, 'no such input; its inputs are "a", "b"'),
        ({"a": (1,)}, "rank 2, not 1"),
        ({"a": (1, 4)}, "fixes its size at 3, not 4"),
        ({"a": (1, 3), "b": (2, 3)}, '"N" cannot be both 1 and 2'),
    ],
)
def test_wrong_pin_is_refused(shapes, cause):
    with pytest.raises(trijet.Error, match=cause):
        trijet.compile(PAIR, shapes=shapes)


VECTOR = "(float[4] x) => (float y)"
LOCAL = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'


def test_nodes_out_of_order_and_functions():
    functions = f"""
        {LOCAL} Leak <slope: float = 0.5> (a, top) => (b) {{
            t = LeakyRelu<alpha: float = @slope>(a) b = Clip(t, "", top) }}
        {LOCAL} Twice <k> (a) => (b) {{ t = local.Leak<slope: float = @k>(a) b = local.Leak(t) }}"""
    body = "y = local.Leak(t, top) t = local.Twice<k = 0.25>(x)"
    model = trijet.compile(parse(VECTOR, body, functions=functions, top=np.float32(2)))
    np.testing.assert_array_equal(model(np.float32([-16, 0, 1, 3])), [-1, 0, 1, 2])


def test_registered_operator_by_its_domain():
    model = trijet.compile(parse(VECTOR, "y = trijet.clamp<low = 0.5, high = 2>(x)"))
    np.testing.assert_array_equal(model(np.float32([-16, 0, 1, 3])), [0.5, 0.5, 1, 2])


DOUBLING = "".join(
    f"{LOCAL} F{i} (a) => (b) {{ t = local.F{i + 1}(a) b = local.F{i + 1}(t) }}" for i in range(40)
)


@pytest.mark.parametrize(
    ("body", "functions", "cause"),
    [
        ("a = Foo(x) b = Bar(a) y = Foo(b)", "", r'Foo \(nodes "a", "y"\); Bar \(node "b"\)'),
        ("y = Relu<leak = 1>(x)", "", 'attribute "leak" is not supported'),
        ("y = Elu<alpha = 1>(x)", "", 'attribute "alpha" has the wrong type'),
        ("y = Cast<to = 7>(x)", "", "declared type, f32, does not match the computed one, i64"),
        ("s = Cast<to = 7>(x) y = Unsqueeze(x, s)", "", "--constant x="),
        ("y = local.F(x)", f"{LOCAL} F (a) => (b) {{ b = local.F(a) }}", "recursive"),
        ("y = local.F0(x)", DOUBLING + f"{LOCAL} F40 (a) => (b) {{ b = Neg(a) }}", "exceed"),
    ],
    ids=["operators", "attribute", "attribute_type", "type", "data", "recursion", "blow_up"],
)
def test_refusal_names_its_cause(body, functions, cause):
    with pytest.raises(trijet.Error, match=cause):
        trijet.compile(parse(VECTOR, body, functions=functions))


def save_with_external_data(folder, w, location="model.data"):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    model = parse(VECTOR, "t = Mul(x, w) y = Add(t, b)", w=w, b=-w)
    path = folder / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)
    return path


def move_behind_link(path, target):
    target.parent.mkdir(exist_ok=True)
    path.rename(target)
    path.symlink_to(target)


def assert_has_weights(path, w):
    np.testing.assert_array_equal(trijet.compile(path)(np.full(4, 2, np.float32)), w)


def test_external_data_in_a_subfolder(tmp_path):
    w = normal(4)
    assert_has_weights(save_with_external_data(tmp_path, w, "weights/all.bin"), w)


def test_external_data_in_a_hugging_face_cache(tmp_path):
    w = normal(4)
    path = save_with_external_data(tmp_path / "snapshots" / "0a1b" / "onnx", w)
    move_behind_link(path, tmp_path / "blobs" / "11")
    move_behind_link(path.with_suffix(".data"), tmp_path / "blobs" / "22")
    assert_has_weights(path, w)


def test_link_out_of_the_folder_is_refused(tmp_path):
    path = save_with_external_data(tmp_path / "model", normal(4))
    move_behind_link(path.with_suffix(".data"), tmp_path / "model-private" / "secret")
    with pytest.raises(trijet.Error, match="a link leads outside"):
        trijet.compile(path)


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(trijet.Error, match="give the model's path"):
        trijet.compile(save_with_external_data(tmp_path, normal(4)).read_bytes())


@pytest.mark.parametrize("corners", [0, 1])
def test_cubic_samples_beyond_the_border(corners):
    options = f'mode = "bicubic", padding_mode = "border", align_corners = {corners}'
    body = f"y = GridSample<{options}>(x, g)"
    model = parse("(float[1, 2, 4, 5] x, float[1, 6, 7, 2] g) => (float y)", body)
    x = normal(1, 2, 4, 5)
    assert_agrees_with_onnxruntime(model, {"x": x, "g": normal(1, 6, 7, 2)})
    far = trijet.compile(model)(x, np.full((1, 6, 7, 2), 1e30, np.float32))
    np.testing.assert_allclose(far[..., 0, 0], x[..., -1, -1], 1e-5)


def test_a_pool_whose_divisor_is_in_doubt_is_refused():
    pool = "y = AveragePool<kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1"
    signature = "(float[1, 1, N] x) => (float y)"
    assert_agrees_with_onnxruntime(parse(signature, pool + ">(x)", 19), {"x": normal(1, 1, 5)})
    dilated = parse(signature, pool + ", dilations = [2]>(x)", 19)
    assert_agrees_with_onnxruntime(dilated, {"x": normal(1, 1, 5)})
    with pytest.raises(trijet.Error, match="runtimes disagree"):
        trijet.compile(dilated)(normal(1, 1, 6))


@pytest.mark.parametrize(
    ("inputs", "node", "cause"),
    [
        ("float[1, 1, 3, 3] x, float[1, 2, 2, 2] g", "GridSample<mode = 1>(x, g)", "mode"),
        ("float[1, 1, 2, 2, 2, 2] x, float[1, 64, 1, 1, 1, 1] g", "DeformConv(x, x, g)", "3 axes"),
        ("float[1, 1, 2, 2] x, float[1, 7, 1, 1] g", "DeformConv(x, x, g)", "DeformConv"),
        ("float[2, 16] x", "Det(x)", "the sides of the matrix"),
        ("float[1, 4, 1] x", "DFT<axis = [1]>(x)", "axis"),
        ("float[2] x", "Constant<value_ints = [3]>() z, i = TopK(x, y)", "k is larger"),
    ],
)
def test_an_early_error_is_the_one_reported(inputs, node, cause):
    with pytest.raises(trijet.Error, match=cause):
        trijet.compile(parse(f"({inputs}) => (float y)", f"y = {node}", 19))


def test_halves_are_rounded_only_where_the_model_says():
    """256 + 1/8 is 256 in f16. A product of halves runs in the kernel for f32."""
    body = """s = Add(x, big) p = MatMul(s, w) kept = Sub(p, big)
        f = Cast<to = 1>(s) h = Cast<to = 10>(f) lost = Sub(h, big)"""
    signature = "(float16[8, 32] x) => (float16 kept, float16 lost)"
    model = trijet.compile(parse(signature, body, big=np.float16(256), w=np.eye(32, dtype="f2")))
    kept, lost = model(np.full((8, 32), 1 / 8, "f2"))
    assert (kept == 1 / 8).all() and not lost.any()
    assert "contraction" in [kernel["generator"] for kernel in model.explain()["kernels"]]


def test_the_experimental_operators_of_old_converters():
    nodes = [
        "Affine<alpha = 2.0, beta = 0.5>(x)",
        "Crop<border = [1, 2, 0, 1]>(x)",
        "Crop<border = [1, 2, 0, 0], scale = [2, 3]>(x)",
        "DynamicSlice(x, start, end, axis)",
        "ImageScaler<scale = 0.5, bias = [1.0, 2.0]>(x)",
        "ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)",
        "Scale<scale = 3.0>(x)",
        "ScaledTanh<alpha = 2.0, beta = 0.5>(x)",
    ]
    outputs = ", ".join(f"float y{i}" for i in range(len(nodes)))
    body = " ".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    model = parse(f"(float[1, 2, 5, 6] x) => ({outputs})", body, 8, start=[1], end=[-1], axis=[3])
    assert_agrees_with_onnxruntime(model, {"x": normal(1, 2, 5, 6)})


def test_check_widens_a_limit_only_behind_rounding_in_halves(cli, tmp_path):
    body = """h = Cast<to = 10>(x) a = MatMul(h, w) b = MatMul(a, w) halves = Cast<to = 1>(b)
        v = Cast<to = 1>(w) floats = MatMul(x, v)
        n = Tanh(halves) m = Cast<to = 10>(n) c = MatMul(m, w) mixed = Cast<to = 1>(c)"""
    signature = "(float[4, 64] x) => (float halves, float floats, float mixed)"
    onnx.save(parse(signature, body, w=(normal(64, 64) / 8).astype("f2")), tmp_path / "m.onnx")
    rows = [line.split() for line in cli("check", "m.onnx").stdout.splitlines()[-3:]]
    limits = {row[0]: float(row[-2]) for row in rows}
    assert limits == {"halves": 1e-4, "floats": 1e-4, "mixed": 1e-2}


@pytest.mark.parametrize("seed", [1, 3, 19])
def test_check_allows_a_sum_near_a_tie_to_round_either_way(cli, tmp_path, seed):
    body = "a = MatMul(x, w) h = Cast<to = 16>(a) y = Cast<to = 1>(h)"
    w = np.float32(np.random.default_rng(seed).normal(size=(2048, 128)))
    onnx.save(parse("(float[8, 2048] x) => (float y)", body, w=w), tmp_path / "m.onnx")
    assert " ok" in cli("check", "m.onnx").stdout


@pytest.mark.parametrize(("half", "step"), [(10, 2**-10), (16, 2**-7)])
def test_check_finds_an_error_below_a_step_of_a_cast(cli, tmp_path, build_plugin, half, step):
    body = f"""a = Abs(x) s = Mul(a, small) t = Tanh(s)
        h = Cast<to = {half}>(t) y = Cast<to = 1>(h)"""
    model = parse("(float[4096] x) => (float y)", body, small=np.float32((step / 2) ** 0.5))
    onnx.save(model, tmp_path / "m.onnx")
    plugin = build_plugin(tmp_path / "no_tanh.so", "-DREPLACEMENT=TJ_ABS")
    row = cli("check", "m.onnx", "--plugin", plugin, status=1).stdout.split()
    assert 1e-4 < float(row[-2]) < float(row[-3]) < step / 2


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_a_gelus_tail_keeps_its_digits(cli, tmp_path, form):
    model = parse("(float[n] x) => (float y)", f'y = Gelu<approximate = "{form}">(x)', 20)
    x = np.linspace(-12.7 if form == "none" else -9.8, 6, 20_000, dtype="f4").astype("f8")
    if form == "none":
        wanted = x * np.vectorize(math.erfc)(-x / 2**0.5) / 2
    else:
        wanted = x / (1 + np.exp(-2 * (2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    np.testing.assert_allclose(trijet.compile(model)(x.astype("f4")), wanted, rtol=1e-4)
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.float32([-9, -9.1]))
    cli("check", "m.onnx", "-i", "x.npy")
