"""Operators on whole axes that the exporter lacks, or gets wrong for some arguments."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from trijet._core import Error

aten = torch.ops.aten


def _squeeze(x: Any, axes: int | list[int]) -> Any:
    """An axis of another size than 1 stays."""
    ones = {axis % x.ndim for axis in torch.utils._pytree.tree_leaves(axes) if x.ndim}
    return x.view([size for axis, size in enumerate(x.shape) if axis not in ones or size != 1])


def _extreme(reduce: Any, x: Any, axes: Any = (), keepdim: bool = False) -> Any:
    """No axes mean all."""
    return NotImplemented if axes or not x.ndim else reduce(x, [*range(x.ndim)], keepdim)


def _distances(x: Any, y: Any, power: float = 2, mode: int | None = None) -> Any:
    return torch.linalg.vector_norm(x.unsqueeze(-2) - y.unsqueeze(-3), power, dim=-1)


def _even_window(x: Any, counts: list[int]) -> list[int] | None:
    pairs = [*zip(x.shape[-len(counts) :], counts, strict=True)]
    is_even = all(isinstance(size, int) and size % count == 0 for size, count in pairs)
    return [size // count for size, count in pairs] if is_even else None


def _adaptive_windows(x: Any, counts: list[int]) -> Iterator[tuple[int, Any, Any]]:
    """Yields the last axes, each with its windows' places, as [count, longest], and their ends."""
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        size, steps = x.shape[axis], torch.arange(count, device=x.device)[:, None]
        longest = (size + 2 * count - 2) // count
        places = steps * size // count + torch.arange(longest, device=x.device)
        yield axis, places, ((steps + 1) * size + count - 1) // count


def _adaptive_max_pool(pool: Any, x: Any, counts: list[int]) -> Any:
    """A short window repeats its last place."""
    if window := _even_window(x, counts):
        return pool(x, window, window)
    pooled = x.shape[-len(counts) :]
    best, sources = x, torch.arange(math.prod(pooled), device=x.device).view(pooled).expand_as(x)
    for axis, places, ends in [*_adaptive_windows(x, counts)][::-1]:
        index = *[slice(None)] * axis, torch.minimum(places, ends - 1)
        chosen = best[index].argmax(axis + 1, keepdim=True)
        sources = sources[index].gather(axis + 1, chosen).squeeze(axis + 1)
        best = best[index].amax(axis + 1)
    return best, sources


def _adaptive_average_pool(x: Any, counts: list[int]) -> Any:
    if window := _even_window(x, counts):
        return aten.avg_pool3d(x, window, window)
    for axis, places, ends in _adaptive_windows(x, counts):
        windows = x.movedim(axis, -1)[..., torch.minimum(places, ends - 1)]
        sums = torch.where(places < ends, windows, 0).sum(-1)
        x = (sums / (ends - places)[:, 0]).movedim(-1, axis)
    return x


def _line_average(x: Any, counts: list[int]) -> Any:
    """The exporter makes it a layer on images."""
    return x.mean(-1, keepdim=True) if [*counts] == [1] else NotImplemented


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


def _stable_sort(x: Any, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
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
    reduce = partial(_scatter, aten.scatter_reduce.two) if mode == 1 else torch.scatter_reduce
    return reduce(*arguments, include_self=False)[:count], bags, bags, bags


def _embedding_bag_from_the_end(table: Any, *rest: Any) -> tuple[Any, ...]:
    """For this overload a negative padding counts from the table's end."""
    padding: Any = None if rest[-1] is None else rest[-1] % table.shape[0]
    return _embedding_bag(table, *rest[:-1] + (padding,))


_BAGS = (
    aten._embedding_bag.default,
    aten._embedding_bag_forward_only.default,
    aten.embedding_bag.default,
)
_BATCH_NORMS = [
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten.native_batch_norm,
]
_PRODUCTS = aten.baddbmm.default, aten.addbmm.default, aten.addmv.default
_SCATTERS = aten.scatter.src, aten.scatter_add.default, aten.scatter_reduce.two

DECOMPOSITIONS = {
    **torch._decomp.get_decompositions(_BATCH_NORMS),
    **{product: partial(_add_product, product) for product in _PRODUCTS},
    **{scatter: partial(_scatter, scatter) for scatter in _SCATTERS},
    **dict.fromkeys(_BAGS, _embedding_bag),
    aten._adaptive_avg_pool3d.default: _adaptive_average_pool,
    aten._cdist_forward.default: _distances,
    aten.adaptive_avg_pool1d.default: _line_average,
    aten.adaptive_max_pool2d.default: partial(_adaptive_max_pool, aten.max_pool2d_with_indices),
    aten.adaptive_max_pool3d.default: partial(_adaptive_max_pool, aten.max_pool3d_with_indices),
    aten.amax.default: partial(_extreme, aten.amax.default),
    aten.amin.default: partial(_extreme, aten.amin.default),
    aten.avg_pool2d.default: partial(_average_pool, aten.avg_pool2d.default, 2),
    aten.avg_pool3d.default: partial(_average_pool, aten.avg_pool3d.default, 3),
    aten.cdist.default: _distances,
    aten.embedding_bag.padding_idx: _embedding_bag_from_the_end,
    aten.sort.stable: _stable_sort,
    aten.squeeze.dim: _squeeze,
    aten.squeeze.dims: _squeeze,
}
