"""Times trijet beside onnxruntime and OpenVINO, from Python, in fp32.

    python compare.py FOLDER [NAME ...] [--threads 2] [--tune]

FOLDER holds NAME.onnx and NAME.npz, as zoo.py writes them. The engines take turns. Each turn starts
with a pause, which lets the last engine's threads go to sleep and gives a call after idleness.
A peer runs at each thread count up to --threads, and every column shows its better one.
"""

from __future__ import annotations

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino

import trijet

PAUSE = 0.1
TOLERANCE = 1e-4
Feeds = dict[str, np.ndarray]


@dataclass
class Engine:
    name: str
    call: Callable[..., Any]
    arguments: tuple[Any, ...]
    warm: list[int] = field(default_factory=list)
    after_pause: list[int] = field(default_factory=list)

    def time_call(self) -> int:
        call, arguments, clock = self.call, self.arguments, time.perf_counter_ns
        start = clock()
        call(*arguments)
        return clock() - start

    def take_turn(self, seconds: float) -> None:
        time.sleep(PAUSE)
        self.after_pause.append(self.time_call())
        self.time_call()
        end = time.perf_counter() + seconds
        for _ in range(3):
            self.warm.append(self.time_call())
        while time.perf_counter() < end:
            self.warm.append(self.time_call())

    def figures(self) -> np.ndarray:
        """Microseconds: the median, the 99th percentile, and the median after a pause."""
        return np.array([*np.percentile(self.warm, [50, 99]), np.median(self.after_pause)]) / 1000


def with_onnxruntime(path: Path, feeds: Feeds, threads: int) -> Engine:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Engine("onnxruntime", session.run, (None, feeds))


def with_openvino(path: Path, feeds: Feeds, threads: int) -> Engine:
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", config).create_infer_request()
    return Engine("openvino", request.infer, (feeds, True))


def measure(path: Path, options: argparse.Namespace) -> tuple[dict[str, np.ndarray], float]:
    """Each engine's figures, and trijet's relative L2 error against onnxruntime."""
    feeds = dict(np.load(path.with_suffix(".npz")))
    model = trijet.compile(path, threads=options.threads, tune=options.tune, cpu=options.cpu)
    engines = [Engine("trijet", model.run, (feeds,))]
    for threads in sorted({1, options.threads}):
        engines += [with_onnxruntime(path, feeds, threads), with_openvino(path, feeds, threads)]
    results = [engine.call(*engine.arguments) for engine in engines]
    ours, theirs = results[0][0], results[1][0]
    for _ in range(options.rounds):
        for engine in engines:
            engine.take_turn(options.seconds)
    best: dict[str, np.ndarray] = {}
    for engine in engines:
        best[engine.name] = np.minimum(best.get(engine.name, np.inf), engine.figures())
    return best, float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--tune", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="the length of a turn")
    return parser.parse_args()


def main() -> None:
    from others import OTHERS
    from zoo import ZOO

    options = parse_options()
    entries = ZOO | OTHERS
    present = {path.stem for path in options.folder.glob("*.npz")}
    names = options.names or [n for n in entries if n in present] + sorted(present - set(entries))
    print("| Model | trijet, µs | onnxruntime | OpenVINO | Ratio | At p99 | After idle | Error |")
    print("| --- |" + " ---: |" * 7)
    ratios: dict[str, list[float]] = defaultdict(list)
    errors = []
    for name in names:
        best, error = measure(options.folder / f"{name}.onnx", options)
        ratio = np.minimum(best["onnxruntime"], best["openvino"]) / best["trijet"]
        times = [f"{t[0]:,.{2 if t[0] < 100 else 0}f}" for t in best.values()]
        cells = [name, *times, *(f"{r:.2f}" for r in ratio), f"{error:.0e}"]
        print("|", " | ".join(cells), "|", flush=True)
        errors.append(error)
        for group in (entries[name].group if name in entries else "other", "all"):
            ratios[f"{group}, against the faster peer"].append(ratio[0])
        ratios["all, against onnxruntime"].append(best["onnxruntime"][0] / best["trijet"][0])
    print("\nGeometric means:")
    for label, values in sorted(ratios.items()):
        print(f"  {statistics.geometric_mean(values):.2f}x  {label}")
    if not all(error < TOLERANCE for error in errors):
        raise SystemExit(f"an error is over {TOLERANCE}")


if __name__ == "__main__":
    main()
