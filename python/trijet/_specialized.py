"""One ONNX model, compiled once for each set of the values and shapes that it cannot leave open."""

import json
import os
import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trijet._compile import Compiler, compile
from trijet._core import Error
from trijet._model import Model
from trijet._sources import stored

KEPT_VARIANTS = 16


def described(source: Any) -> Any:
    """The ports as the model declares them, and its metadata."""
    with stored(source) as (contents, is_path):
        return json.loads(Compiler().core.describe(contents, is_path, False))


class Specialized:
    """Most models need nothing pinned, and are compiled at once."""

    def __init__(self, source: Any, options: Mapping[str, Any]) -> None:
        with stored(source) as (contents, is_path):
            self._source = os.path.abspath(contents) if is_path else contents
        self._is_path, self._options = is_path, dict(options)
        self._shapes = dict(self._options.pop("shapes", None) or {})
        self._constants = dict(self._options.pop("constants", None) or {})
        self.description = described(source if is_path else contents)
        ports = self.description["inputs"]
        self._defaulted = {port["name"] for port in ports if port["has_default"]}
        self._by_value: set[str] = set()
        self._by_shape: set[str] = set()
        self._variants: dict[object, Model] = {}  # the last used is last
        self._lock = threading.Lock()
        self._general = self._attempt({}, {})

    def run(self, feeds: Mapping[str, Any]) -> list[NDArray[Any]]:
        if self._general is not None and self._defaulted.isdisjoint(feeds):
            return self._general.run(feeds)
        with self._lock:
            model, constants = self._variant(feeds)
        return model.run({name: value for name, value in feeds.items() if name not in constants})

    def _variant(self, feeds: Mapping[str, Any]) -> tuple[Model, dict[str, NDArray[Any]]]:
        if missing := sorted((self._by_value | self._by_shape) - feeds.keys()):
            raise Error(f'the input "{missing[0]}" is missing')
        names = sorted(self._by_value | (self._defaulted & feeds.keys()))
        constants = {name: np.asarray(feeds[name]) for name in names}
        shapes = {name: np.shape(feeds[name]) for name in sorted(self._by_shape - self._by_value)}
        key = (*shapes.items(), *((n, a.dtype, a.shape, a.tobytes()) for n, a in constants.items()))
        model = self._variants.pop(key, None) or self._attempt(shapes, constants)
        if model is None:
            return self._variant(feeds)
        self._variants[key] = model
        if len(self._variants) > KEPT_VARIANTS:
            del self._variants[next(iter(self._variants))]
        return model, constants

    def _attempt(self, shapes: dict[str, Any], constants: dict[str, Any]) -> Model | None:
        """None if more must be pinned, which is noted."""
        shapes, constants = self._shapes | shapes, self._constants | constants
        source = os.fsdecode(self._source) if self._is_path else self._source
        try:
            return compile(source, shapes=shapes, constants=constants, **self._options)
        except Error:
            compiler = Compiler(self._options.get("plugins", ()))
            compiler.set_shapes(shapes)
            compiler.set_constants(constants)
            values, sizes = json.loads(compiler.core.describe(self._source, self._is_path, True))
            if set(values) <= constants.keys() and set(sizes) <= shapes.keys() | constants.keys():
                raise
        self._by_value.update(values)
        self._by_shape.update(sizes)
        return None
