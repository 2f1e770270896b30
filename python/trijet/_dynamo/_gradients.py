"""A graph that is called with gradients on runs forward as usual, and refuses to run backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from trijet._core import Error

Function = Callable[..., Any]


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, results: list[Any], *sources: Any) -> tuple[Any, ...]:
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(context: Any, *gradients: Any) -> None:
        raise Error(
            'torch.compile(backend="trijet") is for inference, and has no gradients: '
            "train the module itself, or with another backend"
        )


def _example(node: Any) -> Any:
    return getattr(node, "meta", {}).get("example_value")


def _needs_gradient(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.requires_grad)


def _is_overwritten(value: Any) -> bool:
    return _needs_gradient(value) and not value.is_leaf and value._version > 0


def _remove_switches(graph: Any) -> bool | None:
    """Returns whether the graph leaves gradients on, or None if it never switches them."""
    is_on = None
    for node in graph.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        (is_on,) = node.args
        graph.graph.erase_node(node)
    graph.recompile()
    return is_on


def without_gradients(graph: Any, inputs: Sequence[Any], compile_graph: Function) -> Function:
    results = graph.graph.output_node().args[0]
    tracked = [i for i, node in enumerate(results) if _needs_gradient(_example(node))]
    sources = [i for i, value in enumerate(inputs) if _needs_gradient(value)]
    arguments = graph.graph.find_nodes(op="placeholder")
    overwritten = [i for i, node in enumerate(arguments) if _is_overwritten(_example(node))]
    leaves_on = _remove_switches(graph)
    with torch.no_grad():
        forward: Function = compile_graph(graph, inputs)
    if leaves_on is None and not (torch.is_grad_enabled() and (sources or tracked)):
        return forward

    def run(*values: Any) -> list[Any]:
        was_on = torch.is_grad_enabled()
        try:
            torch._C._set_grad_enabled(False)
            outputs = list(forward(*values))
            torch._C._set_grad_enabled(True)
            roots = [values[i] for i in sources]
            marked = _NoBackward.apply([outputs[i] for i in tracked], *roots) if tracked else ()
            for i, output in zip(tracked, marked, strict=True):
                outputs[i] = output
            for i in overwritten:
                values[i].copy_(*_NoBackward.apply([values[i]], *roots))
            return outputs
        finally:
            torch._C._set_grad_enabled(was_on if leaves_on is None else leaves_on)

    return run
