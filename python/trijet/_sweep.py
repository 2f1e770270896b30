"""Evaluating many FPGA configurations of one model, on any executor."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trijet import _core
from trijet._compile import Compiler, config_text, warn
from trijet._core import Error
from trijet._front import Choice, Point, Sweep
from trijet._model import Path, encoded_path
from trijet._recipe import Recipe, without_files
from trijet._sources import Shapes, is_torch, stored

Arrays = list[NDArray[np.float64]]
Metric = Callable[[Arrays, Arrays], float]


class Job:
    """What all configurations share. Dask would take a tuple or a dataclass apart."""

    def __init__(self, recipe: Recipe, events: bytes, reference: Arrays, metric: Metric) -> None:
        self.recipe, self.reference, self.metric = recipe, reference, metric
        self.events = events  # the doubles of each input in turn


def largest_error(outputs: Arrays, reference: Arrays) -> float:
    """As a share of the spread of each float output, like the tolerance."""
    errors = []
    for got, wanted in zip(outputs, reference, strict=True):
        known = np.isfinite(wanted)
        got, wanted = got[known], wanted[known]
        errors.append(np.abs(got - wanted).max() / (np.ptp(wanted) or 1) if known.any() else 0)
    return float(max(errors))


def _ask(graph: _core.Graph, *request: Any, doubles: bytes = b"") -> tuple[Any, bytes]:
    answer, data = graph.ask(json.dumps(request), doubles)
    return json.loads(answer), data


def _arrays(shapes: list[list[int]], doubles: bytes) -> Arrays:
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = np.split(np.frombuffer(doubles), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def _layers(compiler: Compiler, path: bytes) -> _core.Graph:
    compiler.install_passes()
    graph = compiler.core.open(path, True)
    _ask(graph, "layers")
    return graph


def assess(job: Job, choice: Choice) -> dict[str, Any]:
    """A Point's findings. The design runs inside the compiler, so a worker needs no C compiler."""
    try:
        with job.recipe.prepared() as (compiler, path):
            compiler.set_config(without_files(choice.config))
            compiler.set_options(tolerance=choice.tolerance)
            graph = _layers(compiler, path)
        layers, manifest = _ask(graph, "explain")[0], _ask(graph, "estimate")[0]
        outputs = _arrays(*_ask(graph, "evaluate", len(job.reference[0]), doubles=job.events))
    except Error as error:
        return {"failure": str(error)}
    if math.isnan(error_found := float(job.metric(outputs, job.reference))):
        return {"failure": "the metric is NaN"}
    costs = {key: sum(layer[key] for layer in layers) for key in ("multipliers", "multiplier_cost")}
    costs |= manifest.get("estimates", {}) | {k: manifest[k] for k in manifest.keys() & {"latency"}}
    return {
        "error": error_found,
        "cost": costs.get("luts", costs["multiplier_cost"]),
        "interval": manifest.get("interval") or max(layer["reuse"] for layer in layers),
        "estimates": costs,
        "warnings": tuple(compiler.take_warnings()),
    }


def _listed(name: str, values: Any) -> list[Any]:
    is_one = values is None or isinstance(values, str | os.PathLike | Mapping)
    listed = [values] if is_one or not isinstance(values, Iterable) else list(values)
    if not listed:
        raise Error(f"{name} is empty, so there is nothing to sweep")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _checked(config: Any, precision: Any, reuse_factor: Any) -> dict[str, Any]:
    if config is None or isinstance(config, Mapping):
        checked = json.loads(_core.project("check", config_text(config or {})))
    else:
        checked = json.loads(_core.project("read", encoded_path(config)))
    stated = {"Precision": precision and str(precision), "ReuseFactor": reuse_factor}
    for key, value in stated.items():
        if value is not None:
            model = checked["HLSConfig"].get("Model") or {}
            others = {k: v for k, v in model.items() if k.replace("_", "").lower() != key.lower()}
            checked["HLSConfig"]["Model"] = others | {key: value}
    return dict(checked)


def _grid(**axes: Any) -> list[Point]:
    """A point for each combination. One whose configuration cannot be read has failed already."""
    configs, *others = (_listed(name, values) for name, values in axes.items())
    points = []
    for (number, config), tolerance, precision, reuse in itertools.product(
        enumerate(configs), *others
    ):
        varied = {"config": number if len(configs) > 1 else None, "tolerance": tolerance}
        varied |= {"precision": precision and str(precision), "reuse_factor": reuse}
        settings = {key: value for key, value in varied.items() if value is not None}
        try:
            points.append(Point(settings, Choice(_checked(config, precision, reuse), tolerance)))
        except Error as error:
            points.append(Point(settings, Choice({}, tolerance), failure=str(error)))
    return points


def _read_events(recipe: Recipe, given: Any) -> tuple[_core.Graph, list[list[int]], bytes]:
    """The float layers; and the shapes and the doubles of the events, in the inputs' order."""
    with recipe.prepared() as (compiler, path):
        compiler.set_samples(given)
        graph = _layers(compiler, path)
    return graph, *_ask(graph, "samples")


def _job(recipe: Recipe, samples: Any, events: Any, metric: Metric) -> Job:
    if samples is None and events is None:
        raise Error("a sweep needs samples or events, on which to measure the error")
    graph, shapes, doubles = _read_events(recipe, samples if events is None else events)
    reference = _arrays(*_ask(graph, "evaluate", shapes[0][0], doubles=doubles))
    float(metric(reference, reference))  # a faulty metric raises here, and not in each task
    if samples is not None:
        compiler = Compiler()
        read = (shapes, doubles) if events is None else _read_events(recipe, samples)[1:]
        compiler.set_samples(_arrays(*read))
        recipe = recipe._replace(settings=recipe.settings + compiler.settings)
    return Job(recipe, doubles, reference, metric)


def share(job: Job) -> Job:
    return job


@contextmanager
def _submitting(executor: Any, job: Job) -> Iterator[Callable[[Choice], Future[Any]]]:
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        executor = threads if executor is None else executor
        client = getattr(executor, "_client", executor)
        if hasattr(client, "get_executor"):
            # On Dask the job travels once. Unlike scattered data, a result outlives any worker.
            job = client.submit(share, job, pure=False)
        yield lambda choice: executor.submit(assess, job, choice)


def _findings(
    submit: Callable[[Choice], Future[Any]], choices: list[Choice]
) -> list[dict[str, Any]]:
    """Whatever becomes of one task, as when its process dies, the others are kept."""
    futures: list[Future[Any]] = []
    try:
        for choice in choices:
            try:
                futures.append(submit(choice))
            except RuntimeError as error:  # the executor is broken, or was shut down
                futures.append(Future())
                futures[-1].set_exception(error)
        return [_outcome(future) for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _outcome(future: Future[Any]) -> dict[str, Any]:
    try:
        return dict(future.result())
    except Exception as error:
        return {"failure": f"{type(error).__name__}: {error}"}


def sweep(
    source: Any,
    samples: Any = None,
    *,
    configs: Any = None,
    tolerances: Iterable[float | None] | float | None = None,
    precisions: Any = None,
    reuse_factors: Iterable[int | None] | int | None = None,
    target: str = "hls",
    events: Any = None,
    metric: Metric = largest_error,
    executor: Any = None,
    shapes: Shapes | None = None,
    example: Any = None,
    weights: Path | None = None,
) -> Sweep:
    """The error and the cost of each combination of `configs`, `tolerances`, `precisions` and
    `reuse_factors`.

    `samples` choose the types, and `metric(outputs, float_outputs)` is the error on `events`, which
    are the samples by default. `executor` is a concurrent.futures executor or a Dask client; by
    default, a thread for each core. The other arguments are those of `compile`.
    """
    if target not in ("hls", "verilog"):
        raise Error(f'a sweep is for the target hls or verilog, not "{target}"')
    if executor is not None and not hasattr(executor, "submit"):
        raise Error(f"{executor!r} is neither a concurrent.futures executor nor a Dask client")
    points = _grid(
        configs=configs, tolerances=tolerances, precisions=precisions, reuse_factors=reuse_factors
    )
    if samples is None and any("Samples" in point.config for point in points):
        raise Error("a configuration has Samples, which workers cannot read: give them to sweep")
    compiler = Compiler()
    compiler.set_options(target=target)
    compiler.set_paths(weights=weights)
    compiler.set_shapes({} if shapes is None or is_torch(source) else shapes)
    with stored(source, example, shapes) as (contents, is_path), compiler.working():
        job = _job(Recipe.read(compiler, contents, is_path), samples, events, metric)
    waiting = [number for number, point in enumerate(points) if not point.failure]
    with _submitting(executor, job) as submit:
        findings = _findings(submit, [points[number].choice for number in waiting])
    for number, found in zip(waiting, findings, strict=True):
        points[number] = Point(points[number].settings, points[number].choice, job.recipe, **found)
    error_name = "largest error, as a share of the spread" if metric is largest_error else "error"
    result = Sweep(points, error_name, "LUTs" if target == "verilog" else "multiplier cost")
    if failures := result.failures:
        warn(f"{len(failures)} of {len(points)} configurations failed; the first is {failures[0]}")
    return result
