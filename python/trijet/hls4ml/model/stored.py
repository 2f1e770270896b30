"""Models that were saved to a file, and projects that were written."""

import io
import json
import os
from typing import Any

from trijet import _model
from trijet._compile import Compiler, config_text
from trijet._core import Error
from trijet._model import Path, encoded_path
from trijet.hls4ml.model.graph import HLSConfig, ModelGraph, as_feeds, as_prediction, build_project

_FORMAT = 1
_TEST_BENCH = {"InputData": "input", "OutputPredictions": "predictions"}


def _with_suffix(file_path: Path) -> str:
    return os.fspath(file_path).removesuffix(".fml") + ".fml"


def save_model(model: ModelGraph, file_path: Path) -> None:
    """A gzipped tar of the design as text, the configuration and the test bench's data."""
    import tarfile
    import tempfile

    config = model.config.of_project()
    members = {"design.tj": model.design_text()}
    for key, stem in _TEST_BENCH.items():
        if config.get(key):
            with open(config[key], "rb") as data:
                config[key] = stem + os.path.splitext(config[key])[1]
                members[config[key]] = data.read()
    members["trijet.json"] = config_text({"format": _FORMAT, "config": config})
    path = _with_suffix(file_path)
    os.makedirs(folder := os.path.dirname(os.path.abspath(path)), exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as stage:
        with tarfile.open(draft := os.path.join(stage, "draft"), "w:gz") as archive:
            for name, contents in members.items():
                entry = tarfile.TarInfo(name)
                entry.size = len(contents)
                archive.addfile(entry, io.BytesIO(contents))
        os.replace(draft, path)


def _unpack(path: Path, folder: str) -> dict[str, Any]:
    import shutil
    import tarfile

    try:
        with tarfile.open(path, "r:gz") as archive:
            for entry in archive:
                if entry.isfile() and "/" not in entry.name and entry.name.strip("."):
                    with open(os.path.join(folder, entry.name), "wb") as file:
                        shutil.copyfileobj(archive.extractfile(entry) or io.BytesIO(), file)
    except (EOFError, OSError, tarfile.TarError) as error:
        raise Error(f"cannot read {path}: {error}") from error
    try:
        with open(os.path.join(folder, "trijet.json"), "rb") as text:
            about = json.load(text)
        version, config = about["format"], dict(about["config"])
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        raise Error(f"trijet did not save {path}: convert the original model again") from None
    if version != _FORMAT:
        raise Error(f"{path} has format version {version}: upgrade trijet")
    return config


class _LoadedModel(ModelGraph):
    files: Any  # the temporary folder that holds the test bench's data


def load_saved_model(file_path: Path, output_dir: Path | None = None) -> ModelGraph:
    import tempfile

    files = tempfile.TemporaryDirectory()
    path = file_path if os.path.isfile(file_path) else _with_suffix(file_path)
    config = _unpack(path, files.name)
    for key in _TEST_BENCH.keys() & config.keys():
        config[key] = config[key] and os.path.join(files.name, os.path.basename(config[key]))
    compiler = Compiler()
    compiler.config = HLSConfig(config | ({"OutputDir": output_dir} if output_dir else {}))
    core = compiler.core.open(encoded_path(os.path.join(files.name, "design.tj")), True)
    model = _LoadedModel(core, compiler)
    model.files = files
    return model


class LinkedProject:
    """A written project as it is now. It predicts through its C++, which may have been edited."""

    def __init__(self, project_dir: Path) -> None:
        self._folder = os.path.abspath(project_dir)
        if not os.path.exists(os.path.join(self._folder, "design.tj")):
            raise Error(f"trijet wrote no project in {project_dir}: convert the model into it")
        self._model = _model.load(self._folder)
        compiler = Compiler()
        self.config = compiler.config = HLSConfig(self._model.explain()["config"])
        self.config.config["OutputDir"] = self._folder
        core = compiler.core.open(encoded_path(os.path.join(self._folder, "design.tj")), True)
        design = ModelGraph(core, compiler)
        self.get_input_variables = design.get_input_variables
        self.get_output_variables = design.get_output_variables

    def compile(self) -> None:
        """Has the next prediction build the C++ anew."""
        self._model = _model.load(self._folder)

    def predict(self, x: Any) -> Any:
        feeds = as_feeds(self._model, x)
        return as_prediction(self._model._simulate_in(encoded_path(self._folder), feeds), x)

    def build(self, **steps: Any) -> dict[str, Any]:
        return build_project(self._folder, steps)
