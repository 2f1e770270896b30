"""Views of nodes and values. They hold numbers, and ask the graph anew each time."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from trijet._core import Error

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from trijet.passes._graph import Graph

# Of the operands after the first, before a design has given them roles.
_ROLES = {
    "batchnorm": ("gamma", "beta", "mean", "variance"),
    "layernorm": ("scale", "bias"),
    **dict.fromkeys(("dense", "matmul", "conv", "conv_transpose"), ("weight", "bias")),
    **dict.fromkeys(("rnn", "gru", "lstm"), ("weight", "recurrent_weight", "bias")),
}
# Keeps a user's notes apart from those that built-in passes rely on.
_OWN_NOTE = "user_"
_CONFIGURED = ("reuse_factor", "reuse", "strategy", "table_size", "implementation", "trace")
_QUANTIZERS = ("to_fixed", "to_fixed_each", "to_binary", "to_ternary", "powers_of_two")


class Precision(NamedTuple):
    """An element type. `integer` counts the bits before the point, of fixed point alone."""

    text: str
    width: int
    integer: int
    signed: bool

    @property
    def fractional(self) -> int:
        return self.width - self.integer

    def __str__(self) -> str:
        return self.text


class NamedType(NamedTuple):
    name: str
    precision: Precision


def encoded(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has no infinity, so a float travels as text."""

    def encode(name: str, value: Any) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, float | str):
            return {"float": repr(value)} if isinstance(value, float) else value
        try:
            is_list = isinstance(value, list | tuple)
            return [*map(operator.index, value)] if is_list else int(operator.index(value))
        except TypeError:
            message = f'"{name}" takes a number, a string or a list of integers, not {value!r}'
            raise Error(message) from None

    return {name: encode(name, value) for name, value in attributes.items()}


def _decoded(attributes: dict[str, Any]) -> dict[str, Any]:
    return {k: float(v["float"]) if isinstance(v, dict) else v for k, v in attributes.items()}


@dataclass(frozen=True)
class Value:
    """A result of a node."""

    node: Node
    place: int = 0

    @property
    def handle(self) -> tuple[int, int]:
        return self.node.number, self.place

    def _facts(self) -> dict[str, Any]:
        return dict(self.node.facts()["outputs"][self.place])

    @property
    def name(self) -> str:
        return str(self._facts()["tensor"] or self.node.name)

    @property
    def is_constant(self) -> bool:
        return self.node.op == "const"

    @property
    def dims(self) -> list[Any]:
        """All sizes. One that is known only in a run is a string."""
        return list(self._facts()["dims"])

    @property
    def shape(self) -> list[Any]:
        """As in hls4ml: without the batch."""
        dims = self.dims
        has_batch = len(dims) > 1 and (dims[0] == 1 or isinstance(dims[0], str))
        return dims[1:] if has_batch and not self.is_constant else dims

    def size(self) -> int:
        return int(math.prod(self.shape))

    @property
    def type(self) -> NamedType:
        return NamedType(f"{self.name}_t", Precision(*self._facts()["precision"]))

    @property
    def users(self) -> list[Node]:
        return [Node(self.node.model, number) for number in self._facts()["users"]]

    @property
    def data(self) -> NDArray[np.float64]:
        """A read-only copy of a constant's elements."""
        import numpy as np

        return np.frombuffer(self.node.model.read("contents", self.handle)).reshape(self.dims)

    data_unquantized = data


class Node:
    """An operator with its operands; in a design, a whole layer."""

    def __init__(self, model: Graph, number: int) -> None:
        self.model = model
        self.number = number

    def facts(self) -> dict[str, Any]:
        return dict(self.model.ask("describe", self.number))

    def __eq__(self, other: object) -> bool:
        same_graph = isinstance(other, Node) and other.model.core is self.model.core
        return same_graph and getattr(other, "number", None) == self.number

    def __hash__(self) -> int:
        return self.number

    def __repr__(self) -> str:
        try:
            return f"<{self.class_name} {self.name!r}: {self.op}>"
        except Error:
            return "<a node that is gone>"

    @property
    def op(self) -> str:
        return str(self.facts()["op"])

    @property
    def name(self) -> str:
        """The model's layer that it belongs to."""
        facts = self.facts()
        return str(facts["name"] or facts["op"])

    @property
    def class_name(self) -> str:
        """hls4ml's class of that layer, for the nodes that do its work."""
        facts = self.facts()
        if facts["op"] in ("reshape", "transpose"):
            return "Reshape"
        is_constant = facts["outputs"] and _unquantized(Value(self)).is_constant
        return "Constant" if is_constant else str(facts["kind"])

    @property
    def index(self) -> int:
        return int(self.facts()["notes"].get("index", 0))

    @property
    def attributes(self) -> dict[str, Any]:
        return _decoded(self.facts()["attributes"])

    @property
    def notes(self) -> dict[str, Any]:
        notes = _decoded(self.facts()["notes"])
        names = sorted(notes, key=lambda name: name.startswith(_OWN_NOTE))
        return {name.removeprefix(_OWN_NOTE): notes[name] for name in names}

    @property
    def operands(self) -> list[Value]:
        return [Value(Node(self.model, n), place) for n, place in self.facts()["inputs"]]

    @property
    def results(self) -> list[Value]:
        return [Value(self, place) for place in range(len(self.facts()["outputs"]))]

    @property
    def inputs(self) -> list[str]:
        return [value.node.name for value in self._variables()]

    @property
    def outputs(self) -> list[str]:
        return [self.name]

    def inner_nodes(self) -> Iterator[Node]:
        """Those of its regions, at any depth."""
        for region in self.facts()["regions"]:
            for node in (Node(self.model, number) for number in region):
                yield node
                yield from node.inner_nodes()

    def get_attr(self, key: str, default: Any = None) -> Any:
        """An attribute of its operator, else a note."""
        known = {"name": self.name, "class_name": self.class_name} | self.notes | self.attributes
        return known[key] if key in known else self.model.layer_attributes(self).get(key, default)

    def set_attr(self, key: str, value: Any) -> None:
        """Sets an attribute of its operator, else a note."""
        if key.endswith("_t") or key in _CONFIGURED:
            raise Error(f'"{key}" is set in the configuration, before the model is converted')
        change, attributes = encoded({key: value}), self.attributes
        if key not in attributes:
            self.model.ask("annotate", self.number, {_OWN_NOTE + key: change[key]})
        elif _decoded(change)[key] != attributes[key]:
            self.number = self.model.ask("set_attrs", self.number, change)

    def set_operand(self, place: int, value: Value) -> None:
        self.model.ask("set_operand", self.number, place, self.model.handle_of(value))

    def _variables(self) -> list[Value]:
        return [value for value in self.operands if not _unquantized(value).is_constant]

    def get_input_variable(self, input_name: str | None = None) -> Value | None:
        return next((v for v in self._variables() if input_name in (None, v.node.name)), None)

    def get_input_node(self, input_name: str | None = None) -> Node | None:
        value = self.get_input_variable(input_name)
        return value.node if value and self.class_name != "Input" else None

    def get_output_variable(self) -> Value:
        return Value(self)

    def get_output_nodes(self) -> list[Node]:
        users = (user for value in self.results for user in value.users)
        return [user for user in dict.fromkeys(users) if user.op != "output"]

    def get_output_use_map(self) -> dict[str, list[Node]]:
        return {self.name: Value(self).users}

    def _weight_places(self) -> dict[str, tuple[Node, int]]:
        """For each role, a user of the constant and the place of that operand."""
        places: dict[str, tuple[Node, int]] = {}
        for place, role in enumerate(_ROLES.get(self.op, ())[: len(self.operands) - 1], 1):
            value = _unquantized(self.operands[place])
            if value == self.operands[place]:
                places[role] = self, place
            elif value.is_constant:
                places[role] = value.users[0], 0
        for node in self.inner_nodes():
            role = node.facts()["notes"].get("role")
            if role and node.op == "const" and (users := Value(node).users):
                key = f"{role}_{len(places)}" if role in places else role
                places[key] = users[0], users[0].operands.index(Value(node))
        return {k: (n, i) for k, (n, i) in places.items() if n.operands[i].is_constant}

    @property
    def weights(self) -> dict[str, Value]:
        """By role. Before types are chosen, they are what goes into any quantizer."""
        return {role: user.operands[place] for role, (user, place) in self._weight_places().items()}

    def get_weights(self, var_name: str | None = None) -> Any:
        return self.weights[var_name] if var_name else list(self.weights.values())

    def add_weights_variable(self, name: str, var_name: Any = None, data: Any = None) -> None:
        """Replaces the weights of a role by others of the same shape."""
        places = self._weight_places()
        if name not in places:
            raise Error(f'{self!r} has no weights "{name}"; it has: {", ".join(places) or "none"}')
        user, place = places[name]
        user.set_operand(place, self.model.constant(data, like=user.operands[place]))


def _unquantized(value: Value) -> Value:
    while value.node.op in _QUANTIZERS:
        value = value.node.operands[0]
    return value
