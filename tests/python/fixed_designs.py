"""Seeded random fixed-point graphs, in the text form that the FPGA targets take as a design."""

import numpy as np

ROUNDINGS = ["down", "to_zero", "half_up", "half_down", "half_to_zero", "half_away", "half_even"]
OVERFLOWS = ["wrap", "saturate", "saturate_symmetric"]


class Design:
    """Each method adds a layer, and takes and gives a tensor as (name, type, shape)."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines = []
        self.shapes = []

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def any_type(self, widths, integers):
        """Roomy enough that results vary."""
        sizes = f"{self.random.integers(*widths)},{self.random.integers(*integers)}"
        return f"fixed<{sizes},{self.pick(*ROUNDINGS)},{self.pick(*OVERFLOWS)}>"

    def constant(self, shape, width=5, integer=1):
        raw = self.random.integers(-(1 << width - 1), 1 << width - 1, shape)
        return f"fixed<{width},{integer}>({raw.tolist()})"

    def input(self, shape, elem="fixed<6,3>"):
        name, index = f"%x{len(self.shapes)}", len(self.lines) + 1
        self.lines.append(
            f'{name} = input "{name[1:]}" : f32{list(shape)}\n'
            f'{name}p = cast {name} {{to = {elem}, !class = "Input", !index = {index}}} @"x{index}"'
        )
        self.shapes.append(shape)
        return f"{name}p", elem, tuple(shape)

    def layer(self, operands, body, shape, elem=None):
        """The body reads %a and %b, and gives %r."""
        index = len(self.lines) + 1
        elem = elem or self.any_type(widths=(6, 9), integers=(3, 5))
        heads = [f"%{n} = input : {x[1]}{list(x[2])}" for n, x in zip("ab", operands, strict=False)]
        region = "\n".join([*heads, body, f"%y = cast %r {{to = {elem}}}", "output %y"])
        self.lines.append(
            f"%l{index} = call {', '.join(x[0] for x in operands)} "
            f'{{!class = "Layer", !index = {index}}} (\n{region}\n) @"layer{index}"'
        )
        return f"%l{index}", elem, tuple(shape)

    def accumulator(self):
        return self.pick("fixed<20,10>", "fixed<20,10,down,saturate>", "fixed<9,4,half_up,wrap>",
                         self.any_type(widths=(7, 11), integers=(3, 6)))  # fmt: skip

    def dense(self, x, columns, reuse=1, width=5, accum=None, elem=None):
        weights, bias = self.constant((x[2][-1], columns), width), self.constant(columns)
        body = (
            f"%r = fixed_dense %a, {weights}, {bias} "
            f"{{accum = {accum or self.accumulator()}, !reuse = {reuse}}}"
        )
        return self.layer([x], body, (*x[2][:-1], columns), elem)

    def windows(self, x, window, same):
        """Attributes, and the sizes that they give."""
        lists = {"strides": [], "dilations": [], "before": [], "after": []}
        sizes = []
        for size, taps in zip(x[2][1:-1], window, strict=True):
            dilation = self.pick(1, 1, 2)
            span = (taps - 1) * dilation + 1
            before = (span - 1) // 2 if same else self.pick(0, 0, 1)
            after = span - 1 - before if same else max(self.pick(0, 0, 1), span - size - before)
            stride = 1 if same else self.pick(1, 1, 2)
            for key, value in zip(lists, (stride, dilation, before, after), strict=True):
                lists[key].append(value)
            sizes.append((size + before + after - span) // stride + 1)
        return ", ".join(f"{key} = {value}" for key, value in lists.items()), sizes

    def conv(self, x, filters, reuse=1, groups=1, same=False, parallel=1):
        window = [self.pick(1, 2, 3) for _ in x[2][2:]]
        attrs, sizes = self.windows(x, window, same)
        weights = self.constant((*window, x[2][-1] // groups, filters), 4)
        body = (
            f"%r = fixed_conv %a, {weights}, {self.constant(filters)} {{{attrs}, "
            f"groups = {groups}, accum = {self.accumulator()}, "
            f"!reuse = {reuse}, !parallel = {parallel}}}"
        )
        return self.layer([x], body, (1, *sizes, filters))

    def pool(self, x):
        window, fn = [2] * (len(x[2]) - 2), self.pick("add", "max")
        attrs, sizes = self.windows(x, window, False)
        body = (
            f'%r = fixed_pool %a {{accum = {self.accumulator()}, window = {window}, fn = "{fn}", '
            f"{attrs}, tree = {self.pick(0, 1)}, fill = {-100 if fn == 'max' else 0}}}"
        )
        return self.layer([x], body, (1, *sizes, x[2][-1]))

    def pad(self, x):
        shape = (1, *(size + 2 for size in x[2][1:-1]), x[2][-1])
        index = ["0", *(f"${i} - 1" for i in range(1, len(shape) - 1)), f"${len(shape) - 1}"]
        body = f"%r = read %a {{shape = {list(shape)}, index = [{', '.join(index)}], padded = 1}}"
        return self.layer([x], body, shape)

    def upsample(self, x):
        shape = (1, *(2 * size for size in x[2][1:-1]), x[2][-1])
        index = ["0", *(f"${i} / 2" for i in range(1, len(shape) - 1)), f"${len(shape) - 1}"]
        body = f"%r = read %a {{shape = {list(shape)}, index = [{', '.join(index)}]}}"
        return self.layer([x], body, shape)

    def global_pool(self, x):
        axes = list(range(1, len(x[2]) - 1))
        body = f'%r = reduce %a {{fn = "{self.pick("add", "max", "min")}", axes = {axes}}}'
        return self.layer([x], body, (1, *[1] * len(axes), x[2][-1]))

    def flatten(self, x):
        shape = [1, int(np.prod(x[2]))]
        return self.layer([x], f"%r = reshape %a {{shape = {shape}}}", shape, x[1])

    def activation(self, x, kind=None):
        channels, bits = x[2][-1], self.pick(3, 7)
        bodies = {
            "relu": f"%r = max %a, {x[1]}(0)",
            "clip": f"%m = min %a, {x[1]}(13)\n%r = max %m, {x[1]}(-6)",
            "norm": f"%m = mul %a, {self.constant(channels)}\n"
            f"%r = add %m, {self.constant(channels)}",
            "leaky": f"%c = less %a, {x[1]}(0)\n%m = mul %a, fixed<4,1>(3)\n"
            f"%s = cast %m {{to = {x[1]}}}\n%r = select %c, %s, %a",
            "sign": f"%c = less_equal {x[1]}(1), %a\n%r = select %c, fixed<2,2>(1), fixed<2,2>(-1)",
            "table": f"%m = mul %a, fixed<8,8>({1 << bits - 2})\n"
            f"%i = cast %m {{to = ufixed<{bits},{bits}>}}\n"
            f"%r = lookup {self.constant(1 << bits, 7, 2)}, %i",
            "largest": f'%m = reduce %a {{fn = "max", axes = [{len(x[2]) - 1}]}}\n'
            f"%c = equal %a, %m\n%r = select %c, %a, {x[1]}(0)",
        }
        return self.layer([x], bodies[kind or self.pick(*bodies)], x[2])

    def merge(self, x, y):
        kind = self.pick("add", "sub", "mul", "max", "concat")
        if kind in ("add", "sub", "mul"):
            return self.layer([x, y], f"%r = {kind} %a, %b", x[2])
        last = "" if kind == "max" else " {axis = -1}"
        shape = x[2] if kind == "max" else (*x[2][:-1], 2 * x[2][-1])
        return self.layer([x, y], f"%c = cast %b {{to = {x[1]}}}\n%r = {kind} %a, %c{last}", shape)

    def text(self, *outputs):
        casts = [f"%y{i} = cast {y[0]} {{to = f64}}" for i, y in enumerate(outputs)]
        names = ", ".join(f'%y{i} "y{i}"' for i in range(len(outputs)))
        return "\n".join([*self.lines, *casts, f"output {names}\n"])


def perceptron(seed, reuses=(1,)):
    """Dense layers with a skip, two inputs and two outputs."""
    d = Design(seed)
    x = d.input((1, d.pick(3, 5, 12)), d.pick("fixed<6,3>", "ufixed<1,1>", "fixed<2,2>"))
    z = d.input((1, 4))
    h = d.activation(d.dense(x, 4, d.pick(*reuses), d.pick(2, 5, 8)))
    g = d.merge(d.activation(d.dense(h, 4, d.pick(*reuses))), h)
    return d.text(d.dense(g, 3, d.pick(*reuses)), d.merge(h, z))


def convolutional(seed, reuses=(1,)):
    """Convolutions in one or two axes, with a skip, pooling and a dense head."""
    d = Design(seed)
    x = d.input((1, *d.pick((4, 5), (7,), (3, 4)), 2))
    h = d.activation(d.conv(d.pad(x) if d.pick(0, 0, 1) else x, 2, d.pick(*reuses)))
    parallel = int(np.prod(h[2][1:-1])) // d.pick(1, h[2][1])
    g = d.merge(d.conv(h, 2, d.pick(*reuses), d.pick(1, 2), True, parallel), h)
    pooled = d.pool(g)
    head = d.dense(d.flatten(d.pick(d.global_pool, d.activation)(pooled)), 3, d.pick(*reuses))
    return d.text(head, *d.pick((), (pooled,)))
