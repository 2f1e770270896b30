"""Builds every model of a folder for two GPUs, and reports what that took. It needs no GPU.

    python gpu_build.py ZOO_DIR [NAME ...] [--builds sm_90a:fp16 sm_80:fp32 ...] [--simulate]

It fails if a kernel spills registers, or if attention or a chain has a relayout. With
--simulate, each also runs on cuda-sim, and its relative L2 distance from onnxruntime is shown.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

COMMAND = Path(__file__).parents[1] / "build" / "trijet"


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build(model: Path, gpu: str, precision: str) -> tuple[list[dict[str, Any]], float, float]:
    """Its kernels, and the seconds on the clock and on all CPUs, with an empty cache."""
    options = ["--json", "--target", "cuda", "--gpu", gpu, "--precision", precision]
    with tempfile.TemporaryDirectory() as cache:
        started, used = time.perf_counter(), cpu_seconds()
        environment = os.environ | {"TRIJET_CACHE": cache}
        text = subprocess.check_output([COMMAND, "explain", model, *options], env=environment)
        return json.loads(text)["kernels"], time.perf_counter() - started, cpu_seconds() - used


def simulated_error(model: Path, gpu: str, precision: str) -> float:
    import numpy as np
    import onnxruntime

    import trijet

    feeds = dict(np.load(model.with_suffix(".npz")))
    wanted = onnxruntime.InferenceSession(model).run(None, feeds)[0]
    got = trijet.compile(model, "cuda-sim", precision=precision, gpu=gpu).run(feeds)[0]
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def faults_of(kernel: dict[str, Any]) -> list[str]:
    name = f"{kernel['name']} ({kernel['generator']} {kernel['config']})"
    stays_in_registers = kernel["generator"] in ("attention", "chain")
    faults = []
    if kernel.get("spilled_bytes"):
        faults.append(f"{name} spills {kernel['spilled_bytes']} bytes")
    if stays_in_registers and kernel["relayouts"]:
        faults.append(f"{name} has a relayout")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--builds", nargs="+", default=["sm_90a:fp16", "sm_80:fp16"])
    parser.add_argument("--simulate", action="store_true")
    arguments = parser.parse_args()
    names = arguments.names or sorted(path.stem for path in arguments.zoo.glob("*.onnx"))
    faults: set[str] = set()
    print("| Model | Build | Launches | Kernels | Most registers | Seconds | CPU seconds | Error |")
    print("|" + " --- |" * 8)
    for name in names:
        for choice in arguments.builds:
            model, (gpu, precision) = arguments.zoo / f"{name}.onnx", choice.split(":")
            kernels, seconds, used = build(model, gpu, precision)
            distinct = len({kernel["name"] for kernel in kernels if "registers" in kernel})
            registers = max(kernel.get("registers", 0) for kernel in kernels)
            row = [name, choice, len(kernels), distinct, registers, f"{seconds:.1f}", f"{used:.1f}"]
            row.append(
                f"{simulated_error(model, gpu, precision):.1e}" if arguments.simulate else ""
            )
            print("|", " | ".join(map(str, row)), "|", flush=True)
            faults |= {f"{name} {choice}: {fault}" for k in kernels for fault in faults_of(k)}
    sys.exit("\n".join(sorted(faults)) or None)


if __name__ == "__main__":
    main()
