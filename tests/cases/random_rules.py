"""The operators of random graphs. Each is drawn only in types that onnxruntime has it in."""

import math

import numpy as np
from random_graphs import DTYPES, broadcast, count, each_run, element_type, fixed

RULES = []
ALL = ("f4", "f8", "f2", "i4", "i8", "i1", "u1", "?")

WIDE = ("f4", "f8", "i4", "i8")
FLOATS = ("f4", "f8")
FLOAT = ("f4",)


def rule(dtypes=ALL, ranks=range(6), weight=1, needs_exact=False):
    def register(make):
        def guarded(g, x):
            suits = x.dtype in dtypes and x.rank in ranks and (x.is_exact or not needs_exact)
            return make(g, x) if suits else None

        RULES.extend([guarded] * weight)
        return make

    return register


SOME_AXES = range(1, 6)


def replaced(shape, axis, *sizes):
    axis %= len(shape)
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def weights(g, fan_in, *shape):
    return g.constant(g.numbers.normal(size=shape) / math.sqrt(fan_in), "f4")


def is_fixed(size):
    return size[0] == size[1]


def positive(g, x):
    return g.emit("Add", [g.emit("Abs", [x]), g.constant(1, x.dtype)], gain=2)


# Each element alone.


@rule(FLOAT, weight=4)
def activation(g, x):
    names = """Relu Sigmoid Tanh Erf Sin Cos Atan Elu Selu Celu Softplus Softsign HardSigmoid
        HardSwish LeakyRelu Gelu Mish""".split()  # noqa: SIM905
    return g.emit(g.choice(names), [x], is_exact=False)


@rule(FLOATS)
def within_a_domain(g, x):
    op = g.choice(["Exp", "Log", "Sqrt", "Reciprocal", "Pow"])
    x = g.emit("Tanh", [x], is_exact=False) if op == "Exp" else positive(g, x)
    powers = [g.constant(g.choice([2, 3, 0.5, -1, 1, 0, 1.5]), x.dtype)] if op == "Pow" else []
    return g.emit(op, [x, *powers], gain=x.bound**2 if powers else 1, is_exact=False)


@rule(WIDE + ("f2", "i1"))
def sign_change(g, x):
    return g.emit(g.choice(["Neg", "Abs", "Identity"]), [x])


@rule(FLOAT + ("f2",), needs_exact=True)
def rounding(g, x):
    return g.emit(g.choice(["Floor", "Ceil", "Round", "Sign"]), [x])


@rule(weight=2, needs_exact=True)
def cast(g, x):
    dtype = g.choice(DTYPES)
    if dtype == "u1" and x.dtype[0] == "f":  # a negative float has no unsigned value
        x = g.emit("Abs", [x])
    result = g.emit("Cast", [x], dtype=dtype, to=element_type(dtype))
    result.bound = 256 if dtype == "u1" else result.bound
    return result


@rule(WIDE + ("f2",), weight=5)
def arithmetic(g, x):
    op = g.choice(["Add", "Add", "Sub", "Max", "Min"] + ["Mul", "Mul", "Div"] * (x.dtype != "f2"))
    y = g.partner(x)
    operands = [x, positive(g, y)] if op == "Div" else g.sample([x, y], 2)
    gain, is_exact = min(x.bound, y.bound) if op == "Mul" else 2, op not in ("Mul", "Div")
    return g.emit(op, operands, broadcast(x.shape, y.shape), gain=gain, is_exact=is_exact)


@rule(("i4", "i8", "i1", "u1"))
def integer_arithmetic(g, x):
    op = g.choice(["Mod", "BitwiseAnd", "BitwiseOr", "BitwiseXor"])
    y = g.constant(g.choice([1, 3, 4, 7]), x.dtype) if op == "Mod" else g.partner(x)
    options = {"fmod": g.randint(0, 1)} if op == "Mod" else {}
    return g.emit(op, [x, y], broadcast(x.shape, y.shape), gain=2, **options)


@rule(WIDE, needs_exact=True)
def comparison(g, x):
    y = g.partner(x)
    op = g.choice(["Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"])
    return g.emit(op, [x, y], broadcast(x.shape, y.shape), "?") if y.is_exact else None


@rule(("?",), weight=3)
def logic(g, x):
    y = g.emit("Not", [g.partner(x)]) if g.chance(0.3) else g.partner(x)
    return g.emit(g.choice(["And", "Or", "Xor"]), [x, y], broadcast(x.shape, y.shape))


@rule(WIDE + ("?",), weight=2)
def where(g, x):
    test, x = (x, g.partner(x, "f4")) if x.dtype == "?" else (g.partner(x, "?"), x)
    y = g.partner(x)
    shape = broadcast(test.shape, x.shape, y.shape)
    return g.emit("Where", [test, *g.sample([x, y], 2)], shape, x.dtype)


@rule(FLOAT, needs_exact=True)
def quantization(g, x):
    dtype = g.choice(["i1", "u1"])
    grid = [g.constant(g.choice([0.5, 0.125, 1]), "f4"), g.constant(g.randint(0, 9), dtype)]
    codes = g.emit("QuantizeLinear", [x, *grid], dtype=dtype)
    return g.emit("DequantizeLinear", [codes, *grid], dtype="f4", is_exact=False)


# Movement.


@rule(ranks=range(2, 6), weight=3)
def transpose(g, x):
    order = g.sample(range(x.rank), x.rank)
    return g.emit("Transpose", [x], [x.shape[axis] for axis in order], perm=order)


@rule(ranks=SOME_AXES, weight=3)
def reshape(g, x):
    """Merges axes and splits the result anew, with the sizes before them taken from the tensor."""
    first = g.randrange(x.rank)
    merged = count(x.shape[first:])
    factor = g.choice([f for f in range(1, 18) if not any(size % f for size in merged)])
    tail = g.sample([(factor, fixed(factor)), (-1, each_run(lambda n: n // factor, merged))], 2)
    if g.chance(0.5):
        sizes = g.constant([0] * first + [size for size, _ in tail])
    else:
        head = g.emit("Slice", [g.sizes_of(x), g.constant([0]), g.constant([first])])
        sizes = g.emit("Concat", [head, g.constant([size for size, _ in tail])], axis=0)
    return g.emit("Reshape", [x, sizes], x.shape[:first] + [size for _, size in tail])


@rule()
def change_rank(g, x):
    axis = g.randint(0, x.rank)
    if x.shape[axis : axis + 1] == [(1, 1)]:
        return g.emit("Squeeze", [x, g.constant([axis])], replaced(x.shape, axis))
    if x.rank and g.chance(0.5):
        return g.emit("Flatten", [x], [count(x.shape[:axis]), count(x.shape[axis:])], axis=axis)
    return g.emit("Unsqueeze", [x, g.constant([axis])], [*x.shape[:axis], (1, 1), *x.shape[axis:]])


@rule(ranks=SOME_AXES, weight=2)
def slice_(g, x):
    axis, step = g.axis(x.rank), g.choice([1, 1, 1, 2, 3, -1, -2])
    start, end = (
        g.choice([0, 1, 2, 5, -1, -2, -7, 2**62 * sign]) for sign in (-np.sign(step), np.sign(step))
    )
    size = each_run(lambda n: len(range(n)[start:end:step]), x.shape[axis])
    if not min(size) or (step < 0 and start < -min(x.shape[axis])):  # ONNX clamps that otherwise
        return None
    operands = [g.constant([number]) for number in (start, end, axis, step)]
    return g.emit("Slice", [x, *operands], replaced(x.shape, axis, size))


@rule(ranks=SOME_AXES, weight=2)
def concat(g, x):
    axis = g.axis(x.rank)
    parts = [x, g.source(x.dtype, replaced(x.shape, axis, g.size()))]
    parts += [v for v in g.values if (v.dtype, v.shape) == (x.dtype, x.shape)][: g.randint(0, 2)]
    size = each_run(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
    g.shuffle(parts)
    return g.emit("Concat", parts, replaced(x.shape, axis, size), axis=axis)


@rule(ranks=SOME_AXES)
def split(g, x):
    axis = g.axis(x.rank)
    if min(x.shape[axis]) < 2:
        return None
    sizes = [each_run(lambda n, up=up: (n + up) // 2, x.shape[axis]) for up in (1, 0)]
    shapes = [replaced(x.shape, axis, size) for size in sizes]
    g.values.append(g.emit("Split", [x], shapes[0], axis=axis, num_outputs=2))
    return g.more_results((x.dtype, shapes[1], x.bound, x.is_exact))[0]


@rule(WIDE + ("u1",), SOME_AXES, weight=2)
def pad(g, x):
    mode = g.choice(["constant", "constant", "edge", "reflect", "wrap"])
    rooms = [2 if mode in ("constant", "edge") else min(2, min(size) - 1) for size in x.shape]
    pads = [g.randint(0, room) if g.chance(0.5) else 0 for room in rooms * 2]
    shape = [
        (size[0] + before + after, size[1] + before + after)
        for size, before, after in zip(x.shape, pads, pads[x.rank :], strict=False)
    ]
    return g.emit(
        "Pad", [x, g.constant(pads), g.constant(g.randint(0, 1), x.dtype)], shape, mode=mode
    )


@rule(WIDE + ("?",), SOME_AXES)
def repeat(g, x):
    if g.chance(0.5):
        times = [g.choice([1, 1, 2, 3]) for _ in x.shape]
        shape = [(size[0] * n, size[1] * n) for size, n in zip(x.shape, times, strict=True)]
        return g.emit("Tile", [x, g.constant(times)], shape)
    like = g.input(
        "?", [g.size() if size == (1, 1) else (1, 1) for size in [(1, 1), *x.shape]][-2:]
    )
    return g.emit("Expand", [x, g.sizes_of(like)], broadcast(x.shape, like.shape))


def positions(g, size, shape):
    return g.source(g.choice(["i8", "i4"]), shape, (-min(size), min(size)))


@rule(ranks=SOME_AXES, weight=2)
def gather(g, x):
    axis = g.axis(x.rank)
    if g.chance(0.3):
        index = positions(g, x.shape[axis], replaced(x.shape, axis, g.size()))
        return g.emit("GatherElements", [x, index], index.shape, axis=axis)
    index = positions(g, x.shape[axis], [g.size() for _ in range(g.choice([0, 1, 1, 2]))])
    return g.emit("Gather", [x, index], replaced(x.shape, axis, *index.shape), axis=axis)


@rule(WIDE, SOME_AXES)
def scatter(g, x):
    axis = g.axis(x.rank)
    index = positions(g, x.shape[axis], replaced(x.shape, axis, g.size()))
    operands = [x, index, g.source(x.dtype, index.shape)]
    reduction = g.choice(["add", "max", "min"])
    return g.emit("ScatterElements", operands, gain=8, axis=axis, reduction=reduction)


@rule(("f4", "i8"), range(2, 6))
def triangle(g, x):
    return g.emit("Trilu", [x, g.constant(g.randint(-2, 2))], upper=g.randint(0, 1))


# Along axes.


@rule(WIDE, SOME_AXES, weight=4)
def reduce(g, x):
    exact, inexact = ["Sum", "Max", "Min"], ["Mean", "L1", "L2", "SumSquare", "LogSumExp"]
    op = g.choice(exact + inexact * (x.dtype == "f4"))
    axes, keep = g.sample(range(x.rank), g.randint(1, min(x.rank, 3))), g.randint(0, 1)
    shape = [(1, 1) if i in axes else s for i, s in enumerate(x.shape) if keep or i not in axes]
    gain = max(count([x.shape[axis] for axis in axes])) if op[0] in "SL" else 1
    gain *= x.bound if op == "SumSquare" else 1
    operands = [x, g.constant(axes)]
    return g.emit(f"Reduce{op}", operands, shape, gain=gain, is_exact=op in exact, keepdims=keep)


@rule(("f4", "i4"), SOME_AXES, needs_exact=True)
def arg_extreme(g, x):
    axis, keep = g.axis(x.rank), g.randint(0, 1)
    options = {"axis": axis, "keepdims": keep, "select_last_index": g.randint(0, 1)}
    shape, op = replaced(x.shape, axis, *[(1, 1)] * keep), g.choice(["ArgMax", "ArgMin"])
    return g.emit(op, [x], shape, "i8", gain=max(x.shape[axis]), **options)


@rule(WIDE, SOME_AXES, needs_exact=True)
def top_k(g, x):
    axis = g.axis(x.rank)
    k = g.randint(1, min(x.shape[axis]))
    shape = replaced(x.shape, axis, fixed(k))
    g.values.append(g.emit("TopK", [x, g.constant([k])], shape, axis=axis, largest=g.randint(0, 1)))
    return g.more_results(("i8", shape, max(x.shape[axis])))[0]


@rule(WIDE, SOME_AXES)
def running_sum(g, x):
    axis = g.axis(x.rank)
    options = {"exclusive": g.randint(0, 1), "reverse": g.randint(0, 1)}
    return g.emit("CumSum", [x, g.constant(axis)], gain=max(x.shape[axis]), **options)


@rule(FLOATS, SOME_AXES, weight=2)
def softmax(g, x):
    op = g.choice(["Softmax", "Softmax", "LogSoftmax"])
    return g.emit(op, [x], gain=2, is_exact=False, axis=g.choice([-1, g.axis(x.rank)]))


@rule(FLOAT, range(2, 6), weight=3)
def normalization(g, x):
    options = {"gain": 4, "is_exact": False, "epsilon": 0.25}
    if g.chance(0.4):
        axis = g.choice([-1, -1, -2])
        affine = [g.source("f4", x.shape[axis:]) for _ in range(g.randint(1, 2))]
        return g.emit("LayerNormalization", [x, *affine], axis=axis, **options)
    scale, bias, mean, variance = (g.source("f4", [x.shape[1]]) for _ in range(4))
    if x.rank > 2 and g.chance(0.4):
        return g.emit("InstanceNormalization", [x, scale, bias], **options)
    return g.emit("BatchNormalization", [x, scale, bias, mean, positive(g, variance)], **options)


# Products and windows.


@rule(WIDE, SOME_AXES, weight=5)
def matrix_product(g, x):
    other, inner = g.size(), x.shape[-1]
    batch = [g.choice([size, (1, 1)]) for size in x.shape[:-2]] if g.chance(0.3) else []
    if x.rank > 1 and g.chance(0.25):
        operands = [g.source(x.dtype, [*batch, other, x.shape[-2]]), x]
        shape, inner = replaced(x.shape, -2, other), x.shape[-2]
    elif g.chance(0.1):
        operands, shape = [x, g.source(x.dtype, [inner])], x.shape[:-1]
    else:
        operands = [x, g.source(x.dtype, [*batch, inner, other])]
        shape = replaced(x.shape, -1, other)
    return g.emit("MatMul", operands, shape, gain=math.sqrt(max(inner)), is_exact=False)


@rule(FLOAT, [2], weight=3)
def gemm(g, x):
    flips = {"transA": g.randint(0, 1), "transB": g.randint(0, 1)}
    rows, inner = x.shape[:: -1 if flips["transA"] else 1]
    columns = g.size()
    w = g.source("f4", [inner, columns][:: -1 if flips["transB"] else 1])
    bias = g.source("f4", g.choice([[columns], [rows, (1, 1)], [rows, columns], []]))
    scales = {"alpha": g.choice([1.0, 0.5]), "beta": g.choice([1.0, -2.0])}
    gain = math.sqrt(max(inner))
    return g.emit(
        "Gemm", [x, w, bias], [rows, columns], gain=gain, is_exact=False, **flips, **scales
    )


@rule(FLOAT, [2, 3, 4], weight=2)
def attention(g, x):
    length, width = g.size(), g.size()
    keys = g.input("f4", [*x.shape[:-2], x.shape[-1], length])
    scores = g.emit("MatMul", [x, keys], replaced(x.shape, -1, length), is_exact=False)
    scores = g.emit("Mul", [scores, g.constant(0.25, "f4")])
    scores = g.emit("Add", [scores, g.partner(scores)]) if g.chance(0.5) else scores
    operands = [g.emit("Softmax", [scores]), g.input("f4", [*x.shape[:-2], length, width])]
    return g.emit("MatMul", operands, replaced(x.shape, -1, width))


def window(g, x, dilations=(1, 1, 1, 2)):
    """The attributes of a window that fits in both runs, and the sizes of its result."""
    axes = []
    for size in x.shape[2:]:
        while True:
            kernel, stride, dilation = map(
                g.choice, ([1, 2, 3, 3, 3, 5], [1, 1, 1, 2, 3], dilations)
            )
            pads = g.choice([[kernel // 2] * 2, [0, 0], [g.randrange(kernel), g.randrange(kernel)]])
            spare = sum(pads) - dilation * (kernel - 1) - 1
            if min(size) + spare >= 0:
                break
        axes.append(
            (kernel, stride, dilation, *pads, tuple((n + spare) // stride + 1 for n in size))
        )
    kernel, strides, dilations, before, after, sizes = map(list, zip(*axes, strict=True))
    options = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    return options | {"pads": before + after}, sizes


@rule(FLOAT, [3, 4, 5], weight=10)
def convolution(g, x):
    if not is_fixed(x.shape[1]):
        return None
    channels = x.shape[1][0]
    groups = g.choice([1, 1, channels, g.choice([n for n in range(1, 5) if not channels % n])])
    filters = groups * g.choice([1, 1, 2, 3] if groups > 1 else [1, 3, 8, 16, 17, 32])
    options, sizes = window(g, x)
    taps = [channels // groups, *options["kernel_shape"]]
    operands = [x, weights(g, math.prod(taps), filters, *taps)]
    operands += [weights(g, 1, filters)] if g.chance(0.7) else []
    shape = [x.shape[0], fixed(filters), *sizes]
    return g.emit("Conv", operands, shape, gain=1.5, is_exact=False, group=groups, **options)


@rule(FLOAT, [3, 4], weight=2)
def transposed_convolution(g, x):
    if not is_fixed(x.shape[1]):
        return None
    channels, filters, axes = x.shape[1][0], g.choice([1, 3, 8]), x.rank - 2
    kernel, stride = g.randint(1, 4), g.randint(1, 3)
    cut, extra = g.randint(0, (kernel - 1) // 2), g.randrange(stride)
    sizes = [tuple((n - 1) * stride + kernel - 2 * cut + extra for n in s) for s in x.shape[2:]]
    w = weights(g, channels * kernel, channels, filters, *[kernel] * axes)
    options = {
        "strides": [stride] * axes,
        "pads": [cut] * 2 * axes,
        "output_padding": [extra] * axes,
    }
    shape = [x.shape[0], fixed(filters), *sizes]
    return g.emit("ConvTranspose", [x, w], shape, gain=2, is_exact=False, **options)


@rule(FLOAT, [3, 4, 5], weight=4)
def pool(g, x):
    op = g.choice(["MaxPool", "AveragePool"])
    is_exact = op == "MaxPool"
    if g.chance(0.2):
        return g.emit(f"Global{op}", [x], x.shape[:2] + [(1, 1)] * (x.rank - 2), is_exact=is_exact)
    options, sizes = window(g, x, dilations=[1])
    options |= {} if is_exact else {"count_include_pad": g.randint(0, 1)}
    return g.emit(op, [x], x.shape[:2] + sizes, is_exact=is_exact, **options)


@rule(FLOAT, [4], weight=2)
def resize(g, x):
    times, mode = [1, 1, g.choice([1, 2, 4]), 2], g.choice(["nearest", "linear"])
    shape = [(size[0] * n, size[1] * n) for size, n in zip(x.shape, times, strict=True)]
    options = {"coordinate_transformation_mode": g.choice(["half_pixel", "asymmetric"])}
    operands = [x, None, g.constant(times, "f4")]
    return g.emit("Resize", operands, shape, is_exact=mode == "nearest", mode=mode, **options)


@rule(FLOAT, [3])
def recurrent(g, x):
    if not is_fixed(x.shape[2]):
        return None
    op, gates = g.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    hidden, direction = g.choice([1, 3, 8]), g.choice(["forward", "reverse", "bidirectional"])
    ways = 1 + (direction == "bidirectional")
    operands = [weights(g, 2 * n, ways, gates * hidden, n) for n in (x.shape[2][0], hidden)]
    shape = [x.shape[0], fixed(ways), x.shape[1], fixed(hidden)]
    options = {"hidden_size": hidden, "direction": direction}
    return g.emit(op, [x, *operands], shape, is_exact=False, **options)
