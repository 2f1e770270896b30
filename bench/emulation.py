"""Times trijet's emulator beside hls4ml's predict, with the same models, types and arithmetic.

    python emulation.py [NAME ...] [--peer PYTHON] [--samples 100000] [--peer-seconds 5]

PYTHON has hls4ml, Keras 2 and qkeras; it makes the models, whose weights are seeded. Each side runs
in a new process, with no cache, and its imports are not timed. hls4ml gets as many of the samples
as it manages in --peer-seconds, and the bits are compared on those.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

SHAPES = {"dense": (16,), "convolutional": (16, 16, 1), "recurrent": (20, 6), "qkeras": (16,)}


def layers_of(name: str) -> list[Any]:
    import qkeras
    from tensorflow.keras import layers

    if name == "dense":
        return [*(layers.Dense(n, activation="relu") for n in (64, 32, 32)), layers.Dense(5)]
    if name == "recurrent":
        return [layers.LSTM(20), layers.Dense(64, activation="relu"), layers.Dense(5)]
    if name == "convolutional":
        stages = [(layers.Conv2D(n, 3, activation="relu"), layers.MaxPool2D()) for n in (8, 16)]
        return [*stages[0], *stages[1], layers.Flatten(), layers.Dense(10)]
    bits = dict.fromkeys(("kernel_quantizer", "bias_quantizer"), "quantized_bits(6,0,alpha=1)")
    stack = []
    for units in (64, 32, 32):
        stack += [qkeras.QDense(units, **bits), qkeras.QActivation("quantized_relu(6)")]
    return [*stack, qkeras.QDense(5, **bits)]


def inputs_for(name: str, count: int) -> np.ndarray:
    return np.random.default_rng(1).standard_normal((count, *SHAPES[name]), dtype=np.float32)


def timed(call: Any, *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return call(*arguments), time.perf_counter() - start


def first_prediction(hls4ml: Any, name: str, folder: Path, changes: dict[str, str]) -> Any:
    config = json.loads((folder / "config.json").read_text())
    config["Model"] |= changes
    whole = hls4ml.utils.config.create_config(output_dir=str(folder / hls4ml.__name__))
    whole |= {"KerasH5": str(folder / "model.h5"), "HLSConfig": config}
    model = hls4ml.converters.keras_v2_to_hls(whole)
    model.compile()
    model.predict(inputs_for(name, 1))
    return model


def run_peer(name: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    import hls4ml
    from tensorflow import keras

    keras.utils.set_random_seed(0)
    net = keras.Sequential([keras.Input(SHAPES[name]), *layers_of(name)])
    net.add(keras.layers.Activation("softmax"))
    weights = net.get_weights()
    net.set_weights([w if w.ndim > 1 else np.random.normal(0, 0.1, w.shape) for w in weights])
    net.save(folder / "model.h5")
    granularity = "name" if name == "qkeras" else "model"
    config = hls4ml.utils.config_from_keras_model(net, granularity=granularity, backend="Vivado")
    (folder / "config.json").write_text(json.dumps(config, default=str))

    model, cold = timed(first_prediction, hls4ml, name, folder, {})
    x = inputs_for(name, options.samples)
    each = timed(model.predict, x[:100])[1] / 100
    y, seconds = timed(model.predict, x[: max(100, int(options.peer_seconds / each))])
    np.save(folder / "y.npy", y)
    return {"cold": cold, "rate": len(y) / seconds}


def run_trijet(name: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    from trijet import hls4ml

    model, cold = timed(first_prediction, hls4ml, name, folder, {"Arithmetic": "hls4ml"})
    x, wanted = inputs_for(name, options.samples), np.load(folder / "y.npy")
    runs = [timed(model.predict, x) for _ in range(5)]
    wrong = int((runs[0][0][: len(wanted)] != wanted).sum())
    seconds = statistics.median(seconds for _, seconds in runs)
    return {"cold": cold, "rate": len(x) / seconds, "compared": len(wanted), "wrong": wrong}


def in_new_process(python: str, side: str, name: str, folder: Path) -> dict[str, float]:
    command = [python, __file__, *sys.argv[1:], "--run", side, name, str(folder)]
    environment = os.environ | {"TRIJET_CACHE": str(folder / "cache")}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{side} failed on {name}:\n{done.stderr[-3000:]}")
    return dict(json.loads(done.stdout.splitlines()[-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SHAPES))
    parser.add_argument("--peer", default=sys.executable)
    parser.add_argument("--samples", type=int, default=100_000)
    parser.add_argument("--peer-seconds", type=float, default=5)
    parser.add_argument("--keep", type=Path, help="a folder for the models and the projects")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        side, name, folder = options.run
        run = run_peer if side == "hls4ml" else run_trijet
        return print(json.dumps(run(name, Path(folder), options)))

    print("| Model | hls4ml, samples/s | trijet | Ratio | hls4ml, cold | trijet | Ratio | Bits |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | ---: | --- |")
    ratios, wrong = [], 0.0
    for name in options.names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (options.keep or Path(scratch)).resolve() / name
            folder.mkdir(parents=True)
            peer = in_new_process(options.peer, "hls4ml", name, folder)
            own = in_new_process(sys.executable, "trijet", name, folder)
        ratios.append((own["rate"] / peer["rate"], peer["cold"] / own["cold"]))
        wrong += own["wrong"]
        print(
            f"| {name} | {peer['rate']:,.0f} | {own['rate']:,.0f} | {ratios[-1][0]:.0f}x "
            f"| {peer['cold']:.1f} s | {own['cold']:.2f} s | {ratios[-1][1]:.1f}x "
            f"| {own['wrong']} outputs differ in {own['compared']:,} samples |",
            flush=True,
        )
    rate, cold = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
    print(f"| Geometric mean | | | {rate:.0f}x | | | {cold:.1f}x | |")
    sys.exit("the bits differ" if wrong else None)


if __name__ == "__main__":
    main()
