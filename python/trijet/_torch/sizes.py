"""Open sizes. Tracing follows one path through a module, and the exporter forgets for which sizes
that path is the right one. Those conditions are put back, as checks in each run."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from onnxscript import ir
from torch.utils import _pytree as pytree

from trijet._core import Error
from trijet._sources import Shapes

_FOLDS = {"Add": "Add", "Mul": "Mul", "Max": "Max", "Min": "Min", "And": "Min", "Or": "Max"}
_FOLDS |= {"Mod": "Mod", "PythonMod": "Mod", "FloorDiv": "Div", "CleanDiv": "Div"}


def open_axes(tensors: Mapping[str, Any], shapes: Shapes) -> Any:
    axes = torch.export.ShapesCollection()
    for name, sizes in shapes.items():
        if name not in tensors:
            raise Error(f'shapes names "{name}", but the inputs are: {", ".join(tensors)}')
        found = tuple(tensors[name].shape)
        pairs = zip(sizes, found, strict=False)
        if len(sizes) != len(found) or any(a != b for a, b in pairs if not isinstance(a, str)):
            raise Error(f'the example of "{name}" has the shape {found}, not {tuple(sizes)}')
        places = [axis for axis, size in enumerate(sizes) if isinstance(size, str)]
        axes[tensors[name]] = dict.fromkeys(places, torch.export.Dim.DYNAMIC)
    return axes


class _Arithmetic:
    """Writes SymPy's expressions as ONNX nodes. A condition is a number, negative if false."""

    def __init__(self, graph: Any, places: Mapping[Any, tuple[Any, int]]) -> None:
        self.graph, self.places = graph, places

    def node(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        self.graph.append(node := ir.node(kind, inputs, attributes))
        node.outputs[0].name = f"size condition {len(self.graph)}"
        return node.outputs[0]

    def of(self, e: Any) -> Any:
        kind = type(e).__name__
        if e.is_Integer or (e.is_Float and float(e).is_integer()):
            return self.node("Constant", value_ints=[int(e)])
        if kind == "ToFloat":
            return self.of(e.args[0])
        if kind == "CeilToInt" and type(e.args[0]).__name__ == "FloatTrueDiv":  # a range's length
            span, step = e.args[0].args
            if step.is_Number:
                rounded = (span if step > 0 else -span) + abs(step) - 1
                return self.node("Div", self.of(rounded), self.of(abs(step)))
        if e.is_Symbol:
            port, axis = self.places[e]
            return self.node("Shape", port, start=axis, end=axis + 1)
        if e.is_Relational and kind in ("Equality", "Unequality"):
            gap = self.node("Abs", self.of(e.lhs - e.rhs))
            one = self.node("Constant", value_ints=[1])
            return self.node("Neg", gap) if kind == "Equality" else self.node("Sub", gap, one)
        if e.is_Relational:
            return self.of(e.gts - e.lts - int(kind.startswith("Strict")))
        if e.is_Pow and e.exp.is_Integer and e.exp > 0:
            return functools.reduce(functools.partial(self.node, "Mul"), [self.of(e.base)] * e.exp)
        if kind not in _FOLDS:
            raise Error(f"the module branches on {e}, so these sizes cannot stay open")
        return functools.reduce(functools.partial(self.node, _FOLDS[kind]), map(self.of, e.args))


def _only_shuns_one(condition: Any, symbol: Any) -> bool:
    """Tracing asks whether a size, or the length of a range up to it, is 1."""
    lengths = symbol, f"CeilToInt(FloatTrueDiv(ToFloat({symbol}), 1.0))"
    return str(condition) in [f"Ne({length}, 1)" for length in lengths]


def _conditions(program: Any, symbols: Mapping[Any, str], takes_one: Callable[[str], bool]) -> Any:
    values = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    facts = torch._guards.detect_fake_mode(values).shape_env
    asserted = [each for group in facts.deferred_runtime_asserts.values() for each in group]
    found = [facts.replace(each.expr) for each in facts.guards + asserted]
    for symbol, name in symbols.items():
        bounds = facts.var_to_range[symbol]
        if bounds.upper.is_Integer:
            found.append(symbol <= bounds.upper)
        if bounds.lower > 2 or (bounds.lower == 2 and not takes_one(name)):
            found.append(symbol >= bounds.lower)
        if any(_only_shuns_one(e, symbol) for e in found) and takes_one(name):
            found = [e for e in found if not _only_shuns_one(e, symbol)]
    return [e for e in dict.fromkeys(found) if e.free_symbols and e.free_symbols <= symbols.keys()]


def keep_open(exported: Any, module: Any, example: Any, tensors: Any, shapes: Shapes) -> None:
    """Names the sizes, and adds the checks. `example` is the arguments and the keywords."""
    program, graph = exported.exported_program, exported.model.graph
    leaves = [leaf for leaf in pytree.tree_leaves(example) if isinstance(leaf, torch.Tensor)]
    ports = {id(leaf): port for leaf, port in zip(leaves, graph.inputs, strict=True)}
    traced = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    places, symbols = {}, {}
    for name, sizes in shapes.items():
        port = ports[id(tensors[name])]
        for axis, (size, found) in enumerate(zip(sizes, traced[port.name].shape, strict=True)):
            if isinstance(size, str) and not (
                isinstance(found, torch.SymInt) and found.node.expr.free_symbols
            ):
                raise Error(f"the module fixes {size} at {found}, so it cannot stay open")
            if isinstance(size, str) and (symbol := found.node.expr).is_Symbol:
                places[symbol], symbols[symbol] = (port, axis), size
        port.shape = ir.Shape(sizes)

    @functools.cache
    def takes_one(size: str) -> bool:
        """Many modules have a shortcut for a size of 1, which gives the same answer."""
        cuts = {
            id(tensors[name]): tuple(slice(1 if each == size else None) for each in sizes)
            for name, sizes in shapes.items()
        }
        arguments, keywords = pytree.tree_map_only(
            torch.Tensor, lambda tensor: tensor[cuts.get(id(tensor), ...)].clone(), example
        )
        try:
            traced = program.module(check_guards=False)
            runs = [run(*arguments, **keywords) for run in (module, traced)]
            torch.testing.assert_close(*map(pytree.tree_leaves, runs), rtol=1e-4, atol=1e-4)
        except Exception:  # the user's code may raise anything
            return False
        return True

    arithmetic = _Arithmetic(graph, places)
    for condition in _conditions(program, symbols, takes_one):
        text = str(condition)
        for symbol in sorted(symbols, key=lambda symbol: -len(symbol.name)):
            text = text.replace(symbol.name, symbols[symbol])
        check = arithmetic.node("ConstantOfShape", arithmetic.of(condition))
        check.producer().name = f"the module was traced only for {text}"
