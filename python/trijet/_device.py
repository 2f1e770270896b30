"""Arrays on a GPU. The extension imports this for inputs that are not NumPy's."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from trijet import _core
from trijet._core import Error

if TYPE_CHECKING:
    from trijet._core import Description
    from trijet._model import Model

_CUDA, _CUDA_MANAGED = 2, 13
_LEGACY_STREAM, _SAME_STREAM = 1, -1


class DeviceArray:
    """A finished result on the GPU, for any library's `from_dlpack`."""

    def __init__(self, model: Model, like: Description) -> None:
        self._memory, self._description = model._allocate(like)
        self._device = model._device()
        _, self.dtype, self.shape = like

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._device

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> object:
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is handed over where it is, without a copy")
        return _core.to_dlpack(self._memory, self._description, self._device)


class _Library(NamedTuple):
    """One whose current stream is known. Its own allocator keeps arrays alive for that stream."""

    stream: int
    dense: Callable[[Any], Any]
    empty: Callable[[Description], Any]


def _library_of(arrays: list[Any], device: int) -> _Library | None:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and all(isinstance(array, torch.Tensor) for array in arrays):
        where = arrays[0].device
        return _Library(
            torch.cuda.current_stream(device).cuda_stream,
            lambda array: array.detach().contiguous(),
            lambda like: torch.empty(like[2], dtype=getattr(torch, like[1]), device=where),
        )
    if cupy and all(isinstance(array, cupy.ndarray) for array in arrays):
        if cupy.cuda.Device().id != device:
            raise Error(f"CuPy's current GPU is not the model's, number {device}")
        return _Library(
            cupy.cuda.get_current_stream().ptr,
            lambda array: array.astype(array.dtype, order="C", copy=False),
            lambda like: cupy.empty(like[2], like[1]),
        )
    return None


def _device_of(array: Any) -> int | None:
    kind, number = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (0, 0)
    return int(number) if kind in (_CUDA, _CUDA_MANAGED) else None


def run(model: Model, names: list[str], arrays: list[Any]) -> list[Any] | None:
    """None if no input is on a GPU."""
    devices, own = [_device_of(array) for array in arrays], model._device()
    if all(device is None for device in devices):
        return None
    for name, device in zip(names, devices, strict=True):
        if device != own:
            where = "the host" if device is None else f"GPU {device}"
            raise Error(f'input "{name}" is on {where}; all must be on GPU {own}, or on the host')
    library = _library_of(arrays, own)
    capsules, described = [], []  # a capsule keeps its array alive
    for name, array in zip(names, arrays, strict=True):
        try:
            array = library.dense(array) if library else array
            capsules.append(array.__dlpack__(stream=_SAME_STREAM if library else _LEGACY_STREAM))
            described.append(_core.from_dlpack(capsules[-1]))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise Error(f'input "{name}" cannot be read as an array: {error}') from error
    wanted = model._output_shapes(described)
    outputs = [library.empty(like) if library else DeviceArray(model, like) for like in wanted]
    described += [_core.from_dlpack(array.__dlpack__(stream=_SAME_STREAM)) for array in outputs]
    model._run_device(described, library.stream if library else _LEGACY_STREAM, library is None)
    return outputs
