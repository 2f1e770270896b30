"""The rules of random graphs for branches, loops, and sizes that depend on data.

Such a size comes from an input whose contents the rule chooses, so later rules know it. It differs
between the runs, which keeps them from taking it for a fixed one.
"""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from onnx import helper
from random_graphs import RUNS, Value, count, each_run, element_type, fits, fixed
from random_rules import RULES, SOME_AXES, WIDE, replaced, rule

MOST_DEPTH = 2


def two_numbers(g, least, most):
    """None unless they differ."""
    pair = tuple(g.randint(least, most[run]) for run in RUNS)
    return pair if pair[0] != pair[1] else None


def mask(g, size, kept):
    return g.given("?", [g.numbers.permutation(size[run]) < kept[run] for run in RUNS])


@rule(WIDE + ("?",), SOME_AXES, weight=3)
def keep_some(g, x):
    axis, how = g.axis(x.rank), g.choice(["Compress", "NonZero", "Slice", "TopK"])
    size = x.shape[axis]
    if not (kept := two_numbers(g, 1, size)):
        return None
    shape = replaced(x.shape, axis, kept)
    if how == "Compress":
        return g.emit(how, [x, mask(g, size, kept)], shape, axis=axis)
    if how == "NonZero":
        places = g.emit(how, [mask(g, size, kept)], [fixed(1), kept], "i8")
        return g.emit("Gather", [x, g.emit("Squeeze", [places, g.constant([0])])], shape, axis=axis)
    if how == "TopK" and x.dtype != "?" and x.is_exact:
        y = g.emit(how, [x, g.given("i8", [[k] for k in kept])], shape, axis=axis)
        g.more_results(("i8", shape))
        return y
    starts = each_run(lambda n, k: g.randint(0, n - k), size, kept)
    ends = each_run(lambda start, k: start + k, starts, kept)
    bounds = [g.given("i8", [[n] for n in pair]) for pair in (starts, ends)]
    return g.emit("Slice", [x, *bounds, g.constant([axis])], shape)


@rule(WIDE, SOME_AXES)
def grow(g, x):
    axis = g.randrange(x.rank)
    if not (more := two_numbers(g, 0, (3, 3))):
        return None
    if g.chance(0.5):
        pads = [np.eye(2 * x.rank, dtype="i8")[axis + g.choice([0, x.rank])] * n for n in more]
        size, op, numbers = each_run(lambda n, k: n + k, x.shape[axis], more), "Pad", pads
    else:
        times = [1 + np.eye(x.rank, dtype="i8")[axis] * n for n in more]
        size, op, numbers = each_run(lambda n, k: n + n * k, x.shape[axis], more), "Tile", times
    if size[0] == size[1]:
        return None
    return g.emit(op, [x, g.given("i8", numbers)], replaced(x.shape, axis, size))


@rule(("f4", "i8"), SOME_AXES, needs_exact=True)
def sum_of_what_is_found(g, x):
    """Here not even the rule knows the size."""
    flat = g.emit("Reshape", [x, g.constant([-1])], [count(x.shape)])
    if g.chance(0.5):
        found = g.emit("Unique", [flat], sorted=g.randint(0, 1))
    else:
        is_kept = g.emit("Greater", [flat, g.constant(g.randint(-1, 3), x.dtype)], dtype="?")
        found = g.emit("Compress", [flat, is_kept])
    found = g.emit("Concat", [found, g.constant([1], x.dtype)], axis=0)
    found = g.emit("CumSum", [found, g.constant(0)], gain=max(count(x.shape)))
    return g.emit("ReduceMax", [found], [fixed(1)])


# Subgraphs.


@contextmanager
def subgraph(g):
    """Gives a function that ends it. Its constants and new inputs are the outer graph's."""

    def ports(values):
        return [
            helper.make_tensor_value_info(v.name, element_type(v.dtype), [None] * v.rank)
            for v in values
        ]

    def finish(inputs, results):
        results = [g.emit("Identity", [value]) for value in results]
        return helper.make_graph(g.nodes, g.new_name(), ports(inputs), ports(results))

    outer = g.nodes, g.values
    g.nodes, g.values, g.depth = [], list(g.values), g.depth + 1
    yield finish
    g.nodes, g.values, g.depth = *outer, g.depth - 1


def some_steps(g, x, suits=lambda y: True):
    for _ in range(g.randint(1, 4)):
        nodes, values = len(g.nodes), len(g.values)
        y = g.choice(RULES)(g, g.tame(x))
        if fits(y) and suits(y):
            g.values.append(x := y)
        else:
            del g.nodes[nodes:], g.values[values:]
    return g.tame(x)


def is_like(x):
    return lambda y: (y.dtype, y.shape) == (x.dtype, x.shape)


def new_port(g, like, **changes):
    return replace(like, name=g.new_name(), **changes)


@rule(WIDE, weight=2)
def branch(g, x):
    if g.depth == MOST_DEPTH:
        return None
    taken, sides, results = [g.chance(0.5) for _ in RUNS], {}, {}
    for side, name in enumerate(["else_branch", "then_branch"]):
        with subgraph(g) as finish:
            y = some_steps(g, x, lambda y: (y.dtype, y.rank) == (x.dtype, x.rank))
            sides[name], results[side] = finish([], [y]), y
    shape = [tuple(results[taken[r]].shape[axis][r] for r in RUNS) for axis in range(x.rank)]
    sizes = zip(shape, results[0].shape, results[1].shape, strict=True)
    if any(size[0] == size[1] and not size == no == yes for size, no, yes in sizes):
        return None
    is_exact = all(y.is_exact for y in results.values())
    return g.emit("If", [g.given("?", taken)], shape, x.dtype, 8, is_exact, **sides)


def next_state(g, state, step):
    total = g.emit("Add", [some_steps(g, state, is_like(state)), step], gain=2)
    total = g.emit("Clip", [total, g.constant(-4, state.dtype), g.constant(4, state.dtype)])
    return replace(total, bound=4)


def as_state(g, x):
    """A later round may be given what an earlier one has rounded."""
    return new_port(g, x, bound=max(x.bound, 4), is_exact=x.dtype[0] != "f")


def with_rows(g, last, row, shape):
    """Gives the node that made `last` its second result."""
    [rows] = g.more_results((row.dtype, shape, row.bound, row.is_exact))
    if not fits(rows):
        return last
    g.values.append(last)
    return rows


@rule(WIDE, range(5), weight=2)
def loop(g, x):
    trips, is_fixed = two_numbers(g, 1, (4, 4)), g.chance(0.3)
    if g.depth == MOST_DEPTH or not trips:
        return None
    trips = fixed(trips[0]) if is_fixed else trips
    limit = g.constant(trips[0]) if is_fixed else g.given("i8", trips)
    has_condition = not is_fixed and g.chance(0.5)
    with subgraph(g) as finish:
        step, state = Value(g.new_name(), "i8", [], 4), as_state(g, x)
        goes_on = port = Value(g.new_name(), "?", [])
        if has_condition:
            goes_on = g.emit("Less", [g.emit("Add", [step, g.constant(1)]), limit], dtype="?")
        number = g.emit("Cast", [step], dtype=x.dtype, to=element_type(x.dtype))
        after = next_state(g, state, number)
        row = some_steps(g, g.choice([state, after]))
        body = finish([step, port, state], [goes_on, after, row])
    operands = [g.constant(9) if has_condition else limit, g.constant(True, "?"), x]
    last = g.emit("Loop", operands, x.shape, x.dtype, 2, False, body=body)
    return with_rows(g, last, row, [trips, *row.shape])


@rule(WIDE, SOME_AXES, weight=2)
def scan(g, x):
    axis = g.axis(x.rank)
    if g.depth == MOST_DEPTH:
        return None
    first = g.source(x.dtype, replaced(x.shape, axis))
    with subgraph(g) as finish:
        state, item = as_state(g, first), new_port(g, x, shape=first.shape)
        # A long chain of rounds must not amplify what they round.
        after = g.emit(g.choice(["Add", "Sub", "Max"]), [state, item], gain=max(x.shape[axis]))
        row = some_steps(g, g.choice([item, after]))
        body = finish([state, item], [after, row])
    place = g.randint(0, row.rank)
    options = {"scan_input_axes": [axis], "scan_output_axes": [place], "num_scan_inputs": 1}
    options |= {f"scan_{side}_directions": [g.randint(0, 1)] for side in ("input", "output")}
    last = g.emit("Scan", [first, x], gain=max(x.shape[axis]), body=body, **options)
    return with_rows(g, last, row, [*row.shape[:place], x.shape[axis], *row.shape[place:]])
