"""Inputs that a model cannot read as they are. The extension imports this when it meets one."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trijet._core import Error, LazyInput


def is_lazy(given: object) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(given, dask_array.Array)


def _as_array(given: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if hasattr(given, "__dlpack__"):
        return np.from_dlpack(given.detach() if hasattr(given, "requires_grad") else given)
    array = np.asarray(given)
    # Python's own numbers have no width, so they take the input's.
    fits = array.dtype.kind in ("iuf" if dtype.kind in "fV" else "iu")
    if isinstance(given, list | tuple | int | float) and fits and dtype.kind != "b":
        return np.asarray(array.tolist(), dtype)
    return array


def as_input(given: Any, dtype: np.dtype[Any], name: str, for_emulator: bool) -> NDArray[Any]:
    """The same values, aligned, contiguous and in this machine's byte order."""
    if is_lazy(given):
        raise LazyInput(f'input "{name}" is a Dask array, and this call is not lazy: compute it')
    try:
        array = _as_array(given, dtype)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f'input "{name}" cannot be read as an array: {error}') from error
    is_own = array.dtype in (dtype, dtype.newbyteorder())
    if for_emulator and not is_own and array.dtype.kind in "fiub":
        dtype = np.dtype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64)
    elif not is_own:
        found = type(given).__name__ if array.dtype == object else array.dtype.name
        raise Error(f'input "{name}" must be {dtype.name}, but is {found}')
    return np.require(array, dtype, ["C", "A"])


def named_samples(samples: Any) -> list[tuple[str, NDArray[np.float64]]]:
    """From one array, or a list or a dict with one for each input. A name may be empty."""
    if isinstance(samples, Mapping):
        pairs = list(samples.items())
    elif isinstance(samples, list | tuple) and all(hasattr(item, "shape") for item in samples):
        pairs = [("", item) for item in samples]
    else:
        pairs = [("", samples)]
    if not pairs:
        raise Error("samples: there are none")
    try:
        return [(name, np.asarray(array, np.float64)) for name, array in pairs]
    except (RuntimeError, TypeError, ValueError) as error:
        raise Error(f"samples cannot be read as arrays of numbers: {error}") from error


def widest(name: str, value: Any) -> NDArray[Any]:
    """As int64 or float64, which the compiler converts to the type of the input."""
    try:
        array = np.asarray(value)
        if array.dtype.kind in "biuf" or array.dtype.type.__module__ == "ml_dtypes":
            return array.astype(np.int64 if array.dtype.kind in "biu" else np.float64)
    except ValueError:
        pass
    raise Error(f"the constant {name!r} is not an array of numbers")
