"""Two processes of two threads each on two cores: how much slower each is than alone.

    python bench/contention.py MODEL.onnx...

Each figure is the mean time of a call, since stalls are the point. The exit status is 1 if any
process is over 3 times slower. Open sizes are 1 on the first axis, and 64 on the others.
"""

import argparse
import multiprocessing
import os
import sys
import time
from multiprocessing.pool import Pool
from pathlib import Path

import numpy as np

import trijet

MOST_SLOWDOWN = 3


def mean_seconds(path: Path, start: float, seconds: float) -> float:
    model = trijet.compile(path, threads=2)
    inputs = []
    for port in model.inputs:
        shape = [n if isinstance(n, int) else 64 if i else 1 for i, n in enumerate(port.shape)]
        inputs.append(np.ones(shape, port.dtype))
    while time.monotonic() < start:
        model(*inputs)
    calls, start = 0, time.monotonic()
    while time.monotonic() < start + seconds:
        model(*inputs)
        calls += 1
    return (time.monotonic() - start) / calls


def together(pool: Pool, processes: int, path: Path, seconds: float) -> list[float]:
    job = (path, time.monotonic() + 1, seconds)
    return pool.starmap(mean_seconds, [job] * processes, chunksize=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    worst = 0.0
    print("| Model | Alone, µs | Together, µs | Slowdown |\n| --- | --- | --- | --- |")
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(time.sleep, [0.5, 0.5], chunksize=1)  # both have started
        for path in arguments.models:
            trijet.compile(path, threads=2)  # fills the cache
            (alone,) = together(pool, 1, path, arguments.seconds)
            pair = together(pool, 2, path, arguments.seconds)
            worst = max(worst, max(pair) / alone)
            both = ", ".join(f"{seconds * 1e6:.1f}" for seconds in pair)
            print(f"| {path.stem} | {alone * 1e6:.1f} | {both} | {max(pair) / alone:.2f} |")
    sys.exit(worst > MOST_SLOWDOWN)


if __name__ == "__main__":
    main()
