"""Keras models in fixed point: right by default, and in hls4ml's arithmetic equal to hls4ml."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from keras_fixtures import cases, data, model_files

import trijet

MODELS = Path(os.environ.get("TRIJET_MODELS", "absent"))
MORE_CASES = os.environ.get("TRIJET_HLS4ML_CASES")  # a folder that hls4ml_cases.py wrote


def each_of(found):
    return pytest.mark.parametrize("case", found, ids=lambda c: f"{c.parent.name}-{c.name}")


def run(model, inputs):
    return model.run({port.name: x for port, x in zip(model.inputs, inputs, strict=True)})


def assert_close(model, outputs, expected, share):
    for port, y, wanted in zip(model.outputs, outputs, expected, strict=True):
        spread = np.ptp(wanted.astype(float))
        error = np.abs(y.astype(float) - wanted).max()
        assert error <= share * spread, port.name


@each_of(cases("traps") + cases("keras2") + cases("keras3"))
def test_defaults_are_within_two_percent(case):
    inputs, expected = data(case)
    shapes = None
    if case.name == "sequential":  # its length is open
        shapes = {trijet.compile(model_files(case)[0]).inputs[0].name: inputs[0][:1].shape}
    model = trijet.compile(model_files(case)[0], target="hls", shapes=shapes)
    assert_close(model, run(model, inputs), expected, 0.02)


@each_of(cases("quantized2") + cases("quantized3"))
def test_a_quantized_model_gives_its_own_result(case):
    inputs = [(np.round(x * 256) / 256).astype(x.dtype) for x in data(case)[0]]
    model = trijet.compile(model_files(case)[0], target="hls")
    expected = run(trijet.compile(model_files(case)[0]), inputs)
    has_last_table = case.name.endswith("_inexact")
    assert_close(model, run(model, inputs), expected, 0.02 if has_last_table else 1e-6)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@each_of(sorted(Path(MORE_CASES).iterdir()) if MORE_CASES else cases("hls4ml"))
def test_hls4ml_arithmetic_gives_its_bits(case):
    config, arrays = json.loads((case / "config.json").read_text()), np.load(case / "data.npz")
    config["HLSConfig"]["Model"]["Arithmetic"] = "hls4ml"
    model = trijet.compile(case / "model.h5", target="hls", config=config)
    np.testing.assert_array_equal(model(arrays["x0"]), arrays["y"])


@pytest.mark.skipif(not MODELS.is_dir(), reason="TRIJET_MODELS names no folder")
@pytest.mark.parametrize(
    ("name", "share"),
    [
        ("keras/KERAS_3layer.json", 0.02),
        ("keras/KERAS_conv1d_small.json", 0.02),
        ("keras/KERAS_conv2d_model.json", 0.02),
        ("keras/qkeras_mnist_cnn.json", 0.02),
        ("keras/KERAS_3layer_binary_smaller.json", 1e-6),
        ("keras/hgq_jet_classifier.h5", 0),
    ],
)
def test_trained_models(name, share):
    model = trijet.compile(MODELS / name, target="hls")
    x = np.random.default_rng(0).normal(size=(500, *model.inputs[0].shape[1:]))
    inputs = [(np.round(x * 64) / 64).astype(np.float32)]
    assert_close(model, run(model, inputs), run(trijet.compile(MODELS / name), inputs), share)
