"""onnxruntime's OrtValue and IOBinding, on the host's memory."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trijet._core import Error

# ONNX's code and name for each of NumPy's types.
_ELEMENT_TYPES = {
    "float32": (1, "float"),
    "uint8": (2, "uint8"),
    "int8": (3, "int8"),
    "uint16": (4, "uint16"),
    "int16": (5, "int16"),
    "int32": (6, "int32"),
    "int64": (7, "int64"),
    "bool": (9, "bool"),
    "float16": (10, "float16"),
    "float64": (11, "double"),
    "uint32": (12, "uint32"),
    "uint64": (13, "uint64"),
}


def _dtype(element_type: Any) -> np.dtype[Any]:
    if not isinstance(element_type, int):
        dtype: np.dtype[Any] = np.dtype(element_type)
        return dtype
    for name, (code, _) in _ELEMENT_TYPES.items():
        if code == element_type:
            return np.dtype(name)
    raise Error(f"NumPy lacks ONNX's element type {element_type}; give a dtype of ml_dtypes")


def _require_host(device_type: str) -> None:
    if device_type != "cpu":
        raise Error(
            f'values and bindings are on "cpu", not on "{device_type}"; '
            "give arrays that are on a GPU to `run`, which leaves its results there"
        )


def _at_address(address: int, element_type: Any, shape: Sequence[int]) -> NDArray[Any]:
    dtype = _dtype(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise Error("buffer_ptr is null")
    memory: Any = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return np.frombuffer(memory, dtype).reshape(shape)


def _copy(source: NDArray[Any], into: NDArray[Any], what: str) -> None:
    if (source.dtype, source.shape) != (into.dtype, into.shape):
        wanted, found = (f"{array.dtype}{list(array.shape)}" for array in (into, source))
        raise Error(f"{what} holds {wanted}, and cannot take {found}")
    into[...] = source


class OrtValue:
    """An array, whose memory it shares."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, array: NDArray[Any], /, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        _require_host(device_type)
        return cls(np.asarray(array, order="C"))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def numpy(self) -> NDArray[Any]:
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def update_inplace(self, data: Any) -> None:
        _copy(np.asarray(data), self._array, "the value")

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_ptr(self) -> int:
        return self._array.ctypes.data

    def tensor_size_in_bytes(self) -> int:
        return self._array.nbytes

    def element_type(self) -> int:
        return self._onnx_type()[0]

    def data_type(self) -> str:
        return f"tensor({self._onnx_type()[1]})"

    def _onnx_type(self) -> tuple[int, str]:
        if self._array.dtype.name not in _ELEMENT_TYPES:
            raise Error(f"ask numpy().dtype for the type of a value of {self._array.dtype}")
        return _ELEMENT_TYPES[self._array.dtype.name]

    def device_name(self) -> str:
        return "cpu"

    def is_tensor(self) -> bool:
        return True

    def has_value(self) -> bool:
        return True


def as_arrays(feeds: Mapping[str, Any]) -> dict[str, Any]:
    return {name: x.numpy() if isinstance(x, OrtValue) else x for name, x in feeds.items()}


class IOBinding:
    """A run reads the inputs where they lie, and copies its results into bound memory."""

    def __init__(self, session: object = None) -> None:
        self._inputs: dict[str, NDArray[Any]] = {}
        self._outputs: dict[str, OrtValue | None] = {}  # None where each run allocates
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: NDArray[Any]) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue.numpy()

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        _require_host(device_type)
        self._inputs[name] = _at_address(buffer_ptr, element_type, shape)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        _require_host(device_type)
        if buffer_ptr is None:
            self._outputs[name] = None
        elif element_type is None or shape is None:
            raise Error("with buffer_ptr, give element_type and shape too")
        else:
            self._outputs[name] = OrtValue(_at_address(buffer_ptr, element_type, shape))

    def _run(self, run: Callable[[list[str], Mapping[str, Any]], list[Any]]) -> None:
        if not self._outputs:
            raise Error("no output is bound")
        results = run(list(self._outputs), self._inputs)
        self._results = []
        for (name, bound), result in zip(self._outputs.items(), results, strict=True):
            if bound:
                _copy(result, bound.numpy(), f'the memory bound to "{name}"')
            self._results.append(bound or OrtValue(result))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[NDArray[Any]]:
        return [value.numpy().copy() for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """The host's memory needs no waiting."""

    synchronize_outputs = synchronize_inputs
