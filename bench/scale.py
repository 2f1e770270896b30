"""How the target-neutral flows scale: CPU seconds of `trijet opt` at 10,000 and 100,000 nodes.

Each figure covers reading the file, the flow and printing the result, and is the least of a few
runs. The exit status is 1 if a graph takes over 5 s, or over 15 times its small version.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
from onnx import TensorProto, helper

SMALL, LARGE = 10_000, 100_000
MOST_SECONDS, MOST_RATIO = 5.0, 15.0

# An ONNX operator and its operands. Value 0 is the input, and node i makes value i + 1.
Node = tuple[str, list[int]]
Shape = Callable[[int, int], Iterator[Node]]

ATTRIBUTES: dict[str, dict[str, int | list[int]]] = {
    "Transpose": {"perm": [1, 0]},
    "Concat": {"axis": 0},
}
TEXT_ATTRIBUTES = {"Transpose": " {order = [1, 0]}", "Concat": " {axis = 0}"}


def chain(source: int, count: int) -> Iterator[Node]:
    for i in range(source, source + count):
        yield ("Sin", "Tanh")[i % 2], [i]


def many_users(source: int, count: int) -> Iterator[Node]:
    for i in range(source, source + count):
        yield ("Add", "Mul")[i % 2], [i, source]


def wide_concat(source: int, count: int) -> Iterator[Node]:
    yield from many_users(source, count)
    yield "Concat", list(range(source + 1, source + count + 1))


def near_misses(source: int, count: int) -> Iterator[Node]:
    """Parts of a norm and a GELU, which give the matcher of jets work at every node."""
    for i in range(source, source + count, 5):
        yield from [("Mul", [i, i]), ("Sqrt", [i + 1]), ("Div", [i, i + 2])]
        yield from [("Erf", [i + 3]), ("Mul", [i + 3, i + 4])]


def write_text(path: Path, nodes: list[Node]) -> None:
    lines = ["%0 = input : f32[4,8]"]
    for i, (op, operands) in enumerate(nodes):
        names = ", ".join(f"%{operand}" for operand in operands)
        lines.append(f"%{i + 1} = {op.lower()} {names}{TEXT_ATTRIBUTES.get(op, '')}")
    path.write_text("\n".join([*lines, f"output %{len(nodes)}\n"]))


def write_onnx(path: Path, nodes: list[Node]) -> None:
    protos = [
        helper.make_node(op, [f"v{k}" for k in operands], [f"v{i + 1}"], name=f"n{i}")
        for i, (op, operands) in enumerate(nodes)
    ]
    for proto in protos:
        for name, value in ATTRIBUTES.get(proto.op_type, {}).items():
            proto.attribute.append(helper.make_attribute(name, value))
    source = helper.make_tensor_value_info("v0", TensorProto.FLOAT, [4, 8])
    result = helper.make_tensor_value_info(f"v{len(nodes)}", TensorProto.FLOAT, None)
    graph = helper.make_graph(protos, "scale", [source], [result])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def cpu_seconds(command: list[str], least_lines: int) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if printed.count(b"\n") < least_lines:
        sys.exit("the graph folded away, so its time says nothing")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure(options: argparse.Namespace, path: Path, shape: Shape, first: list[Node]) -> bool:
    seconds = []
    for count in (SMALL, LARGE):
        (write_text if path.suffix == ".tj" else write_onnx)(
            path, [*first, *shape(len(first), count)]
        )
        command = [options.trijet, "opt", str(path), "--flow", options.flow]
        seconds.append(min(cpu_seconds(command, count) for _ in range(options.runs)))
    small, large = seconds
    name = shape.__name__ + (", transposed" if first else "")
    print(f"{name:26}{path.suffix:6}{small:9.3f}{large:9.3f}{large / small:7.1f}", flush=True)
    return large < MOST_SECONDS and large / small <= MOST_RATIO


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trijet", default="build/trijet", help="the command to measure")
    parser.add_argument("--flow", default="jets", help="optimize, or jets, which requires it")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{'graph':26}{'from':6}{SMALL:9,}{LARGE:9,}{'ratio':>7}")
    starts: list[list[Node]] = [[], [("Transpose", [0])]]
    with tempfile.TemporaryDirectory() as folder:
        verdicts = [
            measure(options, Path(folder, name), shape, first)
            for name in ("scale.tj", "scale.onnx")
            for shape in (chain, many_users, wide_concat, near_misses)
            for first in starts
        ]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
