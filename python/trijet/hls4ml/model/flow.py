"""hls4ml's place for the flows of trijet.passes."""

from trijet.passes import (
    DynamicFlow,
    Flow,
    get_available_flows,
    get_backend_flows,
    get_flow,
    register_flow,
    update_flow,
)

__all__ = [
    "DynamicFlow",
    "Flow",
    "get_available_flows",
    "get_backend_flows",
    "get_flow",
    "register_flow",
    "update_flow",
]
