"""Compile a neural network into low-latency code, and run it."""

from typing import TYPE_CHECKING, Any

from trijet._compile import compile
from trijet._core import Error
from trijet._core import version as __version__
from trijet._model import Model, Overflow, Port, load
from trijet._paths import include_dir, library_dir

if TYPE_CHECKING:
    from trijet._front import Point, Sweep
    from trijet._session import (
        ExecutionMode,
        ExecutionOrder,
        GraphOptimizationLevel,
        InferenceSession,
        IOBinding,
        ModelMetadata,
        NodeArg,
        OrtValue,
        RunOptions,
        SessionOptions,
        get_all_providers,
        get_available_providers,
        get_device,
        set_default_logger_severity,
        set_default_logger_verbosity,
    )
    from trijet._sweep import sweep

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "IOBinding",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "Error",
    "Model",
    "Overflow",
    "Point",
    "Port",
    "Sweep",
    "__version__",
    "compile",
    "include_dir",
    "library_dir",
    "load",
    "sweep",
]
_LAZY = {"Point": "_front", "Sweep": "_front", "sweep": "_sweep"}


def __getattr__(name: str) -> Any:
    """Sweeps, and the names of onnxruntime's interface, are loaded by their first use."""
    if name not in __all__:
        raise AttributeError(f"module 'trijet' has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("trijet." + _LAZY.get(name, "_session")), name)
