"""From Python's ways of holding a model, and its options, to the compiler's."""

import os
import struct
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from trijet._core import Error
from trijet._model import Model, Path, encoded_path

Setting = tuple[str, bytes, bytes]


def compile(
    source: Any,
    target: str = "cpu",
    shapes: Mapping[str, Sequence[int]] | None = None,
    threads: int | None = None,
    precision: str | None = None,
    tune: bool = False,
    config: Any = None,
    samples: Any = None,
    tolerance: float | None = None,
    example: Any = None,
    *,
    cpu: str | None = None,
    name: str | None = None,
    plugins: Path | Sequence[Path] = (),
    tune_seconds: int | None = None,
    tuning: Path | None = None,
) -> Model:
    """Compile a path, ONNX bytes, a ModelProto, or a torch module with `example` inputs.

    `shapes` pins the sizes of inputs by name. The other options are those of the command line.
    """
    options = {
        "target": target,
        "threads": threads,
        "precision": precision,
        "tune": int(bool(tune)),
        "tune-seconds": tune_seconds,
        "config": config,
        "samples": samples,
        "tolerance": tolerance,
        "cpu": cpu,
        "name": name,
    }
    paths = [plugins] if isinstance(plugins, str | os.PathLike) else plugins or ()
    settings: list[Setting] = [("plugin", encoded_path(path), b"") for path in paths]
    settings += [("option", k.encode(), _encoded(v)) for k, v in options.items() if v is not None]
    settings += [] if tuning is None else [("option", b"tuning", encoded_path(tuning))]
    settings += _shape_settings({} if shapes is None else shapes)
    notes: list[str] = []
    model = _build(source, example, settings, notes)
    for note in notes:
        warnings.warn(note, RuntimeWarning, stacklevel=2)
    return model


def _encoded(value: object) -> bytes:
    return str(value).replace("\0", "\\0").encode(errors="backslashreplace")


def _shape_settings(shapes: Mapping[str, Sequence[int]]) -> list[Setting]:
    try:
        return [("shape", _encoded(k), struct.pack(f"{len(v)}q", *v)) for k, v in shapes.items()]
    except (AttributeError, TypeError, struct.error):
        raise Error(f"shapes must map input names to lists of integers, not {shapes!r}") from None


def _comes_from(source: object, *packages: str) -> bool:
    return any(kind.__module__.partition(".")[0] in packages for kind in type(source).__mro__)


def _build(source: Any, example: Any, settings: list[Setting], notes: list[str]) -> Model:
    if _comes_from(source, "keras", "tf_keras"):
        raise Error("this version does not read Keras models: export it to ONNX")
    if _comes_from(source, "torch"):
        from trijet._torch import exported

        with exported(source, example) as path:
            return _build(path, None, settings, notes)
    if example is not None:
        raise Error("example is for torch modules; pin the sizes of other models with shapes")
    if isinstance(source, str | os.PathLike):
        return Model._compile(encoded_path(source), True, settings, notes)
    if hasattr(source, "SerializeToString"):
        source = source.SerializeToString()
    if isinstance(source, bytes | bytearray | memoryview):
        return Model._compile(bytes(source), False, settings, notes)
    raise Error(
        "the source must be a path, ONNX bytes, a ModelProto or a torch module, "
        f"not {type(source).__name__}"
    )
