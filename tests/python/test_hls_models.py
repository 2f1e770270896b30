"""The written C++ of whole models, built with g++, equals the emulator in every bit.

A build takes seconds, so each model in QUICK runs one way. TRIJET_HLS_MATRIX=1 runs every model,
configuration and Keras trap with both IO types and both strategies.
"""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hls_support import needs_headers

import trijet

pytestmark = [needs_headers, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

MODELS = Path(os.environ.get("TRIJET_MODELS", "no models"))
TRAPS = Path(__file__).parents[1] / "cases" / "keras_traps.py"
IS_WHOLE = bool(os.environ.get("TRIJET_HLS_MATRIX"))
WAYS = list(itertools.product(["io_parallel", "io_stream"], ["Latency", "Resource"]))
QUICK = [
    ("keras/KERAS_3layer_weights.h5", "io_parallel", "Resource"),
    ("onnx/conv2d_small_mp_keras.onnx", "io_stream", "Latency"),
    ("config-files/qkeras_3layer_config.yml", "io_stream", "Resource"),
]


def whole_matrix():
    patterns = ["keras/*.h5", "keras/*.keras", "onnx/*.onnx", "*.yml", "config-files/*.yml"]
    paths = [path for pattern in patterns for path in sorted(MODELS.glob(pattern))]
    return [(str(path.relative_to(MODELS)), *way) for path in paths for way in WAYS]


def source_of(path):
    """The model, its weights and its configuration."""
    if path.suffix == ".yml":
        import yaml

        config = yaml.safe_load(path.read_text())
        model, weights = MODELS / config.pop("KerasJson"), MODELS / config.pop("KerasH5")
        config.pop("InputData", None), config.pop("OutputPredictions", None)
        return model, weights, config
    if not path.name.endswith("_weights.h5"):
        return path, None, {}
    layouts = [json for json in path.parent.glob("*.json") if path.name.startswith(json.stem)]
    return max(layouts, key=lambda json: len(json.name)), path, {}


def compiled(model, weights, config, io_type, strategy):
    keys = config.setdefault("HLSConfig", {}).setdefault("Model", {})
    keys["Strategy"] = strategy
    keys.setdefault("ReuseFactor", 4 if strategy == "Resource" else 1)
    config |= {"IOType": io_type, "Backend": "Vitis" if strategy == "Resource" else "Vivado"}
    return trijet.compile(model, target="hls", weights=weights, config=config)


def assert_same_bits(model, feeds):
    for simulated, emulated in zip(model.simulate(feeds), model.run(feeds), strict=True):
        np.testing.assert_array_equal(simulated, emulated, strict=True)
        assert emulated.any()


def random_feeds(model, samples=6):
    random = np.random.default_rng(0)
    feeds = {}
    for port in model.inputs:
        shape = (samples, *port.shape[1:])
        is_count = shape[1:] == (1,)  # GarNet's number of vertices
        values = random.integers(1, 30, shape) if is_count else random.uniform(-1, 2, shape)
        feeds[port.name] = values.astype(port.dtype)
    return feeds


@pytest.mark.skipif(not MODELS.is_dir(), reason="needs TRIJET_MODELS")
@pytest.mark.parametrize(("name", "io_type", "strategy"), whole_matrix() if IS_WHOLE else QUICK)
def test_real_model(name, io_type, strategy):
    model = compiled(*source_of(MODELS / name), io_type, strategy)
    assert_same_bits(model, random_feeds(model))


@pytest.fixture(scope="module")
def traps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    subprocess.run([sys.executable, TRAPS, folder], check=True, capture_output=True)
    return sorted(folder.iterdir())


@pytest.mark.skipif(not IS_WHOLE, reason="needs TRIJET_HLS_MATRIX, Keras and PyTorch")
@pytest.mark.parametrize(("io_type", "strategy"), WAYS)
def test_keras_traps(traps, io_type, strategy, subtests):
    assert traps
    for case in traps:
        with subtests.test(case.name):
            model = compiled(next(case.glob("model.*")), None, {}, io_type, strategy)
            data = np.load(case / "data.npz")
            assert_same_bits(model, {x.name: data[f"x{i}"] for i, x in enumerate(model.inputs)})
