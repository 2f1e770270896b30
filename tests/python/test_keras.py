"""Keras models give Keras's answers, in every form in which they can be saved."""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from keras_fixtures import cases, data, model_files, root

import trijet

MODELS = Path(os.environ.get("TRIJET_MODELS", "absent"))
needs_models = pytest.mark.skipif(not MODELS.is_dir(), reason="TRIJET_MODELS names no folder")


def each_case(*groups):
    found = [case for group in groups for case in cases(group)]
    return pytest.mark.parametrize("case", found, ids=lambda c: f"{c.parent.name}-{c.name}")


def assert_agrees(case, tolerance):
    model = trijet.compile(model_files(case)[0], threads=1)
    inputs, expected = data(case)
    outputs = model.run({port.name: x for port, x in zip(model.inputs, inputs, strict=True)})
    for port, y, wanted in zip(model.outputs, outputs, expected, strict=True):
        assert (y.shape, y.dtype.kind) == (wanted.shape, wanted.dtype.kind), port.name
        np.testing.assert_allclose(y, wanted, 0, tolerance, err_msg=port.name)


@each_case("traps")
def test_a_trap_is_avoided(case):
    assert_agrees(case, 1e-4)


@each_case("keras2", "keras3")
def test_layers_agree_with_keras(case):
    assert_agrees(case, 2e-5)


@each_case("quantized2", "quantized3")
def test_quantized_layers_agree_in_every_bit(case):
    assert_agrees(case, 4e-6 if case.name.endswith("_inexact") else 0)


@each_case("keras2", "keras3", "quantized3")
def test_every_saved_form_gives_the_same_graph(cli, case):
    graphs = {cli("opt", "--full", path).stdout for path in model_files(case)}
    assert len(graphs) == 1


def layers_of(text):
    """Each node that is not a constant, as its operator, layer and class."""
    pattern = r'= (?!const)(\w+) .*!class = "(\w+)".* @"(\w+)"$'
    return [(op, name, kind) for op, kind, name in re.findall(pattern, text, re.MULTILINE)]


def test_parts_of_layers_are_named(cli):
    found = layers_of(cli("opt", root() / "quantized2/qkeras_windows/whole.h5").stdout)
    assert ("conv", "q_conv2d", "QConv2D") in found
    assert ("powers_of_two", "q_conv2d_alpha", "ApplyAlpha") in found
    assert ("relu", "q_conv2d_relu", "Activation") in found
    assert ("identity", "q_conv1d_linear", "Activation") in found
    assert ("to_ternary", "q_separable_conv2d_pointwise", "QSeparableConv2D") in found


def test_layers_of_nested_models_get_names_of_their_own(cli):
    found = layers_of(cli("opt", root() / "keras3/nested/whole.keras").stdout)
    twins = [name for op, name, _ in found if op == "dense" and name.endswith("twin")]
    assert twins == ["twin", "functional_twin"] * 2


def test_markers_of_weights_cost_the_cpu_nothing(cli):
    path = root() / "quantized2/qkeras_weights/whole.h5"
    operators = {op for op, _, _ in layers_of(cli("opt", "--flow", "optimize", path).stdout)}
    assert operators == {"dense"}


def test_shapes_can_be_pinned():
    path = root() / "keras3/sequential/whole.keras"
    name = trijet.compile(path).inputs[0].name
    assert tuple(trijet.compile(path, shapes={name: (2, 9, 2)}).inputs[0].shape) == (2, 9, 2)
    with pytest.raises(trijet.Error, match="fixes axis 2 at 2, not 3"):
        trijet.compile(path, shapes={name: (2, 9, 3)})
    with pytest.raises(trijet.Error, match="no such input"):
        trijet.compile(path, shapes={"other": (2, 9, 2)})


def test_a_live_model_compiles(monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", os.environ.get("KERAS_BACKEND", "torch"))
    keras = pytest.importorskip("keras")
    live = keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, activation="tanh")])
    x = np.ones((4, 3), np.float32)
    np.testing.assert_allclose(trijet.compile(live)(x), live.predict_on_batch(x), atol=1e-6)


@needs_models
def test_garnet_gives_its_authors_answers():
    rows = np.loadtxt(MODELS / "data/garnet_1layer_input.dat", np.float32)
    model = trijet.compile(MODELS / "keras/garnet_1layer.json")
    y = model(rows[:, :-1].reshape(-1, 128, 4), rows[:, -1:].astype(np.int32))
    expected = np.loadtxt(MODELS / "data/garnet_1layer_output.dat")
    np.testing.assert_allclose(y[:, 0], expected, atol=1e-4)


@needs_models
def test_every_real_model_is_read(cli):
    folder = MODELS / "keras"
    paths = [p for p in folder.iterdir() if not p.name.endswith("_weights.h5")]
    assert len(paths) > 10
    for path in paths:
        assert "output %" in cli("opt", path).stdout
