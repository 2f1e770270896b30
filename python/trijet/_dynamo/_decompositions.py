"""Operators of Dynamo's graphs, in terms of others."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten
KEY_PADDING_MASK = 1


def _dropout(x: Any, rate: float, train: bool | None) -> tuple[Any, Any]:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = aten.bernoulli.p(torch.empty(x.shape, dtype=x.dtype, device=x.device), 1 - rate)
    return x * kept * (1 / (1 - rate) if rate < 1 else 0), kept.bool()


def _like(draw: Callable[..., Any]) -> Callable[..., Any]:
    def draw_like(x: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
        return draw(x.shape, dtype=dtype or x.dtype, device=device or x.device)

    return draw_like


def _new_empty(x: Any, shape: Any, *, dtype: Any = None, device: Any = None, **_: Any) -> Any:
    return torch.empty(shape, dtype=dtype or x.dtype, device=device or x.device)


def _attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    in_weight: Any,
    in_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Any, Any]:
    parts = zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    q, k, v = (functional.linear(*p).unflatten(-1, (heads, -1)).transpose(1, 2) for p in parts)
    scores = q @ k.mT * (width // heads) ** -0.5
    if mask is not None:  # this operator takes even a mask of floats as true or false
        mask = mask[:, None, None] if mask_type == KEY_PADDING_MASK else mask
        scores = scores + torch.where(mask.bool(), -torch.inf, 0).to(scores.dtype)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not needs_weights:
        return result, result.new_empty(0)
    return result, weights.mean(1) if averages_weights else weights


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """`rest` starts with the four tensors of attention."""
    (is_gelu, norms_first, epsilon), layers = rest[4:7], rest[7:15]
    masking = dict(zip(("mask", "mask_type"), rest[15:], strict=False))

    def attend(x: Any) -> Any:
        return _attention(x, x, x, width, heads, *rest[:4], **masking)[0]

    def feed(x: Any) -> Any:
        activation = functional.gelu if is_gelu else functional.relu
        return functional.linear(activation(functional.linear(x, *layers[4:6])), *layers[6:8])

    for step, (gain, bias) in (attend, layers[0:2]), (feed, layers[2:4]):
        if norms_first:
            x = x + step(functional.layer_norm(x, (width,), gain, bias, epsilon))
        else:
            x = functional.layer_norm(x + step(x), (width,), gain, bias, epsilon)
    return x


def _with_number(operator: Any) -> Callable[..., Any]:
    """PyTorch does not round a Python number to 16 bits, where -1e9 would be infinite."""

    def widened(x: Any, number: Any, **named: Any) -> Any:
        is_narrow = getattr(x, "dtype", None) in (torch.float16, torch.bfloat16)
        if isinstance(number, torch.Tensor) or not is_narrow:
            return NotImplemented
        return operator(x.float(), number, **named).to(x.dtype)

    return widened


DECOMPOSITIONS = {
    aten.mul.Tensor: _with_number(aten.mul.Tensor),
    aten.div.Tensor: _with_number(aten.div.Tensor),
    # These make a draw depend on sizes alone, so that it can come before the compiled part.
    aten.native_dropout.default: _dropout,
    aten.new_empty.default: _new_empty,
    aten.rand_like.default: _like(torch.rand),
    aten.randn_like.default: _like(torch.randn),
    # What torch.nn's transformer layers call in inference.
    aten._native_multi_head_attention.default: _attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
