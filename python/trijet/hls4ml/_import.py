"""Reading the model that a configuration holds or names."""

import json
import os
from collections.abc import Mapping
from typing import Any

from trijet import _core
from trijet._compile import Compiler, config_text
from trijet._sources import stored

SOURCES = ("OnnxModel", "PytorchModel", "KerasModel")


def open_model(compiler: Compiler, config: Mapping[str, Any]) -> _core.Graph:
    key = next((key for key in SOURCES if config.get(key) is not None), None)
    source: Any = config[key] if key else None
    if key == "PytorchModel" and not isinstance(source, str | os.PathLike | Mapping):
        from trijet.hls4ml._pytorch import to_onnx

        source = to_onnx(config)
    elif source is None or isinstance(source, str | os.PathLike | Mapping):
        source, weights = json.loads(_core.project("model", config_text(config)))
        compiler.set_paths(weights=weights)
    with stored(source) as (contents, is_path), compiler.working():
        return compiler.core.open(contents, is_path)
