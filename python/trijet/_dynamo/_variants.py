"""One graph, compiled with the weights of each module that calls it as constants."""

import copy
import os
import tempfile
import threading
import warnings
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from trijet._compile import compile
from trijet._dynamo import _watch
from trijet._dynamo._watch import address, is_untouched
from trijet._model import Model

MOST_MODULES = 64
MOST_REBUILDS = 3
PF_FORKNOEXEC = 0x40

_lock = threading.Lock()


@dataclass
class _Variant:
    model: Model
    digests: list[_watch.Digest]
    epoch: int  # when the digests were last right
    storages: list[Any]  # weak references, which remove the variant


def _has_spinning_team() -> bool:
    """OpenMP hangs in a process that came from a fork."""
    with open("/proc/self/stat", "rb") as status:
        is_forked = int(status.read().rpartition(b")")[2].split()[6]) & PF_FORKNOEXEC
    return not is_forked and os.environ.get("OMP_WAIT_POLICY", "").lower() != "passive"


def _build(graph: Any, constants: Mapping[int, Any], options: Mapping[str, Any]) -> Model:
    model = copy.deepcopy(graph)
    with tempfile.TemporaryDirectory() as folder:
        with open(os.path.join(folder, "weights"), "wb") as file:
            for place, tensor in constants.items():
                port = model.graph.input[place]
                stored = model.graph.initializer.add(name=port.name, dims=tensor.shape)
                stored.data_type = port.type.tensor_type.elem_type
                stored.data_location = stored.EXTERNAL
                where = {"location": "weights", "offset": file.tell(), "length": tensor.nbytes}
                for key, value in where.items():
                    stored.external_data.add(key=key, value=str(value))
                file.write(_watch.contents(tensor))
        with open(path := os.path.join(folder, "model.onnx"), "wb") as file:
            file.write(model.SerializeToString())
        built = compile(path, **options)
    if options.get("threads") == torch.get_num_threads() and _has_spinning_team():
        built._use_openmp()
    return built


class Variants:
    """Weights that change too often become inputs, so the number of builds is bounded."""

    def __init__(self, graph: Any, options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        self._by_addresses: dict[tuple[int, ...], _Variant] = {}
        self._loose: frozenset[int] = frozenset()  # the places of weights that are inputs
        self._builds = 0
        self._latest: list[_watch.Digest] = []

    def run(self, weights: Sequence[Any], *inputs: Any) -> Any:
        loose, variants = self._loose, self._by_addresses
        fixed = [w for i, w in enumerate(weights) if i not in loose] if loose else weights
        variant = variants.get(tuple(map(address, fixed)))
        if not (variant and all(map(is_untouched, fixed)) and variant.epoch == _watch.epoch):
            with _lock:
                variant, loose = self._find(weights), self._loose
        if loose:
            return variant.model(*(weights[i].contiguous() for i in sorted(loose)), *inputs)
        return variant.model(*inputs)

    def _find(self, weights: Sequence[Any]) -> _Variant:
        fixed = {i: weight for i, weight in enumerate(weights) if i not in self._loose}
        digests, variants = _watch.digests([*fixed.values()]), self._by_addresses
        key = tuple(map(address, fixed.values()))
        model = next((v.model for v in list(variants.values()) if v.digests == digests), None)
        if model is None:
            variants.pop(key, None)
            if self._builds - len(variants) > MOST_REBUILDS or len(variants) >= MOST_MODULES:
                self._loosen(list(fixed), digests)
                return self._find(weights)
            model = _build(self._graph, fixed, self._options)
            self._builds, self._latest = self._builds + 1, digests
        storages = [
            weakref.ref(weight.untyped_storage(), lambda _: variants.pop(key, None))
            for weight in fixed.values()
        ]
        variants[key] = variant = _Variant(model, digests, _watch.epoch, storages)
        return variant

    def _loosen(self, places: list[int], digests: list[_watch.Digest]) -> None:
        """The first time, only those that differ from the last build."""
        rows = zip(places, digests, self._latest, strict=True)
        changed = [place for place, new, old in rows if new != old and not self._loose] or places
        self._by_addresses, self._builds = {}, 0
        self._loose |= frozenset(changed)
        message = f"{len(changed)} weights keep changing, so they are now inputs, which is slower"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
