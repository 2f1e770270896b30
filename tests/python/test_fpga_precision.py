"""The types that the FPGA flows choose or honour, judged by the emulator's answers."""

import re
import warnings

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node
from onnx_text import parse
from seeded import RNG
from small_models import model_of, network

import trijet


def normal(*shape, scale=1.0):
    return (RNG.normal(size=shape) * scale).astype(np.float32)


def build(model, model_keys=None, *, by_name=None, by_class=None, **options):
    config = {"Model": model_keys or {}, "LayerName": by_name or {}, "LayerType": by_class or {}}
    return trijet.compile(model, target="hls", config={"HLSConfig": config}, **options)


def error_of(built, model, x):
    """As a share of the spread of the float outputs."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    expected = np.concatenate([session.run(None, {"x": row[None]})[0] for row in x])
    return np.abs(built(x).reshape(expected.shape) - expected).max() / np.ptp(expected)


def layer(built, name):
    return next(each for each in built.explain()["layers"] if each["name"] == name)


def chain(nodes, shape, constants=None):
    return model_of(nodes, {"x": ("float32", [1, *shape])}, {"y": ("float32", None)}, constants)


def dense(n_in, n_out):
    return chain([make_node("MatMul", ["x", "w"], ["y"], "d")], [n_in], {"w": normal(n_in, n_out)})


def test_every_function_of_one_number_is_within_the_tolerance():
    signed = "Sigmoid Tanh Elu Selu Celu Softplus Softsign HardSigmoid HardSwish LeakyRelu Erf Sin"
    nodes = [make_node(op, ["x"], [op]) for op in signed.split()]
    nodes += [make_node("Abs", ["x"], ["size"]), make_node("Add", ["size", "half"], ["positive"])]
    nodes += [make_node(op, ["positive"], [op]) for op in ("Sqrt", "Log", "Reciprocal")]
    names = [*signed.split(), "Sqrt", "Log", "Reciprocal"]
    outputs = dict.fromkeys(names, ("float32", ["n", 4]))
    model = model_of(nodes, {"x": ("float32", ["n", 4])}, outputs, {"half": np.float32(0.5)})
    built = build(model)
    for scale in (0.3, 3, 30):
        x = RNG.uniform(-scale, scale, (500, 4)).astype(np.float32)
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
        for name, got, wanted in zip(names, built.run({"x": x}), expected, strict=True):
            assert np.abs(got - wanted).max() < 0.02 * np.ptp(wanted), (name, scale)


def attention():
    nodes = [
        make_node("LayerNormalization", ["x", "gamma", "beta"], ["n"]),
        *(make_node("MatMul", ["n", f"w{name}"], [name]) for name in "qkv"),
        make_node("Transpose", ["k"], ["kt"], perm=[0, 2, 1]),
        make_node("MatMul", ["q", "kt"], ["scores"]),
        make_node("Add", ["scores", "mask"], ["masked"]),
        make_node("Softmax", ["masked"], ["shares"]),
        make_node("MatMul", ["shares", "v"], ["y"]),
    ]
    constants = {f"w{name}": normal(6, 4, scale=0.4) for name in "qkv"}
    mask = np.triu(np.full((5, 5), -np.inf, np.float32), 1)
    return chain(nodes, [5, 6], constants | {"gamma": normal(6), "beta": normal(6), "mask": mask})


def recurrent(op, gates, steps, **attributes):
    nodes = [
        make_node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        make_node(op, ["t", "w", "r", "b"], ["", "y"], hidden_size=4, **attributes),
    ]
    shapes = {"w": (1, 4 * gates, 3), "r": (1, 4 * gates, 4), "b": (1, 8 * gates)}
    return chain(nodes, [steps, 3], {k: normal(*s, scale=0.3) for k, s in shapes.items()})


def images():
    nodes = [
        make_node("ConvTranspose", ["x", "w"], ["up"], strides=[2, 3], pads=[1, 0, 0, 2]),
        make_node("AveragePool", ["up"], ["mean"], kernel_shape=[3, 2], pads=[1, 1, 1, 0]),
        make_node("MaxPool", ["mean"], ["y"], kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1),
    ]
    return chain(nodes, [2, 4, 3], {"w": normal(2, 3, 3, 2)})


@pytest.mark.parametrize(
    "make",
    [
        attention,
        images,
        lambda: recurrent("LSTM", 4, 40),
        lambda: recurrent("GRU", 3, 30, direction="reverse"),
        lambda: recurrent("RNN", 1, 12, activations=["Relu"]),
    ],
)
def test_defaults_are_right_and_nothing_overflows(make):
    model = make()
    shape = [d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim[1:]]
    built = build(model)
    assert error_of(built, model, normal(100, *shape, scale=1.5)) < 0.02
    assert not built.overflows({"x": RNG.choice([-32, 32], (200, *shape)).astype(np.float32)})


@pytest.mark.parametrize(
    ("mean", "deviation", "is_folded"),
    [(0, 1e-3, True), ([10, 0, -3, 0], [2, 0.01, 0.05, 1], False), (25, 0.3, False)],
)
def test_defaults_are_right_for_the_inputs_that_a_model_expects(mean, deviation, is_folded):
    mean, deviation = np.float32(mean), np.float32(deviation)
    nodes = [make_node("Sub", ["x", "mean"], ["c"]), make_node("Div", ["c", "deviation"], ["z"])]
    nodes = [] if is_folded else nodes
    nodes += [
        make_node("MatMul", ["x" if is_folded else "z", "w"], ["h"]),
        make_node("Tanh", ["h"], ["t"]),
        make_node("MatMul", ["t", "v"], ["y"]),
    ]
    w = normal(4, 8, scale=0.5) / (deviation if is_folded else 1)
    model = chain(nodes, [4], {"mean": mean, "deviation": deviation, "w": w, "v": normal(8, 2)})
    assert error_of(build(model), model, mean + deviation * normal(200, 4)) < 0.01


@pytest.mark.parametrize(
    "masking",
    [
        "z = Where(on, s, never)",
        "m = Where(on, zero, never) t = Unsqueeze(m, first) u = Squeeze(t, first) z = Add(s, u)",
        "z = Add(s, fixed)",
        "f = Cast<to = 1>(on) m = Log(f) z = Add(s, m)",
        "t = Tanh(x) m = Where(on, t, never) z = Add(s, m)",
    ],
)
def test_a_wholly_masked_row_gets_no_attention(masking):
    body = f"""s = MatMul(x, w) on = Greater(x, zero) {masking}
        p = Softmax(z) empty = IsNaN(p) y = Where(empty, zero, p)"""
    constants = {"w": normal(3, 3), "zero": np.float32(0), "never": np.float32(-np.inf)}
    constants |= {"fixed": np.triu(np.full((4, 3), -np.inf, np.float32)), "first": [1]}
    model = parse("(float[n, 4, 3] x) => (float y)", body, **constants)
    assert error_of(build(model), model, np.round(normal(100, 4, 3) * 8) / 8) < 0.02


@pytest.mark.parametrize("divisor", [3, -7, 0.75])
def test_a_remainder_is_right_at_multiples(divisor):
    body = "y = Mod<fmod = 1>(x, by)"
    model = parse("(float[n, 4] x) => (float y)", body, by=np.float32(divisor))
    assert error_of(build(model), model, np.arange(-30, 30, 0.25, "f").reshape(-1, 4)) < 0.02


@pytest.mark.parametrize(
    "masking",
    [
        "m = Where(on, zero, huge) z = Add(s, m)",
        "off = Not(on) f = Cast<to = 1>(off) m = Mul(f, huge) z = Add(m, s)",
        "off = Not(on) f = Cast<to = 1>(off) m = Mul(f, least) z = Add(s, m)",
        "m = Where(on, zero, huge) t = Add(s, fixed) z = Add(t, m)",
    ],
)
def test_a_huge_mask_absorbs_the_scores_as_in_floats(masking):
    body = f"s = MatMul(x, w) on = Greater(x, zero) {masking} y = Softmax(z)"
    constants = {"w": normal(3, 3), "zero": np.float32(0), "huge": np.float32(-1e9)}
    constants |= {"least": np.finfo("f").min, "fixed": np.triu(np.full((4, 3), -1e9, "f"))}
    model = parse("(float[n, 4, 3] x) => (float y)", body, **constants)
    assert error_of(build(model), model, np.round(normal(100, 4, 3) * 8) / 8) < 0.02


def test_a_test_for_nan_far_from_its_masked_softmax_is_refused():
    body = """on = Greater(x, zero) z = Where(on, x, never) p = Softmax(z) v = MatMul(p, w)
        empty = IsNaN(v) y = Where(empty, zero, v)"""
    constants = {"w": normal(3, 3), "zero": np.float32(0), "never": np.float32(-np.inf)}
    with pytest.raises(trijet.Error, match="test the softmax's own result"):
        build(parse("(float[n, 4, 3] x) => (float y)", body, **constants))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "body",
    [
        "e = Exp(b) y = Mul(a, e)",
        "e = Softplus(b) y = Div(a, e)",
        "e = Exp(a) f = Exp(b) s = Add(e, f) y = Div(e, s)",
        "p = Sigmoid(a) q = Sub(one, p) y = Div(p, q)",
        "y = Pow(ten, a)",
        "y = Pow(half, a)",
        "s = Abs(a) t = Add(s, half) y = Pow(t, ten)",
        "s = Abs(a) y = Log(s)",
        "s = Mul(a, a) t = Mul(b, b) u = Add(s, t) r = Sqrt(u) y = Log(r)",
        "r = Sqrt(a) lost = IsNaN(r) y = Where(lost, ten, r)",
    ],
)
def test_values_that_explode_or_have_a_pole_are_right_at_small_inputs(body):
    numbers = {"one": np.float32(1), "half": np.float32(0.5), "ten": np.float32(10)}
    body = f"a, b = Split<axis = 1, num_outputs = 2>(x) {body}"
    model = parse("(float[n, 4] x) => (float y)", body, **numbers)
    assert error_of(build(model), model, (np.floor(normal(200, 4) * 32) + 0.5) / 32) < 0.02


def test_an_output_that_barely_varies_gets_finer_tables():
    body = "z = LayerNormalization(x, ones) h = HardSwish(z) y = ReduceMean(h, last)"
    model = parse("(float[n, 2, 20] x) => (float y)", body, ones=np.ones(20, "f"), last=[2])
    assert error_of(build(model), model, normal(500, 2, 20)) < 0.02


def test_probes_near_a_pole_do_not_excuse_errors_elsewhere():
    nodes = [
        make_node("Split", ["x"], ["a", "b"], axis=1),
        make_node("Div", ["a", "b"], ["ratio"]),
        make_node("MatMul", ["ratio", "w"], ["y"]),
    ]
    model = chain(nodes, [8], {"w": normal(4, 2)})
    assert error_of(build(model), model, np.abs(normal(200, 8)) + 0.5) < 0.02


@pytest.mark.parametrize("with_samples", [False, True])
def test_an_input_may_hold_positions_in_two_tables_beside_numbers(with_samples):
    nodes = [make_node("Split", ["x"], ["a", "b", "number"], axis=1)]
    for name in "ab":
        nodes.append(make_node("Cast", [name], [f"{name}_at"], to=7))
        nodes.append(make_node("Gather", [f"{name}_table", f"{name}_at"], [f"{name}_row"]))
    nodes.append(make_node("Sum", ["a_row", "b_row", "number"], ["y"]))
    model = chain(nodes, [3], {"a_table": normal(5), "b_table": normal(100)})
    columns = [RNG.integers(5, size=200), RNG.integers(100, size=200), RNG.random(200)]
    x = np.float32(columns).T
    assert error_of(build(model, samples=x if with_samples else None), model, x) < 0.01


@pytest.mark.parametrize("form", ["stable", "latency", "legacy"])
def test_each_form_of_softmax_is_right(form):
    model = chain([make_node("Softmax", ["x"], ["y"], "s")], [5])
    by_name = {"s": {"Implementation": form}, "x": {"Precision": "fixed<14,4>"}}
    x = RNG.uniform(-7.9, 7.9, (300, 5)).astype(np.float32)
    assert error_of(build(model, by_name=by_name), model, x) < 0.02


def test_softmax_can_be_an_argmax_or_skipped():
    model = chain([make_node("Softmax", ["x"], ["y"], "s")], [3])
    x = np.float32([[1, 2.5, 2.5], [-1, -2, -3]])
    chosen = build(model, by_name={"s": {"Implementation": "argmax"}})
    assert chosen(x).tolist() == [[0, 1, 0], [1, 0, 0]]
    assert (build(model, by_name={"s": {"Skip": True}})(x) == x).all()


def test_the_latency_form_gives_way_where_it_would_be_wrong():
    model = chain([make_node("Softmax", ["x"], ["y"], "s")], [5])
    with pytest.warns(RuntimeWarning, match="takes the stable form"):
        built = build(model, by_name={"s": {"Implementation": "latency"}})
    assert error_of(built, model, normal(100, 5, scale=7)) < 0.02


def test_samples_and_a_wider_tolerance_each_save_bits():
    model, samples, unseen = network(), normal(2000, 4), normal(300, 4)
    costs = []
    for options in ({}, {"samples": samples}, {"samples": samples, "tolerance": 0.1}):
        built = build(model, **options)
        assert error_of(built, model, unseen) < options.get("tolerance", 0.01)
        costs.append(sum(each["multiplier_cost"] for each in built.explain()["layers"]))
    assert costs[0] > costs[1] > costs[2]


def test_a_few_samples_are_not_taken_for_all_data():
    model, x = network(), np.clip(normal(200, 4), -2, 2)
    assert error_of(build(model, samples=np.float32([[1, -2, 1.5, -0.7]])), model, x / 2) < 0.01
    with pytest.raises(trijet.Error, match="samples are all zero"):
        build(model, samples=np.zeros((5, 4)))


@pytest.mark.parametrize(
    ("keys", "is_covered"),
    [
        ({"Precision": "ap_fixed<16,6>"}, True),
        ({"Precision": {"default": "fixed<16,6>"}}, False),
        ({"Precision": "ap_fixed<16,6>", "BlanketCoversAuto": False}, False),
    ],
)
def test_auto_weights_take_a_blanket_that_the_user_wrote(keys, is_covered):
    built = build(dense(8, 2), keys, by_name={"d": {"Precision": "auto"}})
    types = layer(built, "d")["types"]
    assert (types["weight"] == "fixed<16,6,TRN,WRAP,0>") == is_covered
    assert types["result"] != "fixed<16,6,TRN,WRAP,0>"


def test_ranges_from_samples_saturate_and_are_counted():
    nodes = [make_node("MatMul", ["x", "w"], ["y"], "d")]
    model = chain(nodes, [2], {"w": np.float32([[1.7], [-1.7]])})
    level = normal(200, 1)
    built = build(model, samples=np.hstack([level, level + normal(200, 1, scale=0.01)]))
    apart = {"x": np.float32([[2, -2]])}
    assert [(each.layer, each.times) for each in built.overflows(apart)] == [("d", 1)]


def test_an_input_outside_its_unstated_type_is_an_error():
    built = build(dense(2, 2))
    built(np.float32([[32, -32]]))
    with pytest.raises(trijet.Error, match='input "x".*fixed<'):
        built(np.float32([[0, 500]]))


def test_a_blanket_covers_weights_and_results_but_not_accumulators():
    built = build(dense(8, 2), {"Precision": "ap_fixed<12, 4>"})
    types = layer(built, "d")["types"]
    assert types["weight"] == types["result"] == "fixed<12,4,TRN,WRAP,0>"
    width, integer = map(int, types["accum"][6:].split(",")[:2])
    assert width - integer == 16


def test_a_name_beats_a_class_and_that_beats_the_model():
    built = build(
        network(),
        {"Precision": {"default": "fixed<16,6>", "accum": "fixed<20,8,RND,SAT>"}},
        by_class={"dense": {"precision": {"Weight": "AC_FIXED<9,2,true,AC_RND_CONV,AC_SAT>"}}},
        by_name={"SECOND": {"Precision": {"weight": "ap_int<3>"}, "result_t": "ufixed<7,2>"}},
    )
    assert layer(built, "first")["types"] == {
        "weight": "fixed<9,2,RND_CONV,SAT,0>",
        "accum": "fixed<20,8,RND,SAT,0>",
        "result": "fixed<16,6,TRN,WRAP,0>",
    }
    second = layer(built, "second")["types"]
    assert second["weight"] == "fixed<3,3,TRN_ZERO,WRAP,0>"
    assert second["result"] == "ufixed<7,2,TRN,WRAP,0>"


def test_weights_that_overflow_their_stated_type_are_reported():
    model = chain([make_node("MatMul", ["x", "w"], ["y"], "d")], [2], {"w": np.float32([[9], [1]])})
    with pytest.warns(RuntimeWarning, match='"d": 1 of 2 values of its weight overflow'):
        build(model, by_name={"d": {"Precision": {"weight": "fixed<8,3>"}}})


def test_sums_are_exact_past_64_bits():
    w = np.float32([[2.0**20], [2.0**-20], [-(2.0**20)]])
    model = chain([make_node("MatMul", ["x", "w"], ["y"], "d")], [3], {"w": w})
    types = {"weight": "fixed<44,23>", "accum": "fixed<100,50>", "result": "fixed<100,50>"}
    built = build(model, by_name={"x": {"Precision": "fixed<50,25>"}, "d": {"Precision": types}})
    assert built(np.float32([[2.0**23, 2.0**-24, 2.0**23]])).tolist() == [[2.0**-44]]


def test_a_position_outside_an_embedding_is_an_error():
    table = np.float32([[0.5], [1.5], [2.5]])
    nodes = [make_node("Gather", ["table", "x"], ["y"], "e")]
    model = model_of(nodes, {"x": ("int64", ["n"])}, {"y": ("float32", None)}, {"table": table})
    built = build(model)
    assert built(np.int64([2, 0, 1])).ravel().tolist() == [2.5, 0.5, 1.5]
    with pytest.raises(trijet.Error, match='layer "e": an index is out of range'):
        built(np.int64([3]))
    assert trijet.compile(model, target="verilog")(np.int64([1])).item() == 1.5


def test_a_fixed_batch_is_taken_as_samples_unless_its_rows_meet():
    for axis, shape in ((1, [1, 3]), (0, [4, 3])):
        nodes = [make_node("Softmax", ["x"], ["y"], "s", axis=axis)]
        model = model_of(nodes, {"x": ("float32", [4, 3])}, {"y": ("float32", [4, 3])})
        assert layer(build(model), "s")["shape"] == shape


@pytest.mark.parametrize(
    ("keys", "reuse", "warning"),
    [
        ({"ReuseFactor": 5}, 4, "ReuseFactor 5 .* valid ones are 1, 2, 3, 4, 6, 12, 24, 48$"),
        ({"ReuseFactor": 999}, 48, "so it is 48"),
        ({"ReuseFactor": 48, "Strategy": "ResourceUnrolled"}, 24, "12, 24$"),
        ({"TargetCycles": 50}, 6, "ReuseFactor 6.5 is not valid"),
        ({"TargetCycles": 10, "ReuseFactor": 2}, 2, "cannot be met; the least is 25"),
        ({"ReuseFactor": 5, "Strategy": "Latency"}, 5, None),
    ],
)
def test_reuse_factors_are_made_valid(keys, reuse, warning):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        built = build(dense(12, 4), {"Strategy": "Resource", "Precision": "fixed<16,6>"} | keys)
    assert layer(built, "d")["reuse"] == reuse
    assert [bool(re.search(warning, str(each.message))) for each in heard] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_keys": {"ReuseFacter": 2}}, 'no key "ReuseFacter"; did you mean "ReuseFactor"'),
        ({"by_name": {"secnod": {"Trace": True}}}, 'no layer "secnod"; did you mean "second"'),
        ({"by_class": {"Dens": {}}}, 'did you mean "Dense"'),
        ({"by_name": {"first": {"Precision": {"wieght": "auto"}}}}, 'did you mean "weight"'),
        ({"by_name": {"first": {"Implementation": "stable"}}}, 'first: there is no key "Impl'),
        ({"model_keys": {"Strategy": "Resorce"}}, 'did you mean "resource"'),
        ({"model_keys": {"ReuseFactor": 0}}, "whole number from 1"),
        ({"model_keys": {"ReuseFactor": 1, "reuse_factor": 2}}, "given twice"),
        ({"model_keys": {"Precision": "fixed<16>"}}, "the integer bits must be"),
        ({"model_keys": {"Precision": "fixed<16,6,AP_SAT>"}}, 'rounding "sat" is not one of'),
        ({"model_keys": {"Precision": "float"}}, "floating point is not supported"),
    ],
)
def test_a_mistake_is_named(config, message):
    with pytest.raises(trijet.Error, match=message):
        build(network(), **config)


def test_a_leftover_layer_name_is_a_warning():
    with pytest.warns(RuntimeWarning, match='no layer "regression"; there are: x, first'):
        build(network(), by_name={"regression": {"Precision": "fixed<8,3>"}})
