"""A converted model."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Self

from trijet import _core, passes
from trijet._compile import Compiler, warn
from trijet._core import Error
from trijet._model import Model, Path, encoded_path
from trijet._report import Report
from trijet.hls4ml._import import open_model
from trijet.hls4ml.backends import Backend
from trijet.hls4ml.utils.config import checked
from trijet.passes import Graph, Node, Value

_REAPPLY = ("single", "all", "none")  # in the order of tj_reapply


class HLSConfig:
    """`config` is the dict. Its top-level keys are read again when the project is written."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        kept = {k: v for k, v in config.items() if k.endswith("Model") and k != "Model"}
        samples = {"Samples": config["Samples"]} if "Samples" in config else {}
        self.config = checked({**config, "Samples": None}) | kept | samples

    @property
    def backend(self) -> Backend:
        return Backend(self.config["Backend"])

    def get_config_value(self, key: str, default: Any = None) -> Any:
        return self.config.get(key, default)

    def get_project_name(self) -> str:
        return str(self.config["ProjectName"])

    def get_project_dir(self) -> str:
        return str(self.config.get("ProjectDir") or f"{self.get_project_name()}_prj")

    def get_output_dir(self) -> str:
        return str(os.fspath(self.config["OutputDir"]))

    def get_writer_config(self) -> dict[str, Any]:
        return dict(self.config["WriterConfig"])

    def get_layer_config(self, layer: Node) -> dict[str, Any]:
        hls = self.config["HLSConfig"]
        by_type = hls.get("LayerType", {}).get(layer.class_name) or {}
        return {**by_type, **(hls.get("LayerName", {}).get(layer.name) or {})}

    def get_layer_config_value(self, layer: Node, key: str, default: Any = None) -> Any:
        blanket = self.config["HLSConfig"].get("Model", {}).get(key, default)
        return self.get_layer_config(layer).get(key, blanket)

    def get_reuse_factor(self, layer: Node) -> int:
        return int(self.get_layer_config_value(layer, "ReuseFactor", 1))

    def get_strategy(self, layer: Node) -> str:
        return str(self.get_layer_config_value(layer, "Strategy", "Latency"))

    def of_project(self) -> dict[str, Any]:
        """Without the model and the samples, where those are objects."""
        objects = ("KerasModel", "OnnxModel", "PytorchModel")
        return {
            key: value
            for key, value in self.config.items()
            if key != "Samples" and (key not in objects or isinstance(value, str | os.PathLike))
        }


def _in_rows(array: Any, shape: tuple[int, ...]) -> Any:
    from trijet._arrays import is_lazy

    if is_lazy(array) and math.prod(array.shape[1:]) == math.prod(shape):
        from trijet._dask import reshape_rows

        return reshape_rows(array, shape)
    return array.reshape(-1, *shape)


def as_feeds(model: Model, x: Any) -> dict[str, Any]:
    """hls4ml takes arrays of any shape that hold a whole number of samples."""
    import numpy as np

    from trijet._arrays import is_lazy

    arrays = [x] if len(model.inputs) == 1 else x
    if len(model.inputs) > 1 and (not isinstance(x, list | tuple) or len(x) != len(model.inputs)):
        raise Error(f"the model has {len(model.inputs)} inputs: give a list of as many arrays")
    feeds = {}
    for port, given in zip(model.inputs, arrays, strict=True):
        array, shape = given if is_lazy(given) else np.asarray(given), port.shape[1:]
        given_sizes, sizes = ([n for n in each if n != 1] for each in (array.shape[1:], shape))
        is_transposed = given_sizes != sizes and Counter(given_sizes) == Counter(sizes)
        size = math.prod(map(int, shape))
        is_whole = math.prod(array.shape[1:]) == size or not array.size % size
        if array.dtype.kind not in "fiub" or is_transposed or not is_whole:
            found = f"{array.dtype.name}{list(array.shape)}"
            raise Error(f'"{port.name}" takes samples of the shape {list(shape)}, not {found}')
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        feeds[port.name] = _in_rows(array.astype(dtype, copy=False), tuple(map(int, shape)))
    return feeds


def as_prediction(outputs: list[Any], x: Any) -> Any:
    """Flat, in the floats of the input, and with no axis for the samples if there is one."""
    first = x[0] if isinstance(x, list | tuple) else x
    dtype = "float32" if getattr(first, "dtype", None) == "float32" else "float64"
    flat = [_in_rows(y, (math.prod(y.shape[1:]),)).astype(dtype, copy=False) for y in outputs]
    flat = [y[0] if y.shape[0] == 1 else y for y in flat]
    return flat[0] if len(flat) == 1 else flat


def build_project(folder: Path, options: Mapping[str, Any]) -> dict[str, Any]:
    steps = {"reset": False, "csim": True, "synth": True}
    steps |= dict.fromkeys(("cosim", "validation", "export", "vsynth", "fifo_opt"), False)
    if unknown := options.keys() - steps.keys() - {"log_to_stdout"}:
        raise Error(f"build has no step {min(unknown)}; it has: {', '.join(steps)}")
    chosen = [bool(options.get(step, default)) for step, default in steps.items()]
    return dict(json.loads(_core.project("build", encoded_path(folder), *chosen)))


def _as_attributes(layer: Mapping[str, Any]) -> dict[str, Any]:
    found = {f"{role}_t": text for role, text in layer["types"].items()}
    if len(shape := layer["weights"].get("weight", ())) == 2:
        found["n_in"], found["n_out"] = shape
    return found | {"reuse_factor": layer.get("reuse", 1)}


class ModelGraph(Graph):
    """Its layers are those of the design. It comes from one of the converters."""

    config: HLSConfig

    def __init__(self, core: _core.Graph, compiler: Compiler) -> None:
        super().__init__(core, compiler.config)
        self._compiler = compiler
        self._design_flows: list[str] = []
        self._model: Model | None = None
        self._layers: dict[str, Any] = {}  # what get_attr knows of each

    @classmethod
    def convert(cls, config: Mapping[str, Any]) -> Self:
        compiler = Compiler()
        compiler.config = HLSConfig(config)
        compiler.set_samples(config.get("Samples"))
        compiler.set_config({**config, "Samples": None})
        model = cls(open_model(compiler, config), compiler)
        with compiler.working():
            model.ask("layers")
            model.ask("design")
        return model

    def ask(self, *request: Any, doubles: bytes = b"") -> Any:
        if request[0] not in ("describe", "nodes", "explain"):
            self._model, self._layers = None, {}
        return super().ask(*request, doubles=doubles)

    def nodes(self) -> list[Node]:
        return [Node(self, number) for number in self.ask("nodes", True)]

    def float_layers(self) -> list[Node]:
        """The layers that the design was made from."""
        return Graph(self.core, self.config).get_layers()

    def get_layers(self) -> list[Node]:
        return [node for node in super().get_layers() if node.op != "input" and node.index]

    def get_input_variables(self) -> list[Value]:
        return [Value(user) for port in super().get_input_variables() for user in port.users]

    def get_output_variables(self) -> list[Value]:
        return [port.node.operands[0] for port in super().get_output_variables()]

    @property
    def inputs(self) -> list[str]:
        return [value.node.name for value in self.get_input_variables()]

    @property
    def outputs(self) -> list[str]:
        return [value.node.name for value in self.get_output_variables()]

    def explain(self) -> list[dict[str, Any]]:
        """Each layer's name, class, inputs, shape, types, weights, reuse and multipliers."""
        return list(self.ask("explain"))

    def layer_attributes(self, node: Node) -> dict[str, Any]:
        if not self._layers:
            known = {layer["name"]: _as_attributes(layer) for layer in self.explain()}
            for earlier in self.float_layers():
                known[earlier.name] = earlier.notes | known.get(earlier.name, {})
            self._layers = known
        return dict(self._layers.get(node.name, {}))

    def apply_flow(self, flow: str, reapply: str = "single") -> None:
        """Unless the flow requires the design, it works on the layers, which get types anew."""
        self._apply(flow, reapply)

    def apply_passes(self, names: Iterable[str]) -> list[str]:
        flow = "+".join(["passes", *(names := list(names))])
        if flow not in passes.get_available_flows():
            passes.register_flow(flow, names)
        return self._apply(flow, "single")

    def _apply(self, flow: str, reapply: str) -> list[str]:
        if reapply not in _REAPPLY:
            raise Error(f'reapply must be all, single or none, not "{reapply}"')
        with self._compiler.working():
            applied, was_on_design = self.ask("apply", flow, _REAPPLY.index(reapply))
            self.ask("design")
            for earlier in () if was_on_design else self._design_flows:
                self.ask("apply", earlier, _REAPPLY.index("none"))
        self._design_flows += [flow] if was_on_design else []
        return list(applied)

    def design_text(self) -> bytes:
        return self.read("text")

    def _build(self) -> Model:
        import tempfile

        compiler = Compiler()
        compiler.set_options(target="hls")
        compiler.set_config(self.config.of_project())
        with tempfile.NamedTemporaryFile(suffix=".tj") as file, compiler.working(with_passes=False):
            file.write(self.design_text())
            file.flush()
            self._model = compiler.core.compile(Model, encoded_path(file.name), True)
        return self._model

    @property
    def emulator(self) -> Model:
        """The trijet.Model that predicts."""
        return self._model or self._build()

    def write(self) -> None:
        """Writes the project, with its emulator, into OutputDir."""
        folder = encoded_path(self.config.get_output_dir())
        self._build()._save(folder)
        self.emulator._archive(folder)

    def compile(self) -> None:
        """As `write`: the C++ is not built, since the emulator gives the same bits."""
        self.write()

    def predict(self, x: Any) -> Any:
        model = self._model or self._build()
        port = model.inputs[0]
        is_ready = getattr(x, "dtype", None) is port.dtype and x.shape[1:] == port.shape[1:]
        if not (is_ready and port.dtype.char == "f" and len(model.inputs) == 1):
            return as_prediction(model.run(as_feeds(model, x)), x)
        y = model(x)
        if type(y) is list or y.ndim != 2 or y.dtype is not port.dtype:
            return as_prediction(y if type(y) is list else [y], x)
        return y[0] if y.shape[0] == 1 else y

    def simulate(self, x: Any) -> Any:
        """As `predict`, through the written C++."""
        return as_prediction(self.emulator.simulate(as_feeds(self.emulator, x)), x)

    def trace(self, x: Any) -> tuple[Any, dict[str, Any]]:
        """The prediction, and the result of each layer that has Trace."""
        outputs, traces = self.emulator.trace(as_feeds(self.emulator, x))
        prediction = as_prediction(outputs, x)
        if not traces:
            warn("no layer is traced: set Trace for some in the configuration")
        dtype = (prediction[0] if isinstance(prediction, list) else prediction).dtype
        ports = {port.name for port in self.emulator.inputs}  # which hls4ml does not trace
        kept = {name: array for name, array in traces.items() if name not in ports}
        return prediction, {name: array.astype(dtype, copy=False) for name, array in kept.items()}

    def report(self, path: Path | None = None, x: Any = None) -> Report:
        """A page of each layer's range, error and cost; with `x`, also of its range on that."""
        feeds = None if x is None else as_feeds(self.emulator, x)
        return self.emulator.report(path, feeds, title=self.config.get_project_name())

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    def build(self, **steps: Any) -> dict[str, Any]:
        """Runs the vendor's tool, and returns its reports."""
        folder = self.config.get_output_dir()
        if not os.path.exists(os.path.join(folder, "hls4ml_config.yml")):
            self.write()
        return build_project(folder, steps)

    def save(self, file_path: Path) -> None:
        from trijet.hls4ml.model.stored import save_model

        save_model(self, file_path)
