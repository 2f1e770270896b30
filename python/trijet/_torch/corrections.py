"""Operators for which PyTorch's ONNX exporter gives other results than PyTorch, or none.

Each is restated in operators that it gets right. NotImplemented leaves a call as it is.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from onnxscript import ir, opset18
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND as PROMOTION
from torch._prims_common import elementwise_dtypes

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


def _promoted(for_floats: Callable[..., Any], for_integers: Any, *operands: Any) -> Any:
    """Calls either with tensors of one type. Without `for_integers`, those become floats."""
    kind = PROMOTION.DEFAULT if for_integers else PROMOTION.INT_TO_FLOAT
    wide, result = elementwise_dtypes(*operands, type_promotion_kind=kind)
    given = [x for x in operands if isinstance(x, torch.Tensor)]
    if not wide.is_floating_point and len(given) == len(operands):
        return NotImplemented
    like = {"dtype": wide, "device": given[0].device}
    tensors = [
        x.to(wide) if isinstance(x, torch.Tensor) else torch.scalar_tensor(x, **like)
        for x in operands
    ]
    return (for_floats if wide.is_floating_point else for_integers)(*tensors).to(result)


def _has_minus(x: Any) -> Any:
    return (x < 0) | (1 / x < 0)


def _atan2(y: Any, x: Any) -> Any:
    """The exporter's is wrong on the axes: -pi for (0, -1)."""
    angle = torch.where(y.abs() == x.abs(), (y != 0).to(y.dtype), (y / x).abs()).atan()
    angle = torch.where(_has_minus(x), math.pi - angle, angle)
    return torch.where(_has_minus(y), -angle, angle)


def _overshoots(rest: Any, divisor: Any) -> Any:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _remainder(x: Any, divisor: Any) -> Any:
    """The exporter rounds the quotient first, so that 1 % 0.1 is 0 and 1 // 0.1 is 10."""
    rest = x.fmod(divisor)
    return torch.where(_overshoots(rest, divisor), rest + divisor, rest)


def _floor_divide(x: Any, divisor: Any) -> Any:
    rest = x.fmod(divisor)
    near = (x - rest) / divisor - _overshoots(rest, divisor).to(x.dtype)
    whole = near.floor() + (near - near.floor() > 0.5).to(x.dtype)
    return torch.where(divisor == 0, x / divisor, whole)


def _divide(x: Any, divisor: Any, *, rounding_mode: str | None) -> Any:
    """The exporter divides even integers in float32."""
    if rounding_mode == "floor":
        return aten.floor_divide.default(x, divisor)
    kind, _ = elementwise_dtypes(x, divisor, type_promotion_kind=PROMOTION.DEFAULT)
    if rounding_mode is None or kind.is_floating_point:
        return NotImplemented
    floor = aten.floor_divide.default(x, divisor)
    return floor + ((floor < 0) & (floor * divisor != x)).to(floor.dtype)


def _logcumsumexp(x: Any, axis: int) -> Any:
    """The exporter shifts all by the largest, which loses the small sums before it."""
    size = x.shape[axis] if x.ndim else 1
    steps = (size - 1).bit_length() if isinstance(size, int) else 31
    x = x.transpose(axis, -1).clone()
    for step in range(steps):
        places = torch.arange(size, device=x.device) - 2**step
        earlier = x.index_select(-1, places.clamp(min=0))
        x = torch.where(places < 0, x, torch.logaddexp(x, earlier))
    return x.transpose(axis, -1)


def _sign(x: Any) -> Any:
    """That of NaN is 0."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


def _add_product(operator: Any, x: Any, a: Any, b: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """A beta of 0 ignores x, which is often memory that was never written, and may hold NaN."""
    if beta != 0:
        return NotImplemented
    return operator(x.new_zeros(x.shape), a, b, alpha=alpha)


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
_PRODUCTS = aten.baddbmm.default, aten.addbmm.default, aten.addmv.default
_REMAINDERS = aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor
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
    **{product: functools.partial(_add_product, product) for product in _PRODUCTS},
    **dict.fromkeys(_BAGS, _embedding_bag),
    **dict.fromkeys(_REMAINDERS, functools.partial(_promoted, _remainder, aten.remainder.Tensor)),
    aten.floor_divide.default: functools.partial(
        _promoted, _floor_divide, aten.floor_divide.default
    ),
    aten.div.Tensor_mode: _divide,
    aten.div.Scalar_mode: _divide,
    aten.logcumsumexp.default: _logcumsumexp,
    aten.atan2.default: functools.partial(_promoted, _atan2, None),
    aten.sign.default: _sign,
    aten.avg_pool2d.default: functools.partial(_average_pool, aten.avg_pool2d.default, 2),
    aten.avg_pool3d.default: functools.partial(_average_pool, aten.avg_pool3d.default, 3),
    aten.expm1.default: _expm1,
    aten.special_expm1.default: _expm1,
    aten.log1p.default: _log1p,
    aten.sort.stable: _stable_sort,
}


def applies(node: Any) -> bool:
    if node.target in _PRODUCTS:
        return bool(node.kwargs.get("beta") == 0)
    is_pool = node.target in (aten.avg_pool2d.default, aten.avg_pool3d.default)
    return len(node.args) > 6 if is_pool else node.target in DECOMPOSITIONS


def _scalar(number: Any, dtype: int = -1, **_: Any) -> Any:
    """The exporter rounds a float to 32 bits on its way to float64."""
    if isinstance(number, int | float):
        number = opset18.Constant(value=ir.tensor(number, _EXACT[type(number)]))
    return opset18.Cast(number, to=ir.DataType.FLOAT if dtype == -1 else dtype)


def _remainder_by_number(x: Any, number: Any) -> Any:
    """The exporter's fails on an open size, before `_remainder` can take its place."""
    divisor = _scalar(number, x.dtype)
    if x.dtype.is_integer():
        return opset18.Mod(x, divisor)
    return opset18.Sub(x, opset18.Mul(opset18.Floor(opset18.Div(x, divisor)), divisor))


_EXACT = {bool: ir.DataType.BOOL, int: ir.DataType.INT64, float: ir.DataType.DOUBLE}
TRANSLATIONS = {aten.scalar_tensor.default: _scalar, aten.remainder.Scalar: _remainder_by_number}
