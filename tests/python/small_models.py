"""Models for the tests of the interfaces, with answers that NumPy gives."""

import numpy as np
from onnx import helper, numpy_helper
from onnx.helper import make_node

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)


def model_of(nodes, inputs, outputs, constants=None):
    """`inputs` and `outputs` map names to (dtype, shape)."""

    def ports(types):
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in types.items()
        ]

    weights = [numpy_helper.from_array(value, name) for name, value in (constants or {}).items()]
    graph = helper.make_graph(nodes, "test", ports(inputs), ports(outputs), weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def weights_of(seed, width):
    random = np.random.default_rng(seed)
    shapes = {"w1": (4, width), "w2": (width, 6), "w3": (6, 2)}
    return {k: (random.normal(size=s) / s[0] ** 0.5).astype(np.float32) for k, s in shapes.items()}


def network(seed=0, width=8):
    nodes = [
        make_node("MatMul", ["x", "w1"], ["a"], "first"),
        make_node("MatMul", ["a", "w2"], ["b"], "second"),
        make_node("Tanh", ["b"], ["c"], "squash"),
        make_node("MatMul", ["c", "w3"], ["y"], "third"),
    ]
    ports = {"x": ("float32", ["batch", 4])}, {"y": ("float32", ["batch", 2])}
    return model_of(nodes, *ports, weights_of(seed, width))


def assert_answer(y, x=X, seed=0, width=8, squash=np.tanh):
    w = weights_of(seed, width)
    wanted = squash(np.float64(x) @ w["w1"] @ w["w2"]) @ w["w3"]
    assert y.dtype == np.float32 and y.shape == wanted.shape
    np.testing.assert_allclose(y, wanted, rtol=1e-4, atol=1e-5)


def sum_and_difference(dtype="float32", shape=("n", 2), names=("a", "b")):
    nodes = [make_node("Add", names, ["sum"]), make_node("Sub", names, ["difference"])]
    port = (dtype, shape)
    return model_of(nodes, dict.fromkeys(names, port), {"sum": port, "difference": port})


def identity(dtype, shape):
    nodes = [make_node("Identity", ["x"], ["y"])]
    return model_of(nodes, {"x": (dtype, shape)}, {"y": (dtype, shape)})
