"""Functions of each element that the exporter lacks, or gets wrong at some values.

Hardware computes both sides of a `where`, so each side's operand is clamped to its own range.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND as PROMOTION
from torch._prims_common import elementwise_dtypes

aten = torch.ops.aten
_FAR, _FRACTION_TERMS = 2, 32


def _expm1(x: Any) -> Any:
    half = torch.tanh(x.clamp(-1, 1) / 2)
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


def _signbit(x: Any) -> Any:
    return _has_minus(x) if x.is_floating_point() else x < 0


def _copysign(x: Any, sign: Any) -> Any:
    return torch.where(_has_minus(x) == _has_minus(sign), x, -x)


def _angle(x: Any) -> Any:
    return torch.where(x.isnan(), x, _has_minus(x).to(x.dtype) * math.pi)


def _angle_if_real(x: Any) -> Any:
    return NotImplemented if x.is_complex() else _promoted(_angle, None, x)


def _hypot(x: Any, y: Any) -> Any:
    large, small = torch.maximum(x.abs(), y.abs()), torch.minimum(x.abs(), y.abs())
    length = torch.where(large == 0, large, large * (1 + (small / large) ** 2).sqrt())
    return torch.where(x.isinf(), x.abs(), torch.where(y.isinf(), y.abs(), length))


def _without_nan(choose: Any, x: Any, y: Any) -> Any:
    return choose(torch.where(x != x, y, x), torch.where(y != y, x, y))


def _heaviside(x: Any, at_zero: Any) -> Any:
    return torch.where(x == 0, at_zero, (x > 0).to(x.dtype))


def _xlogy(x: Any, y: Any) -> Any:
    return torch.where((x == 0) & ~y.isnan(), 0, x * y.log())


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


def _sign(x: Any) -> Any:
    """That of NaN is 0."""
    return (x > 0).to(x.dtype) - (x < 0).to(x.dtype) if x.is_floating_point() else NotImplemented


def _far_erfcx(x: Any) -> Any:
    """Laplace's continued fraction, for where 1 - erf(x) would cancel."""
    fraction = x = x.clamp(min=_FAR)
    for term in range(_FRACTION_TERMS, 0, -1):
        fraction = x + x.new_full((), term / 2) / fraction
    return math.pi**-0.5 / fraction


def _erfc(x: Any) -> Any:
    return torch.where(x < _FAR, (-x).erf() + 1, (-x * x).exp() * _far_erfcx(x))


def _erfcx(x: Any) -> Any:
    near = x.clamp(max=_FAR)
    return torch.where(x < _FAR, (near * near).exp() * ((-near).erf() + 1), _far_erfcx(x))


def _clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    """The exporter finds no overload for an int and a float."""
    if {type(low), type(high)} != {int, float}:
        return NotImplemented
    return aten.clamp.default(x, float(low), float(high))


def _rrelu(
    x: Any, noise: Any, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, *_: Any
) -> Any:
    return NotImplemented if training else (aten.leaky_relu(x, (low + high) / 2), noise.clone())


def _log_sigmoid(x: Any) -> Any:
    return x.clamp(max=0) - _log1p((-x.abs()).exp())


_COPYSIGNS = aten.copysign.Tensor, aten.copysign.Scalar
_REMAINDERS = aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor
_XLOGYS = aten.xlogy.Tensor, aten.xlogy.Scalar_Self, aten.xlogy.Scalar_Other

DECOMPOSITIONS = {
    **torch._decomp.get_decompositions([aten.logaddexp, aten.logaddexp2]),
    **dict.fromkeys(_COPYSIGNS, partial(_promoted, _copysign, None)),
    **dict.fromkeys(_REMAINDERS, partial(_promoted, _remainder, aten.remainder.Tensor)),
    **dict.fromkeys(_XLOGYS, partial(_promoted, _xlogy, None)),
    aten.angle.default: _angle_if_real,
    aten.clamp.default: _clamp,
    aten.atan2.default: partial(_promoted, _atan2, None),
    aten.div.Scalar_mode: _divide,
    aten.div.Tensor_mode: _divide,
    aten.erfc.default: partial(_promoted, _erfc, None),
    aten.expm1.default: _expm1,
    aten.floor_divide.default: partial(_promoted, _floor_divide, aten.floor_divide.default),
    aten.fmax.default: partial(_without_nan, torch.maximum),
    aten.fmin.default: partial(_without_nan, torch.minimum),
    aten.heaviside.default: _heaviside,
    aten.hypot.default: partial(_promoted, _hypot, None),
    aten.log1p.default: _log1p,
    aten.log_sigmoid.default: _log_sigmoid,
    aten.rrelu_with_noise_functional.default: _rrelu,
    aten.sign.default: _sign,
    aten.signbit.default: _signbit,
    aten.special_erfc.default: partial(_promoted, _erfc, None),
    aten.special_erfcx.default: partial(_promoted, _erfcx, None),
    aten.special_expm1.default: _expm1,
}
