"""Jets written as ONNX nodes, against NumPy; what the command says of them; the example plugin."""

import json

import numpy as np
import pytest
from conftest import ROOT
from onnx.helper import make_node, make_opsetid
from onnx_text import assert_agrees_with_onnxruntime, parse
from seeded import RNG
from small_models import model_of
from test_cpu_kernels import Graph, runnable_sets

import trijet

NAMED = """add sub mul div clamp nan_to_num relu leaky_relu transpose concat argmax kron matmul
conv1d_3 conv2d_3x3 conv3d_3x3x3 patch_embed_16 softmax sdpa kv_cache rope sinusoidal_embed
token_embed rmsnorm layernorm batchnorm instancenorm adaln silu glu swiglu interpolate unpatchify
noise_schedule flow_step quantize dequantize sample lora_apply matrix_inverse fused_norm_matmul
fused_skip_norm gelu groupnorm conv depthwise conv_transpose max_pool avg_pool lstm gru
fused_layernorm_matmul fused_skip_layernorm"""

EXAMPLE = ROOT / "examples" / "plugin"


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rms(x):
    return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + 1e-5)


def standard(x):
    return rms(x - x.mean(-1, keepdims=True))


def rotated(x, angles, interleaved):
    first, second = (x[..., ::2], x[..., 1::2]) if interleaved else np.split(x, 2, -1)
    turned = (first + 1j * second) * np.exp(1j * angles)
    return np.stack([turned.real, turned.imag], -1 if interleaved else -2).reshape(x.shape)


def sampled(logits, share, temperature=1.0, top_k=0, top_p=1.0):
    weights = np.exp((np.float64(logits) - logits.max()) / temperature)
    order = np.argsort(-weights)
    weights[order[top_k or len(order) :]] = 0
    before = np.cumsum(weights[order]) - weights[order]
    weights[order[before >= top_p * weights.sum()]] = 0
    return np.searchsorted(np.cumsum(weights), share * weights.sum(), "right")


def cases():
    """The jet, its operands, its attributes, and its results."""
    x, y, z = normal(3, 2, 5, 6)
    g, h, w, bias = normal(6), normal(6), normal(6, 7), normal(7)
    odd = np.float32([np.nan, np.inf, -np.inf, 1])
    yield "nan_to_num", [odd], {}, [np.nan_to_num(odd)]
    yield "nan_to_num", [odd], {"nan": 2.0, "posinf": 3.0, "neginf": 4.0}, [[2, 3, 4, 1]]
    yield "glu", [x, y], {}, [x * sigmoid(y)]
    yield "swiglu", [x, y], {}, [x * sigmoid(x) * y]
    yield "noise_schedule", [x], {"a": -0.5, "b": 0.25}, [np.exp(0.25 - x / 2)]
    yield "flow_step", [x, y, z], {}, [x * np.exp(y) + z]
    yield "adaln", [x, y[:, :1], z[:, :1]], {}, [standard(x) * (1 + y[:, :1]) + z[:, :1]]
    yield "fused_norm_matmul", [x, g, w], {}, [rms(x) * g @ w]
    yield "fused_layernorm_matmul", [x, g, h, w, bias], {}, [(standard(x) * g + h) @ w + bias]
    yield "fused_skip_norm", [x, y, g], {}, [rms(x + y) * g, x + y]
    yield "fused_skip_layernorm", [x, y, g, h], {}, [standard(x + y) * g + h, x + y]
    down, up = normal(6, 2), normal(2, 7)
    yield "lora_apply", [x, w, down, up, bias], {"alpha": 0.5}, [x @ w + x @ down @ up / 2 + bias]
    yield "kron", [x, down], {}, [np.kron(x, down)]
    squares = normal(3, 9, 9) * (1 - np.eye(9, dtype=np.float32))  # zeros, which need pivoting
    yield "matrix_inverse", [squares], {}, [np.linalg.inv(np.float64(squares))]
    yield "token_embed", [w, np.int64([[5, 0]])], {}, [w[[[5, 0]]]]
    yield "kv_cache", [x, y[:, :2]], {}, [np.concatenate([x, y[:, :2]], 1)]
    written = np.concatenate([x[:, :1], y[:, :2], x[:, 3:]], 1)
    yield "kv_cache", [x, y[:, :2], np.array(1)], {}, [written]
    angles = normal(5, 3)
    for interleaved in (0, 1):
        wide = np.repeat(angles, 2, -1) if interleaved else np.tile(angles, 2)
        for table in (angles, wide):
            operands = [x, np.cos(table), np.sin(table)]
            yield "rope", operands, {"interleaved": interleaved}, [rotated(x, angles, interleaved)]
    phases = np.arange(5)[:, None] / 100 ** (np.arange(0, 8, 2) / 8)
    waves = np.concatenate([np.sin(phases), np.cos(phases)], -1)
    yield "sinusoidal_embed", [np.arange(5)], {"width": 8, "base": 100.0}, [waves]
    logits, shares = 3 * normal(40, 101), RNG.random(40, np.float32)
    for options in (
        {},
        {"top_k": 7},
        {"top_p": 0.5},
        {"temperature": 2.0, "top_k": 30, "top_p": 0.75},
    ):
        tokens = [sampled(row, share, **options) for row, share in zip(logits, shares, strict=True)]
        yield "sample", [logits, shares], options, [tokens]
    yield "sample", [logits, shares], {"temperature": 0.0}, [logits.argmax(-1)]


def model_with(domain, calls):
    """One node for each (operator, operands, attributes, results); also the feeds."""
    nodes, feeds, outputs = [], {}, {}
    for i, (op, operands, attributes, results) in enumerate(calls):
        given = {f"x{i}_{k}": operand for k, operand in enumerate(operands)}
        names = [f"{op}{i}_{k}" for k in range(len(results))]
        nodes.append(make_node(op, list(given), names, domain=domain, **attributes))
        feeds |= given
        outputs |= dict.fromkeys(names, ("int64" if op == "sample" else "float32", None))
    model = model_of(nodes, {name: (x.dtype, x.shape) for name, x in feeds.items()}, outputs)
    model.opset_import.append(make_opsetid(domain, 1))
    return model, feeds


def test_jets_written_directly_give_numpys_answers():
    calls = list(cases())
    model, feeds = model_with("trijet", calls)
    wanted = [result for *_, results in calls for result in results]
    got = trijet.compile(model).run(feeds)
    for port, ours, theirs in zip(model.graph.output, got, wanted, strict=True):
        assert ours.shape == np.shape(theirs), port.name
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, err_msg=port.name)


def test_a_cache_refuses_a_position_outside_it():
    call = "kv_cache", [normal(4, 2), normal(2, 2), np.array(2)], {}, [None]
    model, feeds = model_with("trijet", [call])
    compiled = trijet.compile(model)
    assert (compiled.run(feeds)[0][2:] == feeds["x0_1"]).all()
    for position in (3, -1):
        with pytest.raises(trijet.Error, match="out of range"):
            compiled.run(feeds | {"x0_2": np.array(position)})


def test_the_command_lists_jets_by_name_with_distinct_hashes(cli):
    jets = json.loads(cli("jets", "--json").stdout)
    names = [jet["name"] for jet in jets]
    assert names == sorted(names) and set(NAMED.split()) <= set(names)
    assert len({jet["hash"] for jet in jets}) == len(jets)
    assert jets[0]["hash"] in cli("jets").stdout


def listed(explanation, key):
    return [entry for kernel in explanation["kernels"] for entry in kernel[key]]


def test_explain_shows_jets_and_near_misses(cli, tmp_path):
    for root, jet, miss_count in ((0.70710677, "gelu", 0), (0.75, "mul", 1)):
        (tmp_path / "m.tj").write_text(
            f"""%x = input "x" : f32[8]  %0 = mul %x, {root}  %1 = erf %0  %2 = add %1, 1
            %3 = mul %2, %x  %y = mul %3, 0.5  output %y "y" """
        )
        explanation = json.loads(cli("explain", "m.tj", "--json").stdout)
        assert jet in listed(explanation, "jets")
        assert len(listed(explanation, "near_misses")) == miss_count
    assert "gelu almost matched, but the constant 0.75" in cli("explain", "m.tj").stdout


def jets_by_generator(cli, tmp_path, text):
    (tmp_path / "m.tj").write_text(text)
    kernels = json.loads(cli("explain", "m.tj", "--json").stdout)["kernels"]
    return [(kernel["generator"], set(kernel["jets"])) for kernel in kernels]


@pytest.mark.parametrize(
    ("fused", "operands", "norm"),
    [("fused_norm_matmul", "%g", "rmsnorm"), ("fused_layernorm_matmul", "%g, %g", "layernorm")],
)
def test_each_kernel_of_a_fused_jet_names_its_own_part(cli, tmp_path, fused, operands, norm):
    text = f"""%x = input : f32[40,64]  %g = input : f32[64]  %w = input : f32[64,96]
        %y = {fused} %x, {operands}, %w  output %y"""
    wanted = [("nest", {fused, norm}), ("contraction", {fused, "matmul"})]
    assert jets_by_generator(cli, tmp_path, text) == wanted


def test_a_gate_and_a_skip_name_their_parts(cli, tmp_path):
    text = """%x = input : f32[4,64]  %z = input : f32[4,64]  %0 = swiglu %x, %z
        %y, %sum = fused_skip_layernorm %0, %z  output %y"""
    found = set().union(*(jets for _, jets in jets_by_generator(cli, tmp_path, text)))
    assert {"swiglu", "silu", "fused_skip_layernorm", "layernorm"} <= found


@pytest.mark.parametrize(("kind", "gates"), [("LSTM", 4), ("GRU", 3)])
def test_kernels_in_a_recurrent_loop_name_their_jet_and_layer(kind, gates):
    g = Graph()
    weights = g.normal(1, gates * 8, 6), g.normal(1, gates * 8, 8)
    g.output(g.op(kind, g.input(g.normal(5, 2, 6)), *weights, hidden_size=8, name="cell"))
    kernels = g.check().explain()["kernels"]
    assert len(kernels) > 1
    assert all(kind.lower() in k["jets"] and k["layers"] == ["cell"] for k in kernels)


def masked_attention(g, steps, fill, guard=False):
    """Each of `steps` changes the scores. Rows: 0 wholly masked, 1 with a NaN, 2 infinite."""
    q, k, v = g.normal(2, 3, 7, 8), g.normal(2, 3, 19, 8), g.normal(2, 3, 19, 5)
    keep = g.random.random((2, 1, 7, 19)) < 0.6
    keep[:, :, 0] = keep[:, :, :, 4] = False
    k[:, :, 4] = np.nan  # a key that no query sees
    q[0, :, 1, 0], q[0, :, 2, 0] = np.nan, np.inf
    keys = g.op("Transpose", g.input(k, 2), perm=[0, 1, 3, 2])
    scores = g.op("Div", g.op("MatMul", g.input(q, 2), keys), 3.0)
    for step in steps:
        if step == "add":
            scores = g.op("Add", scores, g.input(g.normal(2, 1, 1, 19), 3))
        elif step == "keep":
            scores = g.op("Where", g.input(keep, 2, 3), scores, fill)
        else:
            hidden = g.op("Equal", g.input(keep.astype(np.int64), 2, 3), np.int64(0))
            scores = g.op("Where", hidden, fill, scores)
    weights = g.op("Softmax", scores)
    weights = g.op("Where", g.op("IsNaN", weights), 0.0, weights) if guard else weights
    g.output(g.op("MatMul", weights, g.input(v, 2)))


@pytest.mark.parametrize("cpu", runnable_sets())
@pytest.mark.parametrize("open_sizes", [False, True])
def test_attention_masked_by_where_is_one_kernel(cpu, open_sizes):
    g = Graph(open_sizes=open_sizes)
    lowest = float(np.finfo(np.float32).min)
    for where in ("keep", "hide"):
        masked_attention(g, [where], -1e9)
        masked_attention(g, [where], -np.inf)
        masked_attention(g, [where], -np.inf, guard=True)
        masked_attention(g, [where, "add"], lowest)
        masked_attention(g, ["add", where], -2.0)
    kernels = g.check(cpu=cpu).explain()["kernels"]
    assert [k["generator"] for k in kernels if k["generator"] != "nest"] == ["attention"] * 10
    assert not any("softmax" in k["jets"] or k["near_misses"] for k in kernels)


@pytest.mark.parametrize(
    ("dtype", "options"),
    [("f32", {"cpu": cpu}) for cpu in runnable_sets()]
    + [("f64", {}), ("f32", {"target": "cuda-sim"})]
    + [("f32", {"target": "cuda-sim", "precision": "fp16"})],
)
def test_the_guard_for_masked_rows_keeps_other_nans(tmp_path, dtype, options):
    (tmp_path / "model.tj").write_text(
        f'%q = input "q" : {dtype}[2,n,8]\n%k = input "k" : {dtype}[2,m,8]\n'
        f'%mask = input "mask" : {dtype}[n,m]\n'
        "%y = sdpa %q, %k, %k, %mask {guard = 2, scale = 0.25}\noutput %y\n"
    )
    model = trijet.compile(tmp_path / "model.tj", **options)
    for keys in (1, 150):
        q, k, mask = normal(2, 8, 8), normal(2, keys, 8), normal(8, keys)
        mask[:3] = mask[3, :-1] = -np.inf
        mask[1, 0] = mask[4, -1] = q[0, 6, 0] = np.nan
        mask[2, -1] = mask[5, 0] = np.inf
        with np.errstate(invalid="ignore"):
            weights = np.exp(q @ k.mT / 4 + mask)
            wanted = weights / weights.sum(-1, keepdims=True) @ k
        wanted[:, 0] = 0
        for rows in (np.s_[:], np.s_[:1], np.s_[1:2]):  # a lone query takes another path
            inputs = [x.astype(f"float{dtype[1:]}") for x in (q[:, rows], k, mask[rows])]
            limit = 1e-2 if "precision" in options else 1e-5
            np.testing.assert_allclose(model(*inputs), wanted[:, rows], atol=limit)


@pytest.mark.parametrize("cpu", runnable_sets())
def test_a_lone_query_attends_to_a_cache_of_open_length(cpu):
    g = Graph(open_sizes=True)
    for past, depth, width in ((0, 64, 64), (37, 20, 83)):
        keys, values = (
            g.op("Concat", *(g.input(g.normal(2, 3, n, last), 2) for n in (past, 1)), axis=2)
            for last in (depth, width)
        )
        keys = g.op("Transpose", keys, perm=[0, 1, 3, 2])
        scores = g.op("Div", g.op("MatMul", g.input(g.normal(2, 3, 1, depth), 2), keys), 3.0)
        g.output(g.op("MatMul", g.op("Softmax", scores), values))
    kernels = g.check(cpu=cpu).explain()["kernels"]
    assert [kernel["generator"] for kernel in kernels] == ["attention"] * 2


def test_keys_and_values_may_name_their_lengths_apart():
    signature = "(float[2,M,8] q, float[2,8,K] k, float[2,V,4] v) => (float y)"
    model = parse(signature, "s = MatMul(q, k) w = Softmax(s) y = MatMul(w, v)")
    feeds = {"q": normal(2, 3, 8), "k": normal(2, 8, 5), "v": normal(2, 5, 4)}
    assert_agrees_with_onnxruntime(model, feeds)
    compiled = trijet.compile(model)
    assert [kernel["generator"] for kernel in compiled.explain()["kernels"]] == ["attention"]
    for length in (1, 4, 6):
        with pytest.raises(trijet.Error, match="do not match"):
            compiled.run(feeds | {"v": normal(2, length, 4)})


def test_onnx_rotary_embedding_is_the_rope_jet():
    x, angles = normal(1, 2, 5, 6), normal(1, 5, 3)
    call = "RotaryEmbedding", [x, np.cos(angles), np.sin(angles)], {}, [None]
    model, feeds = model_with("", [call])
    del model.opset_import[:]
    model.opset_import.append(make_opsetid("", 23))
    compiled = trijet.compile(model)
    np.testing.assert_allclose(compiled.run(feeds)[0], rotated(x, angles, False), atol=1e-6)
    assert "rope" in listed(compiled.explain(), "jets")


@pytest.fixture(scope="module")
def snake(tmp_path_factory, build_plugin):
    return build_plugin(tmp_path_factory.mktemp("plugin") / "snake.so", source=EXAMPLE / "plugin.c")


def test_the_example_plugin_adds_an_operator_with_a_kernel(snake, tmp_path):
    x = normal(3, 5)
    model, feeds = model_with("example", [("Snake", [x], {"alpha": 2.0}, [None])])
    compiled = trijet.compile(model, plugins=[snake])
    np.testing.assert_allclose(compiled.run(feeds)[0], x + np.sin(2 * x) ** 2 / 2, atol=1e-6)
    compiled.save(tmp_path / "out")
    assert any("wave * wave" in path.read_text() for path in (tmp_path / "out").glob("*.c"))


def test_the_example_plugin_adds_a_jet_a_pass_and_a_flow(cli, snake):
    given = EXAMPLE / "model.tj", "--plugin", snake
    assert "snake" in listed(json.loads(cli("explain", *given, "--json").stdout), "jets")
    assert "snake" in cli("jets", "--plugin", snake).stdout
    cli("check", *given)
    flow = "opt", *given, "--flow", "example:leaky"
    assert "leaky_relu" not in cli(*flow).stdout
    assert "leaky_relu %0 {alpha = 0.125}" in cli(*flow, "--set", "example:leak.alpha=0.125").stdout
