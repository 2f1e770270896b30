"""Random valid ONNX graphs, each made from its seed alone.

A graph is valid in two runs. A size is the pair of its values in them, and is open where they
differ. Floats start as quarters, so sums of them are exact; only such values reach an operator that
jumps, such as Floor or ArgMax, where a last bit would decide the answer.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

RUNS = (0, 1)
FIXED = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17, 24, 33]
OPEN = [(3, 1), (5, 18), (17, 2), (1, 7), (4, 35)]
DTYPES = ["f4"] * 8 + ["f8", "f2", "i4", "i4", "i8", "i1", "u1", "?"]
MOST_ELEMENTS = 6000


@dataclass
class Value:
    name: str
    dtype: str
    shape: list
    bound: float = 2  # about the largest magnitude
    is_exact: bool = True

    @property
    def rank(self):
        return len(self.shape)


def fixed(size):
    return (size, size)


def each_run(function, *sizes):
    return tuple(function(*(size[run] for size in sizes)) for run in RUNS)


def count(shape):
    return each_run(lambda *sizes: math.prod(sizes), *shape)


def broadcast(*shapes):
    runs = [np.broadcast_shapes(*([size[run] for size in s] for s in shapes)) for run in RUNS]
    return list(zip(*runs, strict=True))


def element_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph(random.Random):
    """Nodes, and the choices that rules make them with."""

    def __init__(self, seed):
        super().__init__(seed)
        self.prefix = f"g{seed}_"
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.weights, self.inputs, self.values, self.outputs = [], [], [], [], []
        self.feeds = [{} for _ in RUNS]
        self.names = self.depth = 0

    def new_name(self):
        self.names += 1
        return f"{self.prefix}{self.names}"

    def chance(self, probability):
        return self.random() < probability

    def size(self):
        return self.choice(OPEN) if self.chance(0.3) else fixed(self.choice(FIXED))

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def data(self, dtype, shape, limits=None):
        low, high = limits or {"?": (0, 2), "u1": (0, 9)}.get(dtype, (-8, 9))
        numbers = self.numbers.integers(low, high, shape)
        return np.asarray(numbers / 4 if dtype[0] == "f" else numbers, dtype)

    def constant(self, data, dtype="i8"):
        data, name = np.asarray(data, dtype), self.new_name()
        self.weights.append(numpy_helper.from_array(data, name))
        return Value(name, dtype, [fixed(size) for size in data.shape])

    def input(self, dtype, shape, limits=None):
        shape = list(shape)
        value = Value(self.new_name(), dtype, shape)
        for run in RUNS:
            self.feeds[run][value.name] = self.data(dtype, [size[run] for size in shape], limits)
        dims = [a if a == b else f"{self.prefix}s{a}_{b}" for a, b in shape]
        self.inputs.append(helper.make_tensor_value_info(value.name, element_type(dtype), dims))
        return value

    def given(self, dtype, arrays):
        """An input with these contents in the two runs."""
        arrays = [np.asarray(array, dtype) for array in arrays]
        value = self.input(dtype, zip(*(array.shape for array in arrays), strict=True))
        for run in RUNS:
            self.feeds[run][value.name] = arrays[run]
        return value

    def other_feeds(self):
        """The first run's inputs with one open size changed, which may make them invalid."""
        shapes = {port.name: port.type.tensor_type.shape.dim for port in self.inputs}
        symbols = sorted({d.dim_param for dims in shapes.values() for d in dims} - {""})
        symbol, size = self.choice(symbols or [None]), self.choice([0, 0, 1, 2, 6, 16, 40])
        return {
            name: np.resize(
                array,
                [
                    size if d.dim_param == symbol else n
                    for d, n in zip(shapes[name], array.shape, strict=True)
                ],
            )
            for name, array in self.feeds[0].items()
        }

    def source(self, dtype, shape, limits=None):
        """A constant where the shape allows one, or an input."""
        if all(first == second for first, second in shape) and self.chance(0.7):
            return self.constant(self.data(dtype, [size[0] for size in shape], limits), dtype)
        return self.input(dtype, shape, limits)

    def partner(self, x, dtype=None):
        """A value that broadcasts with x: an earlier one if there is one, or a new one."""
        dtype = dtype or x.dtype
        earlier = [v for v in self.values if (v.dtype, v.shape) == (dtype, x.shape) and v is not x]
        if earlier and self.chance(0.6):
            return self.tame(self.choice(earlier))
        shape = [self.choice([size] * 6 + [(1, 1)] * 3 + [(1, size[1])]) for size in x.shape]
        return self.source(dtype, shape[self.choice([0, 0, self.randint(0, x.rank)]) :])

    def sizes_of(self, value):
        return self.emit("Shape", [value], [fixed(value.rank)], "i8")

    def emit(self, op, operands, shape=None, dtype=None, gain=1, is_exact=True, **attributes):
        """The result is like the first operand, unless told otherwise."""
        given = [operand for operand in operands if operand]
        dtype, name = dtype or given[0].dtype, self.new_name()
        names = [operand.name if operand else "" for operand in operands]
        self.nodes.append(helper.make_node(op, names, [name], name, **attributes))
        is_exact = dtype[0] != "f" or (is_exact and all(operand.is_exact for operand in given))
        bound = gain * max(operand.bound for operand in given)
        return Value(name, dtype, list(given[0].shape if shape is None else shape), bound, is_exact)

    def more_results(self, *likes):
        """Gives the last node further results."""
        results = [Value(self.new_name(), dtype, *rest) for dtype, *rest in likes]
        self.nodes[-1].output.extend(result.name for result in results)
        return results

    def tame(self, x):
        """Keeps magnitudes, and so rounding errors, from growing along a chain."""
        if x.bound <= 16 or x.dtype == "?":
            return x
        limits = [self.constant(limit, x.dtype) for limit in (0 if x.dtype == "u1" else -4, 4)]
        clipped = self.emit("Clip", [x, *limits])
        clipped.bound = 4
        return clipped


def fits(value):
    return value and value.rank <= 5 and max(count(value.shape)) <= MOST_ELEMENTS


def make_graph(seed, rules):
    """A rule takes a graph and a value, and gives a new value, or None if it does not apply."""
    g = Graph(seed)
    rank = g.choice([0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5])
    while max(count(shape := [g.size() for _ in range(rank)])) > MOST_ELEMENTS // 2:
        continue
    g.values.append(g.input(g.choice(DTYPES), shape))
    length = g.randint(3, 9)
    while len(g.values) < length:
        x = g.tame(g.values[-1] if g.chance(0.85) else g.choice(g.values))
        y = g.choice(rules)(g, x)
        if fits(y):
            g.values.append(y)
    used = {name for node in g.nodes for name in node.input}
    g.outputs = [
        v for v in g.values[1:] if v is g.values[-1] or v.name not in used or g.chance(0.1)
    ]
    return g


def model_of(graphs):
    """Many graphs side by side, which then share one run of the C compiler."""
    outputs = [
        helper.make_tensor_value_info(value.name, element_type(value.dtype), [None] * value.rank)
        for g in graphs
        for value in g.outputs
    ]
    nodes, inputs, weights = (
        [item for g in graphs for item in getattr(g, part)]
        for part in ("nodes", "inputs", "weights")
    )
    graph = helper.make_graph(nodes, "random", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
