"""What release 0.1.0 wrote must keep opening. Its tuning file is in test_tuning.py.

The archives are never written again. Commit e69ab34 wrote format_1.tar.xz. Commit e8ad7ba wrote
stored_0.1.tar.xz from small_models.network(), with --cpu generic, and its results for X.
"""

import pickle
import platform
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from hls_support import needs_headers
from small_models import X, assert_answer, weights_of

import trijet
from trijet.hls4ml.converters import link_existing_project, load_saved_model

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="holds code for x86-64")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("stored_0.1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def recorded(stored):
    with np.load(stored / "results.npz") as results:
        return dict(results)


def test_a_model_folder_of_format_1_loads(tmp_path):
    with tarfile.open(Path(__file__).with_name("format_1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    subprocess.run(["make", "-s", "-C", tmp_path / "format_1", "libmodel.so"], check=True)
    model, w = trijet.load(tmp_path / "format_1"), weights_of(0, 8)
    x = np.tile(X, (5000, 1))  # enough to wake the threads
    np.testing.assert_allclose(model(x), np.tanh(x @ w["w1"] @ w["w2"]) @ w["w3"], atol=1e-5)
    assert model.explain()["kernels"]
    model.save(tmp_path / "again")
    assert (trijet.load(tmp_path / "again")(X) == model(X)).all()


@needs_x86
@pytest.mark.parametrize("target", ["hls", "verilog", "cuda-sim"])
def test_the_folder_of_a_target_loads_and_is_saved_whole(stored, recorded, target, tmp_path):
    model = trijet.load(stored / target)
    np.testing.assert_array_equal(model(X), recorded[target])
    assert model.explain()["target"] == target
    model.save(tmp_path / "again")
    for name in model.explain()["files"]:
        assert (tmp_path / "again" / name).read_bytes() == (stored / target / name).read_bytes()


def test_the_design_of_a_project_compiles_to_the_same_bits(stored, recorded):
    model = trijet.compile(stored / "verilog" / "design.tj", target="verilog")
    np.testing.assert_array_equal(model(X), recorded["verilog"])


@needs_x86
@needs_headers
def test_an_hls_project_predicts_through_its_own_code(stored, recorded):
    np.testing.assert_array_equal(link_existing_project(stored / "hls").predict(X), recorded["hls"])


@needs_x86
def test_a_pickled_model_loads(stored, recorded):
    y = pickle.loads((stored / "cpu.pickle").read_bytes())(X)
    np.testing.assert_array_equal(y, recorded["cpu"])
    assert_answer(y)


def test_a_saved_hls4ml_model_keeps_its_bits(stored, recorded, tmp_path):
    model = load_saved_model(stored / "saved.fml", tmp_path / "project")
    model.compile()
    np.testing.assert_array_equal(model.predict(X), recorded["fml"])
