"""A missing optional package names the line that installs it."""

import importlib
import sys
import tomllib
from pathlib import Path

import pytest

import trijet
from trijet._extras import EXTRAS, require


@pytest.mark.parametrize("package", EXTRAS)
def test_the_line_names_an_extra_that_has_the_package(package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(trijet.Error) as refusal:
        require(package, "this")
    assert str(refusal.value) == f"this needs {package}: pip install 'trijet[{EXTRAS[package]}]'"
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert package in " ".join(project["optional-dependencies"][EXTRAS[package]])


def test_the_backend_without_onnx_is_an_import_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "trijet.backend", raising=False)
    with pytest.raises(ImportError, match=r"backend needs onnx: pip install 'trijet\[onnx\]'"):
        importlib.import_module("trijet.backend")
