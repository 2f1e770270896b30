"""The models on which a tempting reading is wrong, and the files that are no models."""

import re

import bad_files
import numpy as np
import onnx_traps
import pytest

import trijet


@pytest.fixture(scope="module")
def traps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traps")
    onnx_traps.SUITE.write(folder)
    return folder


@pytest.mark.parametrize("name", [case.__name__ for case in onnx_traps.SUITE.cases])
def test_trap(traps, name):
    model = trijet.compile(traps / name / "model.onnx")
    inputs, expected = (np.load(traps / name / file) for file in ("inputs.npz", "expected.npz"))
    results = model.run({port.name: inputs[f"x{i}"] for i, port in enumerate(model.inputs)})
    assert len(results) == len(expected)
    for i, result in enumerate(results):
        np.testing.assert_allclose(
            result, expected[f"y{i}"], rtol=onnx_traps.RTOL, atol=onnx_traps.ATOL, strict=True
        )


@pytest.mark.parametrize("file", bad_files.FILES, ids=lambda file: file.make.__name__)
def test_bad_file_is_refused_with_its_cause(tmp_path, file):
    path = tmp_path / file.folder / "bad.onnx"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(file.make(path))
    with pytest.raises(trijet.Error) as refusal:
        trijet.compile(path)
    # The folder is named after this test, and must not supply the cause.
    assert re.search(file.cause, str(refusal.value).replace(str(tmp_path), ""), re.IGNORECASE)
