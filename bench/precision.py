"""The precision search beside uniform fixed<16,6>: multiplier cost and error on unseen samples.

    python precision.py MODEL [--samples FILE.npy] [--tolerance T ...]

Without a file the samples are seeded and normal, as a standardised data set is. Half of them go to
the search, and the error is measured on the rest, against the float model.
"""

from __future__ import annotations

import argparse
import time
import warnings
from typing import Any

import numpy as np

import trijet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--samples")
    parser.add_argument("--tolerance", type=float, nargs="*", default=[0.01, 0.03, 0.1])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    exact = trijet.compile(args.model)
    shape = (20_000, *exact.inputs[0].shape[1:])
    x = np.load(args.samples) if args.samples else np.random.default_rng(0).normal(size=shape)
    seen, unseen = np.array_split(x.astype(np.float32), 2)
    expected = exact(unseen)

    uniform = {"Model": {"Precision": "fixed<16,6>"}}
    designs: dict[str, dict[str, Any]] = {
        "fixed<16,6>, hls4ml's arithmetic": {
            "config": {"Model": uniform["Model"] | {"Arithmetic": "hls4ml"}}
        },
        "fixed<16,6>": {"config": uniform},
    }
    designs |= {f"search to {t}": {"samples": seen, "tolerance": t} for t in args.tolerance}
    print("| Types | Multiplier cost | Largest error | Mean error | Seconds |")
    print("| --- | --- | --- | --- | --- |")
    for name, options in designs.items():
        start = time.perf_counter()
        built = trijet.compile(args.model, target="hls", **options)
        seconds = time.perf_counter() - start
        cost = sum(layer["multiplier_cost"] for layer in built.explain()["layers"])
        error = np.abs(built(unseen) - expected) / np.ptp(expected)
        print(f"| {name} | {cost:,} | {error.max():.2%} | {error.mean():.3%} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
