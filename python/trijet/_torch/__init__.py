"""PyTorch modules come in through PyTorch's own ONNX exporter."""

import inspect
import os
import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from trijet._core import Error
from trijet._extras import require
from trijet._sources import Shapes


def _as_tensor(value: Any) -> Any:
    """A copy, since the exporter takes a tensor that is given twice for one input."""
    if isinstance(value, np.ndarray):
        return torch.tensor(value)
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def _arguments(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        return (), {name: _as_tensor(value) for name, value in example.items()}
    return tuple(map(_as_tensor, example if isinstance(example, tuple | list) else [example])), {}


def _name_outputs(exported: Any) -> None:
    """After the keys of a dict or a ModelOutput."""
    layout, graph = exported.exported_program.call_spec.out_spec, exported.model.graph
    keys = layout.context
    if not isinstance(keys, list) or not len(keys) == layout.num_leaves == len(graph.outputs):
        return
    taken = {
        value.name for node in graph.all_nodes() for value in [*node.inputs, *node.outputs] if value
    }
    for key, output in zip(keys, graph.outputs, strict=True):
        if isinstance(key, str) and key not in taken:
            output.name = key


def export(module: Any, example: Any, shapes: Shapes, translations: Mapping[Any, Any]) -> Any:
    """An ONNXProgram, with trijet's corrections and then the caller's `translations`."""
    require("onnxscript", "exporting a torch module")
    from trijet._torch import corrections, sizes

    arguments, keywords = example = _arguments(example)
    names = inspect.signature(module.forward).parameters if shapes else ()
    given = dict(zip(names, arguments, strict=False)) | keywords
    tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
    axes = sizes.open_axes(tensors, shapes).dynamic_shapes(module, *example) if shapes else None
    options = {
        "custom_translation_table": {**corrections.TRANSLATIONS, **translations},
        "dynamic_shapes": axes,
        "optimize": False,  # or it takes x + 1e-9 and x * 1.00001 for x
        "verbose": False,
    }
    # With gradients on, attention under a learned bias changes its strides between two tracings.
    with corrections.in_exporter(), torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*_flat_weights")  # of PyTorch's own recurrent layers
        exported = torch.onnx.export(module, arguments, kwargs=keywords, **options)
    if shapes:
        sizes.keep_open(exported, module, example, tensors, shapes)
    _name_outputs(exported)
    return exported


def _cause(error: BaseException) -> str:
    """The exporter wraps an error in its advice, and before that in the node that it was at."""
    wrappers = []
    while isinstance(error, torch.onnx.OnnxExporterError) and error.__cause__:
        wrappers.append(str(error).split(". See the stack trace")[0])
        error = error.__cause__
    if type(error).__name__ == "GuardOnDataDependentSymNode":
        place = re.search(r'File ".*', str(error))
        cause = "a branch or a size depends on the values of a tensor; use torch.where"
        return f"{cause} ({place[0]})" if place else cause
    return f"{error} ({wrappers[1]})" if len(wrappers) > 1 else str(error)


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
        raise Error(f"PyTorch could not export the module: {_cause(error)}") from error
    finally:
        for part, training in modes:
            part.training = training


@contextmanager
def exported(module: Any, example: Any, shapes: Shapes) -> Iterator[str]:
    """A temporary ONNX file of the module as it is in inference."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "model.onnx")
        with in_inference(module):
            if example is None:
                raise Error(
                    "a torch module needs example inputs: trijet.compile(module, example=x)"
                )
            export(module, example, shapes, {}).save(path, external_data=True)
        yield path
