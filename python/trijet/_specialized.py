"""One ONNX model, compiled once for each set of the values and shapes that it cannot leave open."""

import json
import os
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trijet._binding import as_arrays
from trijet._compile import Compiler, compile
from trijet._core import Error
from trijet._model import Model
from trijet._sources import stored

KEPT_VARIANTS = 16


def described(source: Any) -> Any:
    """The ports as the model declares them, and its metadata."""
    with stored(source) as (contents, is_path):
        return json.loads(Compiler().core.describe(contents, is_path, False))


def _only(array: Any) -> Any:
    return array.reshape(()) if hasattr(array, "reshape") else np.asarray(array).item()


class Specialized:
    """Most models need nothing pinned, and are compiled at once."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        with stored(source) as (contents, is_path):
            self._source = os.path.abspath(contents) if is_path else contents
        self.source = os.fsdecode(self._source) if is_path else self._source
        self._is_path, self._options = is_path, dict(options)
        self._shapes = dict(self._options.pop("shapes", None) or {})
        self._constants = dict(self._options.pop("constants", None) or {})
        untied = self._options.pop("untie", ())
        self._untied = {untied} if isinstance(untied, str) else set(untied)
        self.description = described(source if is_path else contents)
        ports = self.description["inputs"]
        self._defaulted = {port["name"] for port in ports if port["has_default"]}
        self._scalars = {port["name"] for port in ports if port["shape"] == []}
        self._by_value: set[str] = set()
        self._by_shape: set[str] = set()
        self._variants: dict[object, Model] = {}  # the last used is last
        self._lock = threading.Lock()
        self._general = self._attempt({}, {}, ())

    def run(self, feeds: Mapping[str, Any]) -> list[NDArray[Any]]:
        if self._general is not None and self._defaulted.isdisjoint(feeds):
            try:
                return self._general.run(feeds)
            except Error:
                arrays = as_arrays(feeds) if isinstance(feeds, Mapping) else {}
                if not self._loose(arrays) and not self._conflicts(arrays):
                    raise
        feeds = as_arrays(feeds)
        if loose := self._loose(feeds):
            given = {name: x for name, x in feeds.items() if x is not None}
            return self.run(given | {name: _only(given[name]) for name in loose & given.keys()})
        with self._lock:
            model, constants = self._variant(feeds)
        return model.run({name: value for name, value in feeds.items() if name not in constants})

    def _loose(self, feeds: Mapping[str, Any]) -> set[str]:
        """What onnxruntime lets pass: None for nothing, and an array of one for a scalar."""
        scalars = [name for name in self._scalars & feeds.keys() if np.ndim(feeds[name])]
        boxed = {name for name in scalars if np.prod(np.shape(feeds[name])) == 1}
        return boxed | {name for name, x in feeds.items() if x is None}

    def _conflicts(self, feeds: Mapping[str, Any]) -> tuple[str, ...]:
        """The named sizes that differ between inputs. Models are fed so, as no runtime checks."""
        found = defaultdict(set)
        for port in self.description["inputs"]:
            shape = getattr(feeds.get(port["name"]), "shape", ())
            if port["shape"] and len(port["shape"]) == len(shape):
                for name, size in zip(port["shape"], shape, strict=True):
                    found[name].add(size)
        names = {name for name in found if isinstance(name, str) and len(found[name]) > 1}
        return tuple(sorted(names - self._untied - {"?", "None", "-1"}))

    def _variant(self, feeds: Mapping[str, Any]) -> tuple[Model, dict[str, NDArray[Any]]]:
        if missing := sorted((self._by_value | self._by_shape) - feeds.keys()):
            raise Error(f'the input "{missing[0]}" is missing')
        names = sorted(self._by_value | (self._defaulted & feeds.keys()))
        constants = {name: np.asarray(feeds[name]) for name in names}
        shapes = {name: np.shape(feeds[name]) for name in sorted(self._by_shape - self._by_value)}
        values = ((n, a.dtype, a.shape, a.tobytes()) for n, a in constants.items())
        conflicts = self._conflicts(feeds)
        key = (*shapes.items(), *values, *conflicts)
        model = self._variants.pop(key, None) or self._attempt(shapes, constants, conflicts)
        if model is None:
            return self._variant(feeds)
        self._variants[key] = model
        if len(self._variants) > KEPT_VARIANTS:
            del self._variants[next(iter(self._variants))]
        return model, constants

    def _attempt(
        self, shapes: dict[str, Any], constants: dict[str, Any], conflicts: tuple[str, ...]
    ) -> Model | None:
        """None if more must be pinned, which is noted."""
        shapes, constants = self._shapes | shapes, self._constants | constants
        untie = sorted(self._untied.union(conflicts))
        try:
            return compile(
                self.source, shapes=shapes, constants=constants, untie=untie, **self._options
            )
        except Error:
            compiler = Compiler(self._options.get("plugins", ()))
            compiler.set_shapes(shapes)
            compiler.set_constants(constants)
            compiler.untie(untie)
            values, sizes = json.loads(compiler.core.describe(self._source, self._is_path, True))
            if set(values) <= constants.keys() and set(sizes) <= shapes.keys() | constants.keys():
                raise
        self._by_value.update(values)
        self._by_shape.update(sizes)
        return None
