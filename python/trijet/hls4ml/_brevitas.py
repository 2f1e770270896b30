"""Brevitas modules as QONNX. Their exporter traces one run, and takes none of our corrections."""

import inspect
import re
import warnings
from collections import Counter
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakIdKeyDictionary

from trijet._core import Error

# ONNX operators that hls4ml names after another PyTorch function.
_FUNCTIONS = {"Concat": "cat", "Gemm": "linear", "LeakyRelu": "leaky_relu", "Reshape": "view"}
_TO_PYTHON = {
    *("allclose", "array", "bool", "contains", "equal", "float", "index", "int"),
    *("is_nonzero", "item", "numpy", "tolist"),
}
_MISTRANSLATED = {"arctan2", "atan2", "floor_divide", "floordiv", "ifloordiv", "rfloordiv"}
_MASKS = {
    "multi_head_attention_forward": (14, "key_padding_mask", 16, "attn_mask"),
    "scaled_dot_product_attention": (3, "attn_mask"),
}
_USUAL_THRESHOLD = 20


def _is_called_by_brevitas() -> bool:
    frame = inspect.currentframe()
    while frame:
        name = frame.f_globals.get("__name__", "")
        if name != __name__ and name.partition(".")[0] != "torch":
            return bool(name.partition(".")[0] == "brevitas")
        frame = frame.f_back
    return False


class _Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Follows the inputs through a run, and refuses what the tracer would get wrong."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        super().__init__()
        self._varying = WeakIdKeyDictionary(dict.fromkeys(inputs))

    def _varies(self, values: Any) -> bool:
        return any(isinstance(x, torch.Tensor) and x in self._varying for x in tree_leaves(values))

    def _fault(self, name: str, given: dict[int | str, Any], result: Any) -> str | None:
        if name in _TO_PYTHON and not isinstance(result, torch.Tensor):
            return f"a Python value that depends on the input ({name})"
        if name in _MISTRANSLATED:
            return name
        if self._varies([given.get(key) for key in _MASKS.get(name, ())]):
            return f"{name} with a mask that depends on the input"
        if name.startswith("avg_pool") and given.get(6, given.get("divisor_override")):
            return f"{name} with divisor_override"
        threshold = given.get(2, given.get("threshold", _USUAL_THRESHOLD))
        if name == "softplus" and threshold < _USUAL_THRESHOLD:
            return f"softplus with a threshold below {_USUAL_THRESHOLD}"
        return None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        given = dict(enumerate(args)) | (kwargs or {})
        if self._varies([*given.values()]):
            name = function.__name__.strip("_")
            if (fault := self._fault(name, given, result)) and not _is_called_by_brevitas():
                raise Error(f"Brevitas's exporter would give wrong results for {fault}")
            changed = tree_leaves(args[0] if name == "setitem" else result)
            self._varying.update({x: None for x in changed if isinstance(x, torch.Tensor)})
        return result


def _module_path(scopes: list[str]) -> str:
    """The exporter spells block.0.conv as block/block.0/conv."""
    path: list[str] = []
    for scope in scopes:
        parts = scope.split(".")
        shared = next((n for n in range(len(parts) - 1, 0, -1) if path[-n:] == parts[:n]), 0)
        path += parts[shared:]
    return ".".join(path)


def _name_layers(graph: Any, module: Any, layers: set[str]) -> None:
    """As torch.fx does: a layer by its place in the module, a function by its own name."""
    known = {name for name, _ in module.named_modules()}
    calls: Counter[str] = Counter()
    for node in graph.node:
        scopes = node.name.strip("/").split("/")[:-1]
        for depth in range(1, len(scopes) + 1):
            path = _module_path(scopes[:depth])
            called = path if path in known else re.sub(r"_\d+$", "", path)
            if called in layers or called not in known:
                node.name = re.sub(r"^(?=\d)", "_", path.replace(".", "_"))
                break
        else:
            name = _FUNCTIONS.get(node.op_type, node.op_type.lower())
            node.name = f"{name}_{calls[name]}" if calls[name] else name
            calls[name] += 1


def to_qonnx(module: Any, examples: tuple[Any, ...], names: list[str], layers: set[str]) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's advice on itself
        with torch.no_grad(), _Watcher(examples):
            module(*examples)
        from brevitas.export import export_qonnx

        options = {"input_names": names, "dynamo": False, "do_constant_folding": True}
        model = export_qonnx(module, examples, **options)
    _name_layers(model.graph, module, layers)
    return model
