"""Passes and flows written in Python. They join the built-in ones in each compilation."""

from trijet.passes._discovery import extract_optimizers_from_object, extract_optimizers_from_path
from trijet.passes._graph import Graph
from trijet.passes._kinds import (
    ConfigurableOptimizerPass,
    GlobalOptimizerPass,
    LayerOptimizerPass,
    ModelOptimizerPass,
    OptimizerPass,
    WrappedOptimizerPass,
    layer_optimizer,
    model_optimizer,
    optimizer_pass,
)
from trijet.passes._nodes import Node, Precision, Value
from trijet.passes._registry import (
    DynamicFlow,
    Flow,
    get_available_flows,
    get_available_passes,
    get_backend_flows,
    get_backend_passes,
    get_flow,
    get_optimizer,
    register_flow,
    register_pass,
    update_flow,
)

__all__ = [
    "ConfigurableOptimizerPass",
    "DynamicFlow",
    "Flow",
    "GlobalOptimizerPass",
    "Graph",
    "LayerOptimizerPass",
    "ModelOptimizerPass",
    "Node",
    "OptimizerPass",
    "Precision",
    "Value",
    "WrappedOptimizerPass",
    "extract_optimizers_from_object",
    "extract_optimizers_from_path",
    "get_available_flows",
    "get_available_passes",
    "get_backend_flows",
    "get_backend_passes",
    "get_flow",
    "get_optimizer",
    "layer_optimizer",
    "model_optimizer",
    "optimizer_pass",
    "register_flow",
    "register_pass",
    "update_flow",
]
