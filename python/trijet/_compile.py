"""From Python's ways of giving options to the compiler's."""

import os
import struct
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from trijet import _core
from trijet._core import Error
from trijet._model import Model, Path, encoded_path
from trijet._sources import Shapes, is_torch, stored

Setting = tuple[str, bytes, bytes, bytes]


def compile(
    source: Any,
    target: str = "cpu",
    shapes: Shapes | None = None,
    threads: int | None = None,
    precision: str | None = None,
    tune: bool = False,
    config: Any = None,
    samples: Any = None,
    tolerance: float | None = None,
    example: Any = None,
    *,
    cpu: str | None = None,
    gpu: str | None = None,
    name: str | None = None,
    plugins: Path | Sequence[Path] = (),
    tune_seconds: int | None = None,
    tuning: Path | None = None,
    weights: Path | None = None,
    constants: Mapping[str, Any] | None = None,
    untie: str | Sequence[str] = (),
) -> Model:
    """Compile a path, ONNX bytes, a ModelProto, a Keras model, or a torch module with `example`.

    `shapes` pins the sizes of inputs by name, and `constants` their values. For a torch module, a
    string in `shapes` leaves a size open. `config` is a path or a dict, and `samples` a path, an
    array, or a list or dict of arrays. The other options are those of the command line.
    """
    if target == "cuda":
        from trijet._nvidia import preload

        preload("nvrtc-builtins", "nvrtc")
    compiler = Compiler(plugins)
    compiler.set_options(target=target, threads=threads, precision=precision, cpu=cpu, name=name)
    compiler.set_options(tune=int(bool(tune)), tune_seconds=tune_seconds, tolerance=tolerance)
    compiler.set_options(gpu=gpu)
    compiler.set_paths(tuning=tuning, weights=weights)
    compiler.set_shapes({} if shapes is None or is_torch(source) else shapes)
    compiler.set_constants(constants or {})
    compiler.untie(untie)
    compiler.set_samples(samples)

    compiler.set_config(config)
    with stored(source, example, shapes) as (contents, is_path), compiler.working():
        from trijet._recipe import Origin

        origin = Origin(compiler, source, contents, is_path) if target == "cpu" else None
        model = compiler.core.compile(Model, contents, is_path)
        model._origin = origin
        return model


def _encoded(value: object) -> bytes:
    return str(value).replace("\0", "\\0").encode(errors="backslashreplace")


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    # Types are objects that print themselves. Any other object is a model, which comes apart.
    return str(value) if hasattr(value, "width") else {"a Python object": True}


def config_text(config: Mapping[str, Any]) -> bytes:
    import json

    try:
        return _encoded(json.dumps(config, default=_plain, ensure_ascii=False))
    except (RecursionError, TypeError, ValueError) as error:
        raise Error(f"the configuration cannot be read: {error}") from None


def warn(message: str) -> None:
    """Blames the first caller outside the package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("trijet", "contextlib")):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


class Compiler:
    """Options that are None are left as they are."""

    def __init__(self, plugins: Path | Sequence[Path] = ()) -> None:
        self._warnings: list[str] = []
        self.core = _core.Compiler(self._warnings)
        self.installed: dict[tuple[str, str], Any] = {}  # by trijet.passes
        self.settings: list[Setting] = []  # from which another process can make the same
        self.config: Any = None  # for passes to read
        for path in [plugins] if isinstance(plugins, str | os.PathLike) else plugins or ():
            self.set("plugin", encoded_path(path))

    def set(self, kind: str, name: bytes, value: bytes = b"", data: bytes = b"") -> None:
        self.core.set(kind, name, value, data)
        self.settings.append((kind, name, value, data))

    def set_options(self, **options: object) -> None:
        for name, value in options.items():
            if value is not None:
                self.set("option", name.replace("_", "-").encode(), _encoded(value))

    def set_paths(self, **paths: Path | None) -> None:
        for name, path in paths.items():
            if path is not None:
                self.set("option", name.encode(), encoded_path(path))

    def set_shapes(self, shapes: Shapes) -> None:
        try:
            packed = {name: struct.pack(f"{len(v)}q", *v) for name, v in shapes.items()}
        except (AttributeError, TypeError, struct.error):
            message = f"shapes must map input names to lists of integers, not {shapes!r}"
            raise Error(message) from None
        for name, sizes in packed.items():
            self.set("shape", _encoded(name), sizes)

    def set_constants(self, constants: Mapping[str, Any]) -> None:
        for name, value in dict(constants).items():
            from trijet._arrays import widest

            array = widest(name, value)
            kind = "reals" if array.dtype.kind == "f" else "integers"
            sizes = struct.pack(f"{array.ndim}q", *array.shape)
            self.set(kind, _encoded(name), sizes, array.tobytes())

    def untie(self, sizes: str | Sequence[str]) -> None:
        for size in [sizes] if isinstance(sizes, str) else sizes:
            self.set_options(untie=size)

    def set_config(self, config: Path | Mapping[str, Any] | None) -> None:
        if isinstance(config, Mapping):
            self.set("option", b"config-text", config_text(config))
        else:
            self.set_paths(config=config)

    def set_samples(self, samples: Any) -> None:
        if samples is None or isinstance(samples, str | os.PathLike):
            self.set_paths(samples=samples)
            return
        from trijet._arrays import named_samples

        for name, array in named_samples(samples):
            sizes = struct.pack(f"{array.ndim}q", *array.shape)
            self.set("samples", _encoded(name), sizes, array.tobytes())

    def install_passes(self) -> None:
        if registry := sys.modules.get("trijet.passes._registry"):
            registry.install(self)

    def take_warnings(self) -> list[str]:
        messages, self._warnings[:] = self._warnings[:], []
        return messages

    @contextmanager
    def working(self, with_passes: bool = True) -> Iterator[None]:
        """Brings in the passes written in Python, and gives the warnings afterwards."""
        if with_passes:
            self.install_passes()
        try:
            yield
        finally:
            for message in self.take_warnings():
                warn(message)
