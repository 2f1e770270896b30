"""Times `import trijet`, and what a call from Python costs beyond trijet_run in C.

    python overhead.py

Each figure is the least of several rounds, in CPU time. Tensors are timed if PyTorch is installed.
"""

from __future__ import annotations

import ctypes
import importlib.util
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser

import trijet
from trijet import hls4ml

CALLS, ROUNDS = 2000, 15
HERE = Path(__file__).resolve().parent
DIGITS = str(HERE.parent / "examples" / "digits" / "digits.onnx")
SEVERAL = """<ir_version: 8, opset_import: ["": 17]>
several (float[n, 4] a, float[n, 4] b, float[n, 4] c) => (float[n, 4] y, float[n, 4] z)
{ y = Add(a, b) z = Mul(y, c) }"""
RELU = """<ir_version: 8, opset_import: ["": 17]>
relu (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"""
IMPORT = """import time, numpy
start = time.process_time()
import trijet
print(time.process_time() - start)"""


def in_c(folder: str) -> Any:
    library, libraries = f"{folder}/overhead.so", HERE.parent / "build"
    flags = [f"-I{HERE.parent}/include", f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-ltrijet"]
    source = HERE / "overhead.c"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library, *flags], check=True)
    function = ctypes.CDLL(library).least_seconds
    function.restype = ctypes.c_double
    return function


def in_python(statement: str, names: dict[str, Any]) -> float:
    rounds = timeit.repeat(statement, "", time.thread_time, ROUNDS, CALLS, names)
    return min(rounds) / CALLS


def calls(source: Any, options: dict[str, Any]) -> tuple[trijet.Model, dict[str, float]]:
    model = trijet.compile(source, **options)
    shapes = [[1 if isinstance(n, str) else n for n in port.shape] for port in model.inputs]
    feeds = {p.name: np.zeros(s, p.dtype) for p, s in zip(model.inputs, shapes, strict=True)}
    names = {"model": model, "feeds": feeds, "x": [*feeds.values()]}
    statements = ["model(*x)", "model.run(feeds)", "model(**feeds)"]
    if importlib.util.find_spec("torch"):
        import torch

        names["tensors"] = [torch.tensor(array) for array in feeds.values()]
        statements.append("model(*tensors)")
    if "target" in options:
        names |= {"design": hls4ml.converters.convert_from_onnx_model(source), "row": names["x"][0]}
        model = names["model"] = names["design"].emulator
        statements.append("design.predict(row)")
    else:
        names["session"] = trijet.InferenceSession(source, **options)
        names["outputs"] = [port.name for port in model.outputs]
        statements += ["session.run(None, feeds)", "session.run(outputs, feeds)"]
    return model, {statement: in_python(statement, names) for statement in statements}


def main() -> None:
    imports = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(5)]
    print(f"`import trijet` after NumPy: {min(imports) * 1e3:.1f} ms\n")
    cases = {
        "Fixed shape": (DIGITS, {"shapes": {"pixels": (1, 64)}, "threads": 1}),
        "Open batch": (DIGITS, {"threads": 1}),
        "3 inputs, 2 outputs, open": (onnx.parser.parse_model(SEVERAL), {"threads": 1}),
        "Emulator": (onnx.parser.parse_model(RELU), {"target": "hls"}),
    }
    print("| Model | C, µs | From Python | µs more |\n| --- | ---: | --- | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        least_seconds = in_c(folder)
        for place, (name, case) in enumerate(cases.items()):
            model, times = calls(*case)
            model.save(saved := f"{folder}/{place}")
            base = least_seconds(saved.encode(), 1, CALLS, ROUNDS)
            for statement, seconds in times.items():
                print(
                    f"| {name} | {base * 1e6:.2f} | `{statement}` | {(seconds - base) * 1e6:.2f} |"
                )


if __name__ == "__main__":
    main()
