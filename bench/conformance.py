"""Runs ONNX's node tests through trijet, compiled for the CPU, and through onnxruntime.

    python bench/conformance.py [--jobs N] [--only PATTERN] [--table docs/onnx-conformance.md]

It lists the cases that trijet does not pass, and fails if one of them is a wrong answer.
"""

import argparse
import ctypes
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import trijet.backend

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from node_cases import arrays, cases, check, is_numeric

Runner = Callable[[list[Any]], list[Any]]
Verdict = tuple[str, str]  # one of VERDICTS, and the message
VERDICTS = ("passed", "refused", "wrong", "unmatched")

DRAWS = 4000


def check_bernoulli(case: Any, run: Runner, inputs: list[Any]) -> None:
    draws, chances = np.array([run(inputs)[0] for _ in range(DRAWS)]), inputs[0]
    if len(case.model.graph.node) > 1:  # ONNX's own expansion gives 1 where a draw exceeds p
        chances = 1 - chances
    assert np.isin(draws, (0, 1)).all()
    assert (abs(draws.mean(0) - chances) < 5 * np.sqrt(chances * (1 - chances) / DRAWS)).all()


def check_dropout(case: Any, run: Runner, inputs: list[Any]) -> None:
    y, x, ratio = run(inputs)[0], inputs[0], inputs[1]
    np.testing.assert_allclose(y, (y != 0) * x / (1 - ratio), case.rtol, case.atol)


def check_inverse_dft(case: Any, run: Runner, inputs: list[Any]) -> None:
    exact = np.fft.ifft(inputs[0].astype("f8").view("c16"), axis=1)
    check(case, run(inputs), [np.ascontiguousarray(exact).view("f8").astype("f4")])


# Stored answers that a right program need not give, with the check that a result must pass instead.
UNMATCHABLE = {
    r"bernoulli.*": (
        check_bernoulli,
        f"The answer is a draw of NumPy's global generator. The means of {DRAWS} draws are right.",
    ),
    r"training_dropout(_default)?(_mask)?": (check_dropout, "The answer is a random draw."),
    r"dft_inverse(_opset19)?": (
        check_inverse_dft,
        "The answer is 1.9e-7 where the true value is 0, and the bound is 1e-7. The result is "
        "within the bounds of the transform in float64.",
    ),
}


def through_trijet(model: onnx.ModelProto) -> Runner:
    prepared = trijet.backend.prepare(model, threads=1)
    return lambda inputs: list(prepared.run(inputs))


def as_ort_value(array: Any) -> Any:
    """NumPy's own types and the packed ones alike, so that no case is lost to the binding."""
    tensor = numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    if tensor.raw_data:
        ctypes.memmove(value.data_ptr(), tensor.raw_data, value.tensor_size_in_bytes())
    return value


def from_ort_value(value: Any) -> Any:
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape())
    size = value.tensor_size_in_bytes()
    if not size:
        return np.zeros(value.shape(), helper.tensor_dtype_to_np_dtype(tensor.data_type))
    tensor.raw_data = ctypes.string_at(value.data_ptr(), size)
    return numpy_helper.to_array(tensor)


def through_onnxruntime(model: onnx.ModelProto) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in session.get_inputs()]

    def run(inputs: list[Any]) -> list[Any]:
        feeds = dict(zip(names, map(as_ort_value, inputs), strict=True))
        return [from_ort_value(value) for value in session.run_with_ort_values(None, feeds)]

    return run


def operator_of(name: str) -> str:
    """A case that spells a function out counts for that function."""
    whole = re.sub(r"_expanded(_ver\d+)?$", "", name)
    nodes = cases().get(whole, cases()[name]).model.graph.node
    return str(nodes[-1].op_type)


def judge(name: str, prepare: Callable[[onnx.ModelProto], Runner], refusal: type) -> Verdict:
    case = cases()[name]
    try:
        run = prepare(case.model)
        for inputs, answers in case.data_sets:
            check(case, run(arrays(inputs)), answers)
    except AssertionError as difference:
        for pattern, (other_check, why) in UNMATCHABLE.items():
            if re.fullmatch(pattern, name):
                with suppress(AssertionError):
                    other_check(case, run, arrays(inputs))
                    return "unmatched", why
        return "wrong", str(difference)
    except Exception as error:
        if not isinstance(error, refusal):
            raise
        return "refused", str(error)
    return "passed", ""


def judge_both(name: str) -> tuple[Verdict, Verdict]:
    ours = judge(name, through_trijet, trijet.Error)
    if ours[0] != "passed":
        print(name, ours[0], " ".join(ours[1].split())[:300], flush=True)
    return ours, judge(name, through_onnxruntime, Exception)


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def table(verdicts: dict[str, tuple[Verdict, Verdict]]) -> str:
    peers = [f"trijet {trijet.__version__}", f"onnxruntime {onnxruntime.__version__}"]
    lines = [
        "# ONNX conformance\n",
        f"`bench/conformance.py` writes this page. Of the {len(cases())} node tests of ONNX "
        f"{onnx.__version__}, it runs the\n{len(verdicts)} whose inputs and outputs are tensors of "
        "numbers, unchanged and with their own tolerances, on\nthe CPU. A case is unmatched if "
        "the result differs from a stored answer that a right program need\nnot give, "
        "and passes another check. That counts as no pass.\n",
        row("", "Share passed", "Passed", "Refused", "Wrong", "Unmatched"),
        row(*["---"] * 6),
    ]
    for side, peer in enumerate(peers):
        count = Counter(pair[side][0] for pair in verdicts.values())
        share = f"{count['passed'] / len(verdicts):.1%}"
        lines.append(row(peer, share, *(count[verdict] for verdict in VERDICTS)))
    lines += ["\n## Cases that trijet does not pass\n", row("Case", "trijet", "Why", "onnxruntime")]
    lines.append(row(*["---"] * 4))
    by_operator = defaultdict(list)
    for name, pair in sorted(verdicts.items()):
        by_operator[operator_of(name)].append([verdict == "passed" for verdict, _ in pair])
        if pair[0][0] != "passed":
            why = " ".join(pair[0][1].removeprefix("reading the model: ").split())
            lines.append(row(f"`{name}`", pair[0][0], why, pair[1][0]))
    lines += ["\n## Cases passed, by operator\n", row("Operator", "Cases", "trijet", "onnxruntime")]
    lines.append(row(*["---"] * 4))
    for operator, marks in sorted(by_operator.items()):
        lines.append(row(operator, len(marks), *map(sum, zip(*marks, strict=True))))
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="")
    parser.add_argument("--table", type=Path)
    arguments = parser.parse_args()
    names = [n for n, case in cases().items() if is_numeric(case) and re.search(arguments.only, n)]
    with ProcessPoolExecutor(arguments.jobs) as pool:
        verdicts = dict(zip(names, pool.map(judge_both, names, chunksize=8), strict=True))
    page = table(verdicts)
    print(page.partition("\n## ")[0])
    if arguments.table:
        arguments.table.write_text(page)
    return any(ours[0] == "wrong" for ours, _ in verdicts.values())


if __name__ == "__main__":
    sys.exit(main())
