"""The result of a sweep: its points, their front, and its plot."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trijet._core import Error
from trijet._extras import require
from trijet._model import Model
from trijet._recipe import Recipe, without_files

_MOST_LABELS = 12


class Choice(NamedTuple):
    config: dict[str, Any]
    tolerance: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Point:
    """One configuration. If it has a `failure`, it has no findings."""

    settings: dict[str, Any]  # those that the sweep was given
    choice: Choice
    recipe: Recipe | None = None
    error: float = math.nan
    cost: float = math.nan
    interval: int = 0
    estimates: dict[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    failure: str | None = None

    @property
    def config(self) -> dict[str, Any]:
        """The whole configuration, with the precision and the reuse factor in it."""
        return self.choice.config

    def model(self) -> Model:
        """Compiles the design that was measured."""
        if self.recipe is None:
            raise Error(f"this configuration was refused: {self.failure}")
        with self.recipe.prepared() as (compiler, path), compiler.working():
            compiler.set_config(without_files(self.config) | self._test_bench())
            compiler.set_options(tolerance=self.choice.tolerance)
            return compiler.core.compile(Model, path, True)

    def _test_bench(self) -> dict[str, Any]:
        return {k: v for k, v in self.config.items() if k in ("InputData", "OutputPredictions")}

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={value!r}" for key, value in self.settings.items())
        found = f"error {self.error:.3g}, cost {self.cost}, interval {self.interval}"
        return f"<Point({settings}): {self.failure or found}>"


def _label(point: Point, keys: list[str]) -> str:
    words = {"config": "config {}", "tolerance": "tolerance {:g}", "reuse_factor": "reuse {}"}
    shown = [key for key in keys if key in point.settings]
    return ", ".join(words.get(key, "{}").format(point.settings[key]) for key in shown) or "default"


@dataclass(frozen=True, repr=False)
class Sweep:
    """`points` has every configuration, in the order in which they were given."""

    points: list[Point]
    error_name: str
    cost_name: str

    @property
    def failures(self) -> list[Point]:
        return [point for point in self.points if point.failure]

    @property
    def front(self) -> list[Point]:
        """The points that no other matches in error, cost and interval at once; cheapest first."""
        measured = [point for point in self.points if not point.failure]
        front: list[Point] = []
        for point in sorted(measured, key=lambda p: (p.cost, p.error, p.interval)):
            if not any(p.error <= point.error and p.interval <= point.interval for p in front):
                front.append(point)
        return front

    def cheapest(self, error: float = math.inf, interval: float = math.inf) -> Point:
        """Of the points within these limits."""
        for point in self.front:
            if point.error <= error and point.interval <= interval:
                return point
        raise Error(
            f"no configuration has an error within {error} and an interval within {interval}"
        )

    def plot(self, axes: Any = None) -> Any:
        """Draws error against cost, with a line for each interval's front. Returns the figure."""
        if not (front := self.front):
            raise Error(f"every configuration failed; the first is {self.points[0]}")
        if axes is None:
            pyplot = require("matplotlib.pyplot", "plotting a sweep")
            axes = pyplot.figure(figsize=(8, 5), layout="constrained").add_subplot()
        beaten = [point for point in self.points if not point.failure and point not in front]
        if beaten:
            axes.plot(*_places(beaten), ".", color="0.7", label="beaten")
        intervals = sorted({point.interval for point in front})
        for interval in intervals:
            line = [point for point in front if point.interval == interval]
            name = f"front at interval {interval}" if len(intervals) > 1 else "front"
            axes.plot(*_places(line), "o-", drawstyle="steps-post", markersize=5, label=name)
        _scale(axes, front + beaten)
        self._annotate(axes, [point for point in front if point.interval == intervals[0]])
        axes.set(xlabel=self.cost_name, ylabel=self.error_name)
        axes.grid(alpha=0.3)
        axes.legend()
        return axes.figure

    def _annotate(self, axes: Any, line: list[Point]) -> None:
        keys = list(dict.fromkeys(key for point in line for key in point.settings))
        varied = [key for key in keys if len({repr(p.settings.get(key)) for p in line}) > 1]
        style = {
            "xytext": (5, 4),
            "textcoords": "offset points",
            "fontsize": 8,
            "parse_math": False,
        }
        for point in line[:: math.ceil(len(line) / _MOST_LABELS)]:
            axes.annotate(_label(point, varied), (point.cost, point.error), **style)

    def __repr__(self) -> str:
        counts = f"{len(self.points)} configurations, of which {len(self.failures)} failed"
        return "\n  ".join([f"Sweep of {counts}. The front:", *map(repr, self.front)])


def _places(points: list[Point]) -> tuple[list[float], list[float]]:
    return [point.cost for point in points], [point.error for point in points]


def _scale(axes: Any, points: list[Point]) -> None:
    """Errors span powers of ten, but an exact design has none, and must still show."""
    errors = [point.error for point in points]
    positive = [error for error in errors if 0 < error < math.inf]
    if positive and min(errors) >= 0 and max(positive) > 10 * min(positive):
        if min(errors) > 0:
            axes.set_yscale("log")
            axes.yaxis.get_major_locator().set_params(subs=(1, 3))
        else:
            axes.set_yscale("symlog", linthresh=min(positive))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.2, y=0.08)
