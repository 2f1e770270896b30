"""Operators for which PyTorch's ONNX exporter gives other results than PyTorch, or none.

Most are restated in operators that it gets right. NotImplemented leaves a call to the exporter.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any
from unittest import mock

import torch
from onnxscript import ir, opset18
from torch.onnx._internal.exporter import _core, _decomp

from trijet._core import Error
from trijet._torch import elementwise, layers

aten = torch.ops.aten
Table = dict[Any, Callable[..., Any]]
_GUARD_MASKED_ROWS = 2


def _first_that_applies(ours: Any, theirs: Any, *arguments: Any, **named: Any) -> Any:
    result = ours(*arguments, **named)
    return theirs(*arguments, **named) if result is NotImplemented and theirs else result


def corrected(table: Table) -> Table:
    ours = elementwise.DECOMPOSITIONS | layers.DECOMPOSITIONS
    return table | {op: partial(_first_that_applies, ours[op], table.get(op)) for op in ours}


def in_exporter() -> AbstractContextManager[Any]:
    """The exporter takes no decompositions from its caller, and a second tracing may fail."""
    make = _decomp.create_onnx_friendly_decomposition_table
    return mock.patch.object(_decomp, make.__name__, lambda known: corrected(make(known)))


def _own_operator(name: str, inputs: list[Any], **attributes: Any) -> Any:
    """A node for an operator of trijet's that ONNX lacks."""
    node = ir.node(name, inputs, attributes, domain="trijet", version=1)
    _core.current_tracer.nodes.append(node)
    return node.outputs[0]


def attention(
    q: Any,
    k: Any,
    v: Any,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """The exporter's takes only four axes, and gives no zeros for a row that is wholly masked."""
    if dropout_p:
        raise Error("attention is not supported with a dropout_p above 0")
    wide = q.dtype if q.dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT
    given = [x for x in (q, k, v, attn_mask) if x is not None]
    inputs = [x if x.dtype == ir.DataType.BOOL else opset18.Cast(x, to=wide) for x in given]
    if scale is None and isinstance(q.shape[-1], int):
        scale = q.shape[-1] ** -0.5
    if scale is None:
        width = opset18.Cast(opset18.Shape(q, start=-1), to=wide)
        inputs[0], scale = opset18.Div(inputs[0], opset18.Sqrt(width)), 1
    elif wide == ir.DataType.DOUBLE:  # an attribute has 32 bits
        inputs[0], scale = opset18.Mul(inputs[0], _scalar(scale, wide)), 1
    guard = 0 if attn_mask is None else _GUARD_MASKED_ROWS
    options = {"scale": float(scale), "causal": int(is_causal), "guard": guard}
    return opset18.Cast(_own_operator("sdpa", inputs, **options), to=q.dtype)


def _cumprod(x: Any, dim: int, dtype: int = -1) -> Any:
    kind = dtype if dtype != -1 else x.dtype if x.dtype.is_floating_point() else ir.DataType.INT64
    y = opset18.Cast(x, to=kind)
    return _own_operator("cumprod", [y], axis=dim % len(x.shape)) if len(x.shape) else y


def _logcumsumexp(x: Any, dim: int) -> Any:
    """The exporter shifts all by the largest, which loses the small sums before it."""
    if not len(x.shape):
        return opset18.Identity(x)
    return _own_operator("log_cumsum_exp", [x], axis=dim % len(x.shape))


def _range(start: Any, end: Any, step: Any = 1, dtype: int = -1, **_: Any) -> Any:
    """The exporter's mixes integers and floats in one node."""
    bounds = start, end, step
    is_real = any(
        n.dtype.is_floating_point() if isinstance(n, ir.Value) else isinstance(n, float)
        for n in bounds
    )
    exact = _EXACT[float if is_real else int]
    usual = ir.DataType.FLOAT if is_real else exact
    numbers = opset18.Range(*(_scalar(n, exact) for n in bounds))
    return opset18.Cast(numbers, to=usual if dtype == -1 else dtype)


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


def _antialiased(mode: str, x: Any, size: Any, align_corners: bool, *scales: float | None) -> Any:
    """The exporter's ignores the scales, which matter if they give no whole size."""
    if align_corners:
        raise Error("interpolating is not supported with both antialias and align_corners")
    options = {"mode": mode, "antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}
    if len(scales) == 2 and all(scales):
        return opset18.Resize(
            x, None, opset18.Constant(value_floats=[*scales]), axes=[2, 3], **options
        )
    return opset18.Resize(x, None, None, size, axes=[2, 3], **options)


def _bilinear_antialiased(
    x: Any,
    size: Any,
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Any:
    return _antialiased("linear", x, size, align_corners, scales_h, scales_w)


def _bicubic_antialiased(
    x: Any,
    size: Any,
    align_corners: bool,
    scales_h: float | None = None,
    scales_w: float | None = None,
) -> Any:
    return _antialiased("cubic", x, size, align_corners, scales_h, scales_w)


_EXACT = {bool: ir.DataType.BOOL, int: ir.DataType.INT64, float: ir.DataType.DOUBLE}
TRANSLATIONS = {
    aten._upsample_bicubic2d_aa.default: _bicubic_antialiased,
    aten._upsample_bilinear2d_aa.default: _bilinear_antialiased,
    aten.arange.start: _range,
    aten.arange.start_step: _range,
    aten.cumprod.default: _cumprod,
    aten.logcumsumexp.default: _logcumsumexp,
    aten.remainder.Scalar: _remainder_by_number,
    aten.scalar_tensor.default: _scalar,
    aten.scaled_dot_product_attention.default: attention,
}
