"""A built model. Running it is the extension's job."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from trijet import _core

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from trijet._recipe import Origin, Recipe
    from trijet._report import Report

    Packed = tuple[dict[str, bytes], Recipe | None]

Path = str | os.PathLike[str]


class Port(NamedTuple):
    """An input or an output. A size that is known only in a run is a string."""

    name: str
    shape: tuple[int | str, ...]
    dtype: np.dtype[Any]


class Overflow(NamedTuple):
    """How often a layer's values left one of its types."""

    layer: str
    role: str
    type: str
    times: int


def encoded_path(path: Path) -> bytes:
    if not isinstance(path, str | os.PathLike) or b"\0" in os.fsencode(path) or path == "":
        raise _core.Error(f"{path!r} is not a path")
    return os.fsencode(path)


class Model(_core.Model):
    """Call it with its inputs in order, or `run` it on a dict. Threads may share it."""

    _origin: Origin | Recipe | None = None

    def __new__(cls, *arguments: object) -> Model:
        raise _core.Error("a Model comes from trijet.compile or trijet.load")

    @cached_property
    def inputs(self) -> list[Port]:
        return self._ports("inputs", 0)

    @cached_property
    def outputs(self) -> list[Port]:
        return self._ports("outputs", len(self.inputs))

    def explain(self) -> dict[str, Any]:
        """The flows applied, and the kernels with their types and costs."""
        import json

        return dict(json.loads(self._manifest()))

    def report(
        self,
        path: Path | None = None,
        feeds: Mapping[str, Any] | None = None,
        seconds: float = 1.0,
        title: str = "",
    ) -> Report:
        """The page of `trijet explain --html`, measured on `feeds`, and written to `path`."""
        from trijet._report import Report

        name = title.encode(errors="backslashreplace").replace(b"\0", b"")
        page = Report(self._report(None if feeds is None else dict(feeds), seconds, name))
        if path is not None:
            page.save(path)
        return page

    def _repr_html_(self) -> str:
        return self.report(seconds=0.25)._repr_html_()

    def save(self, folder: Path) -> None:
        """Write the standalone folder, which `trijet.load` reads."""
        self._save(encoded_path(folder))

    def simulate(self, feeds: Mapping[str, Any]) -> list[NDArray[Any]]:
        """As `run`, but through the written C++ or Verilog, which the first call builds."""
        return self._simulate_in(b"", feeds)

    def _simulate_in(self, folder: bytes, feeds: Mapping[str, Any]) -> list[NDArray[Any]]:
        os.environ.setdefault("TRIJET_PYTHON", sys.executable)  # its hls4ml may have the headers
        return self._simulate(dict(feeds), folder)

    def trace(self, feeds: Mapping[str, Any]) -> tuple[list[NDArray[Any]], dict[str, NDArray[Any]]]:
        """The outputs, and the result of each layer that was configured with Trace."""
        import numpy as np

        traces: list[tuple[str, list[int], bytearray]] = []
        outputs = self._emulate(dict(feeds), traces, [])
        return outputs, {name: np.frombuffer(data).reshape(shape) for name, shape, data in traces}

    def overflows(self, feeds: Mapping[str, Any]) -> list[Overflow] | Any:
        """What overflows on these inputs. For Dask arrays, a Delayed list."""
        counts: list[tuple[str, str, str, int]] = []
        try:
            self._emulate(dict(feeds), None, counts)
        except _core.LazyInput:
            from trijet._dask import count_overflows

            return count_overflows(self, feeds)
        return [Overflow(*count) for count in counts]

    def _ports(self, side: str, first: int) -> list[Port]:
        pairs = zip(self.explain()[side], self._dtypes()[first:], strict=False)
        return [Port(port["name"], tuple(port["shape"]), dtype) for port, dtype in pairs]

    def __repr__(self) -> str:
        def text(ports: list[Port]) -> str:
            return ", ".join(f"{p.name!r}: {p.dtype}{list(p.shape)}" for p in ports)

        return f"<trijet.Model ({text(self.inputs)}) -> ({text(self.outputs)})>"

    def _packed(self, most_source_bytes: float) -> Packed:
        """The arguments of `from_files`."""
        import tempfile

        from trijet._recipe import Origin, files_in

        origin = self._origin
        recipe = origin.recipe(most_source_bytes) if isinstance(origin, Origin) else origin
        with tempfile.TemporaryDirectory() as folder:
            self.save(folder)
            return files_in(folder), recipe

    def __reduce__(self) -> tuple[Callable[..., Model], Packed]:
        from trijet._recipe import MOST_BYTES_KEPT

        return from_files, self._packed(MOST_BYTES_KEPT)


def load(folder: Path) -> Model:
    """Load a saved model. It holds code that is run, so it must come from someone you trust."""
    return Model._load(encoded_path(folder))


def from_files(files: dict[str, bytes], recipe: Recipe | None = None) -> Model:
    """Builds the model again if its code does not load here. Stored pickles name this function."""
    from trijet._recipe import MOST_BYTES_KEPT, design_recipe, unpacked

    try:
        with unpacked(files) as folder:
            model = load(folder)
    except _core.Error:
        if not (source := recipe or design_recipe(files)):
            raise
        model = source.compile()
    if recipe and sum(map(len, recipe.files.values())) <= MOST_BYTES_KEPT:
        model._origin = recipe  # Dask's scheduler unpickles a task, and pickles it again
    return model
