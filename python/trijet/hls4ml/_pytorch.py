"""PyTorch and Brevitas modules as ONNX, with hls4ml's layer names and axis order."""

import inspect
import io
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from trijet._core import Error
from trijet._extras import require
from trijet._sources import comes_from
from trijet._torch import in_inference

# ONNX operators that hls4ml names after another PyTorch function.
_FUNCTIONS = {"Concat": "cat", "Gemm": "linear", "LeakyRelu": "leaky_relu", "Reshape": "view"}


_RECURRENT = {"RNN", "GRU", "LSTM"}
_ON_LAST_AXIS = {"MatMul", "Gather", "LayerNormalization"}


def _examples(module: Any, shape: Any) -> tuple[Any, ...]:
    if not isinstance(shape, list | tuple) or not shape:
        raise Error("a PyTorch model needs InputShape: give config_from_pytorch_model's result")
    shapes = shape if isinstance(shape[0], list | tuple) else [shape]
    first = next((part for part in module.modules() if not [*part.children()]), None)
    weights = next(module.parameters(), torch.zeros(1))
    dtype = torch.int64 if isinstance(first, torch.nn.Embedding) else weights.dtype
    sizes = [each[1:] if each[0] is None else each for each in shapes]
    return tuple(torch.zeros(1, *each, dtype=dtype, device=weights.device) for each in sizes)


def _export(module: Any, examples: tuple[Any, ...]) -> Any:
    """Tracing takes a fraction of the time of torch.export, and names nodes after modules."""
    onnx = require("onnx", "converting a torch module")
    names = [*inspect.signature(module.forward).parameters][: len(examples)]
    names = ["input_1" if name == "input" else name for name in names]
    options = {"input_names": names, "dynamo": False, "do_constant_folding": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's advice on itself
        if any(comes_from(part, "brevitas") for part in module.modules()):
            from brevitas.export import export_qonnx

            return export_qonnx(module, examples, **options | {"do_constant_folding": True})
        file = io.BytesIO()
        torch.onnx.export(module, examples, file, **options)
    return onnx.load_from_string(file.getvalue())


def _module_path(scopes: list[str]) -> str:
    """The exporter spells block.0.conv as block/block.0/conv."""
    path: list[str] = []
    for scope in scopes:
        parts = scope.split(".")
        shared = next((n for n in range(len(parts) - 1, 0, -1) if path[-n:] == parts[:n]), 0)
        path += parts[shared:]
    return ".".join(path)


def _name_layers(graph: Any, module: Any) -> None:
    """As torch.fx does: a layer by its place in the module, a function by its own name."""
    containers = {
        name
        for name, part in module.named_modules()
        if isinstance(part, torch.nn.Sequential) or not _is_library_layer(part)
    }
    known = {name for name, _ in module.named_modules()}
    calls: Counter[str] = Counter()
    for node in graph.node:
        scopes = node.name.strip("/").split("/")[:-1]
        for depth in range(1, len(scopes) + 1):
            path = _module_path(scopes[:depth])
            if (path if path in known else re.sub(r"_\d+$", "", path)) not in containers:
                node.name = re.sub(r"^(?=\d)", "_", path.replace(".", "_"))
                break
        else:
            name = _FUNCTIONS.get(node.op_type, node.op_type.lower())
            node.name = f"{name}_{calls[name]}" if calls[name] else name
            calls[name] += 1


def _is_library_layer(part: Any) -> bool:
    return type(part).__module__.startswith(("torch.nn", "brevitas.nn"))


def _move_channels(port: Any, is_input: bool) -> Any:
    """Makes a port channels-last, and returns the Transpose that joins it to the graph."""
    import onnx

    dims = port.type.tensor_type.shape.dim
    last = [0, *range(2, len(dims)), 1]
    sizes = [dims[axis].dim_value for axis in last]
    for dim, size in zip(dims, sizes, strict=True):
        dim.dim_value = size
    ends = [port.name, f"{port.name}_channels_first"]
    order = [last.index(axis) for axis in range(len(dims))] if is_input else last
    source, result = ends if is_input else ends[::-1]
    return onnx.helper.make_node(
        "Transpose", [source], [result], f"transpose_{port.name}", perm=order
    )


def _has_features_last(graph: Any) -> bool:
    """Such a model has no axis of channels to move."""
    kinds = {node.op_type for node in graph.node}
    has_windows = any("Conv" in kind or "Pool" in kind for kind in kinds)
    return bool(kinds & _RECURRENT or (kinds & _ON_LAST_AXIS and not has_windows))


def _lay_out(graph: Any, settings: Mapping[str, Any]) -> None:
    conversion = str(settings.get("ChannelsLastConversion") or "off").lower()
    if conversion not in ("full", "internal", "off"):
        raise Error(f'ChannelsLastConversion must be full, internal or off, not "{conversion}"')
    if conversion == "off" or _has_features_last(graph):
        return
    ports = [(port, True) for port in graph.input if conversion == "internal"]
    ports += [(port, False) for port in graph.output if not settings.get("TransposeOutputs")]
    weights = {tensor.name for tensor in graph.initializer}
    for port, is_input in ports:
        if len(port.type.tensor_type.shape.dim) < 3 or port.name in weights:
            continue
        for names in [side for node in graph.node for side in (node.input, node.output)]:
            names[:] = [f"{name}_channels_first" if name == port.name else name for name in names]
        graph.node.insert(0 if is_input else len(graph.node), _move_channels(port, is_input))


def to_onnx(config: Mapping[str, Any]) -> bytes:
    module, hls = config["PytorchModel"], config.get("HLSConfig", config)
    with in_inference(module):
        examples = _examples(module, config.get("InputShape") or hls.get("InputShape"))
        model = _export(module, examples)
    _name_layers(model.graph, module)
    _lay_out(model.graph, hls.get("Model") or {})
    return bytes(model.SerializeToString())
