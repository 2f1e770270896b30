"""What this process has registered, which `install` enters into a compiler's own registry."""

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any

from trijet import _core
from trijet._compile import Compiler
from trijet._core import Error
from trijet.passes._graph import Graph
from trijet.passes._kinds import (
    ConfigurableOptimizerPass,
    ModelOptimizerPass,
    OptimizerPass,
    as_pass,
)
from trijet.passes._nodes import Node


class Flow:
    """Passes in order of priority, and the flows to apply first."""

    def __init__(
        self, name: str, optimizers: Iterable[str] | None, requires: Iterable[str] | None = None
    ) -> None:
        self.name = name
        self.requires = list(requires or ())
        self._listed = list(optimizers or ())
        self._amendments: dict[str, bool] = {}  # whether a pass was added or removed

    def _own(self) -> list[str]:
        return self._listed

    @property
    def optimizers(self) -> list[str]:
        names = dict.fromkeys([*self._own(), *self._amendments])
        return [name for name in names if self._amendments.get(name, True)]


class DynamicFlow(Flow):
    """A function lists its passes, each time that they are needed."""

    def __init__(
        self,
        name: str,
        optimizer_func: Callable[[], Iterable[str]],
        requires: Iterable[str] | None = None,
    ) -> None:
        super().__init__(name, None, requires)
        self._list = optimizer_func

    def _own(self) -> list[str]:
        return list(self._list())


class BuiltInPass(ConfigurableOptimizerPass):
    """Stands for a pass in C."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.options: dict[str, Any] = {}

    def configure(self, **options: Any) -> None:
        trial = Compiler()
        for option, value in options.items():
            _enter(trial, "option", self.get_name(), option, value)
        self.options |= options

    def get_config(self) -> dict[str, Any]:
        return dict(self.options)


_passes: dict[str, OptimizerPass] = {}
_flows: dict[str, Flow] = {}
_built_in_flows: set[str] = set()


@functools.cache
def _load_built_ins() -> None:
    built_in = json.loads(Compiler().core.registry())
    _passes.update({p["name"]: BuiltInPass(p["name"]) for p in built_in["passes"]})
    _flows.update(
        {f["name"]: Flow(f["name"], f["passes"], f["requires"]) for f in built_in["flows"]}
    )
    _built_in_flows.update(_flows)


def _new_name(name: str, backend: str | None, taken: dict[str, Any]) -> str:
    _load_built_ins()
    if not name or not isinstance(name, str):
        raise Error(f"{name!r} is not a name")
    prefix = f"{backend.lower()}:" if backend else ""
    name = prefix + name.removeprefix(prefix)
    if name in taken:
        raise Error(f'"{name}" is already registered')
    return name


def register_pass(name: str, opt_cls: Any, backend: str | None = None) -> str:
    """Takes a pass, its class or a decorated function. Returns "backend:name", or the name."""
    name = _new_name(name, backend, _passes)
    if (made := as_pass(opt_cls)) is None:
        raise Error(f"{opt_cls!r} is neither an OptimizerPass nor a decorated function")
    _passes[name] = made
    return name


def register_flow(
    name: str,
    optimizers: Iterable[str] | Callable[[], Iterable[str]] | None,
    requires: Iterable[str] | None = None,
    backend: str | None = None,
) -> str:
    name = _new_name(name, backend, _flows)
    if callable(optimizers):
        _flows[name] = DynamicFlow(name, optimizers, requires)
    else:
        _flows[name] = Flow(name, optimizers, requires)
    return name


def update_flow(
    flow_name: str,
    add_optimizers: Iterable[str] | None = None,
    remove_optimizers: Iterable[str] | None = None,
) -> None:
    changes = dict.fromkeys(add_optimizers or (), True)
    changes |= dict.fromkeys(remove_optimizers or (), False)
    for name in changes:
        get_optimizer(name)
    get_flow(flow_name)._amendments.update(changes)


def _find(table: dict[str, Any], kind: str, name: str) -> Any:
    _load_built_ins()
    if name not in table:
        raise Error(f'unknown {kind} "{name}"; `trijet flows` lists the built-in ones')
    return table[name]


def get_optimizer(name: str) -> Any:
    return _find(_passes, "pass", name)


def get_flow(name: str) -> Flow:
    flow: Flow = _find(_flows, "flow", name)
    return flow


def get_available_passes() -> list[str]:
    _load_built_ins()
    return list(_passes)


def get_available_flows() -> list[str]:
    _load_built_ins()
    return list(_flows)


def get_backend_passes(backend: str) -> list[str]:
    return [name for name in get_available_passes() if name.startswith(f"{backend.lower()}:")]


def get_backend_flows(backend: str) -> list[str]:
    return [name for name in get_available_flows() if name.startswith(f"{backend.lower()}:")]


def changes() -> list[str]:
    """How this process's passes and flows differ from the built-in ones."""
    found = [
        f"{name} {own.options}" if isinstance(own, BuiltInPass) else name
        for name, own in _passes.items()
        if not isinstance(own, BuiltInPass) or own.options
    ]
    amended = [flow for flow in _flows.values() if flow._amendments]
    return found + [f"{flow.name} {flow.optimizers}" for flow in amended]


def _enter(compiler: Compiler, *change: Any, callback: Any = None) -> None:
    compiler.core.enter(json.dumps(change), callback)


def _callback(own: Any, config: Any) -> Callable[[_core.Graph, int, int, int], bool]:
    # A transform that says it changed nothing has finished with its node, whatever it did to it.
    finished: set[tuple[int, int, int]] = set()

    def call(core: _core.Graph, number: int, matching: int, run: int) -> bool:
        model = Graph(core, config)
        if isinstance(own, ModelOptimizerPass):
            return bool(own.transform(model))
        node = Node(model, number)
        if matching:
            return (id(core), run, number) not in finished and bool(own.match(node))
        if not own.transform(model, node):
            finished.add((id(core), run, node.number))
        return True

    vars(call)["forget"] = finished.clear
    return call


def _install_flow(compiler: Compiler, flow: Flow) -> None:
    """A flow of a back end may name that back end's passes without their prefix."""
    prefix = flow.name.rpartition(":")[0] + ":"
    wanted = [
        prefix + p if p not in _passes and prefix + p in _passes else p for p in flow.optimizers
    ]
    built_in = flow._own() if flow.name in _built_in_flows else None
    present = compiler.installed.get(("flow", flow.name), built_in)
    if present is None:
        _enter(compiler, "flow", flow.name, wanted, flow.requires)
    elif present != wanted:
        kept = [name for name in present if name in wanted]
        kept = kept if wanted[: len(kept)] == kept else []
        for name in present:
            if name not in kept:
                _enter(compiler, "remove", flow.name, name, None)
        for name in wanted[len(kept) :]:
            _enter(compiler, "add", flow.name, name, None)
    compiler.installed["flow", flow.name] = wanted


def install(compiler: Compiler) -> None:
    """Enters what is new since the last call for this compiler."""
    for name, own in _passes.items():
        if isinstance(own, BuiltInPass):
            for option, value in own.options.items():
                _enter(compiler, "option", name, option, value)
        elif ("pass", name) in compiler.installed:
            compiler.installed["pass", name].forget()
        else:
            call = compiler.installed["pass", name] = _callback(own, compiler.config)
            _enter(compiler, "pass", name, isinstance(own, ModelOptimizerPass), None, callback=call)
    for flow in _flows.values():
        _install_flow(compiler, flow)
