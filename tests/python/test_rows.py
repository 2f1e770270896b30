"""Which models are known to treat the rows of a batch one by one."""

import pytest
from onnx_text import normal, parse

import trijet

X = "(float[n,4,6] x) => (float y)"
ROW_NUMBERS = """
    shape = Shape(x)
    zero = Constant<value = int64 {0}>()
    one = Constant<value = int64 {1}>()
    n = Gather(shape, zero)
    numbers = Range(zero, n, one)
"""


def ints(name, *values):
    return f"{name} = Constant<value_ints = {list(values)}>()\n"


def scan(step):
    return f"""y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        body = step (float[] a) => (float[] b) {{ b = {step}(a) }}>(x)"""


INDEPENDENT = {
    "softmax": "y = Softmax<axis = 1>(x)",
    "product with itself": "t = Transpose<perm = [0, 2, 1]>(x)\n y = MatMul(x, t)",
    "merged with the next axis": ints("a", -1, 6)
    + ints("b", -1, 24)
    + "f = Reshape(x, a)\n s = Softmax(f)\n y = Reshape(s, b)",
    "merged with the axis before": ints("a", -1, 6)
    + ints("b", 4, -1, 6)
    + """t = Transpose<perm = [1, 0, 2]>(x)\n f = Reshape(t, a)\n s = Softmax(f)
    u = Reshape(s, b)\n y = Transpose<perm = [1, 0, 2]>(u)""",
    "picked by data": "i = ArgMax<axis = 1>(x)\n y = GatherElements<axis = 1>(x, i)",
    "scattered by data": """i = ArgMax<axis = 1>(x)\n v = GatherElements<axis = 1>(x, i)
    w = Neg(v)\n y = ScatterElements<axis = 1>(x, i, w)""",
    "picked by own number": ROW_NUMBERS + "y = Gather(x, numbers)",
    "scanned along another axis": scan("Softmax<axis = 1>"),
}

MIXED = {
    "softmax": "y = Softmax<axis = 0>(x)",
    "centred": ints("a", 0) + "m = ReduceMean(x, a)\n y = Sub(x, m)",
    "running sum": "a = Constant<value = int64 {0}>()\n y = CumSum(x, a)",
    "reversed": ints("s", -1) + ints("e", -(2**62)) + ints("a", 0) + "y = Slice(x, s, e, a, s)",
    "shifted": ints("p", 1, 0, 0, -1, 0, 0) + "y = Pad(x, p)",
    "shuffled by a reshape": ints("a", -1, 24)
    + "t = Transpose<perm = [1, 0, 2]>(x)\n y = Reshape(t, a)",
    "scaled by their number": ROW_NUMBERS + "f = Cast<to = 1>(n)\n y = Div(x, f)",
    "numbered": ROW_NUMBERS + "y = Cast<to = 1>(numbers)",
    "picked by another number": ROW_NUMBERS + "i = Sub(numbers, one)\n y = Gather(x, i)",
    "picked by data": ints("a", 1, 2)
    + "m = ReduceMax<keepdims = 0>(x, a)\n i = Cast<to = 7>(m)\n y = Gather(x, i)",
    "quantized together": "q, s, z = DynamicQuantizeLinear(x)\n y = DequantizeLinear(q, s, z)",
    "scaled by a count": """z = NonZero(x)\n c = Shape<start = 1>(z)\n f = Cast<to = 1>(c)
    y = Mul(x, f)""",
    "mixed in a loop": scan("Softmax<axis = 0>"),
    "random": "r = RandomUniformLike(x)\n y = Add(x, r)",
}


def rows_of(signature, body, **constants):
    return trijet.compile(parse(signature, body, **constants), cpu="generic").explain()["rows"]


@pytest.mark.parametrize("case", INDEPENDENT)
def test_independent(case):
    assert rows_of(X, INDEPENDENT[case]) == {"batched": [True]}


@pytest.mark.parametrize("case", MIXED)
def test_mixed(case):
    assert list(rows_of(X, MIXED[case])) == ["mixed_at"]


def test_inputs_whose_batches_have_different_names():
    assert rows_of("(float[n,4] a, float[m,4] b, float[4] c) => (float y)", "y = Sum(a, b, c)") == {
        "batched": [True, True, False]
    }


def test_a_table_of_open_size_is_shared():
    signature = "(float[n,4] x, float[m,4] table) => (float y)"
    assert rows_of(signature, "y = Gemm<transB = 1>(x, table)") == {"batched": [True, False]}


def test_no_batch_in_the_output():
    assert rows_of(X, "f = Flatten(x)\n y = Gemm<transB = 1>(w, f)", w=normal(3, 24)) == {}
