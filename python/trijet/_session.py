"""The interface of onnxruntime's InferenceSession."""

import enum
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from trijet._binding import IOBinding as IOBinding
from trijet._binding import OrtValue as OrtValue
from trijet._binding import as_arrays
from trijet._compile import warn
from trijet._core import Error

CPU_PROVIDER = "CPUExecutionProvider"
TARGETS = {CPU_PROVIDER: "cpu", "CUDAExecutionProvider": "cuda"}
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class SessionOptions:
    """The threads and the pinned sizes count. The rest steers parts that a compiled model lacks."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_per_session_threads: bool = True
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _sizes: dict[str, int] = field(default_factory=dict)
    _entries: dict[str, str] = field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(slots=True)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False
    _entries: dict[str, str] = field(default_factory=dict)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entries[key]


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    """Those that need no device. CUDAExecutionProvider may be asked for as well."""
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return list(reversed(TARGETS))


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """There is no log: errors are raised, and warnings are Python's."""


set_default_logger_verbosity = set_default_logger_severity


def _pinned_shapes(source: Any, sizes: Mapping[str, int]) -> dict[str, list[int]]:
    from trijet._specialized import described

    ports = [port for port in described(source)["inputs"] if port["shape"]]
    shapes = {port["name"]: [sizes.get(size, size) for size in port["shape"]] for port in ports}
    return {name: s for name, s in shapes.items() if all(isinstance(size, int) for size in s)}


def _known(providers: Providers | None) -> list[str]:
    names = [name if isinstance(name, str) else name[0] for name in providers or ()]
    return [name for name in names if name in TARGETS]


class InferenceSession:
    """Compiles the model. Further keywords are options of `trijet.compile`."""

    def __init__(
        self,
        path_or_bytes: Any,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **options: Any,
    ) -> None:
        self._options = sess_options or SessionOptions()
        if self._options.intra_op_num_threads:
            options.setdefault("threads", self._options.intra_op_num_threads)
        if sizes := getattr(self._options, "_sizes", None):  # onnxruntime's own options have none
            options.setdefault("shapes", _pinned_shapes(path_or_bytes, sizes))
        if self._options.enable_profiling:
            warn("enable_profiling writes no file; `trijet bench` times each kernel")
        if self._options.optimized_model_filepath:
            warn("optimized_model_filepath is not written; `Model.save` keeps a compiled model")
        options.pop("disabled_optimizers", None)
        self._compile_options = options
        self._provider = self._start(path_or_bytes, _known(providers), options)
        self._places = {port.name: place for place, port in enumerate(self.get_outputs())}

    def set_providers(
        self, providers: Providers | None = None, provider_options: object = None
    ) -> None:
        known = _known(providers)
        if (known or [CPU_PROVIDER])[0] != self._provider:
            self._provider = self._start(self._model.source, known, self._compile_options)

    def _start(self, source: Any, providers: list[str], options: dict[str, Any]) -> str:
        from trijet._specialized import Specialized

        provider, *others = providers or [CPU_PROVIDER]
        try:
            self._model = Specialized(source, {"target": TARGETS[provider]} | options)
        except Error as error:
            if not others or provider == CPU_PROVIDER:
                raise
            warn(f"{provider} gives way to {others[0]}: {error}")
            return self._start(source, others, options)
        return provider

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        if run_options and run_options.terminate:
            raise Error("the run was not started, as its options say to terminate")
        results = self._model.run(input_feed)
        if not output_names:
            return results
        try:
            chosen = []
            for name in output_names:  # a comprehension would cost more than a small model
                chosen.append(results[self._places[name]])
            return chosen
        except KeyError as error:
            known = ", ".join(self._places)
            raise Error(f"the model has no output {error}; its outputs are: {known}") from None

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        results = self.run(output_names, as_arrays(input_dict_ort_values), run_options)
        return [OrtValue(result) for result in results]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        def work(feeds: Mapping[str, Any]) -> None:
            try:
                results, message = self.run(output_names, feeds, run_options), ""
            except Error as error:
                results, message = [], str(error)
            callback(results, user_data, message)

        threading.Thread(target=work, args=(dict(input_feed),)).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        iobinding._run(lambda names, feeds: self.run(names, feeds, run_options))

    def _ports(self, side: str, has_default: bool = False) -> list[NodeArg]:
        ports = [p for p in self._model.description[side] if p["has_default"] == has_default]
        return [NodeArg(p["name"], f"tensor({p['type']})", list(p["shape"] or ())) for p in ports]

    def get_inputs(self) -> list[NodeArg]:
        return self._ports("inputs")

    def get_outputs(self) -> list[NodeArg]:
        return self._ports("outputs")

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._ports("inputs", has_default=True)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*(self._model.description[f.name] for f in fields(ModelMetadata)))

    def get_providers(self) -> list[str]:
        return [self._provider]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {self._provider: {}}

    def disable_fallback(self) -> None:
        """A run never moves to another provider."""

    enable_fallback = disable_fallback

    def get_session_options(self) -> SessionOptions:
        return self._options
