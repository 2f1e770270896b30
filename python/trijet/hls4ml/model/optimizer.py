"""hls4ml's place for trijet.passes."""

from collections.abc import Iterable
from typing import Any

from trijet.passes import *  # noqa: F403


def optimize_model(model: Any, passes: Iterable[str]) -> set[str]:
    """Applies passes to a ModelGraph until none changes it, and returns those that applied."""
    return set(model.apply_passes(passes))
