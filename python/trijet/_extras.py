"""Packages that only some features need, and how to get one that is missing."""

import importlib
from typing import Any

from trijet._core import Error

# A package's extra in pyproject.toml.
EXTRAS = {
    "dask": "dask",
    "distributed": "dask",
    "matplotlib": "profiling",
    "onnx": "onnx",
    "onnxscript": "pytorch",
    "torch": "pytorch",
}


class MissingExtra(Error, ImportError):
    """Also an ImportError, since importing a module of trijet can raise it."""


def require(module: str, feature: str) -> Any:
    """Imports a module, as in `require("matplotlib.pyplot", "profiling")`."""
    package = module.partition(".")[0]
    try:
        importlib.import_module(package)
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        missing = (error.name or package).partition(".")[0]
        raise MissingExtra(
            f"{feature} needs {missing}: pip install 'trijet[{EXTRAS[package]}]'"
        ) from error
