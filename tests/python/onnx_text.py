"""Models in ONNX's text syntax, and onnxruntime as the judge of their results."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from seeded import RNG

import trijet


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def parse(signature, body, opset=18, functions="", **constants):
    head = f'<ir_version: 9, opset_import: ["" : {opset}, "local" : 1, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{head} net {signature} {{ {body} }} {functions}")
    for name, value in constants.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    branches = [attribute.g for node in model.graph.node for attribute in node.attribute]
    for port in (port for graph in [model.graph, *branches] for port in graph.output):
        port.type.tensor_type.ClearField("shape")
    return model


def assert_agrees_with_onnxruntime(model, *feeds):
    compiled = trijet.compile(model)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for feed in feeds:
        for result, expected in zip(compiled.run(feed), session.run(None, feed), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, strict=True)
