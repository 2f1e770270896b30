"""All that another machine needs to compile a model, with no shared file system."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from trijet._compile import Compiler, Setting
from trijet._core import Error
from trijet._model import Model, encoded_path

_WEIGHTS = "keras-weights"
MOST_BYTES_KEPT = 16 << 20
_OPTIONS_OF_ONE_MACHINE = (b"cpu", b"threads", b"tune", b"tuning", b"weights")
_KEYS_OF_FILES = ("InputData", "OutputPredictions", "Samples", "KerasH5")


@contextmanager
def unpacked(files: Mapping[str, bytes]) -> Iterator[str]:
    """A temporary folder of the files."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        for name, contents in files.items():
            path = Path(folder + os.path.normpath("/" + name))  # never outside it
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        yield folder


def files_in(folder: str) -> dict[str, bytes]:
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def without_files(config: Mapping[str, Any]) -> dict[str, Any]:
    """Of a checked configuration, what does not need this machine's files."""
    return {key: value for key, value in config.items() if key not in _KEYS_OF_FILES}


def _own_passes() -> list[str]:
    registry = sys.modules.get("trijet.passes._registry")
    return list(registry.changes()) if registry else []


def _portable(compiler: Compiler) -> list[Setting]:
    return [s for s in compiler.settings if s[0] != "option" or s[1] not in _OPTIONS_OF_ONE_MACHINE]


def _compiler_with(settings: list[Setting]) -> Compiler:
    compiler = Compiler()
    for setting in settings:
        compiler.set(*setting)
    return compiler


def _paths_read(compiler: Compiler, path: bytes) -> dict[str, Path]:
    """The model's file and those that go with it, by their names in a recipe."""
    import json

    weights, external = json.loads(compiler.core.open(path, True).ask('["companions"]', b"")[0])
    own = Path(os.fsdecode(path))
    paths = {own.name: own} | {name: own.parent / name for name in external}
    return paths | ({_WEIGHTS: Path(weights)} if weights else {})


class Recipe(NamedTuple):
    """Stored pickles name this class, and hold these fields."""

    name: str  # of the model's own file
    files: dict[str, bytes]
    settings: list[Setting]
    passes: list[str]  # what Python had registered

    @classmethod
    def read(cls, compiler: Compiler, source: bytes, is_path: bool) -> Recipe:
        """From a source as `stored` gives it."""
        if is_path:
            files = {name: p.read_bytes() for name, p in _paths_read(compiler, source).items()}
        else:
            files = {"model": source}
        return cls(next(iter(files)), files, _portable(compiler), _own_passes())

    @contextmanager
    def prepared(self) -> Iterator[tuple[Compiler, bytes]]:
        """A compiler with the settings, and the path of the model."""
        if different := set(self.passes) ^ set(_own_passes()):
            raise Error(
                f"the passes and flows of this process differ from the sender's, in "
                f"{min(different)}: register the same in each"
            )
        compiler = _compiler_with(self.settings)
        with unpacked(self.files) as folder:
            if _WEIGHTS in self.files:
                compiler.set_paths(weights=os.path.join(folder, _WEIGHTS))
            yield compiler, encoded_path(os.path.join(folder, self.name))

    def compile(self) -> Model:
        with self.prepared() as (compiler, path), compiler.working():
            return compiler.core.compile(Model, path, True)


def _stamp(path: bytes) -> tuple[int, int, int] | None:
    status = os.stat(path) if os.path.isfile(path) else None  # a pipe cannot be read again
    return (status.st_ino, status.st_size, status.st_ctime_ns) if status else None


class Origin:
    """What a model for the CPU was compiled from. The user's own files are read only if needed."""

    def __init__(self, compiler: Compiler, source: Any, stored: bytes, is_path: bool) -> None:
        self._recipe = Recipe("model", {}, _portable(compiler), _own_passes())
        self._path = None
        if isinstance(source, str | os.PathLike):
            self._path, self._stamp, self._time = (
                os.path.abspath(stored),
                _stamp(stored),
                time.time_ns(),
            )
            self._weights = [s for s in compiler.settings if s[:2] == ("option", b"weights")]
        elif not is_path:
            self._recipe.files.update({"model": stored} if len(stored) <= MOST_BYTES_KEPT else {})
        else:
            folder, name = os.path.split(os.fsdecode(stored))  # an export's, which is about to go
            if sum(file.stat().st_size for file in os.scandir(folder)) <= MOST_BYTES_KEPT:
                self._recipe = self._recipe._replace(name=name, files=files_in(folder))

    def recipe(self, most_bytes: float) -> Recipe | None:
        """None if the source was not kept, has changed since, or its files are larger."""
        if self._path is None:
            return self._recipe if self._recipe.files else None
        if not self._stamp or _stamp(self._path) != self._stamp or self._stamp[1] > most_bytes:
            return None
        try:
            paths = _paths_read(_compiler_with(self._recipe.settings + self._weights), self._path)
            if sum(path.stat().st_size for path in paths.values()) > most_bytes:
                return None
            files = {name: path.read_bytes() for name, path in paths.items()}
            newest = max(path.stat().st_ctime_ns for path in paths.values())
            if newest > self._time:
                return None
        except (Error, OSError):
            return None
        return self._recipe._replace(name=next(iter(files)), files=files)


def design_recipe(files: Mapping[str, bytes]) -> Recipe | None:
    """The folder of an FPGA target holds its own source."""
    import json

    if "design.tj" not in files:
        return None
    manifest, compiler = json.loads(files["manifest.json"]), Compiler()
    compiler.set_options(target=manifest["target"], name=manifest["name"])
    compiler.set_config(without_files(manifest["config"]))
    return Recipe("design.tj", {"design.tj": files["design.tj"]}, compiler.settings, _own_passes())
