"""From a model and a configuration to a ModelGraph."""

import json
from collections.abc import Mapping
from typing import Any

from trijet import _core
from trijet._model import Path, encoded_path
from trijet.hls4ml._missing import CUSTOM_LAYERS, missing
from trijet.hls4ml.model.graph import ModelGraph
from trijet.hls4ml.model.stored import LinkedProject, load_saved_model
from trijet.hls4ml.utils.config import create_config

__all__ = [
    "convert_from_config",
    "convert_from_keras_model",
    "convert_from_onnx_model",
    "convert_from_pytorch_model",
    "create_config",
    "keras_v2_to_hls",
    "link_existing_project",
    "load_saved_model",
    "parse_yaml_config",
]


def parse_yaml_config(config_file: Path) -> dict[str, Any]:
    """Checked, and with the defaults filled in. A model stays the name of its file."""
    return dict(json.loads(_core.project("read", encoded_path(config_file))))


def convert_from_config(config: Path | Mapping[str, Any]) -> ModelGraph:
    return ModelGraph.convert(config if isinstance(config, Mapping) else parse_yaml_config(config))


def keras_v2_to_hls(config: Mapping[str, Any], *fallbacks: bool) -> ModelGraph:
    return convert_from_config(config)


keras_to_hls = keras_v3_to_hls = onnx_to_hls = pytorch_to_hls = keras_v2_to_hls


def _convert(
    source: dict[str, Any],
    names: tuple[Path, str, str],
    test_bench: tuple[Path | None, Path | None],
    hls_config: Mapping[str, Any] | None,
    options: dict[str, Any],
) -> ModelGraph:
    hls = dict(hls_config or {})
    if (bit_exact := options.pop("bit_exact", None)) is not None:
        hls["Model"] = {**hls.get("Model", {}), "BitExact": bit_exact}
    samples = options.pop("samples", None)
    config = create_config(*names, **options) | source
    config |= {"InputData": test_bench[0], "OutputPredictions": test_bench[1], "HLSConfig": hls}
    return ModelGraph.convert(config if samples is None else config | {"Samples": samples})


def convert_from_keras_model(
    model: Any,
    output_dir: Path = "my-hls-test",
    project_name: str = "myproject",
    input_data_tb: Path | None = None,
    output_data_tb: Path | None = None,
    backend: str = "Vivado",
    hls_config: Mapping[str, Any] | None = None,
    bit_exact: bool | None = None,
    allow_da_fallback: bool = True,
    allow_v2_fallback: bool = True,
    **kwargs: Any,
) -> ModelGraph:
    """Keywords are top-level keys in snake_case, and trijet's own `samples` and `tolerance`."""
    names, test_bench = (output_dir, project_name, backend), (input_data_tb, output_data_tb)
    options = kwargs | {"bit_exact": bit_exact}
    return _convert({"KerasModel": model}, names, test_bench, hls_config, options)


def convert_from_onnx_model(
    model: Any,
    output_dir: Path = "my-hls-test",
    project_name: str = "myproject",
    input_data_tb: Path | None = None,
    output_data_tb: Path | None = None,
    backend: str = "Vivado",
    hls_config: Mapping[str, Any] | None = None,
    bit_exact: bool | None = None,
    **kwargs: Any,
) -> ModelGraph:
    names, test_bench = (output_dir, project_name, backend), (input_data_tb, output_data_tb)
    options = kwargs | {"bit_exact": bit_exact}
    return _convert({"OnnxModel": model}, names, test_bench, hls_config, options)


def convert_from_pytorch_model(
    model: Any,
    output_dir: Path = "my-hls-test",
    project_name: str = "myproject",
    input_data_tb: Path | None = None,
    output_data_tb: Path | None = None,
    backend: str = "Vivado",
    hls_config: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> ModelGraph:
    """`hls_config` has the InputShape that config_from_pytorch_model wrote into it."""
    names, test_bench = (output_dir, project_name, backend), (input_data_tb, output_data_tb)
    shape = kwargs.pop("input_shape", (hls_config or {}).get("InputShape"))
    source = {"PytorchModel": model, "InputShape": shape}
    return _convert(source, names, test_bench, hls_config, kwargs)


def link_existing_project(project_dir: Path) -> LinkedProject:
    return LinkedProject(project_dir)


convert_from_symbolic_expression = missing(
    "convert_from_symbolic_expression", "write the formula as a model, and convert that"
)
register_keras_v2_layer_handler = missing("layer handlers", CUSTOM_LAYERS)
register_onnx_layer_handler = register_pytorch_layer_handler = register_keras_v2_layer_handler
