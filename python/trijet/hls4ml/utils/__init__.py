from trijet.hls4ml._missing import missing
from trijet.hls4ml.utils import config, plot
from trijet.hls4ml.utils.config import (
    config_from_keras_model,
    config_from_onnx_model,
    config_from_pytorch_model,
)
from trijet.hls4ml.utils.plot import plot_model

fetch_example_model = fetch_example_list = missing(
    "example models", "download one with its configuration, and call convert_from_config"
)

__all__ = [
    "config",
    "config_from_keras_model",
    "config_from_onnx_model",
    "config_from_pytorch_model",
    "fetch_example_list",
    "fetch_example_model",
    "plot",
    "plot_model",
]
