"""Splits a graph of ATen operators into a compiled core, and a shell that PyTorch runs around it.

The shell has what a function from dense arrays to new dense arrays cannot do: it draws from
PyTorch's generator, returns Python numbers, and makes the views that share memory. It also permutes
tensors into the order of their memory, so that a channels-last one is neither copied nor returned
with other strides than in eager mode.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx

from trijet._core import Error
from trijet._dynamo._onnx import translated
from trijet._dynamo._variants import Variants

aten = torch.ops.aten
Node = Any
ASSERTIONS = aten._assert_async.msg, aten._assert_scalar.default


def _value(node: Node) -> Any:
    return node.meta.get("val")


def _is_number(node: Node) -> bool:
    return isinstance(_value(node), (int, float, *torch.types.py_sym_types))


def _is_random(node: Node) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_seeded and "attention" not in str(node.target)


def _is_view(node: Node) -> bool:
    source = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _base(node: Node) -> Node:
    while _is_view(node):
        node = node.args[0]
    return node


def _memory_order(tensor: Any) -> list[int] | None:
    """The axes from the outermost in, or None for row-major. Any order gives right results."""
    sizes, strides = (
        [n.node.hint if isinstance(n, torch.SymInt) else n for n in numbers]
        for numbers in (tensor.shape, tensor.stride())
    )
    steps = [stride for size, stride in zip(sizes, strides, strict=True) if size != 1]
    if not all(strides) or steps == sorted(steps, reverse=True):
        return None
    return sorted(range(tensor.ndim), key=lambda axis: -strides[axis])


def _inverse(order: list[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _call(graph: Any, target: Any, *arguments: Any) -> Node:
    node = graph.call_function(target, arguments)
    node.meta["val"] = target(*fx.map_arg(arguments, _value))
    return node


def _permuted(graph: Any, node: Node, order: list[int] | None) -> Node:
    return _call(graph, aten.permute.default, node, order) if order else node


def _read_sizes_from_tensors(graph: Any) -> None:
    """Dynamo passes open sizes as numbers too, which the compiler could not tell from data."""
    inputs = graph.find_nodes(op="placeholder")
    axes = {
        size.node.expr: (node, axis)
        for node in inputs
        for axis, size in enumerate(getattr(_value(node), "shape", ()))
        if isinstance(size, torch.SymInt)
    }
    with graph.inserting_before(next(n for n in graph.nodes if n.op != "placeholder")):
        for node in inputs:
            if isinstance(_value(node), torch.SymInt) and _value(node).node.expr in axes:
                size = _call(graph, aten.sym_size.int, *axes[_value(node).node.expr])
                node.replace_all_uses_with(size)


def _make_strides_row_major(graph: Any) -> None:
    """as_strided counts in memory, and the core has no layouts."""
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        base, size, stride, *offset = node.args
        start = _value(node).storage_offset()
        with graph.inserting_before(node):
            flat = _permuted(graph, _base(base), _memory_order(_value(_base(base))))
        if not _value(flat).is_contiguous() or _value(flat).storage_offset():
            raise Error("aten.as_strided is not supported on a part of a larger tensor")
        node.args = (flat, size, stride, offset[0] if offset and offset[0] else int(start))


def _closure(nodes: Collection[Node], goes_through: Callable[[Node], bool]) -> set[Node]:
    found, waiting = set(), list(nodes)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.all_input_nodes if goes_through(node) else ()
    return found


def _known_early(graph: Any) -> set[Node]:
    """What the shell can work out before the core runs."""
    early: set[Node] = set()
    for node in graph.nodes:
        suits = _is_number(node) or _is_random(node) or node.target is aten.empty.memory_format
        if node.op == "placeholder" or (suits and early.issuperset(node.all_input_nodes)):
            early.add(node)
        elif _is_random(node):
            raise Error(f"{node.target} is not supported on a tensor that the graph computes")
    return early


def _as_tensor(array: Any, dtype: Any, device: Any) -> Any:
    if isinstance(array, np.ndarray):  # whose bfloat16 PyTorch does not know
        array = torch.from_numpy(array.view(f"i{array.itemsize}")).view(dtype)
    return array.to(device)


class _Split:
    def __init__(self, module: Any, weight_places: Collection[int]) -> None:
        self.module, graph = module, module.graph
        _read_sizes_from_tensors(graph)
        self.early = _known_early(graph)
        returned = graph.output_node().all_input_nodes
        self.sharers = Counter(_base(node) for node in returned)
        effects = [n for n in graph.nodes if _is_random(n) or n.target in ASSERTIONS]
        self.effects = set(effects)
        self.outer = _closure(returned + effects, self._is_shell)
        self.results = [n for n in graph.nodes if n in self.outer and not self._is_shell(n)]
        self.inner = _closure(self.results, lambda node: not _is_random(node))
        given = [n for n in graph.nodes if n.op == "placeholder" or _is_random(n)]
        self.weights = [n for i, n in enumerate(given) if i in weight_places and self._suits(n)]
        self.inputs = [n for n in given if n in self.inner and n not in self.weights]
        devices = [getattr(_value(node), "device", None) for node in self.inner]
        self.device = next((d for d in devices if d and d.type != "cpu"), torch.device("cpu"))

    def _suits(self, weight: Node) -> bool:
        """Whether it can be a constant."""
        sizes = getattr(_value(weight), "shape", [None])
        return weight in self.inner and all(isinstance(size, int) for size in sizes)

    def _is_shell(self, node: Node) -> bool:
        if node.op == "placeholder" or node in self.effects or _is_number(node):
            return True
        if node.target is aten.empty.memory_format:
            return all(map(_is_random, node.users))
        return _is_view(node) and (_base(node).op == "placeholder" or self.sharers[_base(node)] > 1)

    def core(self) -> Any:
        """Takes the weights, then the inputs."""
        graph, copies = fx.Graph(), {}
        orders = {n: _memory_order(_value(n)) for n in self.inputs if not _is_number(n)}
        for node in self.weights + self.inputs:
            copies[node], order = graph.placeholder(node.name), orders.get(node)
            copies[node].meta["val"] = _value(node).permute(order) if order else _value(node)
        for node, order in orders.items():
            copies[node] = _permuted(graph, copies[node], order and _inverse(order))
        for node in self.module.graph.nodes:
            if node in self.inner and node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([_permuted(graph, copies[n], _memory_order(_value(n))) for n in self.results])
        _make_strides_row_major(graph)
        return fx.GraphModule(self.module, graph)

    def _as_input(self, graph: Any, node: Node, copy: Node) -> Node:
        if getattr(_value(node), "device", torch.device("cpu")) != self.device:
            copy = graph.call_function(torch.as_tensor, (copy,), {"device": self.device})
        if _is_number(node):
            return copy
        if order := _memory_order(_value(node)):
            copy = graph.call_method("permute", (copy, order))
        return graph.call_method("contiguous", (copy,))

    def _as_result(self, graph: Any, node: Node, array: Node) -> Node:
        like = _value(node)
        is_plain = self.device.type == "cpu" and (like.itemsize > 1 or not like.is_floating_point())
        if is_plain and like.dtype != torch.bfloat16:
            tensor = graph.call_function(torch.from_numpy, (array,))
        else:
            tensor = graph.call_function(_as_tensor, (array, like.dtype, like.device))
        order = _memory_order(like)
        return graph.call_method("permute", (tensor, _inverse(order))) if order else tensor

    def shell(self, run_core: Callable[..., Any] | None) -> Any:
        graph, copies = fx.Graph(), dict[Node, Node]()
        nodes = list(self.module.graph.nodes)
        for node in nodes:
            if node.op == "placeholder" or (node in self.early and node in self.outer):
                copies[node] = graph.node_copy(node, copies.__getitem__)
        if run_core:
            inputs = [self._as_input(graph, node, copies[node]) for node in self.inputs]
            weights = tuple(copies[node] for node in self.weights)
            arrays = graph.call_function(run_core, (weights, *inputs))
            for i, node in enumerate(self.results):
                array = graph.call_function(operator.getitem, (arrays, i))
                copies[node] = self._as_result(graph, node, array if self.results[1:] else arrays)
        for node in nodes:
            if node not in copies and (node in self.outer or node.op == "output"):
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.eliminate_dead_code(lambda node: node.target is not operator.getitem)
        return fx.GraphModule(self.module, graph)


def compiled(
    module: Any, weight_places: Collection[int], options: Mapping[str, Any]
) -> Callable[[Sequence[Any]], Any]:
    """A function of a list of the graph's inputs, as AOTAutograd calls it."""
    split = _Split(module, weight_places)
    if split.device.type not in ("cpu", "cuda"):
        raise Error(f"trijet has no target for tensors on {split.device}")
    defaults: dict[str, Any] = {"target": split.device.type}
    if options.get("target", split.device.type) == "cpu":
        defaults["threads"] = torch.get_num_threads()
    variants = split.results and Variants(translated(split.core()), {**defaults, **options})
    forward = split.shell(variants.run if variants else None).forward

    def run(inputs: Sequence[Any]) -> Any:
        return forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
