"""Plots of the sizes of weights and results against their types, and of the layers' errors."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from trijet._core import Error
from trijet._extras import require
from trijet._sources import comes_from
from trijet.passes import Node, Precision


class _Row(NamedTuple):
    label: str
    values: Any
    precision: Precision | None = None


def _axes(title: str, rows: int = 0) -> Any:
    pyplot = require("matplotlib.pyplot", "profiling")
    axes = pyplot.figure(figsize=(8, max(4.0, 1.5 + 0.35 * rows)), layout="tight").add_subplot()
    axes.set_title(title)
    return axes


def _plot_sizes(title: str, rows: list[_Row], plot: str) -> Any:
    """On an axis of powers of two. Grey marks the sizes that a row's type holds."""
    import numpy as np

    magnitudes = [np.abs(np.asarray(row.values, np.float64)).ravel() for row in rows]
    shown = [(r, np.log2(m[m > 0])) for r, m in zip(rows, magnitudes, strict=True) if m.any()]
    if not shown:
        return None
    axes, sizes = _axes(title, len(shown)), [size for _, size in shown]
    axes.set_xlabel("log2 of the magnitude")
    if plot == "histogram":
        axes.hist(sizes, bins=32, histtype="step", label=[row.label for row, _ in shown])
        axes.legend()
        return axes.figure
    for place, (row, _) in enumerate(shown, 1):
        if p := row.precision:
            axes.barh(place, p.width - p.signed, 0.9, -p.fractional, color="0.85")
    if plot == "violinplot":
        axes.violinplot(sizes, orientation="horizontal")
    else:
        axes.boxplot(sizes, orientation="horizontal", whis=(0, 100))
    axes.set_yticks(range(1, len(shown) + 1), [row.label for row, _ in shown], parse_math=False)
    axes.invert_yaxis()
    return axes.figure


def _weights_of(layers: Iterable[Node], typed: bool) -> list[_Row]:
    return [
        _Row(f"{layer.name}/{role}", value.data, value.type.precision if typed else None)
        for layer in layers
        for role, value in layer.weights.items()
        if "table" not in role
    ]


def _is_keras(model: Any) -> bool:
    return comes_from(model, "keras", "tf_keras")


def _own_weights(model: Any) -> list[_Row]:
    if _is_keras(model):
        return [
            _Row(f"{layer.name}/{weight.name.rpartition('/')[2]}", values)
            for layer in model.layers
            for weight, values in zip(layer.weights, layer.get_weights(), strict=True)
        ]
    return [_Row(name, weight.detach().cpu().numpy()) for name, weight in model.named_parameters()]


def get_ymodel_keras(keras_model: Any, X: Any) -> dict[str, Any]:
    """Each layer's result, under the names that `trace` uses."""
    import importlib

    keras = importlib.import_module("tf_keras" if comes_from(keras_model, "tf_keras") else "keras")
    skipped = (keras.layers.InputLayer, keras.layers.Dropout)
    layers = [layer for layer in keras_model.layers if not isinstance(layer, skipped)]

    def results(chosen: list[Any]) -> list[Any]:
        probe = keras.Model(keras_model.inputs, [layer.output for layer in chosen])
        values = probe.predict(X if isinstance(X, list | tuple) else [X], verbose=0)
        return list(values) if len(chosen) > 1 else [values]

    found = {}
    for layer, result in zip(layers, results(layers), strict=True):
        inline = getattr(layer, "activation", None) if hasattr(layer, "use_bias") else None
        name = getattr(inline, "__name__", type(inline).__name__)
        if inline is None or name == "linear" or hasattr(layer, "cell"):
            found[layer.name] = result
            continue
        layer.activation = keras.activations.linear
        try:
            found |= {layer.name: results([layer])[0], f"{layer.name}_{name}": result}
        finally:
            layer.activation = inline
    return found


def _ymodel_torch(module: Any, x: Any) -> dict[str, Any]:
    import torch

    from trijet._torch import in_inference

    found = {}
    names = {part: name for name, part in module.named_modules() if not [*part.children()]}

    def keep(part: Any, _: Any, result: Any) -> None:
        found[names[part]] = (result[0] if isinstance(result, tuple) else result).numpy().copy()

    hooks = [part.register_forward_hook(keep) for part in names]
    arrays = x if isinstance(x, list | tuple) else [x]
    try:
        with in_inference(module), torch.no_grad():
            module(*(torch.tensor(array, dtype=torch.float32) for array in arrays))
    finally:
        for hook in hooks:
            hook.remove()
    return found


def numerical(
    model: Any = None, hls_model: Any = None, X: Any = None, plot: str = "boxplot"
) -> tuple[Any, Any, Any, Any]:
    """Figures, or None: of the weights before and after conversion, and of the results likewise."""
    if plot not in ("boxplot", "violinplot", "histogram"):
        raise Error(f'the plot must be boxplot, violinplot or histogram, not "{plot}"')
    rows: list[list[_Row]] = [[], [], [], []]
    if model is not None:
        rows[0] = _own_weights(model)
    if model is not None and X is not None:
        results = (get_ymodel_keras if _is_keras(model) else _ymodel_torch)(model, X)
        rows[2] = [_Row(*item) for item in results.items()]
    if hls_model is not None:
        rows[0] = rows[0] or _weights_of(hls_model.float_layers(), typed=False)
        rows[1] = _weights_of(hls_model.get_layers(), typed=True)
    if hls_model is not None and X is not None:
        types = {k: v.get_output_variable().type.precision for k, v in hls_model.graph.items()}
        rows[3] = [_Row(k, v, types.get(k)) for k, v in hls_model.trace(X)[1].items()]
    titles = [f"{what}, {when}" for what in ("Weights", "Results") for when in ("float", "fixed")]
    a, b, c, d = (_plot_sizes(*pair, plot) for pair in zip(titles, rows, strict=True))
    return a, b, c, d


def _differences(wanted: Mapping[str, Any], got: Mapping[str, Any], relative: bool) -> Any:
    import numpy as np

    found = {}
    for name in (name for name in got if name in wanted):
        exact = np.ravel(wanted[name])
        error = np.abs(np.ravel(got[name]) - exact)
        scale = np.maximum(np.maximum(np.abs(exact), error), np.finfo(np.float32).tiny)
        found[name] = error / scale if relative else np.linalg.norm(error)
    return found


def compare(keras_model: Any, hls_model: Any, X: Any, plot_type: str = "dist_diff") -> Any:
    """A figure of each traced layer's error: its norm, or its relative size for each element."""
    if plot_type not in ("dist_diff", "norm_diff"):
        raise Error(f'the plot must be dist_diff or norm_diff, not "{plot_type}"')
    relative = plot_type == "dist_diff"
    errors = _differences(get_ymodel_keras(keras_model, X), hls_model.trace(X)[1], relative)
    axes = _axes("Difference from the float model", len(errors))
    places = range(1, len(errors) + 1)
    if relative:
        axes.boxplot(list(errors.values()), orientation="horizontal")
    else:
        axes.barh(places, list(errors.values()))
    axes.set_xlabel("relative to the value, at most 1" if relative else "norm")
    axes.set_yticks(places, list(errors), parse_math=False)
    axes.invert_yaxis()
    return axes.figure
