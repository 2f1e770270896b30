"""Configurations to start from. Types are `auto` unless a precision is given."""

import json
import operator
from typing import Any

from trijet import _core
from trijet._compile import Compiler, config_text, warn
from trijet._model import Path
from trijet.hls4ml._import import open_model
from trijet.passes import Graph

# The compiler takes keys in any case, so only these keywords need more than their "_" removed.
_KEYS = {"tech": "Technology", "fpga_part": "Part"}
_WRITER_KEYWORDS = (
    "namespace",
    "write_weights_txt",
    "write_tar",
    "tb_output_stream",
    "write_emulation_constants",
)
_ACCELERATOR_KEYWORDS = ("board", "interface", "driver", "input_type", "output_type", "platform")


def checked(config: Any) -> dict[str, Any]:
    return dict(json.loads(_core.project("check", config_text(config))))


def create_config(
    output_dir: Path = "my-hls-test",
    project_name: str = "myproject",
    backend: str = "Vivado",
    version: str = "1.0.0",
    **kwargs: Any,
) -> dict[str, Any]:
    """The top level of a configuration. Keywords are its keys in snake_case."""
    writer: dict[str, Any] = {}
    config = {"OutputDir": output_dir, "ProjectName": project_name, "Backend": backend}
    config["Version"] = version
    for keyword, value in kwargs.items():
        if keyword not in _ACCELERATOR_KEYWORDS:
            section = writer if keyword in _WRITER_KEYWORDS else config
            section[_KEYS.get(keyword, keyword.title().replace("_", ""))] = value
        elif value is not None:
            warn(f"{keyword} is for the back end VivadoAccelerator, and has no effect here")
    return checked({**config, "WriterConfig": writer})


def _generate(
    source: dict[str, Any],
    granularity: str,
    backend: str | None,
    precision: Any,
    reuse: int,
    maximum: Any,
) -> dict[str, Any]:
    create_config(backend=backend or "Vivado")
    types = [None if each is None else str(each) for each in (precision, maximum)]
    graph = Graph(open_model(Compiler(), source), None)
    return dict(graph.ask("config", granularity, *types, operator.index(reuse), bool(backend)))


def config_from_keras_model(
    model: Any,
    granularity: str = "model",
    backend: str | None = None,
    default_precision: str | None = None,
    default_reuse_factor: int = 1,
    max_precision: str | None = None,
) -> dict[str, Any]:
    """An HLSConfig for a Keras model or its file. With `backend`, layers list their attributes."""
    style = granularity, backend, default_precision, default_reuse_factor, max_precision
    return _generate({"KerasModel": model}, *style)


def config_from_onnx_model(
    model: Any,
    granularity: str = "name",
    backend: str | None = None,
    default_precision: str | None = None,
    default_reuse_factor: int = 1,
    max_precision: str | None = None,
) -> dict[str, Any]:
    style = granularity, backend, default_precision, default_reuse_factor, max_precision
    return _generate({"OnnxModel": model}, *style)


def config_from_pytorch_model(
    model: Any,
    input_shape: Any,
    granularity: str = "model",
    backend: str | None = None,
    default_precision: str | None = None,
    default_reuse_factor: int = 1,
    channels_last_conversion: str = "full",
    transpose_outputs: bool = False,
    max_precision: str | None = None,
) -> dict[str, Any]:
    """`input_shape` is a tuple without the batch, or a list of them."""
    layout = {
        "ChannelsLastConversion": channels_last_conversion,
        "TransposeOutputs": transpose_outputs,
    }
    source = {"PytorchModel": model, "InputShape": input_shape}
    style = granularity, backend, default_precision, default_reuse_factor, max_precision
    config = _generate(source | {"Model": layout}, *style)
    config["Model"] |= layout
    return config | source
