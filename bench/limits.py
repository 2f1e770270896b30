"""Compile time, memory, and a matrix product against the core's peak.

    python limits.py FOLDER [--cpu SET]

FOLDER holds the models that zoo.py writes. Each figure comes from a fresh process.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import trijet

SIDE = 1024
LANES = {"avx512": 16, "avx2": 8}


def fastest(job: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def resident_megabytes() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def model_row(path: Path, cpu: str) -> str:
    feeds = dict(np.load(path.with_suffix(".npz")))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRIJET_CACHE"] = cache
        before, start = resident_megabytes(), time.perf_counter()
        model = trijet.compile(path, cpu=cpu)
        cold = time.perf_counter() - start
        fastest(lambda: model.run(feeds), 5)
        grown = resident_megabytes() - before
        cached = fastest(lambda: trijet.compile(path, cpu=cpu), 5)
    peer = fastest(lambda: onnxruntime.InferenceSession(path), 5)
    memory = model.explain()["memory"]
    extra = grown - (memory["weights"] + memory["workspace"]) / 1e6
    cells = [f"{cold:.2f}", f"{cached * 1e3:.1f}", f"{peer * 1e3:.1f}"]
    cells += [f"{memory['weights'] / 1e6:.1f}", f"{extra:.1f}"]
    return f"| {path.stem} | {' | '.join(cells)} | {memory['workspace'] / memory['live']:.2f} |"


def peak_gflops(lanes: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peak.c"), Path(folder, "peak")
        flags = ["-O2", "-mfma", "-mavx512f" if lanes == 16 else "-mavx2", f"-DLANES={lanes}"]
        subprocess.run(["cc", *flags, "-ffp-contract=fast", source, "-o", program], check=True)
        return float(subprocess.check_output([program]))


def product_line(cpu: str) -> str:
    x, w = np.random.default_rng(0).normal(size=(2, SIDE, SIDE)).astype(np.float32)
    ports = {n: helper.make_tensor_value_info(n, TensorProto.FLOAT, [SIDE, SIDE]) for n in "xwy"}
    lines = []
    for kind, inputs, weights in (("constant", "x", [w]), ("run-time", "xw", [])):
        constants = [numpy_helper.from_array(value, "w") for value in weights]
        node = helper.make_node("MatMul", ["x", "w"], ["y"])
        graph = helper.make_graph([node], "p", [ports[n] for n in inputs], [ports["y"]], constants)
        model = trijet.compile(helper.make_model(graph), threads=1, cpu=cpu)
        arguments = (x, w)[: len(inputs)]
        rate = 2 * SIDE**3 / fastest(lambda m=model, a=arguments: m(*a), 100) / 1e9
        peak = peak_gflops(LANES[model.explain()["cpu"]])
        lines.append(
            f"{SIDE}³, {kind} weights: {rate:.0f} of {peak:.0f} GFLOP/s, {rate / peak:.0%}"
        )
    return "\n".join(lines)


def in_fresh_process(function: Callable[..., str], *arguments: Any) -> str:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cpu", default="native")
    options = parser.parse_args()
    print(product_line(options.cpu), end="\n\n")
    columns = ["Cold, s", "Cached, ms", "onnxruntime, ms", "Weights, MB", "Extra, MB", "Workspace"]
    print("| Model |", " | ".join(columns), "|\n| --- |" + " ---: |" * len(columns))
    for path in sorted(options.folder.glob("*.onnx")):
        print(in_fresh_process(model_row, path, options.cpu), flush=True)


if __name__ == "__main__":
    main()
