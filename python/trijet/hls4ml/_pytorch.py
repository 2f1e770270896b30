"""PyTorch and Brevitas modules as ONNX, with hls4ml's layer names and axis order."""

import ast
import inspect
from collections.abc import Mapping
from typing import Any

import torch

from trijet._core import Error
from trijet._extras import require
from trijet._sources import comes_from
from trijet._torch import export, in_inference
from trijet.hls4ml._brevitas import to_qonnx

_RECURRENT = {"RNN", "GRU", "LSTM"}
_ON_LAST_AXIS = {"MatMul", "Gather", "LayerNormalization", "sdpa"}


def _examples(module: Any, shape: Any) -> tuple[Any, ...]:
    if not isinstance(shape, list | tuple) or not shape:
        raise Error("a PyTorch model needs InputShape: give config_from_pytorch_model's result")
    shapes = shape if isinstance(shape[0], list | tuple) else [shape]
    first = next((part for part in module.modules() if not [*part.children()]), None)
    weights = next(module.parameters(), torch.zeros(1))
    dtype = torch.int64 if isinstance(first, torch.nn.Embedding) else weights.dtype
    sizes = [each[1:] if each[0] is None else each for each in shapes]
    return tuple(torch.zeros(1, *each, dtype=dtype, device=weights.device) for each in sizes)


def _input_names(module: Any, count: int) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind != each.VAR_POSITIONAL]
    names += [f"input_{place + 1}" for place in range(len(names), count)]
    return ["input_1" if name == "input" else name for name in names[:count]]


def _layer_paths(module: Any) -> set[str]:
    """The parts that hls4ml does not look into."""
    return {
        path
        for path, part in module.named_modules(remove_duplicate=False)
        if path
        and type(part).__module__.startswith(("torch.nn", "brevitas.nn"))
        and not isinstance(part, torch.nn.Sequential | torch.nn.ModuleList | torch.nn.ModuleDict)
    }


def _call_of(step: Any, layers: set[str]) -> tuple[str, str, str]:
    """What a step is part of: a layer or a function, its name, and which of its calls."""
    for call, (path, _) in step.meta.get("nn_module_stack", {}).items():
        if path in layers:
            return "call_module", path, call
    call = step.meta.get("torch_fn", [f"{step.name}_0"])[0]
    return "call_method", call.rpartition("_")[0].strip("_"), call


def _name_layers(exported: Any, inputs: list[str], layers: set[str]) -> None:
    """By torch.fx, from which hls4ml has its names."""
    from onnxscript import ir

    namer, graph = torch.fx.Graph(), exported.model.graph
    ir.passes.common.OutputFixPass()(exported.model)  # a tensor for each port
    for port, name in zip(graph.inputs, inputs, strict=True):
        port.name = namer.placeholder(name).name
    ir.passes.common.NameFixPass()(exported.model)
    steps = [step for step in exported.exported_program.graph.nodes if step.op == "call_function"]
    calls = {step.name: _call_of(step, layers) for step in steps}
    names = {call: namer.create_node(*call[:2]).name for call in dict.fromkeys(calls.values())}
    for node in graph:
        if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
            node.name = names[calls[ast.literal_eval(scopes)[-1]]]


def _export(module: Any, examples: tuple[Any, ...]) -> tuple[Any, set[str]]:
    """A ModelProto, and the operators and functions in it."""
    require("onnx", "converting a torch module")
    inputs, layers = _input_names(module, len(examples)), _layer_paths(module)
    if any(comes_from(part, "brevitas") for part in module.modules()):
        model, functions = to_qonnx(module, examples, inputs, layers), set()
    else:
        require("onnxscript", "converting a torch module")
        from trijet.hls4ml._translations import TRANSLATIONS

        exported = export(module, examples, {}, TRANSLATIONS)
        _name_layers(exported, inputs, layers)
        model, steps = exported.model_proto, exported.exported_program.graph.nodes
        functions = {_call_of(step, set())[1] for step in steps if "torch_fn" in step.meta}
    return model, functions | {node.op_type for node in model.graph.node}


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


def _has_features_last(kinds: set[str]) -> bool:
    """Such a model has no axis of channels to move."""
    has_windows = any("Conv" in kind or "pool" in kind.lower() for kind in kinds)
    return bool(kinds & _RECURRENT or (kinds & _ON_LAST_AXIS and not has_windows))


def _lay_out(graph: Any, kinds: set[str], settings: Mapping[str, Any]) -> None:
    conversion = str(settings.get("ChannelsLastConversion") or "off").lower()
    if conversion not in ("full", "internal", "off"):
        raise Error(f'ChannelsLastConversion must be full, internal or off, not "{conversion}"')
    if conversion == "off" or _has_features_last(kinds):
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
        model, kinds = _export(module, examples)
    _lay_out(model.graph, kinds, hls.get("Model") or {})
    return bytes(model.SerializeToString())
