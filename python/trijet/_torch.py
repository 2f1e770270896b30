"""PyTorch modules come in through PyTorch's own ONNX exporter."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from trijet._core import Error
from trijet._extras import require


def _as_tensor(value: Any) -> Any:
    return torch.tensor(value) if isinstance(value, np.ndarray) else value


def _export(module: Any, example: Any, path: str) -> None:
    require("onnxscript", "exporting a torch module")
    named = example if isinstance(example, Mapping) else {}
    inputs = () if named else example if isinstance(example, tuple | list) else (example,)
    torch.onnx.export(
        module,
        tuple(map(_as_tensor, inputs)),
        path,
        kwargs={name: _as_tensor(value) for name, value in named.items()},
        verbose=False,
    )


@contextmanager
def in_inference(module: Any) -> Iterator[None]:
    """For running or exporting a module, which gets its own mode back afterwards."""
    if not isinstance(module, torch.nn.Module):
        raise Error(f"a source from torch must be a torch.nn.Module, not {type(module).__name__}")
    modes = [(part, part.training) for part in module.modules()]
    try:
        module.eval()
        yield
    except Error:
        raise
    except Exception as error:  # the user's code runs, and may raise anything
        raise Error(f"PyTorch could not export the module: {error}") from error
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def exported(module: Any, example: Any) -> Iterator[str]:
    """A temporary ONNX file of the module as it is in inference."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        with in_inference(module):
            if example is None:
                raise Error(
                    "a torch module needs example inputs: trijet.compile(module, example=x)"
                )
            _export(module, example, path)
        yield path
