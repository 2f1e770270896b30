"""The view of a graph that a pass gets, with hls4ml's names for the edits."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from trijet import _core
from trijet.passes._nodes import Node, Value, encoded


class Graph:
    """An edit removes the nodes that it leaves unused. Using such a node raises trijet.Error."""

    def __init__(self, core: _core.Graph, config: Any) -> None:
        self.core = core
        self.config = config

    def ask(self, *request: Any, doubles: bytes = b"") -> Any:
        return json.loads(self.core.ask(json.dumps(request), doubles)[0])

    def read(self, *request: Any) -> bytes:
        return self.core.ask(json.dumps(request), b"")[1]

    def handle_of(self, value: Value | Node) -> tuple[int, int]:
        value = Value(value) if isinstance(value, Node) else value
        if not isinstance(value, Value) or value.node.model.core is not self.core:
            raise _core.Error(f"{value!r} is not a node or a value of this graph")
        return value.handle

    def nodes(self) -> list[Node]:
        """In order, with the constants and the output, but without those in regions."""
        return [Node(self, number) for number in self.ask("nodes", False)]

    def layer_attributes(self, node: Node) -> dict[str, Any]:
        """What `get_attr` knows of a node beside its attributes and notes."""
        return {}

    def get_layers(self) -> list[Node]:
        return [node for node in self.nodes() if node.op not in ("const", "output")]

    @property
    def graph(self) -> dict[str, Node]:
        """The last node of each layer, by name."""
        return {node.name: node for node in self.get_layers()}

    def get_input_variables(self) -> list[Value]:
        return [Value(node) for node in self.nodes() if node.op == "input"]

    def get_output_variables(self) -> list[Value]:
        return next(node for node in self.nodes() if node.op == "output").operands

    def get_weight_variables(self) -> list[Value]:
        return [value for node in self.get_layers() for value in node.weights.values()]

    def constant(self, data: Any, like: Value) -> Value:
        """A constant with the element type of another value."""
        import numpy as np

        array = np.asarray(data, np.float64)
        number = self.ask("constant", self.handle_of(like), array.shape, doubles=array.tobytes())
        return Value(Node(self, number))

    def make_node(
        self, kind: str, name: str, attributes: Mapping[str, Any], inputs: Sequence[Any]
    ) -> Node:
        """A node of an operator, for the layer `name`, that nothing uses yet.

        An input is a value, a node, a layer's name, or the numbers of a constant.
        """
        attributes = dict(attributes)
        op = attributes.pop("activation", kind) if kind == "Activation" else kind.lower()
        named = [self.graph[x] if isinstance(x, str) else x for x in inputs]
        given = [Value(x) if isinstance(x, Node) else x for x in named]
        like = next((x for x in given if isinstance(x, Value)), None)
        if like is None:
            raise _core.Error("a node needs an input that is part of the graph")
        values = [x if isinstance(x, Value) else self.constant(x, like) for x in given]
        handles = [self.handle_of(value) for value in values]
        return Node(self, self.ask("make", op, handles, encoded(attributes), name))

    def insert_node(self, node: Node, before: Node | None = None, input_idx: int = 0) -> None:
        """Puts a new node between its input and the users of that, or only the one `before`."""
        value = node.operands[input_idx]
        if before is None:
            self.ask("replace", self.handle_of(value), self.handle_of(node), True)
        else:
            before.set_operand(before.operands.index(value), Value(node))

    def replace_value(self, old: Value | Node, new: Value | Node) -> None:
        """Moves every use of one to the other, which has the same type."""
        self.ask("replace", self.handle_of(old), self.handle_of(new), False)

    def replace_node(self, old_node: Node, new_node: Node) -> None:
        for old, new in zip(old_node.results, new_node.results, strict=True):
            if old.users:
                self.replace_value(old, new)

    def split_node(self, old_node: Node, new_node1: Node, new_node2: Node) -> None:
        """The second new node reads the first, and takes the old one's place."""
        if new_node2 not in new_node1.get_output_nodes():
            new_node2.set_operand(0, Value(new_node1))
        self.replace_node(old_node, new_node2)

    def remove_node(self, node: Node) -> None:
        """Its users read its first operand in its place."""
        self.ask("remove", self.handle_of(node)[0])
