"""hls4ml's layer classes, for `isinstance(node, Dense)` and `@layer_optimizer(Dense)`."""

from typing import Any

from trijet.hls4ml._missing import CUSTOM_LAYERS, missing
from trijet.passes import Node

Layer = Node

# Each class, with those that derive from it in hls4ml.
_CLASSES = {
    "Activation": "ParametrizedActivation HardActivation PReLU Softmax",
    "Conv1D": "DepthwiseConv1D",
    "Conv2D": "DepthwiseConv2D",
    "GarNet": "GarNetStack",
    "Merge": "Dot Concatenate",
    "Input": "",
    "Dense": "",
    "EinsumDense": "",
    "SeparableConv1D": "",
    "SeparableConv2D": "",
    "BatchNormalization": "",
    "LayerNormalization": "",
    "Pooling1D": "",
    "Pooling2D": "",
    "GlobalPooling1D": "",
    "GlobalPooling2D": "",
    "Embedding": "",
    "Reshape": "",
    "SimpleRNN": "",
    "LSTM": "",
    "GRU": "",
    "Bidirectional": "",
    "MultiHeadAttention": "",
}


class _LayerClass(type):
    def __instancecheck__(cls, node: Any) -> bool:
        names = [cls.__name__, *_CLASSES.get(cls.__name__, "").split()]
        return isinstance(node, Node) and node.class_name in names


layer_map = {
    name: _LayerClass(name, (), {})
    for base, derived in _CLASSES.items()
    for name in (base, *derived.split())
}
globals().update(layer_map)

register_layer = missing("register_layer", CUSTOM_LAYERS)
