"""What release 0.1.0 wrote must keep opening. Its tuning file is in test_tuning.py."""

import subprocess
import tarfile
from pathlib import Path

import numpy as np
from small_models import X, weights_of

import trijet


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
