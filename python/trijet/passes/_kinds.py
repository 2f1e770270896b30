"""The classes and decorators that passes are written with."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

from trijet.passes._graph import Graph
from trijet.passes._nodes import Node

Function = TypeVar("Function", bound=Callable[..., Any])


class OptimizerPass:
    """`match` only looks. `transform` returns whether it changed the graph."""

    name: str | None = None

    def match(self, node: Node) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no match")

    def transform(self, model: Graph, node: Node) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no transform")

    def get_name(self) -> str:
        return self.name or re.sub(r"(?<!^)(?=[A-Z])", "_", type(self).__name__).lower()


class GlobalOptimizerPass(OptimizerPass):
    """Sees every node."""

    def match(self, node: Node) -> bool:
        return True


class WrappedOptimizerPass(OptimizerPass):
    """From two functions of a node."""

    def __init__(
        self, name: str, condition: Callable[[Node], Any], transform: Callable[[Node], Any]
    ) -> None:
        self.name = name
        self.condition = condition
        self.transform_func = transform

    def match(self, node: Node) -> Any:
        return self.condition(node)

    def transform(self, model: Graph, node: Node) -> Any:
        return self.transform_func(node)


def _is_of(layer: type | str) -> Callable[[Node], bool]:
    if isinstance(layer, str):
        return lambda node: layer in (node.op, node.class_name)
    return lambda node: isinstance(node, layer)


class LayerOptimizerPass(WrappedOptimizerPass):
    """Sees the nodes of a layer class, or of an operator or class that is named."""

    def __init__(
        self, name: str, layer_class: type | str, transform: Callable[[Node], Any]
    ) -> None:
        super().__init__(name, _is_of(layer_class), transform)
        self.layer_class = layer_class


class ModelOptimizerPass(OptimizerPass):
    """Sees the whole graph, once each time that its flow is applied."""

    def __init__(
        self, name: str | None = None, transform: Callable[[Graph], Any] | None = None
    ) -> None:
        self.name = name or self.name
        self.transform_func = transform

    def transform(self, model: Graph) -> Any:  # type: ignore[override]
        if self.transform_func is None:
            raise NotImplementedError(f"{type(self).__name__} has no transform")
        return self.transform_func(model)


class ConfigurableOptimizerPass(OptimizerPass):
    """Its options are its attributes."""

    def configure(self, **options: Any) -> None:
        for name, value in options.items():
            setattr(self, name, value)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


def optimizer_pass(condition: Callable[[Node], Any] | None) -> Callable[[Function], Function]:
    """Marks a function of a node as a pass on the nodes that meet a condition."""

    def mark(function: Function) -> Function:
        vars(function)["_condition"] = condition
        return function

    return mark


def layer_optimizer(layer: type | str) -> Callable[[Function], Function]:
    return optimizer_pass(_is_of(layer))


def model_optimizer() -> Callable[[Function], Function]:
    """Marks a function of the graph as a pass."""
    return optimizer_pass(None)


def as_pass(thing: Any) -> OptimizerPass | None:
    """From a pass, its class, or a marked function or method."""
    if isinstance(thing, type):
        return thing() if issubclass(thing, OptimizerPass) else None
    if isinstance(thing, OptimizerPass):
        return thing
    if not callable(thing) or not hasattr(thing, "_condition"):
        return None
    if thing._condition is None:
        return ModelOptimizerPass(thing.__name__, thing)
    return WrappedOptimizerPass(thing.__name__, thing._condition, thing)
