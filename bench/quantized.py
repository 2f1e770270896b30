"""Times quantized models beside onnxruntime, and compares both with the float model.

    python quantized.py FOLDER [NAME:FORM ...] [--threads 2] [--cpu-time]

FOLDER holds NAME.onnx and NAME.npz, as zoo.py writes them. onnxruntime's tool quantizes each model
once, into FOLDER/quantized. A FORM is qdq, qdq-u8, qoperator, dynamic or dynamic-u8; or bf16, which
is the float model at that precision beside onnxruntime's fp32. Errors are relative, in L2.
"""

from __future__ import annotations

import argparse
import logging
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import trijet

CASES = [
    "resnet50:qdq",
    "resnet50:qdq-u8",
    "resnet50:qoperator",
    "minilm_s128:dynamic",
    "minilm_s16:dynamic",
    "minilm_s128:bf16",
]
STATIC = {
    "qdq": (QuantFormat.QDQ, QuantType.QInt8),
    "qdq-u8": (QuantFormat.QDQ, QuantType.QUInt8),
    "qoperator": (QuantFormat.QOperator, QuantType.QUInt8),
}
DYNAMIC = {"dynamic": QuantType.QInt8, "dynamic-u8": QuantType.QUInt8}
PAUSE = 0.1
Feeds = dict[str, np.ndarray]


class OneSample(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Feeds) -> None:
        self.left = [feeds]

    def get_next(self) -> Feeds | None:
        return self.left.pop() if self.left else None


def quantized(source: Path, form: str, feeds: Feeds, folder: Path) -> Path:
    path = folder / f"{source.stem}-{form}.onnx"
    folder.mkdir(exist_ok=True)
    if path.exists():
        return path
    if form in DYNAMIC:
        quantization.quantize_dynamic(source, path, weight_type=DYNAMIC[form])
    else:
        layout, activations = STATIC[form]
        quantization.quantize_static(
            source, path, OneSample(feeds), quant_format=layout, activation_type=activations
        )
    return path


def session_for(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def milliseconds(calls: list[Callable[[], object]], options: argparse.Namespace) -> list[float]:
    """Medians. The calls take turns, and a pause lets the last one's threads go to sleep."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(options.rounds):
        for call, taken in zip(calls, times, strict=True):
            time.sleep(PAUSE)
            call()
            for _ in range(options.calls):
                start = clock()
                call()
                taken.append(clock() - start)
    return [1000 * statistics.median(taken) for taken in times]


def measure(case: str, options: argparse.Namespace) -> list[str]:
    name, form = case.split(":")
    source = options.folder / f"{name}.onnx"
    feeds = dict(np.load(source.with_suffix(".npz")))
    right = session_for(source, 1).run(None, feeds)[0]
    is_bf16 = form == "bf16"
    path = source if is_bf16 else quantized(source, form, feeds, options.folder / "quantized")
    model = trijet.compile(
        path, threads=options.threads, cpu=options.cpu, precision="bf16" if is_bf16 else "fp32"
    )
    peer = session_for(path, options.threads)
    ours, theirs = milliseconds([lambda: model.run(feeds), lambda: peer.run(None, feeds)], options)
    results = model.run(feeds)[0], peer.run(None, feeds)[0]
    errors = [f"{np.linalg.norm(y - right) / np.linalg.norm(right):.4f}" for y in results]
    return [name, form, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}", *errors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--calls", type=int, default=10, help="in each turn")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Model | Form | trijet, ms | onnxruntime | Ratio | Error | onnxruntime's |")
    print("| --- | --- |" + " ---: |" * 5)
    for case in options.cases:
        print("|", " | ".join(measure(case, options)), "|", flush=True)


if __name__ == "__main__":
    main()
