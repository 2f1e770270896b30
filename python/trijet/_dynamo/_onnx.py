"""From ATen operators to ONNX, by the stages of PyTorch's exporter.

Its public entry would trace the graph twice more, and could assume things of open sizes that
Dynamo's guards do not check.
"""

import functools
import operator
from typing import Any

import torch
from onnxscript import ir, opset18
from torch.onnx._internal.exporter import _core as exporter
from torch.onnx._internal.exporter import _decomp, _dispatching, _fx_passes, _ir_passes
from torch.onnx._internal.exporter._registration import ONNXRegistry

from trijet._core import Error
from trijet._dynamo._decompositions import DECOMPOSITIONS
from trijet._torch import corrections

OPSET = 18


def _attention(
    q: Any,
    k: Any,
    v: Any,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Any = None,
    scale: float | None = None,
) -> tuple[Any, Any]:
    result = corrections.attention(q, k, v, attn_mask, dropout_p, is_causal, scale)
    for_backward = opset18.Constant(value_float=0.0)
    return result, for_backward


@functools.cache
def _registry() -> Any:
    registry = ONNXRegistry.from_torchlib(OPSET)
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default
    for target, function in {**corrections.TRANSLATIONS, attention: _attention}.items():
        registry.register_op(target, function)
    return registry


@functools.cache
def decompositions() -> dict[Any, Any]:
    """Of the operators that have no translation. Random ones stay whole, for PyTorch to run."""
    known = set(_decomp.get_onnx_implemented_overloads(_registry()))
    table = _decomp.create_onnx_friendly_decomposition_table(known)
    del table[torch.ops.aten.lift_fresh.default]  # tracing needs it to see a constant
    seeded = torch.Tag.nondeterministic_seeded
    kept = {op: table[op] for op in table if seeded not in op.tags}
    return corrections.corrected(kept) | DECOMPOSITIONS


def _refuse_unknown(module: Any) -> None:
    calls = [n for n in module.graph.nodes if n.op == "call_function"]
    unknown = {
        str(node.target)
        for node in calls
        if node.target is not operator.getitem and not _dispatching.dispatch(node, _registry())[0]
    }
    if unknown:
        raise Error(
            f"these operators are not supported: {', '.join(sorted(unknown))}. "
            "torch.compiler.disable on a function that calls them leaves it to PyTorch"
        )
    for node in [*module.graph.find_nodes(op="placeholder"), *module.graph.output_node().args[0]]:
        if getattr(node.meta["val"], "dtype", torch.float32).is_complex:
            raise Error(f"{node.name} is complex, which an input or output of a graph cannot be")


def _translate(module: Any, model: Any, into: Any) -> None:
    branches = {}
    for name, branch in module.named_children():
        body = ir.Graph((), (), nodes=())
        function = ir.Function("branches", f"{into.name}_{name}", graph=body, attributes=())
        branches[name] = model.functions[function.identifier()] = function
        _translate(branch, model, function)
    for node in module.graph.nodes:
        node.meta.setdefault("nn_module_stack", {})  # or the exporter complains
    for node in module.graph.find_nodes(op="get_attr"):
        if node.target not in branches:
            node.meta["val"] = getattr(module, node.target)
    try:
        exporter._translate_fx_graph(
            module.graph,
            model,
            graph_like=into,
            owned_graphs=branches,
            lower="at_conversion",
            registry=_registry(),
        )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Error(f"{str(error).partition(' See the')[0]} {cause}") from error


def _size(size: Any) -> int | str:
    text = str(size)
    return int(text) if text.isdigit() else text


def translated(module: Any) -> Any:
    """A ModelProto with the graph's inputs and outputs, in order."""
    _refuse_unknown(module)
    _fx_passes.insert_type_promotion_nodes(module)
    graph = ir.Graph((), (), nodes=(), name="main", opset_imports={"": OPSET})
    model = ir.Model(graph, ir_version=10)
    with torch._subclasses.fake_tensor.unset_fake_temporarily():
        _translate(module, model, graph)
        for port, node in zip(graph.inputs, module.graph.find_nodes(op="placeholder"), strict=True):
            port.name = node.name
            port.shape = ir.Shape(map(_size, getattr(node.meta["val"], "shape", ())))
        for i, value in enumerate(graph.outputs):
            graph.append(copy := ir.node("Identity", [value]))
            copy.outputs[0].name, copy.outputs[0].type = f"output_{i}", value.type
            graph.outputs[i] = copy.outputs[0]
        for node in graph.all_nodes():
            node.metadata_props.clear()  # tracebacks, which would keep the cache from hitting
        _ir_passes.add_opset_imports(model)
        return ir.to_proto(model)
