"""Operators for which PyTorch's ONNX exporter gives other results than PyTorch, or none.

Each is restated in operators that it gets right. NotImplemented leaves a call as it is.
"""

import functools
import math
from typing import Any

import torch
from onnxscript import ir, opset18

from trijet._core import Error

aten = torch.ops.aten


def _expm1(x: Any) -> Any:
    half = torch.tanh(x / 2)
    return torch.where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


def _log1p(x: Any) -> Any:
    """The quotient makes up for what 1 + x rounded away."""
    total = 1 + x
    near = torch.where(total == 1, x, total.log() * (x / (total - 1)))
    return torch.where(x.abs() < 1, near, total.log())


def _average_pool(
    pool: Any,
    rank: int,
    x: Any,
    window: list[int],
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> Any:
    if divisor is None:
        return NotImplemented
    if ceil_mode:
        raise Error(f"{pool} is not supported with both ceil_mode and divisor_override")
    area = math.prod(window) ** (rank // len(window))
    return pool(x, window, stride, padding) * (area / divisor)


def _scatter(
    scatter: Any, x: Any, axis: int, index: Any, source: Any, *rest: Any, **named: Any
) -> Any:
    """PyTorch takes a source that is larger than the index, and has a mean."""
    if source.shape != index.shape:
        source = source[tuple(map(slice, index.shape))]
        return scatter(x, axis, index, source, *rest, **named)
    if rest != ("mean",):
        return NotImplemented
    total = scatter(x, axis, index, source, "sum", **named)
    count = scatter(torch.ones_like(x), axis, index, torch.ones_like(source), "sum", **named)
    return total.div(count, rounding_mode=None if x.is_floating_point() else "floor")


def _stable_sort(x: Any, *, stable: bool, dim: int = -1, descending: bool = False) -> Any:
    return aten.sort.default(x, dim, descending)  # ONNX's sort is always stable


def _embedding_bag(
    table: Any,
    indices: Any,
    offsets: Any,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    factors: Any = None,
    has_last_offset: bool = False,
    padding: int | None = None,
) -> tuple[Any, ...]:
    """Padding goes into one more bag, which is dropped. Only the first result is for inference."""
    offsets, count = offsets.long(), offsets.shape[0] - has_last_offset
    starts = offsets.new_zeros(indices.shape[0] + 1).scatter_add(
        0, offsets, torch.ones_like(offsets)
    )
    bags = starts.cumsum(0)[:-1] - 1
    if padding is not None and padding >= 0:
        bags = bags.masked_fill(indices == padding, count)
    rows = aten.embedding.default(table, indices)
    rows = rows if factors is None else rows * factors[:, None]
    zeros, places = rows.new_zeros(count + 1, rows.shape[1]), bags[:, None].expand_as(rows)
    arguments = zeros, 0, places, rows, ("sum", "mean", "amax")[mode]
    reduce = (
        functools.partial(_scatter, aten.scatter_reduce.two) if mode == 1 else torch.scatter_reduce
    )
    return reduce(*arguments, include_self=False)[:count], bags, bags, bags


_BAGS = (
    aten._embedding_bag.default,
    aten._embedding_bag_forward_only.default,
    aten.embedding_bag.default,
    aten.embedding_bag.padding_idx,
)
_SCATTERS = aten.scatter.src, aten.scatter_add.default, aten.scatter_reduce.two
_TORCHS_OWN = [
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.native_batch_norm,
    aten.logaddexp,
    aten.logaddexp2,
]

DECOMPOSITIONS = {
    **torch._decomp.get_decompositions(_TORCHS_OWN),
    **{scatter: functools.partial(_scatter, scatter) for scatter in _SCATTERS},
    **dict.fromkeys(_BAGS, _embedding_bag),
    aten.avg_pool2d.default: functools.partial(_average_pool, aten.avg_pool2d.default, 2),
    aten.avg_pool3d.default: functools.partial(_average_pool, aten.avg_pool3d.default, 3),
    aten.expm1.default: _expm1,
    aten.special_expm1.default: _expm1,
    aten.log1p.default: _log1p,
    aten.sort.stable: _stable_sort,
}


def applies(node: Any) -> bool:
    is_pool = node.target in (aten.avg_pool2d.default, aten.avg_pool3d.default)
    return len(node.args) > 6 if is_pool else node.target in DECOMPOSITIONS


def _scalar(number: Any, dtype: int = -1, **_: Any) -> Any:
    """The exporter rounds a float to 32 bits on its way to float64."""
    if isinstance(number, int | float):
        number = opset18.Constant(value=ir.tensor(number, _EXACT[type(number)]))
    return opset18.Cast(number, to=ir.DataType.FLOAT if dtype == -1 else dtype)


_EXACT = {bool: ir.DataType.BOOL, int: ir.DataType.INT64, float: ir.DataType.DOUBLE}
TRANSLATIONS = {aten.scalar_tensor.default: _scalar}
