"""Seeded random Keras models and configurations, with what hls4ml itself predicts for them.

    python hls4ml_cases.py OUT_DIR SEED...

Writes OUT_DIR/SEED/model.h5, config.json and data.npz (inputs x0, ..., and hls4ml's output y).
Needs keras 3, hls4ml and g++.
"""

import json
import multiprocessing
import os
import random
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "torch")

import hls4ml
import keras
import numpy as np
from keras import layers

SAMPLES = 48
ROUNDINGS = ["TRN", "TRN_ZERO", "RND", "RND_ZERO", "RND_INF", "RND_MIN_INF", "RND_CONV"]
OVERFLOWS = ["WRAP", "SAT", "SAT", "SAT_SYM", "SAT_ZERO"]
CURVES = ["relu", "sigmoid", "tanh", "softplus", "softsign", "elu", "selu", "linear"]


def random_type(r):
    integer = r.randint(3, 7)
    modes = r.choice(
        ["", f",{r.choice(ROUNDINGS)}", f",{r.choice(ROUNDINGS)},{r.choice(OVERFLOWS)}"]
    )
    return f"fixed<{integer + r.randint(5, 12)},{integer}{modes}>"


def activation(r, x):
    choices = [layers.LeakyReLU(r.choice([0.3, 0.125])), layers.ELU(0.7), layers.ReLU()]
    choices += [layers.PReLU()] if len(x.shape) == 2 else []
    return r.choice(choices + [layers.Activation(r.choice(CURVES)) for _ in range(4)])(x)


def windows(r, x, rank):
    conv, depthwise, separable, largest, mean, padding, overall_mean, overall_largest = (
        getattr(layers, f"{name}{rank}D")
        for name in [
            "Conv",
            "DepthwiseConv",
            "SeparableConv",
            "MaxPooling",
            "AveragePooling",
            "ZeroPadding",
            "GlobalAveragePooling",
            "GlobalMaxPooling",
        ]
    )
    options = {"padding": r.choice(["same", "valid"]), "use_bias": r.random() < 0.7}
    x = conv(r.randint(2, 4), r.randint(1, 3), strides=r.choice([1, 1, 2]), **options)(x)
    x = layers.BatchNormalization()(x) if r.random() < 0.5 else x
    x = activation(r, x)
    x = r.choice([depthwise(2, **options), separable(3, 2, **options), padding(1)])(x)
    x = r.choice([largest, mean])(min(r.choice([2, 3]), x.shape[1]))(x)
    return r.choice([layers.Flatten, layers.Flatten, overall_mean, overall_largest])()(x)


def recurrent(r, x):
    cell = r.choice([layers.LSTM, layers.GRU])(r.randint(2, 5), return_sequences=r.random() < 0.4)
    x = cell(x)
    return layers.Flatten()(x) if len(x.shape) == 3 else x


def branches(r, x):
    left, right = (activation(r, layers.Dense(6)(x)) for _ in range(2))
    merges = [layers.Add, layers.Subtract, layers.Multiply, layers.Average, layers.Maximum]
    merges += [layers.Minimum, layers.Concatenate]
    return r.choice(merges)()([left, right])


def random_model(r, family):
    shape = {"dense": (8,), "line": (12, 2), "image": (9, 9, 2), "recurrent": (4, 3)}[family]
    x = first = keras.Input(shape)
    if family == "recurrent":
        x = recurrent(r, x)
    elif family != "dense":
        x = windows(r, x, len(shape) - 1)
    else:
        x = layers.Dense(12, activation=r.choice(CURVES))(x)
        x = branches(r, layers.BatchNormalization()(x) if r.random() < 0.5 else x)
    x = layers.Dense(r.randint(3, 6))(x)
    model = keras.Model(first, layers.Softmax()(x) if r.random() < 0.4 else x)
    numbers = np.random.default_rng(r.getrandbits(32))
    for weight in model.weights:
        values = numbers.normal(0, 0.5, weight.shape)
        is_variance = weight.name == "moving_variance"
        weight.assign((np.exp(values) if is_variance else values).astype(np.float32))
    return model


def random_config(r, model, backend):
    config = hls4ml.utils.config_from_keras_model(
        model,
        granularity=r.choice(["model", "type", "name", "name"]),
        backend=r.choice([None, backend]),
        default_precision=random_type(r),
        default_reuse_factor=r.choice([1, 2, 4]),
        max_precision=r.choice([None, "fixed<30,12>"]),
    )
    lacks_resource = any(
        isinstance(x, (layers.DepthwiseConv1D, layers.SeparableConv1D)) for x in model.layers
    )
    config["Model"]["Strategy"] = r.choice(["Latency", "Latency" if lacks_resource else "Resource"])
    for entry in config.get("LayerName", {}).values():
        for role in entry.get("Precision", {}):
            if role in ("result", "weight", "bias", "scale", "accum") and r.random() < 0.4:
                entry["Precision"][role] = random_type(r)
        if "TableSize" in entry:
            entry["TableSize"] = r.choice([256, 1024, 2048])
        if "Implementation" in entry:
            entry["Implementation"] = r.choice(["stable", "latency", "legacy", "argmax"])
    return config


def write_case(seed, out):
    r = random.Random(seed)
    keras.backend.clear_session()
    model = random_model(r, ["dense", "line", "image", "recurrent"][seed % 4])
    backend, io_type = r.choice(["Vivado", "Vitis"]), r.choice(["io_parallel", "io_stream"])
    config = random_config(r, model, backend)
    x = np.random.default_rng(seed).normal(0, 1.5, (SAMPLES, *model.input_shape[1:]))
    x = x.astype(np.float32)
    saved = json.dumps({"Backend": backend, "IOType": io_type, "HLSConfig": config})
    with tempfile.TemporaryDirectory() as project:
        peer = hls4ml.converters.convert_from_keras_model(
            model, hls_config=config, backend=backend, io_type=io_type, output_dir=project
        )
        peer.compile()
        y = peer.predict(x)
    folder = out / str(seed)
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model.h5")
    (folder / "config.json").write_text(saved)
    np.savez(folder / "data.npz", x0=x, y=y)


if __name__ == "__main__":
    for seed in sys.argv[2:]:
        # In a child, as hls4ml's C++ aborts on some settings.
        child = multiprocessing.get_context("fork").Process(
            target=write_case, args=(int(seed), Path(sys.argv[1]))
        )
        child.start()
        child.join()
