"""ONNX's own test cases for single operators, and how an answer to one is judged."""

import functools
import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


@functools.cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {case.name.removeprefix("test_"): case for case in collect_testcases(None)}


def is_numeric(case):
    """Whether all inputs and outputs are tensors of numbers or of bool."""
    types = [port.type for port in [*case.model.graph.input, *case.model.graph.output]]
    return all(t.tensor_type.elem_type not in (0, onnx.TensorProto.STRING) for t in types)


def arrays(values):
    return [
        numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else np.asarray(v)
        for v in values
    ]


def check(case, results, answers):
    """As ONNX's own runner compares: the type, the shape, and the values within its bounds."""
    for result, answer in zip(results, arrays(answers), strict=True):
        assert (result.dtype, result.shape) == (answer.dtype, answer.shape)
        rtol = max(case.rtol, 2**-6) if answer.dtype.name == "bfloat16" else case.rtol
        if answer.dtype.type.__module__ == "ml_dtypes":
            result, answer = result.astype("f4"), answer.astype("f4")
        np.testing.assert_allclose(result, answer, rtol=rtol, atol=case.atol)
