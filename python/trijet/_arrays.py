"""Inputs that a model cannot read as they are. The extension imports this when it meets one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trijet._core import Error


def _as_array(given: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if isinstance(given, np.ndarray | np.generic):
        return np.asarray(given)
    if hasattr(given, "__dlpack__"):
        return np.from_dlpack(given)
    array = np.asarray(given)
    # Python's own numbers have no width, so they take the input's.
    fits = array.dtype.kind in ("iuf" if dtype.kind in "fV" else "iu")
    if isinstance(given, list | tuple | int | float) and fits and dtype.kind != "b":
        return np.asarray(array.tolist(), dtype)
    return array


def as_input(given: Any, dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    """The same values, aligned, contiguous and in this machine's byte order."""
    try:
        array = _as_array(given, dtype)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f'input "{name}" cannot be read as an array: {error}') from error
    if array.dtype != dtype and array.dtype != dtype.newbyteorder():
        found = type(given).__name__ if array.dtype == object else array.dtype.name
        raise Error(f'input "{name}" must be {dtype.name}, but is {found}')
    return np.require(array, dtype, ["C", "A"])
