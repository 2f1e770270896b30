"""Mapping a model over the first axis of Dask arrays. A call imports this when it is given one."""

from __future__ import annotations

import math
import sys
import threading
import uuid
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trijet import _core
from trijet._arrays import as_input, is_lazy
from trijet._core import Error
from trijet._extras import require
from trijet._model import Model, Overflow, from_files

if TYPE_CHECKING:
    from trijet._model import Packed

dask, da = require("dask", "mapping a model"), require("dask.array", "mapping a model")

# A model's workspace grows with the rows of a run, so a block runs in steps of this much input.
_STEP_BYTES, _GPU_STEP_BYTES = 64 << 10, 16 << 20
_MODELS_KEPT = 4

_loaded: dict[str, Model] = {}  # by this process, the latest last
_loading = threading.Lock()

Result = tuple[list[NDArray[Any]], list[Overflow]]


class Parcel:
    """A model in a graph. It is packed only if it travels, and loaded only where it runs."""

    def __init__(self, key: str, model: Model | None, packed: Packed | None = None) -> None:
        self.key, self._model, self._packed = key, model, packed

    def __dask_tokenize__(self) -> str:
        return self.key

    def __sizeof__(self) -> int:
        return sum(map(len, self._packed[0].values())) if self._packed else 0

    def __reduce__(self) -> tuple[type[Parcel], tuple[Any, ...]]:
        if self._model and not self._packed:
            self._packed = self._model._packed(math.inf)
        return Parcel, (self.key, None, self._packed)

    def open(self) -> Model:
        if self._model is None:
            assert self._packed
            with _loading:
                self._model = _loaded.pop(self.key, None) or from_files(*self._packed)
                _loaded[self.key] = self._model
                for key in list(_loaded)[:-_MODELS_KEPT]:
                    del _loaded[key]
        return self._model


class Plan(NamedTuple):
    """How each block runs."""

    batched: tuple[bool, ...]  # by input; the others go whole to each block
    step: int  # the rows in one run; 0 for an emulator, which takes all
    outputs: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]  # a row's shape, and the type


def run_block(parcel: Parcel, plan: Plan, *blocks: Any) -> Result:
    model = parcel.open()
    arrays = {
        port.name: as_input(block, port.dtype, port.name, not plan.step)
        for port, block in zip(model.inputs, blocks, strict=True)
    }
    cut = [name for name, is_batched in zip(arrays, plan.batched, strict=True) if is_batched]
    rows = _common_length({name: len(arrays[name]) for name in cut}, "one chunk of ")
    overflows: list[tuple[str, str, str, int]] = []
    _core.run_alone(True)  # the scheduler has a task for each core
    try:
        if plan.step:
            outputs = [np.empty((rows, *shape), dtype) for shape, dtype in plan.outputs]
            described = [
                (a.ctypes.data, a.dtype.name, a.shape) for a in (*arrays.values(), *outputs)
            ]
            model._run_rows(described, bytes(plan.batched) + b"\1" * len(outputs), plan.step)
        else:
            outputs = model._emulate(arrays, None, overflows)
    finally:
        _core.run_alone(False)
    return outputs, [Overflow(*overflow) for overflow in overflows]


def take_output(result: Result, number: int) -> NDArray[Any]:
    # distributed's warn also reaches the client. With no count in it, a message shows only once.
    for layer, role, type_text, _ in result[1]:
        sys.modules.get("distributed", warnings).warn(
            f'layer "{layer}": values overflowed its {role} type, {type_text}: give it more '
            "integer bits; Model.overflows counts them",
            RuntimeWarning,
        )
    return result[0][number]


def _common_length(lengths: Mapping[str, int], where: str = "", unit: str = "rows") -> int:
    (first, length), *others = lengths.items()
    for name, other in others:
        if other != length:
            raise Error(f'{where}input "{name}" has {other} {unit}, but "{first}" has {length}')
    return length


def _batched_inputs(model: Model, manifest: Mapping[str, Any], arrays: list[Any]) -> list[bool]:
    """Refuses a model that would not give the same answer for every way of cutting its inputs."""
    if "emulator" in manifest:
        return [True] * len(arrays)
    rows = manifest.get("rows", {})
    if "batched" in rows:
        return list(rows["batched"])
    sizes = [port.shape[0] if port.shape else None for port in model.inputs]
    has_open_batch = any(isinstance(size, str) for size in sizes)
    batch = {size for size in sizes if isinstance(size, str)} if has_open_batch else {1}
    unbatched = [p for p in model.outputs if not p.shape or p.shape[0] not in batch]
    if "mixed_at" in rows:
        reason = (
            f'at layer "{rows["mixed_at"]}", a row may depend on other rows, so the result would '
            "depend on the chunks. If it does not, or you want that, use dask.array.map_blocks"
        )
    elif not has_open_batch and 1 not in sizes:
        reason = "no input has a first axis that is open, or fixed at 1"
    elif has_open_batch and "rows" not in manifest:
        reason = "it is from a release that did not check its rows. Compile it again"
    elif unbatched or has_open_batch:
        port = (unbatched or model.outputs)[0]
        reason = f'output "{port.name}" is {list(port.shape)}, with no first axis of the batch'
    elif any(output.get("late") for output in manifest["outputs"]):
        reason = "the size of an output depends on the data"
    else:
        longer = [size == 1 and a.shape[:1] != (1,) for size, a in zip(sizes, arrays, strict=True)]
        return longer if any(longer) else [size == 1 for size in sizes]
    raise Error(f"the model cannot be mapped over a Dask array: {reason}")


def _plan(model: Model, feeds: dict[str, Any]) -> Plan:
    manifest, arrays = model.explain(), list(feeds.values())
    batched = tuple(_batched_inputs(model, manifest, arrays))
    for (name, array), port, is_batched in zip(feeds.items(), model.inputs, batched, strict=True):
        if any(math.isnan(size) for size in array.shape[is_batched:]):
            raise Error(f'input "{name}" has unknown sizes: call its compute_chunk_sizes')
        pairs = zip(port.shape[is_batched:], array.shape[is_batched:], strict=False)
        if array.ndim != len(port.shape) or any(isinstance(n, int) and n != m for n, m in pairs):
            wanted = ["rows", *port.shape[1:]] if is_batched else list(port.shape)
            raise Error(
                f'input "{name}" must be {wanted}, but is {list(array.shape)}'.replace("'", "")
            )
    if "emulator" in manifest:
        empty = model.run({name: np.empty((0, *a.shape[1:]), a.dtype) for name, a in feeds.items()})
        return Plan(batched, 0, tuple((y.shape[1:], y.dtype) for y in empty))
    shapes = [(1, *a.shape[1:]) if cut else a.shape for a, cut in zip(arrays, batched, strict=True)]
    rows = model._output_shapes([(0, a.dtype.name, s) for a, s in zip(arrays, shapes, strict=True)])
    outputs = tuple((row[2][1:], port.dtype) for row, port in zip(rows, model.outputs, strict=True))
    if "batched" not in manifest.get("rows", {}):
        return Plan(batched, 1, outputs)
    cut = [a for a, is_batched in zip(arrays, batched, strict=True) if is_batched]
    row_bytes = sum(math.prod(a.shape[1:]) * a.dtype.itemsize for a in cut)
    step_bytes = _STEP_BYTES if model._device() < 0 else _GPU_STEP_BYTES
    return Plan(batched, max(1, step_bytes // max(1, row_bytes)), outputs)


def _aligned(feeds: dict[str, Any], batched: tuple[bool, ...]) -> list[Any]:
    """Dask arrays, of which the batched ones are cut at the same rows."""
    arrays = {n: a if is_lazy(a) else da.from_array(a, -1, name=False) for n, a in feeds.items()}
    cut = {name: arrays[name] for name, has in zip(arrays, batched, strict=True) if has}
    if any(math.isnan(array.shape[0]) for array in cut.values()):
        unit = "chunks of unknown size (see compute_chunk_sizes)"
        _common_length({name: array.numblocks[0] for name, array in cut.items()}, unit=unit)
        return list(arrays.values())
    _common_length({name: len(array) for name, array in cut.items()})
    finest = max((array.chunks[0] for array in cut.values()), key=len)
    for name, array in cut.items():
        if is_lazy(feeds[name]) and array.size:
            arrays[name] = array.rechunk({0: finest})
        else:  # Dask does not rechunk an empty array, and would copy all of NumPy's to each chunk
            given = np.empty(array.shape, array.dtype) if is_lazy(feeds[name]) else feeds[name]
            arrays[name] = da.from_array(given, (finest, *array.shape[1:]), name=False)
    return list(arrays.values())


def _results(model: Model, given: Mapping[str, Any] | tuple[Any, ...]) -> tuple[Any, Plan]:
    """An array with one axis, whose chunks are in truth a Result each."""
    names = [port.name for port in model.inputs]
    feeds = dict(zip(names, given, strict=True)) if isinstance(given, tuple) else dict(given)
    if different := feeds.keys() ^ set(names):
        name = min(different, key=lambda name: (name in names, str(name)))
        raise Error(
            f'input "{name}" is missing' if name in names else f'the model has no input "{name}"'
        )
    is_emulator = "emulator" in model.explain()
    for name, _, dtype in model.inputs:
        array = feeds.pop(name)
        ready = as_input(
            np.empty(0, array.dtype) if is_lazy(array) else array, dtype, name, is_emulator
        )
        feeds[name] = array if is_lazy(array) else ready
    plan = _plan(model, feeds)
    arrays = _aligned(feeds, plan.batched)
    operands: list[Any] = []
    for number, (array, is_batched) in enumerate(zip(arrays, plan.batched, strict=True)):
        axes = [
            f"{number}.{axis}" if axis or not is_batched else "row" for axis in range(array.ndim)
        ]
        operands += [array, tuple(axes)]
    key = vars(model).setdefault("_dask_key", f"model-{uuid.uuid4().hex}")
    parcel = dask.delayed(Parcel(key, model), name=key, traverse=False)
    name = "trijet-" + dask.base.tokenize(key, [array.name for array in arrays])
    options = {
        "name": name,
        "concatenate": True,
        "align_arrays": False,
        "meta": np.empty(0, object),
    }
    return da.blockwise(run_block, ("row",), parcel, None, plan, None, *operands, **options), plan


def map_model(model: Model, given: Mapping[str, Any] | tuple[Any, ...], unwrap: bool) -> Any:
    results, plan = _results(model, given)
    outputs = []
    for number, (shape, dtype) in enumerate(plan.outputs):
        sizes = {f"axis{axis}": size for axis, size in enumerate(shape)}
        options = {"new_axes": sizes, "meta": np.empty((0, *shape), dtype), "token": "output"}
        outputs.append(
            da.blockwise(take_output, ("row", *sizes), results, ("row",), number, None, **options)
        )
    return outputs[0] if unwrap and len(outputs) == 1 else outputs


def count_block(result: Result, watches: list[tuple[str, str, str]]) -> NDArray[np.int64]:
    counts = np.zeros((1, len(watches)), np.int64)
    for overflow in result[1]:
        counts[0, watches.index(overflow[:3])] += overflow.times
    return counts


def name_counts(counts: NDArray[np.int64], watches: list[tuple[str, str, str]]) -> list[Overflow]:
    return [Overflow(*watch, int(n)) for watch, n in zip(watches, counts, strict=True) if n]


def count_overflows(model: Model, feeds: Mapping[str, Any]) -> Any:
    """A Delayed list. Computed together with the outputs, it shares their runs."""
    results, _ = _results(model, feeds)
    listed = model.explain().get("emulator", {}).get("watches", [])
    watches = [(watch["layer"], watch["role"], watch["type"]) for watch in listed]
    shape = {"new_axes": {"watch": len(watches)}, "adjust_chunks": {"row": 1}}
    meta = np.empty((0, 0), np.int64)
    counts = da.blockwise(
        count_block, ("row", "watch"), results, ("row",), watches=watches, meta=meta, **shape
    )
    return dask.delayed(name_counts, pure=True)(counts.sum(0), watches)


def _reshape_block(block: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    return block.reshape(len(block), *shape)


def reshape_rows(array: Any, shape: tuple[int, ...]) -> Any:
    """Gives each row a shape. Dask's own reshape refuses chunks of unknown size."""
    if array.shape[1:] == shape:
        return array
    sizes = {f"new{axis}": size for axis, size in enumerate(shape)}
    axes = ("row", *(f"old{axis}" for axis in range(1, array.ndim)))
    options = {"new_axes": sizes, "concatenate": True, "meta": np.empty((0, *shape), array.dtype)}
    return da.blockwise(_reshape_block, ("row", *sizes), array, axes, shape=shape, **options)
