"""Compile a neural network into low-latency code, and run it."""

from trijet._compile import compile
from trijet._core import Error
from trijet._core import version as __version__
from trijet._model import Model, Overflow, Port, load
from trijet._paths import include_dir, library_dir

__all__ = [
    "Error",
    "Model",
    "Overflow",
    "Port",
    "__version__",
    "compile",
    "include_dir",
    "library_dir",
    "load",
]
