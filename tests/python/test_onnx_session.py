"""The interfaces of onnxruntime and of onnx.backend, and inputs that are made constants."""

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
            (meta.graph_name, meta.custom_metadata_map, session.get_providers()),
            [result.tolist() for result in results],
        )

    assert script(trijet) == script(onnxruntime)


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
