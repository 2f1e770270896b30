from trijet.hls4ml._missing import missing
from trijet.hls4ml.model import flow, graph, layers, optimizer, profiling
from trijet.hls4ml.model.graph import HLSConfig, ModelGraph

to_multi_model_graph = MultiModelGraph = missing(
    "multi-graph projects", "split the model, and convert each part"
)

__all__ = [
    "HLSConfig",
    "ModelGraph",
    "MultiModelGraph",
    "flow",
    "graph",
    "layers",
    "optimizer",
    "profiling",
    "to_multi_model_graph",
]
