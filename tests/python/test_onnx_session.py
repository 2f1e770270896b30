"""The interfaces of onnxruntime and of onnx.backend, and inputs that are made constants."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_text import normal, parse

import trijet
import trijet.backend

SUM = parse("(float[2, N] x, int64[1] axes) => (float y)", "y = ReduceSum<keepdims = 0>(x, axes)")


def test_a_script_for_onnxruntime_gives_the_same(tmp_path):
    signature = "(float[batch, 3] x, float[3] w) => (float a, float b)"
    model = parse(signature, "a = Mul(x, w) b = Relu(a)", w=normal(3))
    for port in model.graph.output:
        port.type.CopyFrom(model.graph.input[0].type)
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    onnx.save(model, tmp_path / "m.onnx")
    x, w = normal(4, 3), normal(3)

    def script(ort):
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        session = ort.InferenceSession(tmp_path / "m.onnx", options, ["CPUExecutionProvider"])
        ports = session.get_inputs() + session.get_outputs()
        ports += session.get_overridable_initializers()
        meta = session.get_modelmeta()
        results = session.run(None, {"x": x}) + session.run(["b", "a"], {"x": x, "w": w})
        return (
            [(port.name, port.type, port.shape) for port in ports],
            (meta.graph_name, meta.version, meta.custom_metadata_map, session.get_providers()),
            [result.tolist() for result in results],
        )

    assert script(trijet) == script(onnxruntime)


@pytest.mark.parametrize("more", [{}, {"w": None}, {"unknown": None}, {"w": normal(3)}])
def test_loose_feeds_give_what_onnxruntime_gives(more):
    signature = "(float[3] x, float s, float[3] w) => (float[3] y)"
    model = parse(signature, "a = Mul(x, s) y = Add(a, w)", w=normal(3)).SerializeToString()
    ours, theirs = trijet.InferenceSession(model), onnxruntime.InferenceSession(model)
    for scalar in np.float32([2]), [2.0]:
        feeds = {"x": normal(3), "s": scalar} | more
        np.testing.assert_array_equal(ours.run(None, feeds), theirs.run(None, feeds), strict=True)
    with pytest.raises(trijet.Error, match='"s"'):
        ours.run(None, feeds | {"s": normal(2)})
    with pytest.raises(trijet.Error, match='"x" is missing'):
        ours.run(None, feeds | {"x": None})


def test_a_session_compiles_for_each_value_that_it_needs():
    session, x = trijet.InferenceSession(SUM.SerializeToString()), normal(2, 5)
    for axis in (0, 1, 0):
        [y] = session.run(["y"], {"x": x, "axes": np.array([axis])})
        np.testing.assert_allclose(y, x.sum(axis), rtol=1e-5)
    with pytest.raises(trijet.Error, match='"axes" is missing'):
        session.run(None, {"x": x})
    with pytest.raises(trijet.Error, match="no output 'z'; its outputs are: y"):
        session.run(["z"], {"x": x, "axes": [0]})


def test_a_session_learns_the_rank_of_an_input_without_a_shape():
    model = parse("(float[] x) => (float y)", "y = Neg(x)")
    session = trijet.InferenceSession(model)
    for x in (normal(3), normal(2, 2)):
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x)


def test_constants_are_given_by_name(cli, tmp_path):
    onnx.save(SUM, tmp_path / "sum.onnx")
    assert "--constant axes=" in cli("compile", "sum.onnx", "-o", "sum", status=1).stderr
    cli("compile", "sum.onnx", "-o", "sum", "--constant", "axes=1")
    x = normal(2, 5)
    np.testing.assert_allclose(trijet.load(tmp_path / "sum")(x), x.sum(1), rtol=1e-5)
    for constants, cause in [({"axes": [0.5]}, "holds INT64"), ({"axis": 0}, "no such input")]:
        with pytest.raises(trijet.Error, match=f"(?i){cause}"):
            trijet.compile(SUM, constants=constants)


def test_the_backend_runs_a_node():
    a, b = normal(2, 3), normal(3)
    result = trijet.backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["c"]), [a, b])
    np.testing.assert_array_equal(result["c"], a - b)


def test_a_script_with_bindings_gives_the_same():
    model = parse("(float[N, 3] x, float[3] w) => (float a, float b)", "a = Mul(x, w) b = Relu(a)")
    x, w, other = normal(4, 3), normal(3), normal(4, 3)

    def script(ort):
        session, options = ort.InferenceSession(model.SerializeToString()), ort.RunOptions()
        options.add_run_config_entry("disable_synchronize_execution_providers", "0")
        value, b = ort.OrtValue.ortvalue_from_numpy(x.copy()), np.zeros_like(x)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_input("w", "cpu", 0, np.float32, w.shape, w.ctypes.data)
        binding.bind_output("b", "cpu", 0, onnx.TensorProto.FLOAT, b.shape, b.ctypes.data)
        binding.bind_output("a")
        session.run_with_iobinding(binding, options)
        results = [b.copy(), binding.get_outputs()[1].numpy().copy()]
        value.update_inplace(other)
        session.run_with_iobinding(binding)
        results += [b, *binding.copy_outputs_to_cpu(), *session.run(["a"], {"x": value, "w": w})]
        [a] = session.run_with_ort_values(["a"], {"x": value, "w": type(value).from_dlpack(w)})
        options.terminate = True
        with pytest.raises(Exception, match="terminate"):
            session.run(None, {"x": x, "w": w}, options)
        facts = a.shape(), a.data_type(), a.element_type(), a.device_name(), ort.get_device()
        return facts, [result.tolist() for result in [*results, a.numpy()]]

    assert script(trijet) == script(onnxruntime)


def test_bound_memory_of_another_shape_is_left_alone():
    session, y = trijet.InferenceSession(SUM), np.ones(4, "f4")
    binding = session.io_binding()
    binding.bind_cpu_input("x", normal(2, 5))
    binding.bind_cpu_input("axes", np.array([0]))
    binding.bind_ortvalue_output("y", trijet.OrtValue.ortvalue_from_numpy(y))
    with pytest.raises(trijet.Error, match=r'"y" holds float32\[4\], and cannot take float32\[5\]'):
        session.run_with_iobinding(binding)
    assert y.tolist() == [1] * 4


def test_a_run_in_the_background_calls_back():
    session, x, answers = trijet.InferenceSession(SUM), normal(2, 5), queue.Queue()
    for feeds in ({"x": x, "axes": np.array([0])}, {"x": x}):
        session.run_async(None, feeds, lambda *answer: answers.put(answer), "mine")
        results, data, message = answers.get(timeout=60)
        assert data == "mine" and ("missing" in message) == (len(feeds) == 1)
        np.testing.assert_array_equal(results, [] if message else [x.sum(0)])


MERGED_DECODER = parse(
    "(float[B, S, 4] states, float[B, S, 4] past, bool[1] use_cache) => (float y, float present)",
    """y, present = If(use_cache) <
        then_branch = a () => (float t, float none) { t = ReduceMax(past) none = Identity(empty) },
        else_branch = b () => (float e, float keys) { keys = Neg(states) e = ReduceMax(keys) }>""",
    empty=normal(0, 1, 4),
)


def test_a_session_takes_an_empty_past_whose_size_shares_a_name():
    """As Optimum exports a decoder with its cache: the first step has nothing to give."""
    model, states = MERGED_DECODER.SerializeToString(), normal(2, 5, 4)
    sessions = [ort.InferenceSession(model) for ort in (trijet, onnxruntime)]
    for past in (normal(2, 0, 4), -states, normal(1, 1, 4)):
        feeds = {"states": states, "past": past, "use_cache": np.array([past.shape[1] == 5])}
        for ours, theirs in zip(*(session.run(None, feeds) for session in sessions), strict=True):
            np.testing.assert_array_equal(ours, theirs, strict=True)


def test_sizes_are_untied_by_name(cli, tmp_path):
    onnx.save(MERGED_DECODER, tmp_path / "m.onnx")
    assert 'no input has a size "T"' in cli("opt", "m.onnx", "--untie", "T", status=1).stderr
    assert "f32[past_0,past_1,4]" in cli("opt", "m.onnx", "--untie", "B", "--untie", "S").stdout


def test_a_branch_that_cannot_run_matters_only_when_it_is_taken():
    body = """y = If(c) <then_branch = a () => (float t) { t = Reshape(x, wrong) },
                         else_branch = b () => (float e) { e = Neg(x) }>"""
    session = trijet.InferenceSession(parse("(float[2] x, bool c) => (float y)", body, wrong=[3]))
    x = normal(2)
    np.testing.assert_array_equal(session.run(None, {"x": x, "c": np.array(False)}), [-x])
    with pytest.raises(trijet.Error, match="Reshape"):
        session.run(None, {"x": x, "c": np.array(True)})
