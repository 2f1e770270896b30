"""From Python's ways of holding a model to a file or to bytes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from trijet._core import Error
from trijet._model import encoded_path

Shapes = Mapping[str, Sequence[int | str]]


def comes_from(source: object, *packages: str) -> bool:
    return any(kind.__module__.partition(".")[0] in packages for kind in type(source).__mro__)


def is_torch(source: object) -> bool:
    """A Keras model may be a torch module too."""
    return comes_from(source, "torch") and not comes_from(source, "keras", "tf_keras")


def _in_memory(source: Any) -> bytes:
    if hasattr(source, "model") and comes_from(source, "qonnx"):
        source = source.model
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    raise Error(
        "the source must be a path, ONNX bytes, a ModelProto, a Keras model or a torch module, "
        f"not {type(source).__name__}"
    )


@contextmanager
def stored(
    source: Any, example: Any = None, shapes: Shapes | None = None
) -> Iterator[tuple[bytes, bool]]:
    """A path and True, or the model itself and False. `shapes` is for a torch module."""
    if is_torch(source):
        from trijet._torch import exported

        with exported(source, example, shapes or {}) as path:
            yield encoded_path(path), True
    elif example is not None:
        raise Error("example is for torch modules; pin the sizes of other models with shapes")
    elif comes_from(source, "keras", "tf_keras"):
        from trijet._keras import saved

        with saved(source) as path:
            yield encoded_path(path), True
    elif isinstance(source, str | os.PathLike):
        yield encoded_path(source), True
    else:
        yield _in_memory(source), False
